"""PyTorch's own operator for each convolution function, with extra steps only for what it lacks.

Each function takes the arguments of gpuconv's, and returns the call to time.
"""

from collections.abc import Callable, Sequence
from functools import partial
from types import SimpleNamespace as Arguments

import numpy as np
import torch
from torch.nn import functional

from gpuconv.benchmarking.torch_shapes import (
    Axes,
    Run,
    Tensor,
    along,
    overhang,
    padded_sides,
    reached_sides,
    stand_in,
    undone,
)
from gpuconv.describe.axes import sliding_axes, transposed_axes

_aten = torch.ops.aten
_ACTIVATE = {
    None: lambda y: y,
    "relu": torch.relu_,
    "sigmoid": torch.sigmoid_,
    "tanh": torch.tanh_,
    "silu": partial(functional.silu, inplace=True),
}
_SLOPE = {
    None: lambda dy, y: dy.clone(),
    "relu": lambda dy, y: _aten.threshold_backward.default(dy, y, 0),
    "sigmoid": _aten.sigmoid_backward.default,
    "tanh": _aten.tanh_backward.default,
}
_NUMPY_MODES = {"reflect": "reflect", "replicate": "edge", "circular": "wrap", "symmetric": "symmetric"}


def conv2d(a: Arguments) -> Run:
    axes = sliding_axes("x", a.x.shape, tuple(a.w.shape[2:]), a.stride, a.padding, a.dilation)
    pad = _padder(axes, a.padding_mode, a.x.device)
    padding = [0, 0] if pad else along(axes, "before")
    rest = a.w, a.bias, along(axes, "stride"), padding, along(axes, "dilation"), a.groups
    if not pad and a.residual is None and a.activation is None:
        return partial(torch.conv2d, a.x, *rest)

    def run() -> Tensor:
        y = torch.conv2d(pad(a.x) if pad else a.x, *rest)
        return _ACTIVATE[a.activation](y if a.residual is None else y.add_(a.residual))

    return run


def conv2d_grad_input(a: Arguments) -> Run:
    return _gradients(a, stand_in(a.input_shape, a.dy), a.w, (True, False, False))


def conv2d_grad_weight(a: Arguments) -> Run:
    return _gradients(a, a.x, stand_in(a.weight_shape, a.dy), (False, True, False))


def conv2d_backward(a: Arguments) -> Run:
    return _gradients(a, a.x, a.w, a.needs, a.activation)


def activation_backward(a: Arguments) -> Run:
    return partial(_SLOPE[a.activation], a.dy, a.y)


def conv_transpose2d(a: Arguments) -> Run:
    axes = _transposed_axes(a)
    stride, dilation = along(axes, "stride"), along(axes, "dilation")
    if extra := _output_padding(axes):
        padding = along(axes, "before")
        return partial(torch.conv_transpose2d, a.x, a.w, a.bias, stride, padding, extra, a.groups, dilation)

    def run() -> Tensor:
        whole = torch.conv_transpose2d(a.x, a.w, None, stride, 0, 0, a.groups, dilation)
        y = functional.pad(whole, undone(reached_sides(axes)))
        return y if a.bias is None else y.add_(a.bias[:, None, None])

    return run


def conv_transpose2d_backward(a: Arguments) -> Run:
    axes = _transposed_axes(a)
    extra = _output_padding(axes)
    padding = along(axes, "before") if extra else [0, 0]
    rest = a.x, a.w, a.dy.shape[1:2], along(axes, "stride"), padding, along(axes, "dilation"), True
    backward, needs = _aten.convolution_backward.default, list(map(bool, a.needs))
    if extra:
        return partial(backward, a.dy, *rest, extra, a.groups, needs)

    def run() -> tuple[Tensor, ...]:
        dy = functional.pad(a.dy, reached_sides(axes))
        dx, dw, _ = backward(dy, *rest, [0, 0], a.groups, [*needs[:2], False])
        return dx, dw, a.dy.sum((0, 2, 3)) if needs[2] else None

    return run


def _gradients(
    a: Arguments, x: Tensor, w: Tensor, needs: Sequence[bool], activation: str | None = None
) -> Run:
    axes = sliding_axes("x", x.shape, tuple(w.shape[2:]), a.stride, a.padding, a.dilation)
    pad = _padder(axes, a.padding_mode, x.device)
    with torch.enable_grad():
        leaf = x.detach().requires_grad_()
        padded = pad(leaf) if pad else x
    padding = [0, 0] if pad else along(axes, "before")
    geometry = along(axes, "stride"), padding, along(axes, "dilation"), False, [0, 0], a.groups
    rest = padded.detach(), w, w.shape[:1], *geometry, list(map(bool, needs))
    if not pad and activation is None:
        return partial(_aten.convolution_backward.default, a.dy, *rest)

    def run() -> tuple[Tensor, ...]:
        dy = _SLOPE[activation](a.dy, a.y) if activation else a.dy
        dx, dw, dbias = _aten.convolution_backward.default(dy, *rest)
        if pad and needs[0]:
            (dx,) = torch.autograd.grad(padded, leaf, dx, retain_graph=True)
        return dx, dw, dbias

    return run


def _padder(axes: Axes, mode: str, device: object) -> Callable[[Tensor], Tensor] | None:
    """None if PyTorch's convolution can do the padding itself."""
    sides = padded_sides(axes)
    if not any(sides) or (mode == "zeros" and along(axes, "before") == along(axes, "after")):
        return None
    if mode == "zeros":
        return partial(functional.pad, pad=sides)
    if mode != "symmetric" and all(max(axis.before, axis.after) < axis.size for axis in axes):
        return partial(functional.pad, pad=sides, mode=mode)
    sources = (np.pad(np.arange(axis.size), (axis.before, axis.after), _NUMPY_MODES[mode]) for axis in axes)  # type: ignore[call-overload]
    rows, cols = (torch.tensor(source, device=device) for source in sources)
    return lambda x: x.index_select(2, rows).index_select(3, cols)


def _transposed_axes(a: Arguments) -> Axes:
    return transposed_axes(a.x.shape, tuple(a.w.shape[2:]), a.stride, a.padding, a.output_padding, a.dilation)


def _output_padding(axes: Axes) -> list[int] | None:
    """None if no output padding gives this size."""
    extra = [axis.before - overhang(axis) for axis in axes]
    return extra if all(0 <= cells < axis.stride for cells, axis in zip(extra, axes, strict=True)) else None


COUNTERPARTS = {
    function.__name__: function
    for function in (
        conv2d,
        conv2d_grad_input,
        conv2d_grad_weight,
        conv2d_backward,
        activation_backward,
        conv_transpose2d,
        conv_transpose2d_backward,
    )
}
