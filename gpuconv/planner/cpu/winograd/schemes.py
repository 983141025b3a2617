"""Generates the matrices of minimal filtering along one axis, by Toom-Cook interpolation.

With a stride, the taps fall into phases. Each is a small filter of its own, with its own points, so the
matrices are made of blocks and the kernels need not know.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuconv.planner.correlation import Phase
from gpuconv_kernels.cpu.specs.winograd import Matrix, Scheme

# Points spread evenly round the projective line, and then drawn towards 1 and -1 by this power, amplify
# rounding least. That is what lets float32 have 9 points along each axis.
_SPREAD = 0.8


class _Filter(NamedTuple):
    """One phase: `outputs[i]` of a tile reads `inputs[i + j]` through `taps[j]`."""

    inputs: range
    taps: Sequence[int]
    outputs: range


def _points(count: int) -> np.ndarray:
    """As (numerator, denominator): 0, then pairs of opposite sign, then infinity if the count is even."""
    positive = np.tan(np.arange(1, (count + 1) // 2) * np.pi / count) ** _SPREAD
    finite = [(sign * point, 1.0) for point in positive for sign in (1, -1)]
    return np.array([(0.0, 1.0), *finite, (1.0, 0.0)][:count])


def _powers(points: np.ndarray, count: int) -> np.ndarray:
    """Evaluates a polynomial with a number of coefficients at each point."""
    magnitudes = np.abs(points[:, :1]) ** np.arange(count) * points[:, 1:] ** np.arange(count)[::-1]
    return magnitudes * np.sign(points[:, :1]) ** np.arange(count)


def _interpolation(tile: int, taps: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    if taps == 1:
        return np.eye(tile), np.ones((tile, 1)), np.eye(tile)
    points = _points(tile + taps - 1)
    inputs = np.array([_vanishing(np.delete(points, index, 0)) for index in range(len(points))])
    inputs /= [[_leading(row)] for row in inputs]
    values = (inputs * _powers(points, len(points))).sum(1, keepdims=True)  # each at its own point
    return inputs, _powers(points, taps) / values, _powers(points, tile)


def _vanishing(points: np.ndarray) -> np.ndarray:
    """The coefficients of a polynomial that is zero at the points. Those that cancel are exactly zero."""
    product = functools.reduce(np.convolve, points * (-1, 1), np.ones(1))
    return np.where(abs(product) < 1e-12 * abs(product).max(), 0, product)


def _leading(row: np.ndarray) -> float:
    """The factor that a transform starts from. Where it is 1, a multiplication is saved."""
    factors = row[::2] if row[::2].any() else row
    return factors[np.flatnonzero(factors)[-1]]


def _frozen(blocks: list[np.ndarray]) -> Matrix:
    """Rounding makes the two rows of a pair agree to the last bit, and a cache key the same everywhere."""
    return tuple(tuple(float(f"{value:.10g}") for value in row) for row in np.vstack(blocks) + 0.0)


def _filters(phases: Sequence[Phase], tile: int) -> list[_Filter]:
    filters, before = [], max(phase.window.before for phase in phases)
    for window, first_tap, tap_step, first_out, out_step in phases:
        taps = range(first_tap, first_tap + window.taps * tap_step, tap_step)
        for first in range(min(window.stride, window.taps)):
            own, start = taps[first :: window.stride], before - window.before + first
            inputs = range(start, start + (tile + len(own) - 1) * window.stride, window.stride)
            filters.append(_Filter(inputs, own, range(first_out, tile * out_step, out_step)))
    return filters


@functools.lru_cache(maxsize=256)
def scheme(phases: tuple[Phase, ...], tile: int) -> Scheme:
    """For `tile` outputs of each phase, every one of which has a tap."""
    filters = _filters(phases, tile)
    sizes = [1 + max(max(places) for places in side) for side in zip(*filters, strict=True)]
    sides: list[list[np.ndarray]] = [[], [], []]
    for places in filters:
        for side, size, own, matrix in zip(
            sides, sizes, places, _interpolation(tile, len(places.taps)), strict=True
        ):
            side.append(matrix @ np.eye(size)[list(own)])
    inputs, taps, outputs = map(_frozen, sides)
    return Scheme(inputs, taps, outputs, tile * phases[0].window.stride)


@functools.lru_cache(maxsize=256)
def amplification(scheme: Scheme) -> float:
    """On normal data, the size of the terms that make up a result, over the size of that result."""
    inputs, taps, outputs = (np.array(matrix) for matrix in scheme[:3])
    terms = np.square(inputs).sum(1) @ (np.square(taps).sum(1) * np.square(outputs).sum(1))
    return float(np.sqrt(terms / np.square(np.einsum("pi,pj,pk->ijk", inputs, taps, outputs)).sum()))
