"""Where tiles lie in an array. A strip is some neighbouring tiles of one row, which share a patch."""

from typing import NamedTuple

from gpuconv_kernels.cpu.helpers import Helper, inline, out_of_line
from gpuconv_kernels.cpu.lookahead import ask_run, to_write
from gpuconv_kernels.cpu.memory import Pointer, pointer_to
from gpuconv_kernels.cpu.specs.winograd import Padded, Tiling, View
from gpuconv_kernels.cpu.staging import element
from gpuconv_kernels.cpu.vector import divide
from gpuconv_kernels.formats import FLOAT32


class Part(NamedTuple):
    """Some consecutive tiles, in some of an array's channels."""

    tile: int
    tiles: int
    channel: int
    channels: int


class Strip(NamedTuple):
    image: int
    row: int  # of its first pixel, which may lie in the padding
    col: int
    cols: int
    tiles: int


@inline
def part_of(tiling: Tiling, block: int, channel: int, channels: int) -> Part:
    tile = block * tiling.block
    return Part(tile, min(tiling.block, tiling.tiles - tile), channel, channels)


@inline
def next_place(place: tuple[int, int], advance: int, dilation: int) -> tuple[int, int]:
    """From a tile's first cell in a patch and its turn among interleaved tiles, to the next tile's."""
    col, turn = place
    return (col + 1, turn + 1) if turn + 1 < dilation else (col - turn + advance * dilation, 0)


def make_strip_at(view: View) -> Helper:
    row_advance, col_advance = view.row_advance * view.fold.rows, view.col_advance * view.fold.cols
    halo = view.width * view.fold.cols - col_advance

    @inline
    def strip_at(array: Padded, tiling: Tiling, part: Part, done: int) -> Strip:
        rest, col = divide(part.tile + done, tiling.across)
        image, row = divide(rest, tiling.down)
        bunch, turn = divide(row, tiling.row_dilation)
        top = array.top + bunch * row_advance * tiling.row_dilation + turn
        tiles = min(tiling.strip, tiling.across - col, part.tiles - done)
        cols = tiles * col_advance + halo * tiling.col_dilation
        return Strip(image, top, array.left + col * col_advance, cols, tiles)

    return strip_at


def make_ask_tiles(view: View, writing: bool) -> Helper:
    strip_at, rows, as_data = make_strip_at(view), view.height * view.fold.rows, pointer_to(FLOAT32)

    @out_of_line
    def ask_tiles(queue: Pointer, array: Padded, tiling: Tiling, part: Part) -> None:
        """Queues the lines that lie under a part."""
        images, done = array.images, 0
        while done < part.tiles and part.channels > 0:
            strip = strip_at(array, tiling, part, done)
            left, right = max(strip.col, 0), min(strip.col + strip.cols, images.width)
            for index in range(rows if left < right else 0):
                row = strip.row + index * tiling.row_dilation
                if 0 <= row < images.height:
                    start = as_data(images.data) + element(images, strip.image, part.channel, row, left)
                    if writing:
                        start = to_write(start)
                    for channel in range(part.channels):
                        ask_run(queue, start + channel * images.height * images.width, right - left)
            done += strip.tiles

    return ask_tiles
