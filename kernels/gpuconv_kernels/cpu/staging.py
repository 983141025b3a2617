"""Copies the inputs of a block into scratch memory, padded and in the accumulator's format.

The channel loop is innermost, so that the work of finding edges is shared by all channels.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from gpuconv_kernels.cpu.helpers import Helper, each, inline, out_of_line, unroll
from gpuconv_kernels.cpu.memory import (
    Pointer,
    first_lanes,
    lanes_of,
    load,
    load_masked,
    pointer_to,
    prefetch,
    store,
    store_masked,
)
from gpuconv_kernels.cpu.shuffles import even_lanes, transpose
from gpuconv_kernels.cpu.specs.staging import Block, Blocking, Images, Lookahead, Staging
from gpuconv_kernels.cpu.vector import INT32, Vector, divide, splat
from gpuconv_kernels.window import ZEROS, source_index

as_table = pointer_to(INT32)
_source_index = inline(source_index)


class Channels(NamedTuple):
    """The channels that one move serves, and their distance in the source and in the target."""

    number: int
    source_pitch: int
    target_pitch: int


@inline
def block_at(blocking: Blocking, index: int) -> Block:
    index, col = divide(index, blocking.col_blocks)
    image, row = divide(index, blocking.row_blocks)
    image, row, col = image * blocking.images, row * blocking.rows, col * blocking.cols
    images, rows = min(blocking.images, blocking.N - image), min(blocking.rows, blocking.height - row)
    return Block(image, row, col, images, rows, min(blocking.cols, blocking.width - col))


@inline
def positions(block: Block, staging: Staging) -> int:
    """One more than the position of a block's last output."""
    return (block.images - 1) * staging.image_pitch + (block.rows - 1) * staging.pitch + block.cols


@inline
def element(images: Images, image: int, channel: int, row: int, col: int) -> int:
    return ((image * images.channels + channel) * images.height + row) * images.width + col


@inline
def corner(images: Images, staging: Staging, block: Block, channel: int) -> int:
    return element(
        images, block.image, channel, block.row * staging.row_stride, block.col * staging.col_stride
    )


@inline
def look_ahead(lookahead: Lookahead, upcoming: Pointer, done: int) -> int:
    """Asks for one tile's share of the lines, and returns how many have been asked for."""
    end = min(done + lookahead.per_tile, lookahead.count)
    for line in range(done, end):
        prefetch(upcoming, as_table(lookahead.lines)[line], 2)
    return end


@inline
def _inside(first: int, width: int, like: Pointer) -> Vector:
    return first_lanes(width - first, like) & ~first_lanes(-first, like)


