"""The kernels of dense convolution. Offsets into scratch memory are in bytes, and all others in elements."""

import dataclasses
from typing import NamedTuple

from gpuconv_kernels.cpu.specs.staging import Blocking, Images, Lookahead, Staging
from gpuconv_kernels.formats import Format
from gpuconv_kernels.spec import Buffer, CpuKernel, Table


class Output(NamedTuple):
    images: Images
    bias: Buffer
    residual: Buffer
    activation: int
    row_phases: int  # a position of the blocking has this many rows and columns of the result
    col_phases: int
    interleaved: int  # scratch, for one tile of each column phase


class CorrelateArgs(NamedTuple):
    source: Images
    weights: Buffer  # in the accumulator's format
    output: Output
    blocking: Blocking
    staging: Staging
    lookahead: Lookahead
    steps: Table  # int32 pairs, by phase, channel of a chunk and tap: offsets into weights and staged input
    phases: Table  # int32 triples: a phase's first step, its taps, and its slot among the sums of a tile
    blocks: int
    in_channels: int  # of one group
    out_channels: int
    chunk: int  # input channels staged at once
    share: int  # output channels of one work item
    shares: int
    weight_group_stride: int
    weight_out_stride: int
    weight_in_stride: int
    sums: int  # scratch
    tile_pitch: int  # between the sums of tiles; 0 if there is one chunk, and nothing to keep


@dataclasses.dataclass(frozen=True)
class Correlate(CpuKernel):
    """The forward pass and the input gradient. A tile is `rows` output channels by `vectors` of pixels."""

    body = "gpuconv_kernels.cpu.correlate:make_correlate"
    Args = CorrelateArgs

    format: Format
    lanes: int
    rows: int
    vectors: int


class WeightGradientArgs(NamedTuple):
    x: Images
    dy: Images
    dw: Buffer  # both in the accumulator's format, once for each split
    dbias: Buffer
    split_pitch: int
    blocking: Blocking
    staging: Staging
    dy_staging: Staging
    x_lookahead: Lookahead
    dy_lookahead: Lookahead
    terms: Table  # int32 staged offsets: of the plane of ones, then of each channel's taps
    steps: Table  # int32 pairs: offsets into staged x and staged dy
    edge_steps: Table  # the same for a block that the last column cuts short
    blocks: int
    split_blocks: int
    groups: int
    C: int  # of one group
    K: int
    taps: int
    c_share: int  # channels of one work item
    c_shares: int
    k_share: int
    k_shares: int

    panel: int  # scratch
    sums: int


@dataclasses.dataclass(frozen=True)
class WeightGradient(CpuKernel):
    """A tile is `rows` of (c, r, s) by `vectors` of K.

    With `pixel_lanes`, for layers with few filters, a vector holds one filter's sums over several pixels.
    """

    body = "gpuconv_kernels.cpu.weight_gradient:make_weight_gradient"
    Args = WeightGradientArgs

    format: Format
    lanes: int
    rows: int
    vectors: int
    pixel_lanes: bool


class AddPartsArgs(NamedTuple):
    parts: Buffer
    total: Buffer
    count: int
    part_count: int
    part_pitch: int
    share: int  # elements of one work item


@dataclasses.dataclass(frozen=True)
class AddParts(CpuKernel):
    """Adds arrays in order. With one part, it converts."""

    body = "gpuconv_kernels.cpu.add_parts:make_add_parts"
    Args = AddPartsArgs

    parts: Format
    total: Format
    lanes: int
