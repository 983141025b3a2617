"""Kernels for the commonest small windows, which go from operand to result in one pass, with no sheets.

They are compiled for one window, and pad by masking their loads.
"""

import dataclasses
from typing import ClassVar, NamedTuple

from gpuconv_kernels.cpu.specs.rectangles import Cover
from gpuconv_kernels.formats import Format
from gpuconv_kernels.spec import NULL, Buffer, CpuKernel
from gpuconv_kernels.window import Axis


class DirectArgs(NamedTuple):
    source: Buffer
    result: Buffer
    rows: Axis
    cols: Axis
    cover: Cover  # of the result
    channels: int
    weights: Buffer = NULL
    weight_step: int = 1  # or -1, from the first filter's last weight
    bias: Buffer = NULL
    residual: Buffer = NULL
    activation: int = 0
    indices: Buffer = NULL
    divisor: int = 0


class DirectGradientArgs(NamedTuple):
    """An item adds up one share of the pieces of each of a run of channels."""

    x: Buffer
    dy: Buffer
    dw_parts: Buffer  # a row for each share
    dbias_parts: Buffer
    share_pitch: int
    rows: Axis
    cols: Axis
    cover: Cover  # of one channel of dy, a plane at a time; each of its items is a piece
    channels: int
    item_channels: int
    pieces: int
    share_pieces: int
    batch_pieces: int  # as many as one plain sum may span


@dataclasses.dataclass(frozen=True)
class DirectKernel(CpuKernel):
    format: Format
    lanes: int
    R: int
    S: int
    left: int = 0  # the padding before a row, for the kernels whose shuffles depend on it
    has_epilogue: bool = False  # a residual or an activation
    indices: Format | None = None

    Args: ClassVar[type] = DirectArgs


class FlatDepthwise(DirectKernel):
    """The flat kernels are for stride 1, with rows of y as long as those of x."""

    body = "gpuconv_kernels.cpu.flat:make_correlation"


class FlatAverage(DirectKernel):
    body = "gpuconv_kernels.cpu.flat:make_average"


class FlatMaximum(DirectKernel):
    body = "gpuconv_kernels.cpu.flat:make_maximum"


class FlatMaximumGradient(DirectKernel):
    body = "gpuconv_kernels.cpu.flat:make_maximum_gradient"


class FlatWeightGradient(DirectKernel):
    body = "gpuconv_kernels.cpu.flat_gradient:make_weight_gradient"
    Args = DirectGradientArgs


class HalvingDepthwise(DirectKernel):
    """This and all the rest have a stride of 2."""

    body = "gpuconv_kernels.cpu.halving:make_depthwise"


class HalvingWeightGradient(DirectKernel):
    body = "gpuconv_kernels.cpu.halving:make_weight_gradient"
    Args = DirectGradientArgs


class HalvingAverage(DirectKernel):
    body = "gpuconv_kernels.cpu.halving:make_average"


class HalvingMaximum(DirectKernel):
    body = "gpuconv_kernels.cpu.halving:make_maximum"


class DoublingDepthwise(DirectKernel):
    """The input gradient of `HalvingDepthwise`, and so on."""

    body = "gpuconv_kernels.cpu.doubling:make_depthwise"


class DoublingAverage(DirectKernel):
    body = "gpuconv_kernels.cpu.doubling:make_average"


class DoublingMaximum(DirectKernel):
    body = "gpuconv_kernels.cpu.doubling:make_maximum"
