"""One small call of each kind, beside the same in plain PyTorch."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch.nn import functional as F

import gpuconv.torch as G


class Case(NamedTuple):
    shapes: tuple
    ours: Callable
    theirs: Callable

    def tensors(self, dtype=torch.float64, device="cpu", lead=()):
        return [
            torch.randn(*lead, *shape, dtype=dtype, device=device, requires_grad=True)
            for shape in self.shapes
        ]


def alike(name, shapes, *args, **kwargs):
    ours, theirs = getattr(G, name), getattr(F, name)
    return Case(shapes, lambda *t: ours(*t, *args, **kwargs), lambda *t: theirs(*t, *args, **kwargs))


def fused(activation):
    return Case(
        ((2, 2, 3, 4), (3, 2, 2, 2), (3,), (2, 3, 2, 3)),
        lambda x, w, bias, residual: G.conv2d(x, w, bias, residual=residual, activation=activation),
        lambda x, w, bias, residual: getattr(F, activation)(F.conv2d(x, w, bias) + residual),
    )


CASES = {
    "conv": alike("conv2d", ((2, 4, 5, 4), (6, 2, 3, 2), (6,)), (2, 1), (1, 2), (1, 2), 2),
    "unbatched": alike("conv2d", ((2, 4, 5), (3, 2, 3, 3)), padding="same"),
    "reflect": Case(
        ((2, 2, 4, 5), (2, 2, 3, 3), (2,)),
        lambda x, w, bias: G.conv2d(x, w, bias, padding=((2, 0), (1, 2)), padding_mode="reflect"),
        lambda x, w, bias: F.conv2d(F.pad(x, (1, 2, 2, 0), "reflect"), w, bias),
    ),
    "relu": fused("relu"),
    "sigmoid": fused("sigmoid"),
    "tanh": fused("tanh"),
    "silu": fused("silu"),
    "transposed": alike("conv_transpose2d", ((2, 4, 3, 2), (4, 3, 2, 3), (6,)), (2, 1), 1, 1, 2, (1, 2)),
    "max": alike("max_pool2d", ((2, 2, 6, 7),), (3, 2), 2, 1, (1, 2), True),
    "avg": alike("avg_pool2d", ((2, 2, 6, 5),), 3, 2, 1, True, False),
    "adaptive": alike("adaptive_avg_pool2d", ((2, 2, 5, 7),), (3, None)),
    "conv1d": alike("conv1d", ((2, 2, 9), (3, 2, 3), (3,)), 2, 1),
    "transposed1d": alike("conv_transpose1d", ((2, 2, 4), (2, 3, 3), (3,)), 2, 1, 1),
    "max1d": alike("max_pool1d", ((2, 2, 9),), 3, 2, 1),
    "avg1d": alike("avg_pool1d", ((2, 2, 9),), 3, 2, 1),
}
ONE_OF_EACH_OPERATOR = ("conv", "transposed", "max", "avg", "adaptive")


def with_gradients(function, tensors):
    """The result, then the gradients of a fixed random combination of its elements."""
    y = function(*tensors)
    dy = torch.randn(y.shape, generator=torch.Generator().manual_seed(1)).to(y)
    return y, *torch.autograd.grad(y, tensors, dy)
