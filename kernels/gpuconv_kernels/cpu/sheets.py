"""Copying between operands and sheets, which specs/sheets.py describes.

`cells` points to a sheet and `data` to an operand. Padding, strides and data types end here.
"""

from collections.abc import Callable
from typing import Any

from gpuconv_kernels.cpu.blocks import Part, words
from gpuconv_kernels.cpu.helpers import Helper, by_type, each, inline, out_of_line, unroll
from gpuconv_kernels.cpu.integers import narrowed, numbered_lanes
from gpuconv_kernels.cpu.memory import (
    Pointer,
    first_lanes,
    gather,
    lanes_of,
    load,
    load_masked,
    store,
    store_first,
    store_masked,
)
from gpuconv_kernels.cpu.shuffles import even_lanes, interleave_high, interleave_low, odd_lanes, transpose
from gpuconv_kernels.cpu.specs.sheets import Sheet
from gpuconv_kernels.cpu.vector import Vector, select
from gpuconv_kernels.window import ZEROS, source_index

_source_index = out_of_line(source_index)


@inline
def fill(cells: Pointer, count: int, value: Vector) -> None:
    for index in range(0, count, lanes_of(cells)):
        store(cells, index, value)


# Along rows. A run is `count` strips that start at the same column or are all inside the plane.


@inline
def _inside(data: Pointer, column: int, width: int) -> Vector:
    return first_lanes(width - column, data) & ~first_lanes(-column, data)


@inline
def _load_inside(data: Pointer, index: int, inside: Vector, whole: bool, padding: Vector) -> Vector:
    if whole:
        return narrowed(load(data, index))
    return select(inside, narrowed(load_masked(data, index, inside)), padding)


@inline
def _load_run(cells: Pointer, data: Pointer, sheet: Sheet, column: int, run: tuple, padding: Vector) -> None:
    count, cell_step, data_step = run
    lanes = lanes_of(cells)
    phase_size = sheet.strips * lanes
    whole = 0 <= column <= sheet.width - sheet.phases * lanes
    low, high = _inside(data, column, sheet.width), _inside(data, column + lanes, sheet.width)
    if sheet.phases == 1:
        for step in range(count):
            store(cells, step * cell_step, _load_inside(data, step * data_step, low, whole, padding))
    elif sheet.phases == 2:
        for step in range(count):
            first = _load_inside(data, step * data_step, low, whole, padding)
            second = _load_inside(data, step * data_step + lanes, high, whole, padding)
            store(cells, step * cell_step, even_lanes(first, second))
            store(cells, step * cell_step + phase_size, odd_lanes(first, second))
    else:
        for phase in range(sheet.phases):
            offsets = numbered_lanes(cells) * sheet.phases + phase
            inside = (offsets >= -column) & (offsets < sheet.width - column)
            for step in range(count):
                values = narrowed(gather(data + step * data_step, offsets, inside))
                store(cells, step * cell_step + phase * phase_size, select(inside, values, padding))


@inline
def _store_run(cells: Pointer, data: Pointer, sheet: Sheet, column: int, run: tuple, unused: int) -> None:
    count, cell_step, data_step = run
    lanes = lanes_of(cells)
    phase_size, left = sheet.strips * lanes, sheet.width - column
    if sheet.phases == 1:
        for step in range(count):
            store_first(data, step * data_step, load(cells, step * cell_step), left)
    elif sheet.phases == 2:
        for step in range(count):
            even, odd = load(cells, step * cell_step), load(cells, step * cell_step + phase_size)
            store_first(data, step * data_step, interleave_low(even, odd), left)
            if left > lanes:
                store_first(data, step * data_step + lanes, interleave_high(even, odd), left - lanes)
    else:
        for step in range(count):
            for phase in range(sheet.phases):
                cell = step * cell_step + phase * phase_size
                for offset in range(phase, min(left, sheet.phases * lanes), sheet.phases):
                    data[step * data_step + offset] = cells[cell]
                    cell += 1


