"""The epilogue. Each warp turns its sums from pixels by channels into lines of pixels, and stores those.

It passes a few lines at a time through its own shared memory, which also interleaves the column phases
of a strided gradient. Warps do not wait for one another, and the producers are already filling the next tile.
"""

import math
from typing import Any

from gpuconv_kernels.cuda.epilogue import make_epilogue
from gpuconv_kernels.cuda.integers import rolled, unrolled, wide
from gpuconv_kernels.cuda.memory import load_vector, pointer, store
from gpuconv_kernels.cuda.ptx import warp_barrier
from gpuconv_kernels.cuda.registers import INT32, registers, select
from gpuconv_kernels.cuda.specs.tensor import TensorConv
from gpuconv_kernels.cuda.tensor.geometry import locate_panel, locate_pixel
from gpuconv_kernels.cuda.toolchain import Value, device
from gpuconv_kernels.formats import FLOAT32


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
    def stage_lines(sums: Value, wanted: Value, staging: Value, lane: Value) -> None:
        """Registers cannot be indexed at run time, so each slice has its own branch."""
        start = staging + lane % 4 * 2 * pitch + lane // 4 * col_phases
        for each in unrolled(slices):
            if each == wanted:
                stage_slice(sums[each % row_phases], each // row_phases * octets, start)

    return stage_lines


def make_write_results(config: TensorConv) -> Any:
    format, width, has_residual, pitch = config.format, config.store, config.residual, config.line_pitch
    row_phases, col_phases, lines = len(config.row_taps), len(config.col_taps), config.staged_lines
    tile_channels, sharers = config.tile.channels, math.gcd(config.line // width, 32)  # lanes on one line
    runs, passes, short = config.line // width // sharers, lines * sharers // 32, config.line % 32 != 0
    stage_lines, (load_bias, finish) = _make_stage_lines(config), make_epilogue(format, config.activation)

    @device
    def find_runs(places: Value, results: Value, pixels: Value, first: Value, lane: Value) -> Value:
        """For each of this lane's places on a line: its offset in the result, and the rows from there on."""
        first_sample = locate_panel(pixels, locate_pixel(pixels, first)[0])[0]
        for run in unrolled(runs):
            index = (run * sharers + lane % sharers) * width
            panel, i, j = locate_pixel(pixels, first + index // col_phases)
            sample, first_col = locate_panel(pixels, panel)
            row, col = i * row_phases, (first_col + j) * col_phases + index % col_phases
            offset = (sample - first_sample) * results.sample_size + row * results.width + col
            places[run] = (
                offset,
                select((sample < pixels.samples) & (col < results.width), results.height - row, 0),
            )
        return wide(first_sample) * results.sample_size

    @device
    def line_of(index: Value) -> Value:
        """Short lines are read in pairs four apart, which share no bank."""
        if short:
            return index & ~7 | (index & 1) << 2 | index >> 1 & 3
        return index

    @device
    def write_results(
        sums: Value, results: Value, pixels: Value, tile: Value, staging: Value, lane: Value
    ) -> None:
        """`tile` is this warp's first pixel, its group, and its tile of that group's channels."""
        first, group, channel_tile = tile
        places = registers((runs, 2), INT32)
        start = find_runs(places, results, pixels, first, lane)
        result, residual = pointer(results.result, format) + start, pointer(results.residual, format) + start
        channels = min(results.channels - channel_tile * tile_channels, tile_channels)
        first_channel = group * results.channels + channel_tile * tile_channels

        for each in rolled((channels + lines - 1) // lines * row_phases):
            first_line, row_phase = each // row_phases * lines, each % row_phases
            biases, extras = registers(passes, FLOAT32), registers((passes, runs, width), FLOAT32)
            offsets = registers((passes, runs), INT32)
            for p in unrolled(passes):
                line = first_line + line_of(p * 32 // sharers + lane // sharers)
                biases[p] = load_bias(results.bias, first_channel + line, line < channels)
                for run in unrolled(runs):
                    valid = (line < channels) & (row_phase < places[run, 1])
                    offset = ((first_channel + line) * results.height + row_phase) * results.width + places[
                        run, 0
                    ]
                    offsets[p, run] = select(valid, offset, -1)
                    if has_residual:
                        extras[p, run] = load_vector(residual + offset, width, valid)
            warp_barrier()
            stage_lines(sums, each, staging, lane)
            warp_barrier()
            for p in unrolled(passes):
                staged = (
                    staging + line_of(p * 32 // sharers + lane // sharers) * pitch + lane % sharers * width
                )
                for run in unrolled(runs):
                    totals, values = (
                        load_vector(staged + run * sharers * width, width),
                        registers(width, FLOAT32),
                    )
                    for i in unrolled(width):
                        if has_residual:
                            values[i] = finish(totals[i], biases[p], extras[p, run, i])
                        else:
                            values[i] = finish(totals[i], biases[p])
                    store(result + offsets[p, run], values, offsets[p, run] >= 0)

    return write_results
