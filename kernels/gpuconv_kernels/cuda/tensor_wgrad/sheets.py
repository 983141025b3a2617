"""Sheets: 32 pixels of each channel in a row of 128 bytes, swizzled as `swizzled_descriptor` expects.

Lanes fill them along the pixels, as the arrays lie, and the tensor cores read them across the channels.
Neither meets a bank conflict.
"""

from typing import Any

from gpuconv_kernels.cuda.integers import unrolled
from gpuconv_kernels.cuda.ptx import within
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


def make_fill_sheets(sheets: Sheets, passes: int) -> tuple[tuple[int, ...], Any, Any]:
    """The shape of a producer's registers, and the two halves of a pass. A producer keeps to one pixel."""
    cell, across, abreast, cells = (
        sheets.cell,
        sheets.words // sheets.cell,
        sheets.abreast,
        sheets.cells(passes),
    )
    span, sheet_bytes = sheets.channels // passes, sheets.sheet_bytes
    shape, find, fetch, put = make_mover(cell, sheets.paired, sheets.split * sheet_bytes // 2)
    ragged = span % abreast != 0

    @device
    def fetch_pass(held: Value, args: Value, planes: Value, place: Value, thread: Value) -> Value:
        """`place` is the chunk's first pixel, the group, the tile's first channel in it, and the pass."""
        first_pixel, group, first_channel, index = place
        panel, row, col = locate_pixel(args.pixels, first_pixel + thread % across * cell)
        sample, first_col = locate_panel(args.pixels, panel)
        col += first_col
        channel = first_channel + index * span + thread // across
        exists = (col < args.out_width) & within(index, passes)
        channels = select(exists, min(planes.channels, first_channel + (index + 1) * span) - channel, 0)
        offset = row * planes.row_step + col * planes.col_step
        source = find(planes, sample, group * planes.channels + channel, offset, channels)
        for i in unrolled(cells):
            fetch(held[i], source, i * abreast)
        return source

    @device
    def put_pass(start: Value, held: Value, source: Value, index: Value, thread: Value) -> None:
        word, channel = thread % across * cell, thread // across
        start += word // SHEET_WORDS * sheet_bytes + index * span * SHEET_ROW_BYTES
        target = swizzled(start, channel, word % SHEET_WORDS)
        if index < passes:
            for i in unrolled(cells):
                if not ragged or channel + i * abreast < span:
                    put(moved(target, i * abreast, 0), held[i], source, i * abreast)

    return (cells, *shape), fetch_pass, put_pass
