"""The epilogue. Each warpgroup turns its sums from pixels by channels into lines of pixels, and stores those.

It passes a slice of a few lines at a time through its own shared memory, which also interleaves the column
phases of a strided gradient. Meanwhile the other warpgroups go on, and the producers fill the next tile.
"""

import math
from typing import Any

from gpuconv_kernels.cuda.epilogue import make_epilogue
from gpuconv_kernels.cuda.integers import as_int, unrolled, wide
from gpuconv_kernels.cuda.matrix import pin
from gpuconv_kernels.cuda.memory import load_vector, pointer, store
from gpuconv_kernels.cuda.pipeline import group_barrier
from gpuconv_kernels.cuda.registers import convert, registers, select
from gpuconv_kernels.cuda.specs.tensor import WARPGROUP, TensorConv
from gpuconv_kernels.cuda.tensor.geometry import locate_panel, locate_pixel
from gpuconv_kernels.cuda.toolchain import Value, device
from gpuconv_kernels.formats import FLOAT32, INT32, INT64

FIRST_BARRIER = 2  # after the block's and the producers'
MOST_BIASES = 2  # of a thread


def make_load_biases(config: TensorConv) -> Any:
    tile_channels, (load_bias, _) = config.tile.channels, make_epilogue(config.format, config.activation)

    @device
    def load_biases(biases: Value, results: Value, tile: Value, thread: Value) -> None:
        """Before a tile's products, which hide the latency."""
        first, count = _find_channels(results, tile, tile_channels)
        for i in unrolled(0, tile_channels, WARPGROUP):
            biases[i // WARPGROUP] = load_bias(results.bias, first + thread + i, thread + i < count)

    return load_biases


def make_write_results(config: TensorConv) -> Any:
    format, width, has_residual, pitch = config.format, config.store, config.residual, config.line_pitch
    row_phases, col_phases, lines = len(config.row_taps), len(config.col_taps), config.staged_lines
    tile_channels, group_pixels = config.tile.channels, 64 * config.tile.fragments
    sharers = math.gcd(config.line // width, WARPGROUP)  # threads on one line
    runs, together = config.line // width // sharers, WARPGROUP // sharers  # along a line; lines at once
    passes = lines // together
    stage_slice, (_, finish) = _make_stage_slice(config), make_epilogue(format, config.activation)

    @device
    def find_runs(offsets: Value, rows_left: Value, args: Value, first: Value, thread: Value) -> None:
        """Where this thread's runs of a line lie in a sample's first channel, and the rows from there on."""
        results, pixels = args.results, args.pixels
        for run in unrolled(runs):
            index = (run * sharers + thread % sharers) * width
            panel, i, j = locate_pixel(pixels, first + index // col_phases)
            sample, first_col = locate_panel(pixels, panel)
            row, col = i * row_phases, (first_col + j) * col_phases + index % col_phases
            offsets[run] = wide(sample) * results.sample_size + (row * results.width + col)
            rows_left[run] = select(
                (sample < pixels.samples) & (col < results.width), results.height - row, 0
            )

    @device
    def locate(results: Value, own: Value, line: Value, row_phase: Value, run: Value) -> Value:
        """The offset of a run, so many lines after this thread's first, and whether it exists."""
        offsets, rows_left, first_channel, channels_left = own
        start = offsets[run] + (first_channel * results.height + row_phase) * results.width
        valid = (line < channels_left) & (row_phase < rows_left[run])
        return start + wide(results.height * results.width) * line, valid

    @device
    def load_residuals(
        extras: Value, results: Value, own: Value, first_line: Value, row_phase: Value
    ) -> None:
        for p in unrolled(passes):
            for run in unrolled(runs):
                offset, valid = locate(results, own, first_line + p * together, row_phase, run)
                extras[p, run] = load_vector(pointer(results.residual, format) + offset, width, valid)

    @device
    def store_slice(
        staged: Value,
        biases: Value,
        extras: Value,
        results: Value,
        own: Value,
        first_line: Value,
        row_phase: Value,
    ) -> None:
        for p in unrolled(passes):
            bias = biases[first_line + p * together]
            for run in unrolled(runs):
                totals = load_vector(staged + p * together * pitch + run * sharers * width, width)
                values = registers(width, FLOAT32)
                for i in unrolled(width):
                    values[i] = (
                        finish(totals[i], bias, extras[p, run, i])
                        if has_residual
                        else finish(totals[i], bias)
                    )
                offset, valid = locate(results, own, first_line + p * together, row_phase, run)
                store(pointer(results.result, format) + offset, values, valid)

    @device
    def write_slice(index: Value, state: Value) -> None:
        sums, biases, results, own, (barrier, staging, thread) = state
        first_line, row_phase = index // row_phases * lines, index % row_phases
        extras, staged_biases = registers((passes, runs, width), FLOAT32), staging + lines * pitch
        if has_residual:
            load_residuals(extras, results, own, first_line, row_phase)
        group_barrier(barrier, WARPGROUP)
        stage_slice(sums[row_phase], first_line // 8, staging, thread)
        if index == 0:
            for i in unrolled(0, tile_channels, WARPGROUP):
                store(staged_biases + thread + i, biases[i // WARPGROUP], thread + i < tile_channels)
        group_barrier(barrier, WARPGROUP)
        staged = staging + thread // sharers * pitch + thread % sharers * width
        store_slice(staged, staged_biases + thread // sharers, extras, results, own, first_line, row_phase)

    write_slices = _in_a_row(write_slice, tile_channels // lines * row_phases)

    @device
    def write_results(
        sums: Value, biases: Value, args: Value, tile: Value, warpgroup: Value, staging: Value, thread: Value
    ) -> None:
        offsets, rows_left, line = registers(runs, INT64), registers(runs, INT32), thread // sharers
        find_runs(offsets, rows_left, args, tile[0] + warpgroup * group_pixels, thread)
        first_channel, channels = _find_channels(args.results, tile, tile_channels)
        own, team = (
            (offsets, rows_left, first_channel + line, channels - line),
            (FIRST_BARRIER + warpgroup, staging, thread),
        )
        write_slices(as_int(0), (sums, biases, args.results, own, team))

    return write_results


def _in_a_row(body: Any, count: int) -> Any:
    """Calls `body(first + i, state)` for each `i`. NVVM gives up unrolling a loop as long as the epilogue."""
    if count == 1:
        return body
    half, odd = count // 2, count % 2 == 1
    run_half = _in_a_row(body, half)

    @device
    def run(first: Value, state: Value) -> None:
        run_half(first, state)
        run_half(first + half, state)
        if odd:
            body(first + 2 * half, state)

    return run


@device
def _find_channels(results: Value, tile: Value, tile_channels: Value) -> Value:
    """The first of a tile's channels, and how many of them exist."""
    _, _, group, channel_tile = tile
    first = channel_tile * tile_channels
    return group * results.channels + first, min(results.channels - first, tile_channels)


def _make_stage_slice(config: TensorConv) -> Any:
    fragments, col_phases, pitch = config.tile.fragments, len(config.col_taps), config.line_pitch
    octets, together = config.staged_lines // 8, math.gcd(col_phases, 4)
    pinned, gathers = pin(1), together > 1

    @device
    def copy_of(total: Value) -> Value:
        """Keeps the store from deciding where a sum lives: as an integer, or beside the other phases."""
        return total + convert(0, FLOAT32) if gathers else pinned(total)

    @device
    def stage_slice(sums: Value, first_octet: Value, staging: Value, thread: Value) -> None:
        pixel = thread // 32 * 16 * fragments + thread % 32 // 4
        start = staging + thread % 4 * 2 * pitch + pixel * col_phases
        for octet in unrolled(octets):
            for i in unrolled(4 * fragments):
                place = start + (8 * octet + i % 2) * pitch + i // 2 * 8 * col_phases
                for first in unrolled(0, col_phases, together):
                    values = registers(together, FLOAT32)
                    for q in unrolled(together):
                        values[q] = copy_of(sums[first + q, i // 4, first_octet + octet, i % 4])
                    place[first] = values

    return stage_slice
