"""The general convolution: a matrix product whose second factor is gathered from the image.

The product's rows are output channels. In a correlation its columns are pixels (n, p, q) and its terms
are taps (c, r, s); in a weight gradient it is the other way round, with a last tap of ones for the bias.
"""

import dataclasses
from typing import NamedTuple

from gpuconv_kernels.cuda.specs.divisor import Divisor
from gpuconv_kernels.formats import Format
from gpuconv_kernels.spec import Buffer, CudaKernel, Int64
from gpuconv_kernels.window import Axis

THREADS = COLUMNS = 128
THREAD_ROWS, THREAD_COLUMNS = 8, 16
CHUNK = 8  # the terms staged at a time
PAD = 4  # lets a warp store 8 terms of 4 rows in different banks


class Image(NamedTuple):
    """The source, and how to number its pixels and the taps of a group."""

    data: Buffer
    sample_stride: Int64
    channels: int  # of one group
    rows: Axis
    cols: Axis
    padding_mode: int
    pixels: int
    pixel_plane: Divisor
    pixel_row: Divisor
    taps: int
    tap_plane: Divisor
    tap_row: Divisor


class Grid(NamedTuple):
    """A block's index runs over row tiles first, then column tiles, groups and parts of the sum."""

    row_tiles: Divisor
    column_tiles: Divisor
    groups: Divisor
    rows: int  # of one group
    terms: int
    part_terms: int


class Strided(NamedTuple):
    """A four-dimensional array, with its strides in elements."""

    data: Buffer
    outer: Int64
    channel: int
    row: int
    col: int


class CorrelationArgs(NamedTuple):
    image: Image
    grid: Grid
    weights: Strided  # outer is the output channel
    weight_group_stride: int
    result: Strided
    bias: Buffer
    residual: Buffer
    activation: int


class GradientArgs(NamedTuple):
    image: Image
    grid: Grid
    dy: Strided
    dw: Buffer  # (parts, K, taps)
    dbias: Buffer  # (parts, K), or NULL
    partial: int  # whether those two hold partial sums, in the accumulator's format


@dataclasses.dataclass(frozen=True)
class Fma(CudaKernel):
    format: Format
    rows_per_thread: int
    zero_padded: bool
    blocked: bool  # keeps a second set of sums, for reductions that one float32 sum would spoil

    @property
    def threads(self) -> int:
        return THREADS

    @property
    def resident_blocks(self) -> int:
        return 2

    @property
    def rows(self) -> int:
        return THREAD_ROWS * self.rows_per_thread

    @property
    def stage_size(self) -> int:
        return CHUNK * (self.rows + PAD + COLUMNS + PAD)


@dataclasses.dataclass(frozen=True)
class FmaCorrelation(Fma):
    body = "gpuconv_kernels.cuda.fma:correlation"
    Args = CorrelationArgs


@dataclasses.dataclass(frozen=True)
class FmaGradient(Fma):
    body = "gpuconv_kernels.cuda.fma:gradient"
    Args = GradientArgs
