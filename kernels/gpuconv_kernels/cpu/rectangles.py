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
def extent_of(cover: Cover, first: int, end: int, area: Rectangle) -> tuple[int, int]:
    """The offset of an item's first cell, and the number of its cells, which follow each other."""
    start = (first * cover.height + area.top) * cover.width + area.left
    return start, (end - first) * (area.bottom - area.top) * (area.right - area.left)


@inline
def copy_out(cells: Pointer, data: Pointer, cover: Cover, first: int, end: int, area: Rectangle) -> None:
    """`cells` holds an item's cells, and may be read a vector past them."""
    start, count = extent_of(cover, first, end, area)
    for index in range(0, count, lanes_of(cells)):
        store_first(data, start + index, load(cells, index), count - index)
