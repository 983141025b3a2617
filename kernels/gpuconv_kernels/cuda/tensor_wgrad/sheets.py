"""Sheets: 32 pixels of each channel in a row of 128 bytes, swizzled as `swizzled_descriptor` expects.

Lanes fill them along the pixels, as the arrays lie, and the tensor cores read them across the channels.
Neither meets a bank conflict.
"""

from typing import Any

from gpuconv_kernels.cuda.integers import unrolled
from gpuconv_kernels.cuda.registers import select
from gpuconv_kernels.cuda.specs.tensor_wgrad import SHEET_ROW_BYTES, SHEET_WORDS, Sheets
from gpuconv_kernels.cuda.tensor.geometry import locate_panel, locate_pixel
from gpuconv_kernels.cuda.tensor_wgrad.cells import make_mover
from gpuconv_kernels.cuda.toolchain import Value, device


@device
def swizzled(start: Value, channel: Value, word: Value) -> Value:
    """The address of a word in the sheet at `start`."""
    return start + channel * SHEET_ROW_BYTES + (4 * word ^ (channel & 7) * 16)


@device
def moved(address: Value, channels: Value, words: Value) -> Value:
    """A swizzled address some channels and words on, where adding them carries into no bit below 8 or 32."""
    return (address ^ (4 * words ^ (channels & 7) * 16)) + channels * SHEET_ROW_BYTES


def make_fill_sheets(sheets: Sheets, passes: int, ragged: bool) -> tuple[tuple[int, ...], Any, Any]:
    """The shape of a producer's registers, and what it does in a pass before and after the stage is free.

    A producer keeps to one cell of pixels. `place` is the array, the chunk's first pixel, the group, the
    tile's first channel in it, and the pass.
    """
    cell, across, abreast, by_hand = sheets.cell, sheets.words // sheets.cell, sheets.abreast, sheets.by_hand
    cells, span, sheet_bytes = sheets.cells(passes), sheets.channels // passes, sheets.sheet_bytes
    overhangs = span % abreast != 0
    mover = make_mover(
        cell, sheets.paired, cells, abreast, ragged or overhangs, sheets.split * sheet_bytes // 2
    )
    shape, find, fetch, put, copy = mover

    @device
    def find_source(args: Value, place: Value, thread: Value) -> Value:
        planes, first_pixel, group, first_channel, index = place
        panel, row, col = locate_pixel(args.pixels, first_pixel + thread % across * cell)
        sample, first_col = locate_panel(args.pixels, panel)
        col += first_col
        first_channel += index * span
        channel = first_channel + thread // across
        channels = select(col < args.out_width, min(planes.channels, first_channel + span) - channel, 0)
        offset = row * planes.row_step + col * planes.col_step
        return find(planes, sample, group * planes.channels + channel, offset, channels)

    @device
    def begin_pass(held: Value, args: Value, place: Value, thread: Value) -> None:
        if by_hand:
            fetch(held, find_source(args, place, thread))

    @device
    def end_pass(start: Value, held: Value, args: Value, place: Value, thread: Value) -> None:
        word, channel, source = thread % across * cell, thread // across, find_source(args, place, thread)
        start += word // SHEET_WORDS * sheet_bytes + place[-1] * span * SHEET_ROW_BYTES
        first = swizzled(start, channel, word % SHEET_WORDS)
        for i in unrolled(cells):
            if not overhangs or channel + i * abreast < span:
                if by_hand:
                    put(moved(first, i * abreast, 0), held[i], 0)
                else:
                    copy(moved(first, i * abreast, 0), source, i)

    return shape, begin_pass, end_pass
