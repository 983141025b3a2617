"""Copying that transposes: cell i of each of several runs of an operand is the vector at `places[i]`.

It goes by squares of as many cells as lanes. In loading, lanes past the last run repeat it.
"""

from collections.abc import Callable
from typing import Any

from gpuconv_kernels.cpu.helpers import by_type, each, inline, out_of_line, unroll
from gpuconv_kernels.cpu.integers import narrowed
from gpuconv_kernels.cpu.memory import (
    Pointer,
    first_lanes,
    lanes_of,
    load,
    load_masked,
    store,
    store_masked,
)
from gpuconv_kernels.cpu.shuffles import transpose
from gpuconv_kernels.cpu.vector import Vector


@inline
def _load_lane(number: int, data: Pointer, arguments: tuple) -> Vector:
    step, runs = arguments
    return narrowed(load(data, min(number, runs - 1) * step))


@inline
def _load_lane_tail(number: int, data: Pointer, arguments: tuple) -> Vector:
    step, runs, mask = arguments
    return narrowed(load_masked(data, min(number, runs - 1) * step, mask))


@inline
def _store_lane(number: int, values: Vector, data: Pointer, step: int, runs: int) -> None:
    if number < runs:
        store(data, number * step, values)


@inline
def _store_lane_tail(number: int, values: Vector, data: Pointer, step: int, runs: int, mask: Vector) -> None:
    if number < runs:
        store_masked(data, number * step, values, mask)


@inline
def _put_cell(back: int, unused: Vector, square: tuple, cells: Pointer, places: Pointer) -> None:
    number = len(square) - 1 - back  # so that a real cell overwrites those past the end
    store(cells, places[number], square[number])


@inline
def _get_cell(number: int, cells: Pointer, places: Pointer) -> Vector:
    return load(cells, places[number])


@by_type
def _square(function: Any, pointer: Any, arguments: Any) -> Callable:
    """The tuple of `function(lane, pointer, arguments)`."""
    lanes = pointer.lanes
    return lambda function, pointer, arguments: unroll(lanes, function, pointer, arguments)


@out_of_line
def load_across(cells: Pointer, data: Pointer, places: Pointer, count: int, step: int, runs: int) -> None:
    """Puts `count` cells of each run in their places. `places` repeats its last up to a whole square."""
    lanes = lanes_of(cells)
    for first in range(0, count, lanes):
        if first + lanes <= count:
            square = _square(_load_lane, data + first, (step, runs))
        else:
            square = _square(_load_lane_tail, data + first, (step, runs, first_lanes(count - first, cells)))
        each(square, _put_cell, transpose(square), cells, places + first)


@out_of_line
def store_across(cells: Pointer, data: Pointer, places: Pointer, count: int, step: int, runs: int) -> None:
    lanes = lanes_of(cells)
    for first in range(0, count, lanes):
        square = transpose(_square(_get_cell, cells, places + first))
        if first + lanes <= count:
            each(square, _store_lane, data + first, step, runs)
        else:
            each(square, _store_lane_tail, data + first, step, runs, first_lanes(count - first, cells))
