"""Image filters: a block stages its tile as floats in shared memory, and each thread sums a strip.

A separable term is summed down into more lines of shared memory, and then across. A filter too large for
shared memory is taken in parts.
"""

from collections.abc import Callable
from typing import NamedTuple

from gpuconv_kernels.cuda.integers import as_int, unrolled, wide
from gpuconv_kernels.cuda.memory import load, pointer, shared_memory, store
from gpuconv_kernels.cuda.pixels import make_decode, make_encode
from gpuconv_kernels.cuda.ptx import barrier, block_x, divide, fma, thread_index
from gpuconv_kernels.cuda.registers import convert, registers, select
from gpuconv_kernels.cuda.specs.filter import STRIP, THREADS, ImageFilter
from gpuconv_kernels.cuda.toolchain import Value, device
from gpuconv_kernels.formats import FLOAT64, Format
from gpuconv_kernels.images import carrier
from gpuconv_kernels.window import source_index

_SWEEP = 4  # the taps that share their loads
_WINDOW = STRIP + _SWEEP - 1

_source_index = device(source_index)


class Tile(NamedTuple):
    outer: Value
    inner: Value
    top: Value
    left: Value
    channel: Value


@device
def _locate_tile(args: Value) -> Value:
    rest, across = divide(block_x(), args.panels)
    rest, down = divide(rest, args.bands)
    rest, bundle = divide(rest, args.bundles)
    outer, inner = divide(rest, args.inner)
    return Tile(outer, inner, down * args.band, across * args.panel, bundle * args.bundle.value)


@device
def _plane(steps: Value, tile: Value) -> Value:
    return steps.start + tile.outer * steps.outer + tile.inner * steps.inner + tile.channel


