"""The epilogue. Each warpgroup turns its sums from pixels by channels into lines of pixels, and stores those.

It passes a slice of a few lines at a time through its own shared memory, which also interleaves the column
phases of a strided gradient. Meanwhile the other warpgroups go on, and the producers fill the next tile.
"""

import math
from typing import Any

from gpuconv_kernels.cuda.epilogue import make_epilogue
from gpuconv_kernels.cuda.integers import rolled, unrolled, wide
from gpuconv_kernels.cuda.memory import load_vector, pointer, store
from gpuconv_kernels.cuda.pipeline import group_barrier
from gpuconv_kernels.cuda.ptx import opaque
from gpuconv_kernels.cuda.registers import INT32, registers, select
from gpuconv_kernels.cuda.specs.tensor import WARPGROUP, TensorConv
from gpuconv_kernels.cuda.tensor.geometry import locate_panel, locate_pixel
from gpuconv_kernels.cuda.toolchain import Value, device
from gpuconv_kernels.formats import FLOAT32

FIRST_BARRIER = 2  # after the block's and the producers'


def _make_stage_lines(config: TensorConv) -> Any:
    fragments, col_phases, pitch = config.tile.fragments, len(config.col_taps), config.line_pitch
    octets, row_phases = config.staged_lines // 8, len(config.row_taps)
    slices, together = config.tile.channels // config.staged_lines * row_phases, math.gcd(col_phases, 4)

    @device
    def stage_slice(sums: Value, first_octet: Value, start: Value) -> None:
        for octet in unrolled(octets):
            for i in unrolled(4 * fragments):
                place = start + (8 * octet + i % 2) * pitch + i // 2 * 8 * col_phases
                for first in unrolled(0, col_phases, together):
                    values = registers(together, FLOAT32)
                    for q in unrolled(together):
                        values[q] = sums[first + q, i // 4, first_octet + octet, i % 4]
                    place[first] = values

    @device
    def stage_lines(sums: Value, wanted: Value, staging: Value, thread: Value) -> None:
        """Registers cannot be indexed at run time, so each slice has its own branch."""
        start = (
            staging + thread % 4 * 2 * pitch + (thread // 32 * 16 * fragments + thread % 32 // 4) * col_phases
        )
        for each in unrolled(slices):
            if each == wanted:
                stage_slice(sums[each % row_phases], each // row_phases * octets, start)

    return stage_lines


def make_epilogue_steps(config: TensorConv) -> tuple[Any, Any]:
    """`load_biases` runs before a tile's products, which hide its latency, and `write_results` after."""
    format, width, has_residual, pitch = config.format, config.store, config.residual, config.line_pitch
    row_phases, col_phases, lines = len(config.row_taps), len(config.col_taps), config.staged_lines
    tile_channels, group_pixels = config.tile.channels, 64 * config.tile.fragments
    bias_count = -(-tile_channels // WARPGROUP)
    sharers = math.gcd(config.line // width, WARPGROUP)  # threads on one line
    runs, together = config.line // width // sharers, WARPGROUP // sharers  # along a line; lines at once
    passes = lines // together
    stage_lines, (load_bias, finish) = _make_stage_lines(config), make_epilogue(format, config.activation)

    @device
    def find_channels(results: Value, tile: Value) -> Value:
        """The first of a tile's channels, and how many of them exist."""
        _, _, group, channel_tile = tile
        first = channel_tile * tile_channels
        return group * results.channels + first, min(results.channels - first, tile_channels)

    @device
    def load_biases(biases: Value, results: Value, tile: Value, thread: Value) -> None:
        first, count = find_channels(results, tile)
        for i in unrolled(bias_count):
            biases[i] = load_bias(
                results.bias, first + thread + i * WARPGROUP, thread + i * WARPGROUP < count
            )

    @device
    def find_runs(places: Value, results: Value, pixels: Value, first: Value, thread: Value) -> Value:
        """For each of this thread's runs on a line: its offset in the result, and the rows from there on."""
        first_sample = locate_panel(pixels, locate_pixel(pixels, first)[0])[0]
        for run in unrolled(runs):
            index = (run * sharers + thread % sharers) * width
            panel, i, j = locate_pixel(pixels, first + index // col_phases)
            sample, first_col = locate_panel(pixels, panel)
            row, col = i * row_phases, (first_col + j) * col_phases + index % col_phases
            inside = (sample < pixels.samples) & (col < results.width)
            offset = (sample - first_sample) * results.sample_size + row * results.width + col
            places[run] = offset, select(inside, results.height - row, 0)
        return wide(first_sample) * results.sample_size

    @device
    def locate(results: Value, places: Value, own: Value, p: Value, run: Value) -> Value:
        """A run's offset, and whether it exists. `own` is this thread's first channel, its limit and row phase."""
        channel, end, row_phase = own
        offset = (channel * results.height + row_phase) * results.width + places[run, 0]
        valid = (p * together < end - channel) & (row_phase < places[run, 1])
        return wide(offset) + wide(together * results.height * results.width) * p, valid

    @device
    def write_results(
        sums: Value, biases: Value, args: Value, tile: Value, warpgroup: Value, staging: Value, thread: Value
    ) -> None:
        results, thread = args.results, opaque(thread)  # or its addresses would take registers all along
        places, staged_biases = registers((runs, 2), INT32), staging + lines * pitch
        start = find_runs(places, results, args.pixels, tile[0] + warpgroup * group_pixels, thread)
        result, residual = pointer(results.result, format) + start, pointer(results.residual, format) + start
        first_channel, channels = find_channels(results, tile)

        for each in rolled((channels + lines - 1) // lines * row_phases):
            line = each // row_phases * lines + thread // sharers
            own = first_channel + line, first_channel + channels, each % row_phases
            extras = registers((passes, runs, width), FLOAT32)
            if has_residual:
                for i in unrolled(passes * runs):
                    offset, valid = locate(results, places, own, i // runs, i % runs)
                    extras[i // runs, i % runs] = load_vector(residual + offset, width, valid)
            group_barrier(FIRST_BARRIER + warpgroup, WARPGROUP)
            stage_lines(sums, each, staging, thread)
            for i in unrolled(bias_count):
                store(
                    staged_biases + thread + i * WARPGROUP,
                    biases[i],
                    (each == 0) & (thread + i * WARPGROUP < tile_channels),
                )
            group_barrier(FIRST_BARRIER + warpgroup, WARPGROUP)
            staged = staging + thread // sharers * pitch + thread % sharers * width
            for p in unrolled(passes):
                bias = staged_biases[line + p * together]
                for run in unrolled(runs):
                    totals = load_vector(staged + p * together * pitch + run * sharers * width, width)
                    values = registers(width, FLOAT32)
                    for i in unrolled(width):
                        if has_residual:
                            values[i] = finish(totals[i], bias, extras[p, run, i])
                        else:
                            values[i] = finish(totals[i], bias)
                    offset, valid = locate(results, places, own, p, run)
                    store(result + offset, values, valid)

    return load_biases, write_results
