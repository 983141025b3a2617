"""Lays out a tile's halo in shared memory, so that it is small and read without bank conflicts."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from gpuconv.planner.cuda.tensor.layer import Layer
from gpuconv.planner.plan import ceil_div, round_up
from gpuconv.problem import SIZE_LIMIT
from gpuconv_kernels.cuda.specs.tensor import STEP_WORDS
from gpuconv_kernels.window import ZEROS, Axis

SECTOR_BYTES = 32


class Bands(NamedTuple):
    """Along one axis, taps whose inputs interleave or lie far apart read separate copies of the halo."""

    copies: int
    shift: int  # between the taps of a band
    reach: int


class Loads(NamedTuple):
    paired: bool
    cell: int


class Layout(NamedTuple):
    rows: Bands
    cols: Bands
    strips: int
    strip_width: int
    lead: int
    row_cells: int
    band_cells: int
    row_slots: int
    panel_slots: int
    band_slots: int
    plane_slots: int
    fetched: float  # pixels of one channel for an average tile, in whole sectors

    @property
    def cells(self) -> int:
        return self.band_cells * self.rows.copies * self.cols.copies


def choose_loads(layer: Layer) -> Loads:
    """The widest cell that is aligned in the source and in the halo, and never straddles the image's edge."""
    cols, halves = layer.cols, layer.problem.format.itemsize == 2
    contiguous = cols.stride == 1 and layer.problem.padding_mode == ZEROS
    alignment = math.gcd(cols.size, cols.out) if contiguous else 1
    if alignment % 4:
        return Loads(halves, 1)
    if halves and layer.rows.taps == cols.taps == 1 and cols.before == 0 and layer.depth % STEP_WORDS == 0:
        return Loads(False, math.gcd(alignment, 8))
    return Loads(halves, 4)


def best_layout(layer: Layer, cell: int, pixels: int) -> Layout | None:
    """For tiles of so many pixels. None if offsets in it would not fit 32 bits."""
    choices = itertools.product(_bands(layer.rows, 1), _bands(layer.cols, cell), _strip_widths(layer))
    layouts = (_lay_out(layer, cell, pixels, *choice) for choice in choices)

    def cost(layout: Layout) -> float:
        spare_columns = layout.strips * layout.strip_width / layer.cols.out
        return (layout.fetched + layout.plane_slots / 2 + 4 * pixels) * spare_columns

    return min((each for each in layouts if each.panel_slots < SIZE_LIMIT // 4), key=cost, default=None)


def _bands(axis: Axis, cell: int) -> Iterator[Bands]:
    period = axis.stride // math.gcd(axis.stride, axis.dilation)
    if period < axis.taps:
        shift = period * axis.dilation // axis.stride
        yield Bands(period, shift, (axis.taps - 1) // period * shift)
    if period >= axis.taps or (axis.dilation > 1 and axis.dilation % cell == 0):
        yield Bands(axis.taps, 0, 0)


def _strip_widths(layer: Layer) -> set[int]:
    out = layer.cols.out
    widest = (32, 64, 128) if layer.rows.taps > 1 else ()
    return {out} | {round_up(ceil_div(out, ceil_div(out, most)), 16) for most in widest if out > most + 16}


def _lay_out(layer: Layer, cell: int, pixels: int, rows: Bands, cols: Bands, width: int) -> Layout:
    lead, height = -layer.cols.before % cell, layer.rows.out
    row_cells, panel_rows = ceil_div(lead + width + cols.reach, cell), height + rows.reach

    # Eight pixels in a row are read at once. Where a row or a panel may end among them, a multiple of
    # eight slots is skipped.
    def skip_eights(slots: int, useful: int) -> int:
        return slots + (useful - slots) % 8 if useful % 8 else slots

    def span(row: int, panel: int) -> int:
        """From a tile's first pixel to its last tap, at worst, given the lengths of a row and a panel."""
        row_ends, panel_ends = ((n - math.gcd(n, pixels) + pixels - 1) // n for n in (width, width * height))
        skipped = row_ends * (row - width) + panel_ends * (panel - height * row)
        return pixels + skipped + rows.reach * row + lead + cols.reach

    row_slots = skip_eights(row_cells * cell, width)
    panel_slots = skip_eights(panel_rows * row_slots, height * width)
    band_slots = round_up(span(row_slots, panel_slots), cell)
    if cols.copies > 1:  # neighbouring lanes fill different bands
        band_slots += (round_up(32 // cols.copies, cell) - band_slots) % 32
    slots = band_slots * rows.copies * cols.copies

    run = (width + cols.reach) * cols.copies * (layer.cols.stride if cols.copies == 1 else 1)
    run += SECTOR_BYTES // layer.problem.format.itemsize if width < layer.cols.out else 0
    lines = pixels / width * panel_rows / height + rows.reach
    return Layout(
        rows=rows,
        cols=cols,
        strips=ceil_div(layer.cols.out, width),
        strip_width=width,
        lead=lead,
        row_cells=row_cells,
        band_cells=ceil_div(span(row_cells * cell, panel_rows * row_cells * cell), cell),
        row_slots=row_slots,
        panel_slots=panel_slots,
        band_slots=band_slots,
        plane_slots=slots + (8 - slots) % 16,  # four planes are read at once
        fetched=run * lines * rows.copies,
    )
