"""Any convolution, in any pass, on the ordinary multiply-add units."""

from collections.abc import Callable
from typing import NamedTuple

from gpuconv_kernels.cuda.epilogue import finish_as, load_bias_as
from gpuconv_kernels.cuda.integers import rolled, unrolled, wide
from gpuconv_kernels.cuda.memory import load, load_vector, pointer, shared_memory, store
from gpuconv_kernels.cuda.ptx import barrier, block_x, divide, fma, thread_index, within
from gpuconv_kernels.cuda.registers import convert, registers, select
from gpuconv_kernels.cuda.specs.fma import CHUNK, COLUMNS, PAD, THREAD_COLUMNS, THREAD_ROWS, THREADS, Fma
from gpuconv_kernels.cuda.toolchain import Value, device
from gpuconv_kernels.window import source_index

_source_index = device(source_index)

_BLOCK = 512  # the terms of a blocked sum between two flushes
_COLUMNS_PER_THREAD = COLUMNS // THREAD_COLUMNS
_LINES_AT_ONCE = THREADS // CHUNK  # the rows or columns fetched together when lanes run along the terms


class Tile(NamedTuple):
    row: Value
    column: Value
    group: Value
    part: Value


class Position(NamedTuple):
    """A pixel (n, p, q) or a tap (c, r, s)."""

    plane: Value
    row: Value
    col: Value
    valid: Value


@device
def _position(index: Value, count: Value, by_plane: Value, by_row: Value) -> Value:
    plane, rest = divide(index, by_plane)
    row, col = divide(rest, by_row)
    return Position(plane, row, col, index < count)


@device
def _pixel(image: Value, index: Value) -> Value:
    return _position(index, image.pixels, image.pixel_plane, image.pixel_row)


@device
def _tap(image: Value, index: Value) -> Value:
    return _position(index, image.taps, image.tap_plane, image.tap_row)


@device
def _offset(array: Value, outer: Value, channel: Value, position: Value) -> Value:
    return (
        outer * array.outer
        + wide(channel) * array.channel
        + (position.row * array.row + position.col * array.col)
    )


def _make_gather(config: Fma) -> Callable:
    format, zero_padded = config.format, config.zero_padded

    @device
    def gather(image: Value, group: Value, pixel: Value, tap: Value) -> Value:
        rows, cols = image.rows, image.cols
        row = pixel.row * rows.stride - rows.before + tap.row * rows.dilation
        col = pixel.col * cols.stride - cols.before + tap.col * cols.dilation
        valid = pixel.valid & tap.valid
        if zero_padded:
            valid = valid & within(row, rows.size) & within(col, cols.size)
        else:
            row = _source_index(row, rows.size, image.padding_mode)
            col = _source_index(col, cols.size, image.padding_mode)
        channel = wide(group * image.channels + tap.plane) * (rows.size * cols.size)
        sample = pointer(image.data, format) + pixel.plane * image.sample_stride
        return load(sample + channel + (row * cols.size + col), valid)

    return gather


