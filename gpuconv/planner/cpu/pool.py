"""The schedule for pooling: a window in each lane where that pays, else one window at a time."""

import math
from collections.abc import Hashable, Iterator

from gpuconv.planner.cpu.adaptive import adaptive_blockings, adaptive_tiling
from gpuconv.planner.cpu.blocking import CLOCK_HZ, Blocking, Work, blockings
from gpuconv.planner.cpu.direct import direct_cycles, direct_pool
from gpuconv.planner.cpu.elementwise import ITEM_ELEMENTS, cover, lanes_for
from gpuconv.planner.cpu.memory import Scratch
from gpuconv.planner.cpu.repool import gradient_from_x
from gpuconv.planner.cpu.tiling import tiling_of
from gpuconv.planner.cpu.walks import walk_of
from gpuconv.planner.plan import Launch, Plan, ceil_div, round_up
from gpuconv.planner.targets import CpuTarget
from gpuconv.problem import Pool
from gpuconv_kernels.cpu.specs import pool as kernels
from gpuconv_kernels.cpu.specs.pool import (
    POOL_TILE,
    SHORT_WINDOW,
    TiledPoolArgs,
    WindowPoolArgs,
    Windows,
)
from gpuconv_kernels.formats import FLOAT32, INT64
from gpuconv_kernels.spec import NULL, Buffer
from gpuconv_kernels.window import Axis, counted_taps

MAX_TILED_TAPS = 1024  # and strides: both set the length of the tables
PIECE_CELLS = 256  # of a signal

_WINDOWED = {
    (False, False): kernels.WindowAverage,
    (False, True): kernels.WindowAverageGradient,
    (True, False): kernels.WindowMaximum,
    (True, True): kernels.WindowMaximumGradient,
}


def pool(problem: Pool, target: CpuTarget) -> Iterator[Plan]:
    if problem.kind == "max" and problem.backward and not problem.indices:
        yield gradient_from_x(problem, lambda part: next(pool(part, target)))
        return
    problem, lanes = _simplified(_cut_signals(problem)), lanes_for(problem.format, target)
    direct = direct_pool(problem, target, _windows(problem).divisor)
    # The ways add in different orders, so the choice between them must not look at N.
    cycles: dict[Hashable, float] = {
        "tap by tap": min(
            (each.cycles / lanes for each in _blockings(problem, target, lanes)), default=math.inf
        )
    }
    if direct:
        cycles[direct.summation] = min(direct_cycles(problem, target), cycles.get(direct.summation, math.inf))
    cycles["window by window"] = _window_cycles(problem, lanes)
    for summation in sorted(cycles, key=cycles.__getitem__):
        if summation == "window by window":
            yield _windowed(problem, target)
        choices = _blockings(problem, target, problem.N * problem.C) if summation == "tap by tap" else []
        spare = [direct] if direct and direct.summation == summation else []
        for blocking in choices:
            if spare and spare[0].seconds * CLOCK_HZ < blocking.cycles:
                yield spare.pop()
            yield _tiled(problem, blocking)
        yield from spare


