"""The schedule for pooling: tiles of small windows where they pay, else one window at a time."""

import dataclasses
from collections.abc import Iterator

from gpuconv.planner.cpu.blocking import CLOCK_HZ, Blocking, Work, blockings
from gpuconv.planner.cpu.direct import direct_pool
from gpuconv.planner.cpu.elementwise import ITEM_ELEMENTS, cover, lanes_for
from gpuconv.planner.cpu.tiling import Scratch, tiling_of
from gpuconv.planner.cpu.walks import walk_of
from gpuconv.planner.plan import Launch, Plan, ceil_div
from gpuconv.planner.targets import CpuTarget
from gpuconv.problem import Pool
from gpuconv_kernels.cpu.specs import pool as kernels
from gpuconv_kernels.cpu.specs.pool import POOL_TILE, TiledPoolArgs, WindowPoolArgs, Windows
from gpuconv_kernels.formats import INT64, UINT8
from gpuconv_kernels.spec import NULL, Buffer
from gpuconv_kernels.window import Axis, counted_taps

MAX_TILED_TAPS = 1024  # and strides: both set the length of the tables
PASS_BYTES = 2 << 20  # of y and indices, when a gradient finds the choices again

_TILED = {("max", False): kernels.TiledMaximum, ("max", True): kernels.TiledMaximumGradient}
_WINDOWED = {
    (False, False): kernels.WindowAverage,
    (False, True): kernels.WindowAverageGradient,
    (True, False): kernels.WindowMaximum,
    (True, True): kernels.WindowMaximumGradient,
}


def pool(problem: Pool, target: CpuTarget) -> Iterator[Plan]:
    if problem.kind == "max" and problem.backward and not problem.indices:
        yield _gradient_from_x(problem, target)
        return
    problem = _simplified(problem)
    yield from direct_pool(problem, target, _windows(problem).divisor)
    # Tiles and windows add up in different orders, so the choice between them must not look at N.
    lanes = lanes_for(problem.format, target)
    typical = _blockings(problem, target, lanes)
    tiles_win = bool(typical) and typical[0].cycles < lanes * _window_cycles(problem, lanes)
    if not tiles_win:
        yield _windowed(problem, target)
    for blocking in _blockings(problem, target, problem.N * problem.C):
        yield _tiled(problem, blocking)
    if tiles_win:
        yield _windowed(problem, target)


def _simplified(problem: Pool) -> Pool:
    """A window over a whole plane is one long row."""
    rows, cols = problem.rows, problem.cols
    is_whole = all(
        axis.out == axis.dilation == 1 and axis.taps == axis.size and not axis.before for axis in (rows, cols)
    )
    if problem.kind != "adaptive" and is_whole:
        return problem._replace(rows=_one_window(1), cols=_one_window(rows.size * cols.size))
    return problem


def _one_window(size: int) -> Axis:
    return Axis(size, 1, size, size, 1, 0, 0)


def _windows(problem: Pool) -> Windows:
    rows, cols, divisor = problem.rows, problem.cols, problem.divisor
    edges = ((axis, output) for axis in (rows, cols) for output in (0, axis.out - 1))
    if problem.kind == "avg" and all(
        counted_taps(*edge, problem.count_include_pad) == edge[0].taps for edge in edges
    ):
        divisor = divisor or rows.taps * cols.taps
    return Windows(rows, cols, problem.kind == "adaptive", problem.count_include_pad, divisor)


def _buffers(problem: Pool) -> tuple[Buffer, Buffer, Buffer]:
    source, result = ("dy", "dx") if problem.backward else ("x", "y")
    return Buffer(source), Buffer(result), Buffer("indices") if problem.indices else NULL


def _blockings(problem: Pool, target: CpuTarget, planes: int) -> list[Blocking]:
    rows, cols = problem.rows, problem.cols
    if problem.kind == "adaptive" or max(rows.taps * cols.taps, rows.stride * cols.stride) > MAX_TILED_TAPS:
        return []
    codes = (0, rows.dilation * cols.size, cols.dilation) if problem.indices == INT64 else (0, cols.taps, 1)
    walks = walk_of(rows, problem.backward), walk_of(cols, problem.backward)
    tap_cycles = 1.5 if problem.indices else 1.0 if problem.kind == "max" else 0.5
    return blockings(
        Work(problem.format, *walks, planes, codes=codes, tap_cycles=tap_cycles), target, (POOL_TILE,)
    )


