"""A thread's patch: where it lies, its rows of inputs, and which tap joins an input to a result."""

import functools
from collections.abc import Callable
from typing import NamedTuple

from gpuconv_kernels.cuda.integers import unrolled
from gpuconv_kernels.cuda.memory import load_or, store
from gpuconv_kernels.cuda.ptx import divide, within
from gpuconv_kernels.cuda.registers import registers, select
from gpuconv_kernels.cuda.specs.tiles import Patch, Slide
from gpuconv_kernels.cuda.toolchain import Value, device
from gpuconv_kernels.formats import Format


class Place(NamedTuple):
    """A patch's row and column among the patches of its plane."""

    row: Value
    col: Value
    exists: Value


class Cursor(NamedTuple):
    """A patch's first cell, and where that is within the rows and columns of a view."""

    corner: Value
    pitch: Value
    row: Value
    rows: Value
    col: Value
    cols: Value


class Access(NamedTuple):
    seek: Callable  # (view, plane, place) -> Cursor
    read: Callable  # (cursor, row, registers)
    write: Callable  # (cursor, row, registers)


@device
def locate_patch(tiling: Value, tile: Value, index: Value) -> Value:
    """Patches are numbered along rows first. Returns which of the tile's planes it is on, and its place."""
    rest, col = divide(index, tiling.patch_cols)
    plane, row = divide(rest, tiling.patch_rows)
    row, col = tile.row * tiling.patch_rows.value + row, tile.col * tiling.patch_cols.value + col
    return plane, Place(row, col, (row < tiling.plane_patch_rows) & (col < tiling.plane_patch_cols))


@device
def patch_count(tiling: Value) -> Value:
    """On one plane of a tile."""
    return tiling.patch_rows.value * tiling.patch_cols.value


@device
def lowered(cursor: Value, rows: Value) -> Value:
    corner = cursor.corner + rows * cursor.pitch
    return Cursor(corner, cursor.pitch, cursor.row + rows, cursor.rows, cursor.col, cursor.cols)


@device
def inside(cursor: Value, row: Value, col: Value) -> Value:
    return within(cursor.row + row, cursor.rows) & within(cursor.col + col, cursor.cols)


@functools.cache
def make_access(patch: Patch, format: Format, fill: int = 0) -> Access:
    """Rows of a patch's inputs. Cells outside a view read as the bits `fill`, and are not written."""
    row_step, first_row, col_step, first_col = (
        patch.rows.step,
        patch.rows.first,
        patch.cols.step,
        patch.cols.first,
    )
    span, vector = patch.cols.span, patch.cols.vector

    @device
    def seek(view: Value, plane: Value, place: Value) -> Value:
        row, col = place.row * row_step + first_row - view.top, place.col * col_step + first_col - view.left
        corner = view.corner + (plane * view.plane_pitch + row * view.pitch + col)
        return Cursor(corner, view.pitch, row, view.rows, col, view.cols)

    @device
    def read(cursor: Value, row: Value, cells: Value) -> None:
        start = cursor.corner + row * cursor.pitch
        for col in unrolled(0, span, vector):
            loaded = load_or(start + col, vector, inside(cursor, row, col), fill)
            for e in unrolled(vector):
                cells[col + e] = loaded[e]

    @device
    def write(cursor: Value, row: Value, cells: Value) -> None:
        start, piece = cursor.corner + row * cursor.pitch, registers(vector, format)
        for col in unrolled(0, span, vector):
            for e in unrolled(vector):
                piece[e] = cells[col + e]
            store(start + col, piece, inside(cursor, row, col))

    return Access(seek, read, write)


@functools.cache
def make_links(slide: Slide) -> tuple[Callable, Callable]:
    """`input_of(result, tap)` and `tap_of(input, result)`, counted within a patch; -1 if there is none."""
    _, _, taps, stride, dilation, before, transposed = slide
    first = slide.first

    @device
    def input_of(result: Value, tap: Value) -> Value:
        if not transposed:
            return result * stride + tap * dilation - before - first
        distance = result + before - tap * dilation - first * stride
        return select((distance >= 0) & (distance % stride == 0), distance // stride, -1)

    @device
    def tap_of(input: Value, result: Value) -> Value:
        smaller, larger = (input + first, result) if transposed else (result, input + first)
        distance = larger + before - smaller * stride
        is_tap = within(distance, taps * dilation) & (distance % dilation == 0)
        return select(is_tap, distance // dilation, -1)

    return input_of, tap_of