@inline
def _by_runs(
    move: Helper, cells: Pointer, data: Pointer, sheet: Sheet, left: int, rows: int, extra: Any
) -> None:
    """Covers some rows of a sheet with runs: down the strips, unless the rows are few and long."""
    lanes = lanes_of(cells)
    span, strip = sheet.phases * lanes, 0
    while strip < sheet.strips:
        column = left + strip * span
        strips, runs, run = 1, 1, (rows, sheet.pitch, sheet.width)
        if column >= 0 and min((sheet.strips - strip) * span, sheet.width - column) > rows * span:
            strips = min(sheet.strips - strip, (sheet.width - column) // span)
            runs, run = rows, (strips, lanes, span)
        for row in range(runs):
            move(
                cells + row * sheet.pitch + strip * lanes,
                data + row * sheet.width + column,
                sheet,
                column,
                run,
                extra,
            )
        strip += strips


@out_of_line
def _load_rows(cells: Pointer, data: Pointer, sheet: Sheet, left: int, rows: int, padding: Vector) -> None:
    _by_runs(_load_run, cells, data, sheet, left, rows, padding)
    if sheet.padding_mode != ZEROS:
        phase_size = sheet.strips * lanes_of(cells)
        end = min(left + sheet.phases * phase_size, sheet.end)
        for first, last in (left, min(end, 0)), (max(left, sheet.width), end):
            for column in range(first, last):
                place, phase = divmod(column - left, sheet.phases)
                shown = _source_index(column, sheet.width, sheet.padding_mode)
                for row in range(rows):
                    cells[row * sheet.pitch + phase * phase_size + place] = data[row * sheet.width + shown]


@inline
def _load_along(cells: Pointer, data: Pointer, sheet: Sheet, part: Part, padding: Vector) -> None:
    row = 0
    while row < sheet.rows:
        shown, rows = part.top + row, 1
        if 0 <= shown < sheet.height:
            rows = min(sheet.rows - row, sheet.height - shown)
        else:
            shown = (
                -1 if sheet.padding_mode == ZEROS else _source_index(shown, sheet.height, sheet.padding_mode)
            )
        if shown < 0:
            fill(cells + row * sheet.pitch, sheet.pitch, padding)
        else:
            _load_rows(cells + row * sheet.pitch, data + shown * sheet.width, sheet, part.left, rows, padding)
        row += rows


@out_of_line
def _store_along(cells: Pointer, data: Pointer, sheet: Sheet, part: Part) -> None:
    rows = min(sheet.rows, sheet.height - part.top)
    _by_runs(_store_run, cells, data + part.top * sheet.width, sheet, part.left, rows, 0)


# Across planes, by squares of as many cells as lanes. Lanes past the last group repeat it.


@inline
def _load_lane(number: int, data: Pointer, arguments: tuple) -> Vector:
    step, groups = arguments
    return narrowed(load(data, min(number, groups - 1) * step))


@inline
def _load_lane_tail(number: int, data: Pointer, arguments: tuple) -> Vector:
    step, groups, mask = arguments
    return narrowed(load_masked(data, min(number, groups - 1) * step, mask))


@inline
def _store_lane(number: int, values: Vector, data: Pointer, step: int, groups: int) -> None:
    store(data, min(number, groups - 1) * step, values)


@inline
def _store_lane_tail(
    number: int, values: Vector, data: Pointer, step: int, groups: int, mask: Vector
) -> None:
    store_masked(data, min(number, groups - 1) * step, values, mask)


@inline
def _put_cell(number: int, values: Vector, cells: Pointer, places: Pointer) -> None:
    store(cells, places[number], values)


@inline
def _get_cell(number: int, cells: Pointer, places: Pointer) -> Vector:
    return load(cells, places[number])


@by_type
def _square(function: Any, pointer: Any, arguments: Any) -> Callable:
    """The tuple of `function(lane, pointer, arguments)`."""
    lanes = pointer.lanes
    return lambda function, pointer, arguments: unroll(lanes, function, pointer, arguments)


@out_of_line
def load_across(cells: Pointer, data: Pointer, places: Pointer, count: int, step: int, groups: int) -> None:
    """Puts `count` cells of each group in their places. `places` goes on to a whole number of squares."""
    lanes = lanes_of(cells)
    for first in range(0, count, lanes):
        if first + lanes <= count:
            square = _square(_load_lane, data + first, (step, groups))
        else:
            square = _square(_load_lane_tail, data + first, (step, groups, first_lanes(count - first, cells)))
        each(transpose(square), _put_cell, cells, places + first)


@out_of_line
def store_across(cells: Pointer, data: Pointer, places: Pointer, count: int, step: int, groups: int) -> None:
    lanes = lanes_of(cells)
    for first in range(0, count, lanes):
        square = transpose(_square(_get_cell, cells, places + first))
        if first + lanes <= count:
            each(square, _store_lane, data + first, step, groups)
        else:
            each(square, _store_lane_tail, data + first, step, groups, first_lanes(count - first, cells))


@inline
def clear_sheets(cells: Pointer, sheet: Sheet, padding: Vector) -> None:
    """Due once before `load_sheets`, which across planes leaves constant padding as it finds it."""
    if sheet.across:
        fill(cells, sheet.planes * sheet.size, padding)


@inline
def load_sheets(cells: Pointer, data: Pointer, sheet: Sheet, part: Part, padding: Vector) -> None:
    """Fills the sheets of all the planes of a part."""
    area, echoes = sheet.height * sheet.width, words(sheet.echoes)
    for plane in range(sheet.planes):
        own, source = cells + plane * sheet.size, data + part.plane + plane * area
        if sheet.across:
            load_across(own, source, words(sheet.places), area, sheet.planes * area, part.groups)
            for echo in range(sheet.echo_count):
                store(own, echoes[2 * echo], load(own, echoes[2 * echo + 1]))
        else:
            _load_along(own, source, sheet, part, padding)


@inline
def store_sheets(cells: Pointer, data: Pointer, sheet: Sheet, part: Part) -> None:
    area = sheet.height * sheet.width
    for plane in range(sheet.planes):
        own, result = cells + plane * sheet.size, data + part.plane + plane * area
        if sheet.across:
            store_across(own, result, words(sheet.places), area, sheet.planes * area, part.groups)
        else:
            _store_along(own, result, sheet, part)