def _make_copy_row(stride: int) -> Helper:
    @inline
    def copy_row(
        target: Pointer, row: Pointer, first: int, count: int, width: int, channels: Channels
    ) -> None:
        """Writes whole vectors, with zeros for the columns outside `width`."""
        lanes = lanes_of(row)
        while count > 0:
            source, whole = row + first, min(count + lanes - 1, (width - first) // stride) // lanes
            if first >= 0 and whole > 0:
                for channel in range(channels.number):
                    start, end = (
                        source + channel * channels.source_pitch,
                        target + channel * channels.target_pitch,
                    )
                    for index in range(whole):
                        value = load(start, index * stride * lanes)
                        if stride == 2:
                            value = even_lanes(value, load(start, (2 * index + 1) * lanes))
                        store(end, index * lanes, value)
            else:
                whole, low, high = 1, _inside(first, width, row), _inside(first + lanes, width, row)
                for channel in range(channels.number):
                    value = load_masked(source, channel * channels.source_pitch, low)
                    if stride == 2:
                        value = even_lanes(
                            value, load_masked(source, channel * channels.source_pitch + lanes, high)
                        )
                    store(target, channel * channels.target_pitch, value)
            target, first, count = (
                target + whole * lanes,
                first + whole * lanes * stride,
                count - whole * lanes,
            )

    return copy_row


_copy_row, _copy_even_columns = _make_copy_row(1), _make_copy_row(2)


@inline
def _copy_column(target: Pointer, row: Pointer, col: int, channels: Channels) -> None:
    for channel in range(channels.number):
        target[channel * channels.target_pitch] = (
            row[channel * channels.source_pitch + col] if col >= 0 else 0
        )


@inline
def _stage_row(
    target: Pointer, row: Pointer, first: int, width: int, staging: Staging, channels: Channels
) -> None:
    count, stride, mode = staging.pitch, staging.col_stride, staging.padding_mode
    if stride == 1 or width == 0:
        _copy_row(target, row, first, count, width, channels)
    elif stride == 2:
        _copy_even_columns(target, row, first, count, width, channels)
    if width == 0 or (stride <= 2 and mode == ZEROS):
        return
    index = 0
    while index < count:
        col = first + index * stride
        if stride <= 2 and 0 <= col < width:
            index += (width - col + stride - 1) >> (stride - 1)
        else:
            _copy_column(target + index, row, _source_index(col, width, mode), channels)
            index += 1


@out_of_line
def stage(
    staged: Pointer, data: Pointer, images: Images, staging: Staging, block: Block, channel: int, number: int
) -> None:
    """Stages `number` channels from `channel` on. Rows go in order, as each overwrites the start of the next."""
    channels = Channels(number, images.height * images.width, staging.channel_pitch)
    origins, rows = as_table(staging.origins), block.rows + staging.row_halo
    for image in range(block.images):
        source = data + element(images, block.image + image, channel, 0, 0)
        for row in range(rows):
            target = staged + (image * staging.image_pitch + row * staging.pitch)
            for plane in range(staging.planes):
                padded_row = (block.row + row) * staging.row_stride + origins[2 * plane]
                shown = _source_index(padded_row, images.height, staging.padding_mode)
                first = block.col * staging.col_stride + origins[2 * plane + 1]
                start, width = source + max(shown, 0) * images.width, images.width if shown >= 0 else 0
                _stage_row(target + plane * staging.plane_pitch, start, first, width, staging, channels)
    # Stale memory in the slack could hold subnormal numbers, which are slow.
    slack = staged + ((block.images - 1) * staging.image_pitch + rows * staging.pitch)
    for plane in range(number * staging.planes):
        store(slack, plane * staging.plane_pitch, splat(0, load(slack, 0)))


@inline
def _load_row(row: int, source: Pointer, pitch: int, last: int, mask: Vector) -> Vector:
    return load_masked(source, min(row, last) * pitch, mask)


@inline
def _load_whole_row(row: int, source: Pointer, pitch: int) -> Vector:
    return load(source, row * pitch)


@inline
def _store_row(row: int, value: Vector, target: Pointer, pitch: int, count: int, mask: Vector) -> None:
    if row < count:
        store_masked(target, row * pitch, value, mask)


@inline
def _store_whole_row(row: int, value: Vector, target: Pointer, pitch: int) -> None:
    store(target, row * pitch, value)


def make_copy_transposed(lanes: int) -> Callable[..., Any]:
    @out_of_line
    def copy_transposed(
        target: Pointer, target_pitch: int, source: Pointer, pitch: int, rows: int, cols: int
    ) -> None:
        """target[col][row] = source[row][col]"""
        for row in range(0, rows, lanes):
            for col in range(0, cols, lanes):
                start, end = source + (row * pitch + col), target + (col * target_pitch + row)
                if row + lanes <= rows and col + lanes <= cols:
                    square = transpose(unroll(lanes, _load_whole_row, start, pitch))
                    each(square, _store_whole_row, end, target_pitch)
                else:
                    mask = first_lanes(cols - col, source)
                    square = transpose(unroll(lanes, _load_row, start, pitch, rows - row - 1, mask))
                    each(square, _store_row, end, target_pitch, cols - col, first_lanes(rows - row, source))

    return copy_transposed
