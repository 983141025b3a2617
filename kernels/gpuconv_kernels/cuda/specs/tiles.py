"""Kernels that slide small windows over planes staged in shared memory: depthwise layers and pooling.

A unit is a group's planes in one sample, or one pooled plane. A block takes a tile: several whole units,
or a box out of one. A thread computes a patch of the tile at a time, in registers.

A box lies in shared memory as it does in the array: in the array's format, with no padding, and with each
cell at its global address modulo 16. So planes of any width are copied 16 bytes at a time, and the loads
of a patch are masked at the edges of the image instead.
"""

import dataclasses
from typing import NamedTuple

from gpuconv_kernels.cuda.specs.divisor import Divisor
from gpuconv_kernels.formats import Format
from gpuconv_kernels.spec import Buffer, CudaKernel

THREADS = 128
APART, ROWS_JOINED, PLANES_JOINED = range(3)


class Slide(NamedTuple):
    """How a patch meets its inputs along one axis. It is a constant of a kernel.

    Tap `t` joins cell `i` of the smaller array to cell `i * stride + t * dilation - before` of the larger.
    The result is the smaller, unless the slide is transposed.
    """

    patch: int  # cells of the result; a multiple of the stride if transposed
    vector: int = 1  # inputs loaded at once; it divides the step and the width of the plane
    taps: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    transposed: bool = False

    @property
    def step(self) -> int:
        """The inputs from one patch to the next."""
        return self.patch // self.stride if self.transposed else self.patch * self.stride

    @property
    def first(self) -> int:
        """Patch `n` loads from input `n * step + first`. It is never positive."""
        reach = (self.taps - 1) * self.dilation
        lowest = -((reach - self.before) // self.stride) if self.transposed else -self.before
        return min(lowest, 0) // self.vector * self.vector

    @property
    def span(self) -> int:
        """The inputs that a patch loads."""
        if self.transposed:
            highest = (self.patch - 1 + self.before) // self.stride
        else:
            highest = (self.patch - 1) * self.stride + (self.taps - 1) * self.dilation - self.before
        return (highest - self.first) // self.vector * self.vector + self.vector


class Span(NamedTuple):
    """Along one axis of a plane, tile `n` covers `extent` cells from `n * step + first`."""

    size: int
    first: int
    step: int
    extent: int


class Layout(NamedTuple):
    """An operand's boxes, in its array and in shared memory."""

    data: Buffer
    planes: int  # of a unit
    rows: Span
    cols: Span
    start: int  # bytes into shared memory
    pitch: int
    plane_pitch: int
    joined: int  # what is contiguous in both memories, and so is copied as one run
    row_pieces: Divisor  # the 16-byte pieces that a row may touch, if rows are apart
    plane_pieces: Divisor


class Tiling(NamedTuple):
    units: int
    tile_units: int
    row_tiles: Divisor
    col_tiles: Divisor
    patch_rows: Divisor  # of a tile
    patch_cols: Divisor
    plane_patch_rows: int
    plane_patch_cols: int


class Patch(NamedTuple):
    rows: Slide
    cols: Slide
    result_vector: int
    direct: bool  # results go from registers to global memory, rather than through shared memory

    @property
    def result(self) -> "Patch":
        """The patch as it lies on its own result."""
        return self._replace(rows=Slide(self.rows.patch), cols=Slide(self.cols.patch, self.result_vector))


@dataclasses.dataclass(frozen=True)
class Tiled(CudaKernel):
    format: Format
    patch: Patch

    @property
    def threads(self) -> int:
        return THREADS
