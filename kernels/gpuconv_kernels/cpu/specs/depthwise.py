"""Convolution of groups that have one channel, or a few."""

import dataclasses
from typing import NamedTuple

from gpuconv_kernels.cpu.specs.sheets import Shares, Tiling
from gpuconv_kernels.formats import Format
from gpuconv_kernels.spec import Buffer, CpuKernel, Table


class Constants(NamedTuple):
    """Values that belong to a group, held as one vector each: its weights, or its biases."""

    data: Buffer
    address: int  # of the vectors, in bytes from the start of scratch memory
    size: int
    places: Table  # 0, lanes, 2 * lanes...


@dataclasses.dataclass(frozen=True)
class _Depthwise(CpuKernel):
    format: Format
    lanes: int
    tile: int  # vectors
    longest_sweep: int


class DepthwiseArgs(NamedTuple):
    source: Buffer
    result: Buffer
    residual: Buffer
    weights: Constants
    biases: Constants
    channel_weights: int  # from the weights of one result channel to the next one's
    activation: int
    shares: Shares
    tiling: Tiling


@dataclasses.dataclass(frozen=True)
class Depthwise(_Depthwise):
    """The forward pass or the input gradient."""

    body = "gpuconv_kernels.cpu.depthwise:make_depthwise"
    Args = DepthwiseArgs


class DepthwiseGradientArgs(NamedTuple):
    x: Buffer
    dy: Buffer
    weights: Constants  # the data are partial sums: a row for each share
    biases: Constants  # their vectors follow the weights'
    channel_weights: int
    sums: int  # the elements from the first of those vectors to past the last; the totals follow
    shares: Shares
    share_pitch: int  # from one row of partial sums to the next
    flush_blocks: int  # after this many, the sums move into the totals
    tiling: Tiling


@dataclasses.dataclass(frozen=True)
class DepthwiseGradient(_Depthwise):
    """The weight and bias gradients."""

    body = "gpuconv_kernels.cpu.depthwise_gradient:make_gradient"
    Args = DepthwiseGradientArgs
