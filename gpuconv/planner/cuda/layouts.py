"""Where the boxes of a tile lie in shared memory."""

from typing import NamedTuple

from gpuconv.planner.cuda.batches import Batch
from gpuconv.planner.plan import ceil_div, round_up
from gpuconv_kernels.cuda.specs.divisor import divisor
from gpuconv_kernels.cuda.specs.tiles import APART, PLANES_JOINED, ROWS_JOINED, Layout, Patch, Slide, Span
from gpuconv_kernels.formats import Format
from gpuconv_kernels.spec import NULL, Buffer


class Planes(NamedTuple):
    """An operand of a tiled kernel. One whose data is NULL has empty boxes."""

    data: Buffer
    format: Format
    shape: tuple[int, int, int]  # of a unit: planes, height, width
    patch: Patch  # as it lies on this operand
    staged: bool
    bordered: bool = False


class TileShape(NamedTuple):
    units: int
    patch_rows: int
    patch_cols: int
    row_tiles: int
    col_tiles: int
    padding: int | None = None  # 16-byte pieces after each row of the first operand; None joins its rows


def lay_out_tile(operands: list[Planes], shape: TileShape) -> tuple[list[Layout], int]:
    """Each operand's layout, and the bytes of shared memory that they take."""
    layouts: list[Layout] = []
    nbytes = 0
    for operand in operands:
        layout = _layout(operand, shape, nbytes, None if layouts else shape.padding)
        layouts.append(layout)
        if operand.staged and operand.data != NULL:
            cells = shape.units * layout.planes * layout.plane_pitch
            nbytes += round_up(cells * operand.format.itemsize, 16) + 16
    return layouts, nbytes


def for_batch(layout: Layout, operand: Planes, units: Batch) -> Layout:
    return layout._replace(data=units.of(layout.data, operand.shape, operand.format))


def box_shape(layout: Layout, bordered: bool = False) -> tuple[int, int]:
    rows, cols = (
        span.extent if bordered else min(span.extent, span.size) for span in (layout.rows, layout.cols)
    )
    return rows, cols


def _span(slide: Slide, size: int, patches: int, tiles: int) -> Span:
    extent = (patches - 1) * slide.step + slide.span
    return Span(
        size, slide.first, patches * slide.step, extent if tiles > 1 else max(extent, size - slide.first)
    )


def _layout(operand: Planes, shape: TileShape, start: int, padding: int | None) -> Layout:
    planes, height, width = operand.shape
    rows = _span(operand.patch.rows, height, shape.patch_rows, shape.row_tiles)
    cols = _span(operand.patch.cols, width, shape.patch_cols, shape.col_tiles)
    if operand.data == NULL:
        rows = rows._replace(extent=0)
    layout = Layout(
        operand.data, planes, rows, cols, start, width, height * width, PLANES_JOINED, divisor(1), divisor(1)
    )
    box_rows, box_cols = box_shape(layout, operand.bordered)
    piece = 16 // operand.format.itemsize

    def apart(cells: int, global_pitch: int) -> int:
        """Keeps two runs out of each other's pieces, and their alignment as in the array."""
        aligned = cells % piece == global_pitch % piece == 0 and operand.patch.cols.vector % piece == 0
        least = cells if aligned else cells + piece - 1
        return least + (global_pitch - least) % piece

    if shape.col_tiles == 1 and padding is None and not operand.bordered:
        if shape.row_tiles == 1:
            return layout
        return layout._replace(plane_pitch=apart(box_rows * width, height * width), joined=ROWS_JOINED)
    pitch = apart(box_cols, width) + (padding or 0) * piece
    aligned = operand.patch.cols.vector % piece == 0
    copied_rows, copied_cols = box_shape(layout)
    row_pieces = ceil_div(copied_cols + (0 if aligned else piece - 1), piece)
    return layout._replace(
        pitch=pitch,
        plane_pitch=apart(box_rows * pitch, height * width),
        joined=APART,
        row_pieces=divisor(row_pieces),
        plane_pieces=divisor(max(1, copied_rows) * row_pieces),
    )
