"""Copies the inputs of a block into scratch memory, padded and in the accumulator's format."""

from collections.abc import Callable
from typing import Any, NamedTuple

from gpuconv_kernels.cpu.helpers import Helper, each, inline, out_of_line, unroll
from gpuconv_kernels.cpu.memory import (
    Pointer,
    address_of,
    first_lanes,
    lanes_of,
    lanes_within,
    load,
    load_masked,
    point_at,
    pointer_to,
    store,
    store_masked,
)
from gpuconv_kernels.cpu.shuffles import even_lanes, transpose
from gpuconv_kernels.cpu.specs.staging import Block, Blocking, Images, Staging
from gpuconv_kernels.cpu.vector import Vector, divide, splat
from gpuconv_kernels.formats import INT32
from gpuconv_kernels.window import ZEROS, source_index

as_table = pointer_to(INT32)
_source_index = inline(source_index)


class _Rows(NamedTuple):
    """Rows that are copied alike, in each of some channels."""

    channels: int
    channel_stride: int
    rows: int
    row_stride: int
    first: int  # the column that a staged row starts with
    width: int  # 0 for rows of zeros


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
def _load_padded(row: Pointer, col: int, width: int) -> Vector:
    if 0 <= col <= width - lanes_of(row):
        return load(row, col)
    return load_masked(row, col, lanes_within(col, width, row))


def _make_copy_rows(stride: int) -> Helper:
    @out_of_line
    def copy_rows(staged: Pointer, source: Pointer, pitch: int, channel_pitch: int, run: _Rows) -> None:
        """Writes whole vectors, so each row overwrites the start of the next."""
        lanes = lanes_of(source)
        for channel in range(run.channels):
            target, row = staged + channel * channel_pitch, source + channel * run.channel_stride
            for _ in range(run.rows):
                index = 0
                while index < pitch:
                    col = run.first + index * stride
                    value = _load_padded(row, col, run.width)
                    if stride == 2:
                        value = even_lanes(value, _load_padded(row, col + lanes, run.width))
                    store(target, index, value)
                    index += lanes
                target, row = target + pitch, row + run.row_stride

    return copy_rows


_copy_rows, _copy_even_columns = _make_copy_rows(1), _make_copy_rows(2)


@out_of_line
def _copy_columns(staged: Pointer, source: Pointer, staging: Staging, run: _Rows) -> None:
    """What whole vectors leave to do: the padding that is not zero, or everything at a larger stride."""
    index, stride = 0, staging.col_stride
    while index < staging.pitch:
        col = run.first + index * stride
        shown, count = _source_index(col, run.width, staging.padding_mode), 1
        if shown == col >= 0:
            count = min(divide(run.width - col + stride - 1, stride)[0], staging.pitch - index)
        for channel in range(run.channels if stride > 2 or not 0 <= col < run.width else 0):
            for row in range(run.rows):
                target = staged + (channel * staging.channel_pitch + row * staging.pitch + index)
                start = source + (channel * run.channel_stride + row * run.row_stride + shown)
                for step in range(count):
                    target[step] = start[step * stride] if shown >= 0 else 0
        index += count


@inline
def _stage_rows(staged: Pointer, source: Pointer, staging: Staging, run: _Rows) -> None:
    if staging.col_stride == 1 or run.width == 0:
        _copy_rows(staged, source, staging.pitch, staging.channel_pitch, run)
    elif staging.col_stride == 2:
        _copy_even_columns(staged, source, staging.pitch, staging.channel_pitch, run)
    if run.width and (staging.col_stride > 2 or staging.padding_mode != ZEROS):
        _copy_columns(staged, source, staging, run)


@out_of_line
def _stage(
    staged: Pointer,
    data: Pointer,
    images: Images,
    staging: Staging,
    block: Block,
    channel: int,
    channels: int,
) -> None:
    origins, rows, step = as_table(staging.origins), block.rows + staging.row_halo, staging.row_stride
    for image in range(block.images):
        source = data + element(images, block.image + image, channel, 0, 0)
        for plane in range(staging.planes):
            target, row = staged + (plane * staging.plane_pitch + image * staging.image_pitch), 0
            first = block.col * staging.col_stride + origins[2 * plane + 1]
            while row < rows:
                padded = (block.row + row) * step + origins[2 * plane]
                shown, count = _source_index(padded, images.height, staging.padding_mode), 1
                if shown == padded >= 0:
                    count = min(divide(images.height - shown + step - 1, step)[0], rows - row)
                width = images.width if shown >= 0 else 0
                run = _Rows(channels, images.height * images.width, count, step * width, first, width)
                _stage_rows(target + row * staging.pitch, source + shown * width, staging, run)
                row += count
    # Stale memory in the slack could hold subnormal numbers, which are slow.
    slack = staged + ((block.images - 1) * staging.image_pitch + rows * staging.pitch)
    for plane in range(channels * staging.planes):
        store(slack, plane * staging.plane_pitch, splat(0, load(slack, 0)))


@inline
def stage(
    staged: Pointer,
    data: Pointer,
    images: Images,
    staging: Staging,
    block: Block,
    channel: int,
    channels: int,
) -> Pointer:
    """Makes a number of channels ready, from `channel` on, and returns where they are."""
    if staging.planes == 0:
        return point_at(address_of(data + corner(images, staging, block, channel)), staged)
    _stage(staged, data, images, staging, block, channel, channels)
    return staged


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
        for next_row in range(0, rows, lanes):
            for next_col in range(0, cols, lanes):
                # The last square moves back to be whole, if it can.
                row, col = max(0, min(next_row, rows - lanes)), max(0, min(next_col, cols - lanes))
                start, end = source + (row * pitch + col), target + (col * target_pitch + row)
                if rows >= lanes and cols >= lanes:
                    square = transpose(unroll(lanes, _load_whole_row, start, pitch))
                    each(square, _store_whole_row, end, target_pitch)
                else:
                    mask = first_lanes(cols - col, source)
                    square = transpose(unroll(lanes, _load_row, start, pitch, rows - row - 1, mask))
                    each(square, _store_row, end, target_pitch, cols - col, first_lanes(rows - row, source))

    return copy_transposed
