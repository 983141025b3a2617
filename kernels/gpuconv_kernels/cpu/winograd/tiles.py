"""Between the planes of an array and transformed tiles, for one vector of channels and a strip at a time."""

from typing import Any, NamedTuple

from gpuconv_kernels.activations import IDENTITY
from gpuconv_kernels.cpu.epilogue import finish
from gpuconv_kernels.cpu.helpers import Helper, inline, out_of_line
from gpuconv_kernels.cpu.lookahead import ask_run, to_write
from gpuconv_kernels.cpu.memory import Pointer, lanes_of, load, load_first, pointer_to, store, store_first
from gpuconv_kernels.cpu.specs.winograd import Matrix, Padded, Scheme, Tiling, WinogradArgs
from gpuconv_kernels.cpu.staging import element
from gpuconv_kernels.cpu.vector import Vector, divide, splat
from gpuconv_kernels.cpu.winograd.transform import make_transform, transposed
from gpuconv_kernels.formats import FLOAT32
from gpuconv_kernels.window import ZEROS, source_index

_source_index = inline(source_index)


class Part(NamedTuple):
    """Some consecutive tiles of some channels."""

    tile: int
    tiles: int
    channel: int
    channels: int


class View(NamedTuple):
    """How tiles cover an array along one axis."""

    matrix: Matrix  # from pixels to points
    advance: int


class _Strip(NamedTuple):
    image: int
    row: int  # of its first pixel, which may lie in the padding
    col: int
    cols: int
    tiles: int


def input_view(scheme: Scheme) -> View:
    return View(scheme.inputs, scheme.advance)


def output_view(scheme: Scheme) -> View:
    return View(scheme.outputs, scheme.tile)


@inline
def part_of(tiling: Tiling, block: int, channel: int, channels: int) -> Part:
    tile = block * tiling.block
    return Part(tile, min(tiling.block, tiling.tiles - tile), channel, channels)


@inline
def _start(tile: int, advance: int, dilation: int) -> int:
    bunch, phase = divide(tile, dilation)
    return bunch * advance * dilation + phase


@inline
def _next_start(start: tuple[int, int], advance: int, dilation: int) -> tuple[int, int]:
    """From a tile's first column and its place among interleaved tiles, to the next tile's."""
    col, phase = start
    return (col + 1, phase + 1) if phase + 1 < dilation else (col - phase + advance * dilation, 0)


@inline
def _sum_column(column: Pointer, height: int, pitch: int) -> Vector:
    total = load(column, 0)
    for row in range(1, height):
        total += load(column, row * pitch)
    return total


def _make_strip_at(down: View, across: View) -> Helper:
    row_advance, col_advance, width = down.advance, across.advance, len(across.matrix[0])

    @inline
    def strip_at(array: Padded, tiling: Tiling, part: Part, done: int) -> _Strip:
        rest, col = divide(part.tile + done, tiling.across)
        image, row = divide(rest, tiling.down)
        tiles = min(tiling.strip, tiling.across - col, part.tiles - done)
        return _Strip(
            image,
            array.top + _start(row, row_advance, tiling.row_dilation),
            array.left + col * col_advance,
            tiles * col_advance + (width - col_advance) * tiling.col_dilation,
            tiles,
        )

    return strip_at


def make_ask_tiles(down: View, across: View, writing: bool) -> Helper:
    strip_at, height, as_data = _make_strip_at(down, across), len(down.matrix[0]), pointer_to(FLOAT32)

    @out_of_line
    def ask_tiles(queue: Pointer, array: Padded, tiling: Tiling, part: Part) -> None:
        """Queues the lines that lie under a part."""
        images, done = array.images, 0
        while done < part.tiles and part.channels > 0:
            strip = strip_at(array, tiling, part, done)
            left, right = max(strip.col, 0), min(strip.col + strip.cols, images.width)
            for index in range(height if left < right else 0):
                row = strip.row + index * tiling.row_dilation
                if 0 <= row < images.height:
                    start = as_data(images.data) + element(images, strip.image, part.channel, row, left)
                    if writing:
                        start = to_write(start)
                    for channel in range(part.channels):
                        ask_run(queue, start + channel * images.height * images.width, right - left)
            done += strip.tiles

    return ask_tiles


@inline
def clear_vectors(start: Pointer, first: int, end: int) -> None:
    for index in range(first, end):
        store(start, index * lanes_of(start), splat(0, load(start, 0)))


