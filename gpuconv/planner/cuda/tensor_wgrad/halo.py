"""Lays out the lines of the halo, so that the gathers meet few bank conflicts."""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpuconv.planner.cuda.tensor.halo import Bands, cell_bands, congruent, pixel_bands
from gpuconv.planner.cuda.tensor_wgrad.layer import Layer
from gpuconv.planner.plan import ceil_div, round_up
from gpuconv_kernels.cuda.specs.tensor import Loads
from gpuconv_kernels.window import ZEROS

BANKS = 32
WIDEST_STRIP, LONGEST_LINE = 256, 1 << 14  # outputs; slots of one plane
SAMPLED_TAPS, BAND_PADDINGS = 9, 12
PRICE_OF_PADDING = 0.05  # in conflicts, of padding a plane by its own length


class Shape(NamedTuple):
    """What one plane of a line holds."""

    rows: Bands
    cols: Bands
    filter: tuple[int, int]
    width: int  # of a strip
    cell: int
    first_cell: int  # of a row of x
    run_cells: int

    @property
    def length(self) -> int:
        """Of a band, in slots."""
        return round_up(self.width + self.cols.reach, self.cell)

    @property
    def cleared(self) -> bool:
        """Whether some cells are always padding, and so are never loaded."""
        return self.run_cells * self.cell < self.length * self.cols.period


class Pitches(NamedTuple):
    """In slots. A line holds its row bands, each of them all the planes, and each plane its column bands."""

    col_band: int
    plane: int
    row_band_bank: int
    line_bank: int
    conflicts: float  # wavefronts for each access


class Halo(NamedTuple):
    shape: Shape
    pitches: Pitches
    bundles: int
    row_band_slots: int
    line_slots: int
    granule: int
    kept: int

    @property
    def nbytes(self) -> int:
        return round_up(4 * self.kept * self.line_slots, 16)


def shapes(layer: Layer) -> Iterator[Shape]:
    """Those that fetch least come first."""
    out, cell = layer.cols.out, layer.x_cell
    widths = [out] * (out <= WIDEST_STRIP)
    widths += [round_up(ceil_div(out, ceil_div(out, most)), 16) for most in (128, 64, 32) if out > most]
    choices = pixel_bands(layer.cols) if cell == 1 else [cell_bands(layer.cols, Loads(False, cell))]
    for rows, width in itertools.product(pixel_bands(layer.rows), dict.fromkeys(widths)):
        cols = min(choices, key=lambda bands: bands.period * (width + bands.reach))
        if rows.period * cols.period * (width + cols.reach) <= LONGEST_LINE:
            yield shape_of(layer, rows, cols, width)


def shape_of(layer: Layer, rows: Bands, cols: Bands, width: int) -> Shape:
    axis, cell = layer.cols, layer.x_cell
    first, end = 0, ceil_div(width + cols.reach, cell) * cols.period
    if layer.problem.padding_mode == ZEROS and width == axis.out:
        positions, bands = np.divmod(np.arange(end), cols.period)
        inputs = positions * cell * axis.stride + bands * axis.dilation - axis.before - cols.lead
        if (inside := np.flatnonzero((inputs >= 0) & (inputs < axis.size))).size:
            first, end = int(inside[0]), int(inside[-1]) + 1
    return Shape(rows, cols, (layer.rows.taps, axis.taps), width, cell, first, end - first)


def lay_out(layer: Layer, shape: Shape, bundles: int, bundle: int, words: int, stages: int) -> Halo:
    """With the fewest lines that hold the windows of `stages` chunks, and a granule's surplus."""
    rows, height, pitches = shape.rows, layer.rows.out, _best_pitches(shape)
    band_slots = bundles * bundle * pitches.plane
    row_band_slots = congruent(band_slots, pitches.row_band_bank, BANKS)
    line_slots = congruent(row_band_slots * (rows.period - 1) + band_slots, pitches.line_bank, BANKS)
    granule = height + rows.reach if height * shape.width <= 2 * words else ceil_div(words, shape.width)
    span = stages * words - 1
    kept = ceil_div(span, shape.width) + (1 + ceil_div(span, height * shape.width)) * rows.reach + granule
    return Halo(shape, pitches, bundles, row_band_slots, line_slots, granule, kept)


def bank_aligned(halo: Halo) -> Halo:
    """With enough lines that wrapping around leaves every word in its bank."""
    return halo._replace(kept=round_up(halo.kept, BANKS // math.gcd(halo.line_slots, BANKS)))


@functools.lru_cache(256)
def _best_pitches(shape: Shape) -> Pitches:
    """Tries pitches under which a filter's rows, channel after channel, lie equally many banks apart."""
    rows, cols, cell = shape.rows, shape.cols, shape.cell
    paddings = np.arange(BAND_PADDINGS if cols.period > 1 else 1) * cell
    apart, col_band = (
        each.ravel() for each in np.meshgrid(np.arange(0, BANKS, cell), shape.length + paddings)
    )
    per_tap = apart * (rows.shift if rows.period == 1 and rows.reach else 1)
    least = col_band * (cols.period - 1) + shape.length
    plane, line = least + (shape.filter[0] * per_tap - least) % BANKS, apart * rows.period

    accesses, weights = _accesses(shape)
    steps = np.stack([plane, line, apart, np.ones_like(plane), col_band]).astype(np.float32)
    banks = (accesses.astype(np.float32) @ steps).astype(np.uint32) % BANKS
    used = np.bitwise_count(np.bitwise_or.reduce(np.uint32(1) << banks, axis=1))
    words = np.array([len(set(map(tuple, access))) for access in accesses.tolist()])
    conflicts = np.average(np.ceil(words[:, None] / used), axis=0, weights=weights)
    best = np.argmin(conflicts + PRICE_OF_PADDING * plane / least.min())
    return Pitches(int(col_band[best]), int(plane[best]), int(apart[best]), int(line[best]), conflicts[best])


def _accesses(shape: Shape) -> tuple[np.ndarray, list[float]]:
    """Typical accesses of a warp, as (plane, line, row band, position, column band), and their shares."""
    rows, cols, (R, S), lanes = shape.rows, shape.cols, shape.filter, np.arange(32)
    first_taps = np.arange(0, R * S, ceil_div(R * S, SAMPLED_TAPS))
    plane, tap = np.divmod(first_taps[:, None] + lanes // 4, R * S)
    (line, row_band), (position, col_band) = (
        np.divmod(index * bands.tap_step + bands.lead, bands.period)
        for index, bands in zip(np.divmod(tap, S), (rows, cols), strict=True)
    )
    starts = range(0, shape.width, math.gcd(shape.width, 4))
    accesses, weights = [], []
    for start, count in Counter(start if start + 4 > shape.width else 0 for start in starts).items():
        row, col = np.divmod(start + lanes % 4, shape.width)
        place = plane, line * rows.shift + row, row_band, position * cols.shift + col, col_band
        accesses += list(np.stack(place, axis=-1))
        weights += [count / len(starts) / len(first_taps)] * len(first_taps)
    if shape.cell == 1:
        run, index = np.divmod(lanes, shape.run_cells)
        place = 0 * lanes, *np.divmod(run, rows.period), *np.divmod(shape.first_cell + index, cols.period)
        accesses.append(np.stack(place, axis=-1))
        weights.append(rows.period * cols.period / (R * S))
    return np.array(accesses), weights