def _make_product(config: Fma, fetch: Callable, emit: Callable, columns_are_taps: bool) -> Callable:
    """The main loop. `fetch` loads a thread's share of a chunk, and `emit` takes one finished sum."""
    accumulator, blocked, stage_size = config.format.accumulator, config.blocked, config.stage_size
    rows, per_thread, vector = config.rows, config.rows_per_thread, 16 // accumulator.itemsize
    left_pitch, right_pitch, left_share = rows + PAD, COLUMNS + PAD, rows // _LINES_AT_ONCE

    @device
    def stash(stage: Value, left: Value, right: Value) -> None:
        line, term = thread_index() // CHUNK, thread_index() % CHUNK
        for i in unrolled(left_share):
            stage[term * left_pitch + line + i * _LINES_AT_ONCE] = left[i]
        for i in unrolled(CHUNK):
            if columns_are_taps:
                stage[CHUNK * left_pitch + term * right_pitch + line + i * _LINES_AT_ONCE] = right[i]
            else:
                stage[CHUNK * left_pitch + i * right_pitch + thread_index()] = right[i]

    @device
    def multiply(stage: Value, sums: Value) -> None:
        left = stage + thread_index() // THREAD_COLUMNS * per_thread
        right = stage + CHUNK * left_pitch + thread_index() % THREAD_COLUMNS * vector
        for term in unrolled(CHUNK):
            column = load_vector(left + term * left_pitch, per_thread)
            for j in unrolled(0, _COLUMNS_PER_THREAD, vector):
                row = load_vector(right + term * right_pitch + j * THREAD_COLUMNS, vector)
                for i in unrolled(per_thread):
                    for e in unrolled(vector):
                        sums[i, j + e] = fma(column[i], row[e], sums[i, j + e])

    @device
    def flush(sums: Value, totals: Value) -> None:
        for i in unrolled(per_thread):
            for j in unrolled(_COLUMNS_PER_THREAD):
                totals[i, j] += sums[i, j]
                sums[i, j] = 0

    @device
    def hand_out(args: Value, tile: Value, totals: Value) -> None:
        """Through shared memory, so that each thread ends with one column and a warp's stores coalesce."""
        thread, exchange = thread_index(), shared_memory(accumulator)
        own = exchange + thread // THREAD_COLUMNS * COLUMNS + thread % THREAD_COLUMNS * vector
        for i in unrolled(per_thread):
            for j in unrolled(_COLUMNS_PER_THREAD):
                own[j // vector * vector * THREAD_COLUMNS + j % vector] = totals[i, j]
            barrier()
            for line in rolled(THREAD_ROWS):
                row = tile.row + line * per_thread + i
                if row < args.grid.rows:
                    channel = tile.group * args.grid.rows + row
                    emit(args, tile, channel, tile.column + thread, exchange[line * COLUMNS + thread])
            barrier()

    def kernel(args: Value) -> None:
        rest, row_tile = divide(block_x(), args.grid.row_tiles)
        rest, column_tile = divide(rest, args.grid.column_tiles)
        part, group = divide(rest, args.grid.groups)
        tile = Tile(row_tile * rows, column_tile * COLUMNS, group, part)
        first = part * args.grid.part_terms
        count = min(args.grid.part_terms, args.grid.terms - first)

        sums = registers((per_thread, _COLUMNS_PER_THREAD), accumulator)
        totals = registers((per_thread, _COLUMNS_PER_THREAD), accumulator)
        left, right = registers(left_share, accumulator), registers(CHUNK, accumulator)
        stage, spare = shared_memory(accumulator), shared_memory(accumulator) + stage_size
        fetch(args, tile, first, left, right)
        for done in range(CHUNK, count + CHUNK, CHUNK):
            stash(stage, left, right)
            barrier()
            fetch(args, tile, first + done, left, right)
            multiply(stage, sums)
            if blocked and done % _BLOCK == 0:
                flush(sums, totals)
            stage, spare = spare, stage
        flush(sums, totals)
        barrier()
        hand_out(args, tile, totals)

    return kernel


def correlation(config: Fma) -> Callable:
    format, gather, left_share = config.format, _make_gather(config), config.rows // _LINES_AT_ONCE

    @device
    def fetch(args: Value, tile: Value, first: Value, left: Value, right: Value) -> None:
        weights = pointer(args.weights.data, format) + tile.group * args.weight_group_stride
        tap = _tap(args.image, first + thread_index() % CHUNK)
        for i in unrolled(left_share):
            row = tile.row + thread_index() // CHUNK + i * _LINES_AT_ONCE
            left[i] = load(
                weights + _offset(args.weights, row, tap.plane, tap), tap.valid & (row < args.grid.rows)
            )
        pixel = _pixel(args.image, tile.column + thread_index())
        for i in unrolled(CHUNK):
            right[i] = gather(args.image, tile.group, pixel, _tap(args.image, first + i))

    @device
    def emit(args: Value, tile: Value, channel: Value, column: Value, total: Value) -> None:
        pixel = _pixel(args.image, column)
        offset = _offset(args.result, pixel.plane, channel, pixel)
        bias = load_bias_as(format, args.bias, channel, True)
        residual = load(pointer(args.residual, format) + offset, pixel.valid & (args.residual != 0))
        value = finish_as(format, args.activation, total, bias, residual)
        store(pointer(args.result.data, format) + offset, value, pixel.valid)

    return _make_product(config, fetch, emit, columns_are_taps=False)


def gradient(config: Fma) -> Callable:
    format, gather, left_share = config.format, _make_gather(config), config.rows // _LINES_AT_ONCE
    accumulator = format.accumulator

    @device
    def fetch(args: Value, tile: Value, first: Value, left: Value, right: Value) -> None:
        pixel, line = _pixel(args.image, first + thread_index() % CHUNK), thread_index() // CHUNK
        for i in unrolled(left_share):
            row = tile.row + line + i * _LINES_AT_ONCE
            offset = _offset(args.dy, pixel.plane, tile.group * args.grid.rows + row, pixel)
            left[i] = load(pointer(args.dy.data, format) + offset, pixel.valid & (row < args.grid.rows))
        for i in unrolled(CHUNK):
            tap = _tap(args.image, tile.column + line + i * _LINES_AT_ONCE)
            right[i] = select(tap.valid, gather(args.image, tile.group, pixel, tap), convert(1, format))

    @device
    def emit(args: Value, tile: Value, channel: Value, column: Value, total: Value) -> None:
        taps = args.image.taps
        line = wide(tile.part) * (args.grid.groups.value * args.grid.rows) + channel
        target, offset = (args.dw, line * taps + column) if column < taps else (args.dbias, line)
        valid = (column <= taps) & (target != 0)
        store(pointer(target, accumulator) + offset, total, valid & (args.partial != 0))
        store(pointer(target, format) + offset, total, valid & (args.partial == 0))

    return _make_product(config, fetch, emit, columns_are_taps=True)
