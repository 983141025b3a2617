"""Work items that own a rectangle of a result."""

from typing import NamedTuple

from gpuconv_kernels.cpu.helpers import inline
from gpuconv_kernels.cpu.memory import Pointer, lanes_of, load, store_first
from gpuconv_kernels.cpu.specs.rectangles import Cover


class Rectangle(NamedTuple):
    top: int
    bottom: int
    left: int
    right: int


@inline
def _rectangle_from(cover: Cover, top: int, left: int) -> Rectangle:
    return Rectangle(
        top, min(top + cover.item_rows, cover.height), left, min(left + cover.item_columns, cover.width)
    )


@inline
def rectangle_at(cover: Cover, item: int) -> tuple[int, int, Rectangle]:
    """An item's first plane, the one past its last, and its rectangle."""
    rest, panel = divmod(item, cover.panels)
    run, band = divmod(rest, cover.bands)
    area = _rectangle_from(cover, band * cover.item_rows, panel * cover.item_columns)
    return run * cover.item_planes, min((run + 1) * cover.item_planes, cover.planes), area


@inline
def next_rectangle(cover: Cover, plane: int, area: Rectangle) -> tuple[int, Rectangle]:
    if area.right < cover.width:
        return plane, _rectangle_from(cover, area.top, area.right)
    if area.bottom < cover.height:
        return plane, _rectangle_from(cover, area.bottom, 0)
    return plane + 1, _rectangle_from(cover, 0, 0)


@inline
def copy_out(cells: Pointer, plane: Pointer, width: int, area: Rectangle) -> None:
    """`cells` holds the rectangle's rows with no gaps, and may be read a vector past them."""
    rows, count = area.bottom - area.top, area.right - area.left
    if count == width:
        rows, count = 1, rows * count
    for row in range(rows):
        start = plane + (area.top + row) * width + area.left
        for index in range(0, count, lanes_of(cells)):
            store_first(start, index, load(cells, row * count + index), count - index)