def make_read_tiles(down: View, across: View, lanes: int, copy_transposed: Helper, summed: bool) -> Helper:
    """With `summed`, the function returns the sum of all the pixels that it has read."""
    strip_at, point_rows, row_points = _make_strip_at(down, across), len(down.matrix), len(across.matrix)
    transform_column, transform_row = make_transform(down.matrix), make_transform(across.matrix)
    height, advance, as_data = len(down.matrix[0]), across.advance, pointer_to(FLOAT32, lanes)

    @inline
    def stage_row(line: Pointer, array: Padded, strip: _Strip, part: Part, padded_row: int) -> None:
        images, plane = array.images, array.images.height * array.images.width
        row = _source_index(padded_row, images.height, array.padding_mode)
        if row < 0 or padded_row >= array.bottom:
            clear_vectors(line, 0, strip.cols)
            return
        source = as_data(images.data) + element(images, strip.image, part.channel, row, 0)
        first = min(max(-strip.col, 0), strip.cols)
        end = max(min(min(images.width, array.right) - strip.col, strip.cols), first)
        clear_vectors(line, 0, first if part.channels == lanes else end)
        clear_vectors(line, end, strip.cols)
        copy_transposed(
            line + first * lanes, lanes, source + (strip.col + first), plane, part.channels, end - first
        )
        if array.padding_mode != ZEROS:
            for col in range(min(strip.cols, array.right - strip.col)):
                if not first <= col < end:
                    shown = source + _source_index(strip.col + col, images.width, array.padding_mode)
                    for channel in range(part.channels):
                        line[col * lanes + channel] = shown[channel * plane]

    @out_of_line
    def read_tiles(
        target: Pointer, pitches: Any, patch: Pointer, array: Padded, tiling: Tiling, part: Part
    ) -> Vector:
        point_pitch, tile_pitch = pitches
        pitch, dilation, done, total = tiling.patch_pitch, tiling.col_dilation, 0, splat(0, load(patch, 0))
        while done < part.tiles:
            strip = strip_at(array, tiling, part, done)
            for row in range(height):
                stage_row(patch + row * pitch, array, strip, part, strip.row + row * tiling.row_dilation)
            for col in range(strip.cols):
                column = patch + col * lanes
                if summed:
                    total += _sum_column(column, height, pitch)
                transform_column(column, pitch, column, pitch, None)
            for row in range(point_rows):
                points, place = target + (row * row_points * point_pitch + done * tile_pitch), (0, 0)
                for tile in range(strip.tiles):
                    pixels = patch + (row * pitch + place[0] * lanes)
                    transform_row(points + tile * tile_pitch, point_pitch, pixels, dilation * lanes, None)
                    place = _next_start(place, advance, dilation)
            done += strip.tiles
        return total

    return read_tiles


@out_of_line
def _finish_rows(result: Pointer, residual: Pointer, rows: Any, count: int, activation: int) -> None:
    for start in range(*rows):
        for index in range(start, start + count, lanes_of(result)):
            left = start + count - index
            value = finish(load_first(result, index, left), 0, residual, index, left, activation)
            store_first(result, index, value, left)


def make_write_tiles(down: View, across: View, lanes: int, span: int, copy_transposed: Helper) -> Helper:
    strip_at = _make_strip_at(down, across)
    transform_column, transform_row = (make_transform(transposed(view.matrix)) for view in (down, across))
    height, advance, point_rows, row_points = (
        down.advance,
        across.advance,
        len(down.matrix),
        len(across.matrix),
    )
    as_data = pointer_to(FLOAT32, lanes)

    @out_of_line
    def write_tiles(args: WinogradArgs, sums: Pointer, patch: Pointer, part: Part) -> None:
        images, tiling, done = args.result.images, args.tiling, 0
        result, plane = as_data(images.data), images.height * images.width
        pitch, dilation = tiling.patch_pitch, tiling.col_dilation
        bias = load_first(as_data(args.bias), part.channel, part.channels if args.bias else 0)
        while done < part.tiles:
            strip = strip_at(args.result, tiling, part, done)
            for row in range(point_rows):
                points, place = sums + (row * row_points * args.output_pitch + done * span), (0, 0)
                for tile in range(strip.tiles):
                    pixels = patch + (row * pitch + place[0] * lanes)
                    transform_row(pixels, dilation * lanes, points + tile * span, args.output_pitch, None)
                    place = _next_start(place, advance, dilation)
            cols = min(strip.cols, images.width - strip.col)
            for index in range(0, cols * lanes, lanes):
                transform_column(patch + index, pitch, patch + index, pitch, bias)
            for index in range(height):
                row, line = strip.row + index * tiling.row_dilation, patch + index * tiling.patch_pitch
                if row < images.height:
                    start = element(images, strip.image, part.channel, row, strip.col)
                    copy_transposed(result + start, plane, line, lanes, cols, part.channels)
                    if args.residual or args.activation != IDENTITY:
                        rows = start, start + part.channels * plane, plane
                        _finish_rows(result, as_data(args.residual), rows, cols, args.activation)
            done += strip.tiles

    return write_tiles
