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
from gpuconv_kernels.cuda.specs.tensor import PRODUCERS, Loads
from gpuconv_kernels.cuda.specs.tensor_wgrad import UNIT_BYTES, TensorGradient
from gpuconv_kernels.window import ZEROS

BANKS = 32
WIDEST_STRIP, LONGEST_LINE = 256, 1 << 14  # outputs; slots of one plane
SAMPLED_TAPS = 9
PRICE_OF_PADDING = 0.05  # in conflicts, of padding a plane by its own length


class Shape(NamedTuple):
    """What one plane of a line holds."""

    rows: Bands
    cols: Bands
    filter: tuple[int, int]
    width: int  # of a strip
    cell: int  # the slots of one store
    cell_bands: int  # the column bands that have cells of their own
    first_cell: int  # of a row of x
    run_cells: int

    @property
    def length(self) -> int:
        """Of a band, in slots."""
        return round_up(self.width + self.cols.reach, self.cell)

    @property
    def run_units(self) -> int:
        """Where it costs little, a warp fills the bands of one row only, which then share no bank."""
        warps = round_up(self.run_cells, 32)
        return warps if self.cols.period > 1 and 7 * warps <= 8 * self.run_cells else self.run_cells

    @property
    def cleared(self) -> bool:
        """Whether some cells are always padding, and so are never loaded."""
        return self.run_cells * self.cell < self.length * self.cell_bands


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
    planes: int
    turns: int  # of a granule
    panel_lines: int
    row_band_slots: int
    line_slots: int
    granule: int
    kept: int

    @property
    def nbytes(self) -> int:
        return round_up(4 * self.kept * self.line_slots, 16)

    @property
    def table_bytes(self) -> int:
        return self.turns * PRODUCERS * UNIT_BYTES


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
    axis, (cell, own_bands) = layer.cols, (1, 1) if layer.spread else (layer.x_cell, cols.period)
    first, end = 0, ceil_div(width + cols.reach, cell) * own_bands
    if layer.problem.padding_mode == ZEROS and width == axis.out:
        positions, bands = np.divmod(np.arange(end), own_bands)
        inputs = positions * cell * axis.stride + bands * axis.dilation - axis.before - cols.lead
        if (inside := np.flatnonzero((inputs >= 0) & (inputs < axis.size))).size:
            first, end = int(inside[0]), int(inside[-1]) + 1
    return Shape(rows, cols, (layer.rows.taps, axis.taps), width, cell, own_bands, first, end - first)


def lay_out(layer: Layer, shape: Shape, kernel: TensorGradient, stages: int) -> Halo:
    """With the fewest lines that hold the windows of `stages` chunks, and a granule's surplus."""
    rows, height, pitches = shape.rows, layer.rows.out, _best_pitches(shape)
    planes = round_up(layer.planes(kernel.tile.pixels), kernel.bundle)
    band_slots = planes * pitches.plane
    row_band_slots = congruent(band_slots, pitches.row_band_bank, BANKS)
    line_slots = congruent(row_band_slots * (rows.period - 1) + band_slots, pitches.line_bank, BANKS)

    # A granule is about a chunk's lines, and a panel has a whole number of them.
    granule = ceil_div(height + rows.reach, max(1, height * shape.width // kernel.words))
    granule = min(granule, ceil_div(2 * kernel.words, shape.width))
    panel_lines = round_up(height + rows.reach, granule)
    turns = ceil_div(planes // kernel.bundle * granule * rows.period * shape.run_units, PRODUCERS)
    span = stages * kernel.words - 1
    between_panels = ceil_div(span, height * shape.width) * (panel_lines - height)
    kept = ceil_div(span, shape.width) + between_panels + rows.reach + granule
    return Halo(shape, pitches, planes, turns, panel_lines, row_band_slots, line_slots, granule, kept)


def bank_aligned(halo: Halo) -> Halo:
    """With enough lines that wrapping around leaves every word in its bank."""
    return halo._replace(kept=round_up(halo.kept, BANKS // math.gcd(halo.line_slots, BANKS)))


@functools.lru_cache(256)
def _best_pitches(shape: Shape) -> Pitches:
    """Tries pitches under which a filter's rows, channel after channel, lie equally many banks apart."""
    rows, cols, cell = shape.rows, shape.cols, shape.cell
    share = BANKS // cols.period
    gaps = shape.length, cols.reach + 4, -cols.reach - 4, share, share + 1, -share
    col_bands = sorted({congruent(shape.length, round_up(gap, cell), BANKS) for gap in gaps})
    apart, col_band = map(np.ravel, np.meshgrid(np.arange(0, BANKS, cell), col_bands))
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
        run, index = np.divmod(lanes, shape.run_units)
        place = (
            0 * lanes,
            *np.divmod(run, rows.period),
            *np.divmod(shape.first_cell + index, shape.cell_bands),
        )
        accesses.append(np.stack(place, axis=-1))
        weights.append(rows.period * cols.period / (R * S))
    return np.array(accesses), weights
