"""The kernels of Winograd convolution, in float32. Scratch offsets are in bytes, and all others in elements.

Lanes run over channels. A tile of inputs and a filter each become a grid of points; at each point, channels
are contracted by a matrix product; and a tile of outputs comes from the grid of sums. The layouts are

    patch      [row][column][lane]                            the cells under a strip of tiles
    inputs     [chunk][point][vector of the chunk][tile][lane]
    filters    [point][input channel of a chunk][output channel of a panel]
    outputs    [point][tile][output channel of a panel]

Tiles count in cells. A cell is one pixel, unless x is folded: then it holds the pixels of one stride.
"""

import dataclasses
from typing import NamedTuple

from gpuconv_kernels.cpu.specs.staging import Images
from gpuconv_kernels.spec import Buffer, CpuKernel, Table

Matrix = tuple[tuple[float, ...], ...]


class Scheme(NamedTuple):
    """Along one axis, a tile's outputs are `outputs.T @ ((inputs @ x) * (taps @ w))`."""

    inputs: Matrix  # each has a row for each point
    taps: Matrix
    outputs: Matrix
    advance: int  # between the inputs of neighbouring tiles

    @property
    def points(self) -> int:
        return len(self.inputs)

    @property
    def reach(self) -> int:
        return len(self.inputs[0])

    @property
    def tile(self) -> int:
        return len(self.outputs[0])


class Fold(NamedTuple):
    """The shape of a cell, which a patch holds as [column][row][channel]."""

    rows: int
    cols: int
    channels: int

    @property
    def pixels(self) -> int:
        return self.rows * self.cols

    @property
    def cell(self) -> int:
        return self.pixels * self.channels

    @property
    def col_pitch(self) -> int:
        return self.rows * self.channels


class View(NamedTuple):
    """How tiles cover the source or the result."""

    down: Matrix  # from cells to points
    across: Matrix
    row_advance: int
    col_advance: int
    fold: Fold

    @property
    def height(self) -> int:
        return len(self.down[0])

    @property
    def width(self) -> int:
        return len(self.across[0])


class Tiling(NamedTuple):
    """Tiles are numbered by image, row and column. With a dilation of d, each d of them interleave."""

    tiles: int
    down: int  # in an image
    across: int
    row_dilation: int
    col_dilation: int
    block: int  # tiles that are multiplied together; this, `across` and `strip` are multiples of col_dilation
    strip: int  # the most tiles of one row that share a patch
    patch_pitch: int


class Padded(NamedTuple):
    """An array as tiles see it."""

    images: Images
    group_channels: int
    top: int  # where the first tile starts
    left: int
    bottom: int  # from here on no window reaches, and tiles see zeros
    right: int
    padding_mode: int


class Weights(NamedTuple):
    data: Buffer
    in_channels: int  # of one group
    out_channels: int
    chunk: int
    point_pitch: int  # of transformed filters


class PackFiltersArgs(NamedTuple):
    weights: Weights
    packed: Buffer  # [group][panel][chunk], each laid out as `filters`
    panels: int
    chunks: int


class WinogradArgs(NamedTuple):
    source: Padded
    result: Padded
    weights: Weights
    packed: Buffer  # null if each item transforms the filters that it needs
    bias: Buffer
    residual: Buffer
    activation: int
    tiling: Tiling
    streams: int  # whether the arrays outgrow the caches, so that prefetching repays its cost
    steps: Table  # the register tile's, for one chunk
    blocks: int
    panels: int
    chunks: int
    share: int  # panels of one work item
    shares: int
    input_pitch: int  # between points
    output_pitch: int
    inputs: int  # scratch
    filters: int
    outputs: int
    queue: int


class WinogradGradientArgs(NamedTuple):
    x: Padded
    dy: Padded
    dw: Buffer  # both once for each split
    dbias: Buffer
    split_pitch: int
    tiling: Tiling
    streams: int  # whether the arrays outgrow the caches, so that prefetching repays its cost
    steps: Table  # the register tile's, for one block
    blocks: int
    split_blocks: int
    groups: int
    C: int  # of one group
    K: int
    c_share: int  # channels of one work item
    c_shares: int
    k_share: int
    k_shares: int
    input_pitch: int  # between points
    output_pitch: int
    filter_pitch: int
    inputs: int  # scratch
    outputs: int
    filters: int
    sums: int  # [panel][c][tap][k of the panel]
    sums_pitch: int  # between channels; 0 if a split is one block, and there is nothing to keep
    bias_sums: int
    queue: int


class RegroupArgs(NamedTuple):
    source: Buffer
    target: Buffer
    origins: Table  # int32, for each weight of a target filter: its place in the source filter; -1 for a zero
    source_size: int  # of a filter
    target_size: int


@dataclasses.dataclass(frozen=True)
class Regroup(CpuKernel):
    """Copies a filter for each work item, to or from the order of a folded layer."""

    body = "gpuconv_kernels.cpu.winograd.filters:make_regroup"
    Args = RegroupArgs


@dataclasses.dataclass(frozen=True)
class _Transforming(CpuKernel):
    down: Scheme
    across: Scheme
    lanes: int
    vectors: int  # in a panel

    @property
    def points(self) -> int:
        return self.down.points * self.across.points

    @property
    def taps(self) -> int:
        return len(self.down.taps[0]) * len(self.across.taps[0])

    @property
    def span(self) -> int:
        return self.vectors * self.lanes


@dataclasses.dataclass(frozen=True)
class PackFilters(_Transforming):
    body = "gpuconv_kernels.cpu.winograd.filters:make_pack_filters"
    Args = PackFiltersArgs

    backward: bool  # whether w's first axis is the input channels


@dataclasses.dataclass(frozen=True)
class Winograd(_Transforming):
    """The forward pass and the input gradient. The register tile is `rows` tiles by a panel."""

    body = "gpuconv_kernels.cpu.winograd.correlate:make_winograd"
    Args = WinogradArgs

    backward: bool
    rows: int
    source: View
    result: View


@dataclasses.dataclass(frozen=True)
class WinogradGradient(_Transforming):
    """The register tile is `rows` input channels, which divide a vector, by a panel."""

    body = "gpuconv_kernels.cpu.winograd.weight_gradient:make_winograd_gradient"
    Args = WinogradGradientArgs

    rows: int
    x: View
    dy: View