def _tiled(problem: Pool, blocking: Blocking) -> Plan:
    scratch = Scratch()
    tiling = tiling_of(blocking, scratch)
    index_address = scratch.take(
        4 * (tiling.source if problem.backward else tiling.result).size * bool(problem.indices)
    )
    kernel = _TILED.get((problem.kind, problem.backward), kernels.TiledAverage)(
        problem.format, blocking.lanes, problem.indices
    )
    args = TiledPoolArgs(*_buffers(problem), index_address, problem.backward, _windows(problem), tiling)
    launch = Launch(kernel, args, (blocking.blocks, 1, 1), scratch.nbytes)
    return Plan("pool", str(blocking), (launch,), blocking.cycles / CLOCK_HZ, summation="tap by tap")


def _window_cycles(problem: Pool, lanes: int) -> float:
    """For one plane."""
    rows, cols = problem.rows, problem.cols
    height, width = (
        ceil_div(axis.size, axis.out) + 1 if problem.kind == "adaptive" else min(axis.taps, axis.size)
        for axis in (rows, cols)
    )
    outputs, vectors, copying = (
        rows.out * cols.out,
        height * ceil_div(width, lanes),
        2 * rows.size * cols.size / lanes,
    )
    if problem.kind != "max":
        return (
            outputs * (8 + 4 * vectors) + copying * (outputs > 1)
            if problem.backward
            else outputs * (10 + height + vectors)
        )
    if problem.backward:
        return 5 * outputs + 25 * rows.out * ceil_div(cols.out, lanes) + copying
    return outputs * (40 + vectors * (4 if cols.dilation == 1 else 2 * lanes))


def _windowed(problem: Pool, target: CpuTarget) -> Plan:
    format, planes, lanes = problem.format, problem.N * problem.C, lanes_for(problem.format, target)
    *_, height, width = problem.x_shape if problem.backward else problem.y_shape
    cycles = _window_cycles(problem, lanes)
    # A gradient's items are larger, as windows that cross an item's edge are visited twice.
    inputs = problem.rows.size * problem.cols.size
    cells = 8 * ITEM_ELEMENTS if problem.backward else max(1, ITEM_ELEMENTS * height * width // inputs)
    items = cover(planes, height, width, cells)._replace(
        item_planes=min(planes, max(1, ITEM_ELEMENTS // inputs))
    )
    args = WindowPoolArgs(*_buffers(problem), _windows(problem), items)
    kernel = _WINDOWED[problem.kind == "max", problem.backward](format, lanes, problem.indices)
    sums = items.item_planes * items.item_rows * items.item_columns + 4 * lanes
    launch = Launch(kernel, args, (items.items, 1, 1), sums * format.accumulator.itemsize * problem.backward)
    return Plan(
        "pool",
        "one window at a time, with vectors along its rows",
        (launch,),
        planes * cycles / CLOCK_HZ,
        "by lanes",
    )


def _gradient_from_x(problem: Pool, target: CpuTarget) -> Plan:
    """Pools a run of planes again for their indices, takes their gradient, and goes on to the next run."""
    rows, cols, planes = problem.rows, problem.cols, problem.N * problem.C
    indices = UINT8 if rows.taps * cols.taps <= 256 else INT64
    inputs, outputs, itemsize = rows.size * cols.size, rows.out * cols.out, problem.format.itemsize
    run = min(planes, max(1, PASS_BYTES // (outputs * (itemsize + indices.itemsize))))
    plans = {
        count: [
            next(pool(problem._replace(N=1, C=count, indices=indices, backward=way), target))
            for way in (False, True)
        ]
        for count in (run, planes % run or run)
    }
    launches, seconds = [], 0.0
    for first in range(0, planes, run):
        forward, backward = plans[min(run, planes - first)]
        x, dy, dx = (
            Buffer(name, first * size * itemsize)
            for name, size in (("x", inputs), ("dy", outputs), ("dx", inputs))
        )
        launches += [_rebound(forward, source=x), _rebound(backward, source=dy, result=dx)]
        seconds += forward.seconds + backward.seconds
    reason = f"finds the choices again, {run} planes at a time; {plans[run][1].reason}"
    workspace = {"y": run * outputs * itemsize, "indices": run * outputs * indices.itemsize}
    return Plan("pool", reason, tuple(launches), seconds, "tap by tap", workspace)


def _rebound(plan: Plan, **buffers: Buffer) -> Launch:
    (launch,) = plan.launches
    return dataclasses.replace(launch, args=launch.args._replace(**buffers))  # type: ignore[attr-defined]
