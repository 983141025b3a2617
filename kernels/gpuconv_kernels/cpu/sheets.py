"""Copying between operands and sheets, which specs/sheets.py describes.

`cells` points to a sheet and `data` to an operand. Padding, strides and data types end here.
"""

from typing import Any

from gpuconv_kernels.cpu.blocks import Part, words
from gpuconv_kernels.cpu.helpers import Helper, inline, out_of_line
from gpuconv_kernels.cpu.integers import narrowed, numbered_lanes
from gpuconv_kernels.cpu.memory import (
    Pointer,
    gather,
    lanes_of,
    lanes_within,
    load,
    load_masked,
    store,
    store_first,
)
from gpuconv_kernels.cpu.shuffles import even_lanes, interleave_high, interleave_low, odd_lanes
from gpuconv_kernels.cpu.specs.sheets import Sheet
from gpuconv_kernels.cpu.squares import load_across, store_across
from gpuconv_kernels.cpu.vector import Vector, select
from gpuconv_kernels.window import ZEROS, source_index

_source_index = out_of_line(source_index)


@inline
def fill(cells: Pointer, count: int, value: Vector) -> None:
    for index in range(0, count, lanes_of(cells)):
        store(cells, index, value)


# Along rows. A run is `count` strips that start at the same column or are all inside the plane.


@inline
def _load_inside(data: Pointer, index: int, inside: Vector, whole: bool, padding: Vector) -> Vector:
    if whole:
        return narrowed(load(data, index))
    return select(inside, narrowed(load_masked(data, index, inside)), padding)


@inline
def _whole_steps(sheet: Sheet, column: int, lanes: int) -> int:
    """The lanes of a strip that have all their phases before the end of the row."""
    return max(0, min(lanes, (sheet.width - column) // sheet.phases))


@inline
def _load_run(cells: Pointer, data: Pointer, sheet: Sheet, column: int, run: tuple, padding: Vector) -> None:
    count, cell_step, data_step = run
    lanes = lanes_of(cells)
    phase_size = sheet.strips * lanes
    steps = _whole_steps(sheet, column, lanes) if sheet.phases > 2 else 0
    whole = 0 <= column <= sheet.width - sheet.phases * lanes
    low, high = lanes_within(column, sheet.width, data), lanes_within(column + lanes, sheet.width, data)
    if sheet.phases == 1:
        for step in range(count):
            store(cells, step * cell_step, _load_inside(data, step * data_step, low, whole, padding))
    elif sheet.phases == 2:
        for step in range(count):
            first = _load_inside(data, step * data_step, low, whole, padding)
            second = _load_inside(data, step * data_step + lanes, high, whole, padding)
            store(cells, step * cell_step, even_lanes(first, second))
            store(cells, step * cell_step + phase_size, odd_lanes(first, second))
    elif column >= 0 and 0 < min(sheet.end - column, lanes * sheet.phases) <= steps * sheet.phases:
        for step in range(count):
            load_across(
                cells + step * cell_step,
                data + step * data_step,
                words(sheet.places),
                sheet.phases,
                sheet.phases,
                steps,
            )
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
        steps = _whole_steps(sheet, column, lanes)
        for step in range(count):
            own, row = cells + step * cell_step, data + step * data_step
            if steps:
                store_across(own, row, words(sheet.places), sheet.phases, sheet.phases, steps)
            for phase in range(left - steps * sheet.phases if steps < lanes else 0):
                row[steps * sheet.phases + phase] = own[phase * phase_size + steps]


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


@inline
def _cells_across(sheet: Sheet, part: Part) -> tuple[int, int]:
    """The first of a plane's cells that its sheet holds, and their number."""
    first = max(part.top, 0)
    return first * sheet.width, (min(part.top + sheet.rows, sheet.height) - first) * sheet.width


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
            first, count = _cells_across(sheet, part)
            load_across(own, source + first, words(sheet.places), count, sheet.planes * area, part.groups)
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
            first, count = _cells_across(sheet, part)
            store_across(own, result + first, words(sheet.places), count, sheet.planes * area, part.groups)
        else:
            _store_along(own, result, sheet, part)
