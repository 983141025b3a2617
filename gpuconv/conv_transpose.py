"""Transposed convolution: the input gradient of a convolution, as a layer of its own."""

from collections.abc import Sequence

from gpuconv.arrays.locate import gather
from gpuconv.arrays.place import Array, Shape
from gpuconv.conv import Gradients
from gpuconv.describe.arguments import Padding, Pair, expect_shape
from gpuconv.describe.conv import describe_transposed, needed_gradients
from gpuconv.dispatch import result, run
from gpuconv.problem import Problem


def conv_transpose2d(
    x: Array,
    w: Array,
    bias: Array | None = None,
    stride: Pair = 1,
    padding: Padding = 0,
    output_padding: Pair = 0,
    groups: int = 1,
    dilation: Pair = 1,
    *,
    precision: str = "full",
    out: Array | None = None,
) -> Array:
    """Transposed convolution of x (N, C, H, W) with w (C, K/groups, R, S), plus a bias (K,).

    `padding` crops the result, and "same" makes it (H * stride, W * stride).
    """
    place, format, (x, w, bias, out) = gather(("x", "w", "bias", "out"), x, w, bias, out, required=2)
    bias_shape = None if bias is None else bias.shape
    call = describe_transposed(
        format, x.shape, w.shape, stride, padding, output_padding, groups, dilation, precision, bias_shape
    )
    y = result(place, call.y_shape, format, out, (x, w, bias))
    run(place, call.forward, (x, w, bias), (y,))
    return y


def conv_transpose2d_backward(
    dy: Array,
    x: Array,
    w: Array,
    stride: Pair = 1,
    padding: Padding = 0,
    output_padding: Pair = 0,
    groups: int = 1,
    dilation: Pair = 1,
    *,
    precision: str = "full",
    needs: Sequence[bool] = (True, True, True),
) -> Gradients:
    """The gradients (dx, dw, dbias) of `conv_transpose2d`; those that `needs` does not ask for are None."""
    place, format, (dy, x, w) = gather(("dy", "x", "w"), dy, x, w, required=3)
    call = describe_transposed(
        format, x.shape, w.shape, stride, padding, output_padding, groups, dilation, precision
    )
    expect_shape("dy", dy.shape, call.y_shape)
    passes: tuple[tuple[Problem, tuple[Array, ...], Shape], ...] = (
        (call.grad_input, (dy, w), x.shape),
        (call.grad_weight, (x, dy), w.shape),
        (call.grad_bias, (dy,), (call.grad_bias.K,)),
    )
    gradients: list[Array | None] = []
    for needed, (problem, inputs, shape) in zip(needed_gradients(needs), passes, strict=True):
        gradients.append(place.empty(shape, format) if needed else None)
        if needed:
            run(place, problem, inputs, gradients[-1:])
    return gradients[0], gradients[1], gradients[2]
