"""Lays out a tile's halo in shared memory, so that it is small and read without bank conflicts."""

import itertools
import math
from typing import NamedTuple

from gpuconv.planner.cuda.tensor.layer import Layer
from gpuconv.planner.plan import ceil_div, round_up
from gpuconv.problem import SIZE_LIMIT
from gpuconv_kernels.cuda.specs.tensor import STEP_WORDS, Loads
from gpuconv_kernels.window import ZEROS, Axis

SECTOR_BYTES = 32
WIDEST_GAP = 32  # between the columns of two taps that share a band of wide cells


class Bands(NamedTuple):
    """Along one axis, taps whose inputs interleave or lie far apart read separate bands: see HaloAxis."""

    copies: int
    tap_step: int
    lead: int
    period: int
    shift: int
    reach: int


class Layout(NamedTuple):
    rows: Bands
    cols: Bands
    strips: int
    strip_width: int
    col_bands: int  # that have cells of their own
    row_cells: int
    band_cells: int
    row_slots: int
    panel_slots: int
    row_band_slots: int
    col_band_slots: int
    plane_slots: int
    fetched: float  # pixels of one channel for an average tile, in whole sectors

    @property
    def cells(self) -> int:
        return self.band_cells * self.rows.copies * self.col_bands


def choose_loads(layer: Layer) -> Loads:
    """The widest cell that is aligned in the source and in the halo, and never straddles the image's edge."""
    cols, halves = layer.cols, layer.problem.format.itemsize == 2
    cell = math.gcd(cols.size, cols.out * cols.stride, 4) if layer.problem.padding_mode == ZEROS else 1
    if _is_sparse(cols) and (cols.stride > 1 or cols.dilation % 4 or cols.before % 4):
        cell = 1
    if cols.stride == 1 and cell == 4:
        if (
            halves
            and layer.rows.taps == cols.taps == 1
            and cols.before == 0
            and layer.depth % STEP_WORDS == 0
        ):
            return Loads(by_hand=False, cell=math.gcd(cols.size, cols.out, 8))  # ldmatrix does the pairing
        return Loads(halves, cell)
    if cols.stride > 1 and cell % cols.stride == 0 and (halves or layer.words < STEP_WORDS):
        bands = 1 + max((tap * cols.dilation - cols.before) % cols.stride for tap in range(cols.taps))
        return Loads(True, cell, cols.stride, bands)
    return Loads(halves, 1)


def best_layout(layer: Layer, loads: Loads, pixels: int) -> Layout | None:
    """For tiles of so many pixels. None if offsets in it would not fit 32 bits."""
    cols = _pixel_bands(layer.cols) if loads.cell == 1 else [_cell_bands(layer.cols, loads)]
    choices = itertools.product(_pixel_bands(layer.rows), cols, _strip_widths(layer))
    layouts = (_lay_out(layer, loads, pixels, *choice) for choice in choices)

    def cost(layout: Layout) -> float:
        spare_columns = layout.strips * layout.strip_width / layer.cols.out
        return (layout.fetched + layout.plane_slots / 2 + 4 * pixels) * spare_columns

    return min((each for each in layouts if each.panel_slots < SIZE_LIMIT // 4), key=cost, default=None)


def _is_sparse(axis: Axis) -> bool:
    return axis.taps > 1 and axis.dilation > WIDEST_GAP


def _pixel_bands(axis: Axis) -> list[Bands]:
    """A band for each phase of the stride or, where that may be smaller, for each tap."""
    period = axis.stride // math.gcd(axis.stride, axis.dilation)
    shift = period * axis.dilation // axis.stride
    by_phase = Bands(period, 1, 0, period, shift, (axis.taps - 1) // period * shift)
    by_tap = Bands(axis.taps, 1, 0, axis.taps, 0, 0)
    return [by_tap] if period >= axis.taps else [by_phase, by_tap] if axis.dilation > 1 else [by_phase]


def _cell_bands(axis: Axis, loads: Loads) -> Bands:
    if _is_sparse(axis):
        return _pixel_bands(axis)[-1]
    lead = -axis.before % loads.cell
    reach = (lead + (axis.taps - 1) * axis.dilation) // axis.stride
    return Bands(loads.bands, axis.dilation, lead, axis.stride, 1, reach)


def _strip_widths(layer: Layer) -> set[int]:
    out = layer.cols.out
    widest = (32, 64, 128) if layer.rows.taps > 1 else ()
    return {out} | {round_up(ceil_div(out, ceil_div(out, most)), 16) for most in widest if out > most + 16}


def _lay_out(layer: Layer, loads: Loads, pixels: int, rows: Bands, cols: Bands, width: int) -> Layout:
    height, bands = layer.rows.out, rows.copies * cols.copies
    length, panel_rows = round_up(width + cols.reach, loads.slots), height + rows.reach

    def span(row: int, panel: int) -> int:
        """From a tile's first pixel to its last tap, at worst, given the lengths of a row and a panel."""
        row_ends, panel_ends = ((n - math.gcd(n, pixels) + pixels - 1) // n for n in (width, width * height))
        skipped = row_ends * (row - width) + panel_ends * (panel - height * row)
        return round_up(pixels + skipped + rows.reach * row + cols.reach, loads.slots)

    def pitches(row: int) -> tuple[int, int]:
        """Eight pixels are read at once: a row or panel that may end among them skips a multiple of eight."""
        row += (width - row) % 8 if width % 8 else 0
        return row, panel_rows * row + ((height * width - panel_rows * row) % 8 if height * width % 8 else 0)

    row_slots, panel_slots = pitches(length)
    band_slots = span(row_slots, panel_slots)
    if cols.copies > 1 and loads.spread == 1:  # neighbouring lanes fill different bands
        band_slots += (round_up(32 // cols.copies, loads.slots) - band_slots) % 32
    slots = band_slots * bands
    # Short rows skip fewer slots if all the bands of a row lie side by side.
    if (compact := span(*pitches(length * bands)) + (bands - 1) * length) < 0.8 * slots:
        (row_slots, panel_slots), band_slots, slots = pitches(length * bands), length, compact

    run = length * max(cols.copies, layer.cols.stride)
    run += SECTOR_BYTES // layer.problem.format.itemsize if width < layer.cols.out else 0
    return Layout(
        rows=rows,
        cols=cols,
        strips=ceil_div(layer.cols.out, width),
        strip_width=width,
        col_bands=cols.copies if loads.spread == 1 else 1,
        row_cells=length // loads.slots,
        band_cells=span(length, panel_rows * length) // loads.slots,
        row_slots=row_slots,
        panel_slots=panel_slots,
        row_band_slots=band_slots * cols.copies,
        col_band_slots=band_slots,
        plane_slots=slots + (8 - slots) % 16,  # four planes are read at once
        fetched=run * (pixels / width * panel_rows / height + rows.reach) * rows.copies,
    )
