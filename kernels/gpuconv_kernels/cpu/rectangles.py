"""Work items that own a rectangle of a result, and sum into a copy of it in scratch memory."""

from typing import Any, NamedTuple

from gpuconv_kernels.cpu.helpers import inline
from gpuconv_kernels.cpu.memory import Pointer, lanes_of, load, store_first


class Rectangle(NamedTuple):
    top: int
    bottom: int
    left: int
    right: int


@inline
def rectangle_at(args: Any, item: int, height: int, width: int) -> tuple[int, Rectangle]:
    """Items count panels, then bands, then whatever the first number returned stands for."""
    rest, panel = divmod(item, args.panels)
    rest, band = divmod(rest, args.bands)
    top, left = band * args.item_rows, panel * args.item_columns
    return rest, Rectangle(top, min(top + args.item_rows, height), left, min(left + args.item_columns, width))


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