def _cut_signals(problem: Pool) -> Pool:
    """A signal whose windows just cover it is many short planes, across which a wide stride is free."""
    rows, cols = problem.rows, problem.cols
    is_signal = (
        rows.size == rows.out == rows.taps == 1 and problem.kind != "adaptive" and problem.indices != INT64
    )
    is_covered = cols == Axis(cols.out * cols.taps, cols.out, cols.taps, cols.taps, 1, 0, 0)
    if not (is_signal and is_covered and 2 < cols.taps <= PIECE_CELLS):
        return problem
    out = max(count for count in range(1, PIECE_CELLS // cols.taps + 1) if cols.out % count == 0)
    return problem._replace(C=problem.C * cols.out // out, cols=cols._replace(size=out * cols.taps, out=out))


def _simplified(problem: Pool) -> Pool:
    """A window over a whole plane is one long row."""
    axes = problem.rows, problem.cols
    if problem.kind == "adaptive" or any(
        axis != _one_window(axis.size)._replace(stride=axis.stride) for axis in axes
    ):
        return problem
    return problem._replace(rows=_one_window(1), cols=_one_window(problem.rows.size * problem.cols.size))


def _one_window(size: int) -> Axis:
    return Axis(size, 1, size, size, 1, 0, 0)


def _windows(problem: Pool) -> Windows:
    rows, cols, divisor = problem.rows, problem.cols, problem.divisor
    edges = ((axis, output) for axis in (rows, cols) for output in (0, axis.out - 1))
    is_uniform = all(counted_taps(*edge, problem.count_include_pad) == edge[0].taps for edge in edges)
    if problem.kind == "avg" and is_uniform:
        divisor = divisor or rows.taps * cols.taps
    return Windows(rows, cols, problem.kind == "adaptive", problem.count_include_pad, divisor)


def _buffers(problem: Pool) -> tuple[Buffer, Buffer, Buffer]:
    source, result = ("dy", "dx") if problem.backward else ("x", "y")
    return Buffer(source), Buffer(result), Buffer("indices") if problem.indices else NULL


def _blockings(problem: Pool, target: CpuTarget, planes: int) -> list[Blocking]:
    rows, cols, is_max = problem.rows, problem.cols, problem.kind == "max"
    if problem.kind == "adaptive":
        return adaptive_blockings(problem, target, planes)
    if (is_max and problem.backward) or max(
        rows.taps * cols.taps, rows.stride * cols.stride
    ) > MAX_TILED_TAPS:
        return []
    codes = (0, rows.dilation * cols.size, cols.dilation) if problem.indices == INT64 else (0, cols.taps, 1)
    walks = walk_of(rows, problem.backward), walk_of(cols, problem.backward)
    tap_cycles = 2.0 if problem.indices else 1.0 if is_max else 0.5
    return blockings(
        Work(problem.format, *walks, planes, codes=codes, tap_cycles=tap_cycles), target, (POOL_TILE,)
    )


def _tiled(problem: Pool, blocking: Blocking) -> Plan:
    scratch = Scratch()
    tiling = (adaptive_tiling if problem.kind == "adaptive" else tiling_of)(blocking, scratch)
    index_address = scratch.take(FLOAT32, tiling.result.size if problem.indices else 0)
    kind = kernels.TiledMaximum if problem.kind == "max" else kernels.TiledAverage
    args = TiledPoolArgs(*_buffers(problem), index_address, problem.backward, _windows(problem), tiling)
    launch = Launch(
        kind(problem.format, blocking.lanes, problem.indices), args, (blocking.blocks, 1, 1), scratch.with_gap
    )
    return Plan("pool", str(blocking), (launch,), blocking.cycles / CLOCK_HZ, summation="tap by tap")


def _window_vectors(problem: Pool, lanes: int) -> int:
    height, width = (
        ceil_div(axis.size, axis.out) + 1 if problem.kind == "adaptive" else min(axis.taps, axis.size)
        for axis in (problem.rows, problem.cols)
    )
    return height * ceil_div(width, lanes)


def _window_cycles(problem: Pool, lanes: int) -> float:
    """For one plane."""
    rows, cols, vectors = problem.rows, problem.cols, _window_vectors(problem, lanes)
    outputs, writing = rows.out * cols.out, 2 * rows.size * cols.size / lanes
    if problem.kind == "max":
        return (
            4 * outputs + writing
            if problem.backward
            else outputs * (40 + vectors * (4 if cols.dilation == 1 else 2 * lanes))
        )
    if problem.backward:
        return writing if outputs == 1 else outputs * (10 + 6 * vectors) + 2 * writing
    return outputs * (5 + 1.5 * vectors) + writing


def _windowed(problem: Pool, target: CpuTarget) -> Plan:
    format, planes, lanes = problem.format, problem.N * problem.C, lanes_for(problem.format, target)
    inputs = problem.rows.size * problem.cols.size
    item_planes = max(1, ITEM_ELEMENTS // max(inputs, problem.rows.out * problem.cols.out))
    if problem.backward:  # larger items, as the windows that cross an item's edge are visited twice
        items = cover(planes, problem.rows.size, problem.cols.size, 8 * ITEM_ELEMENTS)
    else:
        cells = max(1, ITEM_ELEMENTS * problem.rows.out * problem.cols.out // inputs)
        items = cover(planes, problem.rows.out, problem.cols.out, cells)
        if problem.kind != "max" and _window_vectors(problem, lanes) <= SHORT_WINDOW:
            item_planes = round_up(item_planes, lanes)
    items = items._replace(item_planes=min(planes, item_planes))
    cells = items.item_planes * items.item_rows * items.item_columns + 6 * lanes
    kernel = _WINDOWED[problem.kind == "max", problem.backward](format, lanes, problem.indices)
    args = WindowPoolArgs(*_buffers(problem), _windows(problem), items)
    launch = Launch(kernel, args, (items.items, 1, 1), cells * format.accumulator.itemsize * problem.backward)
    seconds = planes * _window_cycles(problem, lanes) / CLOCK_HZ
    return Plan("pool", "one window at a time", (launch,), seconds, "window by window")
