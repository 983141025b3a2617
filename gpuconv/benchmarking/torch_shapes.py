"""What PyTorch's convolution and pooling calls share: geometry in its spelling, and stand-in operands."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from gpuconv_kernels.window import Axis, extent

Run = Callable[[], Any]
Tensor = Any
Axes = tuple[Axis, Axis]
Sides = tuple[int, ...]  # left, right, top, bottom: the order of torch.nn.functional.pad


def along(axes: Axes, field: str) -> list[int]:
    return [getattr(axis, field) for axis in axes]


def overhang(axis: Axis) -> int:
    """How far the last window reaches past the image; negative if it stops short."""
    return (axis.out - 1) * axis.stride + extent(axis.taps, axis.dilation) - axis.before - axis.size


def padded_sides(axes: Axes) -> Sides:
    rows, cols = axes
    return cols.before, cols.after, rows.before, rows.after


def reached_sides(axes: Axes) -> Sides:
    """The padding that makes the windows fit exactly."""
    rows, cols = axes
    return cols.before, overhang(cols), rows.before, overhang(rows)


def undone(sides: Sides) -> Sides:
    return tuple(-side for side in sides)


def stand_in(shape: Sequence[int], like: Tensor) -> Tensor:
    """For an operand of which PyTorch uses only the shape and layout. It would copy a broadcast one."""
    channels_last = like.stride(1) == 1 and not like.is_contiguous()
    layout = torch.channels_last if channels_last else torch.contiguous_format
    return torch.empty(tuple(shape), dtype=like.dtype, device=like.device, memory_format=layout).zero_()
