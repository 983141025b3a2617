"""The halo of x: a circular buffer of lines that rolls along with the chunks, so each is fetched once.

It needs no barriers of its own. It holds the lines of as many chunks as there are stages, and a chunk's
new lines travel with its stage.
"""

from typing import Any

from gpuconv_kernels.cuda.integers import unrolled
from gpuconv_kernels.cuda.memory import pointer
from gpuconv_kernels.cuda.pipeline import shared_address
from gpuconv_kernels.cuda.ptx import divide
from gpuconv_kernels.cuda.registers import INT32, select
from gpuconv_kernels.cuda.specs.ring import RING_BYTES
from gpuconv_kernels.cuda.specs.tensor import PRODUCERS, STEP_WORDS
from gpuconv_kernels.cuda.specs.tensor_wgrad import TensorGradient
from gpuconv_kernels.cuda.tensor.geometry import locate_panel, locate_pixel, tap_slot
from gpuconv_kernels.cuda.tensor.halo import NOWHERE, make_input_at
from gpuconv_kernels.cuda.tensor_wgrad.cells import make_mover
from gpuconv_kernels.cuda.toolchain import Value, device


@device
def locate_window(args: Value, pixel: Value) -> Value:
    """The first line and position of a pixel's window.

    A pixel past the image or the batch has zeros in dy. It repeats a real window, so that it brings in
    no NaN that the sums do not have already.
    """
    pixels = args.pixels
    panel, row, col = locate_pixel(
        pixels, min(pixel, pixels.samples * pixels.strips.value * pixels.panel.value - 1)
    )
    col = min(col, args.out_width - 1 - locate_panel(pixels, panel)[1])
    return panel * args.lines.panel_lines.value + row, col


@device
def pixel_table(stage: Value, words: Value) -> Value:
    """The byte offsets of a chunk's windows. A lane's two of each step lie side by side."""
    return pointer(shared_address(RING_BYTES), INT32) + stage * words


@device
def record_window(table: Value, args: Value, first_pixel: Value, word: Value) -> None:
    line, col = locate_window(args, first_pixel + word)
    index = word // STEP_WORDS * STEP_WORDS + word % 4 * 2 + word // 4 % 2
    table[index] = 4 * (divide(line, args.lines.kept)[1] * args.lines.line_slots + col)


@device
def term_offset(lines: Value, term: Value, first_term: Value) -> Value:
    """The bytes from a window's start to a term (c, r, s) of a tile."""
    channel, tap = divide(term, lines.taps)
    r, s = divide(tap, lines.filter_width)
    plane = channel - divide(first_term, lines.taps)[0]
    return 4 * (
        plane * lines.plane_slots + tap_slot(lines.rows, r, lines.line_slots) + tap_slot(lines.cols, s, 1)
    )


def make_fill_lines(config: TensorGradient) -> tuple[tuple[int, ...], Any, Any]:
    """The shape of a producer's registers, and the two halves of a pass."""
    cell, bundle, batch, paired, terms = (
        config.x_cell,
        config.bundle,
        config.batch,
        config.paired,
        config.tile.pixels,
    )
    halo_offset, input_at = config.halo_offset, make_input_at(config.folds)
    shape, find, fetch, put = make_mover(cell, paired)

    @device
    def locate_bundle(args: Value, unit: Value, new_lines: Value, tile: Value) -> Value:
        lines, (first_granule, first_line, end_line) = args.lines, new_lines
        rest, index = divide(unit, lines.granule_cells)
        granule, plane = divide(rest, lines.bundles)
        run, index = divide(index, lines.run_cells)
        line, row_band = divide(run, lines.rows.period)
        position, col_band = divide(lines.first_cell + index, lines.cols.period)
        line += (first_granule + granule) * lines.granule.value
        plane, position = plane * bundle, position * cell

        panel, i = divide(line, lines.panel_lines)
        sample, first_col = locate_panel(args.pixels, panel)
        row = input_at(lines.rows, i, row_band, lines.padding_mode)
        col = input_at(lines.cols, first_col + position, col_band, lines.padding_mode)
        channel = divide(tile.first_term, lines.taps)[0] + plane
        last_channel = divide(min(tile.first_term + terms, args.sums.terms) - 1, lines.taps)[0]
        needed = (line >= first_line) & (line < end_line) & (channel <= last_channel)
        channels = select(needed & (row >= 0) & (col >= 0), last_channel + 1 - channel, 0)
        source = find(
            args.x, sample, tile.group * args.x.channels + channel, row * lines.cols.size + col, channels
        )

        slot = divide(line, lines.kept)[1] * lines.line_slots + plane * lines.plane_slots + position
        slot += row_band * lines.rows.band_slots + col_band * lines.cols.band_slots
        return source, select(needed, shared_address(halo_offset + 4 * slot), NOWHERE)

    @device
    def fetch_pass(held: Value, targets: Value, args: Value, place: Value, thread: Value) -> Value:
        """`place` is the tile, the chunk's new lines, and the pass. Copies move one bundle a pass."""
        tile, new_lines, index = place
        for b in unrolled(batch):
            source, targets[b] = locate_bundle(
                args, (index * batch + b) * PRODUCERS + thread, new_lines, tile
            )
            if paired and targets[b] != NOWHERE:
                for plane in unrolled(bundle):
                    fetch(held[b, plane], source, plane)
        return source

    @device
    def put_pass(lines: Value, held: Value, targets: Value, source: Value) -> None:
        for b in unrolled(batch):
            if targets[b] != NOWHERE:
                for plane in unrolled(bundle):
                    put(targets[b] + 4 * plane * lines.plane_slots, held[b, plane], source, plane)

    return (batch, bundle, *shape), fetch_pass, put_pass