def _make_stage(format: Format, sums: Format, pitch_of: Callable) -> Callable:
    stored, decode, is_double = carrier(format), make_decode(format, sums), sums == FLOAT64

    @device
    def stage(args: Value, tile: Value, lines: Value, top: Value, left: Value, count: Value) -> None:
        """Away from the top and the bottom, a thread has a strip of loads in flight."""
        rows, cols, pitch = args.rows, args.cols, pitch_of(args)
        x = pointer(args.x, stored) + _plane(args.x_steps, tile)
        cval = convert(args.cval, sums) if is_double else convert(args.single_cval, sums)
        for job in range(thread_index(), (count + STRIP - 1) // STRIP * args.width.value, THREADS):
            strip, element = divide(job, args.width)
            column, channel = divide(element, args.bundle)
            shown, first = _source_index(left + column, cols.size, cols.mode), strip * STRIP
            exists = (shown >= 0) & (tile.channel + channel < args.channels)
            pixels, cells = x + (shown * args.x_steps.col + channel), lines + (first * pitch + element)
            if (top + first >= 0) & (top + first + STRIP <= rows.size) & (first + STRIP <= count):
                values = registers(STRIP, stored)
                for i in unrolled(STRIP):
                    values[i] = load(pixels + wide(top + first + i) * args.x_steps.row, exists)
                for i in unrolled(STRIP):
                    cells[i * pitch] = select(exists, decode(values[i]), cval)
            else:
                for line in range(min(count - first, STRIP)):
                    row = _source_index(top + first + line, rows.size, rows.mode)
                    inside = exists & (row >= 0)
                    value = decode(load(pixels + row * args.x_steps.row, inside))
                    cells[line * pitch] = select(inside, value, cval)

    return stage


def _make_sweeps(sums: Format, pitch_of: Callable) -> tuple[Callable, Callable]:
    @device
    def counts(args: Value, weight: Value) -> Value:
        return (weight != convert(0, sums)) | (args.keeps_zeros != 0)

    @device
    def add_down(args: Value, totals: Value, cells: Value, weights: Value, taps: Value) -> None:
        for first in range(0, taps, _SWEEP):
            window, top = registers(_WINDOW, sums), cells + first * pitch_of(args)
            for i in unrolled(STRIP):
                window[i] = top[i * pitch_of(args)]
            for i in unrolled(STRIP, _WINDOW):
                window[i] = load(top + i * pitch_of(args), first + i < taps + STRIP - 1)
            for tap in unrolled(_SWEEP):
                weight = load(weights + (first + tap) * args.rows.weight_step, first + tap < taps)
                if (first + tap < taps) & counts(args, weight):
                    for i in unrolled(STRIP):
                        totals[i] = fma(weight, window[i + tap], totals[i])

    @device
    def add_across(
        args: Value, totals: Value, cells: Value, slide: Value, weights: Value, taps: Value
    ) -> None:
        for tap in range(taps):
            weight, top = weights[tap * args.cols.weight_step], cells + tap * args.bundle.value
            if counts(args, weight):
                for i in unrolled(STRIP):
                    totals[i] = fma(weight, top[i * slide], totals[i])

    return add_down, add_across


def image_filter(config: ImageFilter) -> Callable:
    sums, stored, encode = config.sums, carrier(config.result), make_encode(config.result, config.sums)
    fixed_pitch = config.pitch
    pitch_of = device(lambda args: as_int(fixed_pitch) if fixed_pitch else args.width.value)
    stage, (add_down, add_across) = _make_stage(config.source, sums, pitch_of), _make_sweeps(sums, pitch_of)

    @device
    def sum_down(args: Value, results: Value, lines: Value, weights: Value, taps: Value) -> None:
        pitch = pitch_of(args)
        for job in range(thread_index(), args.band // STRIP * args.width.value, THREADS):
            strip, element = divide(job, args.width)
            start, totals = strip * STRIP * pitch + element, registers(STRIP, sums)
            add_down(args, totals, lines + start, weights, taps)
            for i in unrolled(STRIP):
                (results + start)[i * pitch] = totals[i]

    @device
    def deliver(args: Value, tile: Value, totals: Value, top: Value, lane: Value) -> None:
        y = pointer(args.y, stored) + _plane(args.y_steps, tile)
        down, along = (0, args.lanes.value) if args.band == 1 else (1, 0)
        for i in unrolled(STRIP):
            column, channel = divide(lane + i * along, args.bundle)
            row, col = tile.top + top + i * down, tile.left + column
            exists = (
                (row < args.rows.size) & (col < args.cols.size) & (tile.channel + channel < args.channels)
            )
            store(y + (row * args.y_steps.row + col * args.y_steps.col + channel), encode(totals[i]), exists)

    def kernel(args: Value) -> None:
        rows, cols, pitch, tile = args.rows, args.cols, pitch_of(args), _locate_tile(args)
        lines, weights, totals = shared_memory(sums), pointer(args.weights, sums), registers(STRIP, sums)
        summed = lines + (args.band + args.part_rows - 1) * pitch
        strip, lane = divide(thread_index(), args.lanes)
        own, works = strip * STRIP * pitch + lane, strip * STRIP < args.band
        slide = select((fixed_pitch == 0) & (args.band == 1), args.lanes.value, pitch)
        for r in range(0, rows.taps, args.part_rows):
            for s in range(0, cols.taps, args.part_cols):
                R, S = min(rows.taps - r, args.part_rows), min(cols.taps - s, args.part_cols)
                down, across = rows.weight + r * rows.weight_step, cols.weight + s * cols.weight_step
                stage(
                    args,
                    tile,
                    lines,
                    tile.top + r - rows.before,
                    tile.left + s - cols.before,
                    args.band + R - 1,
                )
                barrier()
                for term in range(args.terms):
                    term_weights = weights + term * (rows.taps + cols.taps)
                    sum_down(args, summed, lines, term_weights + down, R)
                    barrier()
                    if works:
                        add_across(args, totals, summed + own, slide, term_weights + across, S)
                    barrier()
                if args.terms == 0:
                    if works & (R == 1):
                        add_across(args, totals, lines + own, slide, weights + (down + across), S)
                    elif works:
                        for tap in range(S):
                            column = weights + (down + across + tap * cols.weight_step)
                            add_down(args, totals, lines + (own + tap * args.bundle.value), column, R)
                    barrier()
        if works:
            deliver(args, tile, totals, strip * STRIP, lane)

    return kernel
