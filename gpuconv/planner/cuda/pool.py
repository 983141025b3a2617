"""Schedules for pooling. The tiled and the general kernel give the same bits."""

import math
from collections.abc import Iterator

from gpuconv.planner.cuda.batches import batches
from gpuconv.planner.cuda.elementwise import number_cells, sum_runs
from gpuconv.planner.cuda.layouts import Planes, for_batch
from gpuconv.planner.cuda.patches import patches
from gpuconv.planner.cuda.rates import streaming_plan
from gpuconv.planner.cuda.tiles import Work, rank_tiles
from gpuconv.planner.plan import Launch, Plan, Unsuitable, ceil_div
from gpuconv.planner.targets import CudaTarget
from gpuconv.problem import Pool
from gpuconv_kernels.cuda.specs.divisor import divisor
from gpuconv_kernels.cuda.specs.elementwise import Spread, SpreadArgs
from gpuconv_kernels.cuda.specs.pool import GeneralPool, GeneralPoolArgs, TiledPool, TiledPoolArgs, Windows
from gpuconv_kernels.formats import INT32, UINT8
from gpuconv_kernels.spec import NULL, Buffer
from gpuconv_kernels.window import Axis, counted_taps, extent

_FEWEST_TILED = 1 << 14  # cells of x; fewer take no longer than a launch, and are not worth a compile
_WIDEST_TILED = 16  # window or stride
_PATCH_BYTES = 256  # of results in a thread's registers
_MOST_UNROLLED = 800  # pairs of a cell and a window that holds it


def global_average(problem: Pool, target: CudaTarget) -> Iterator[Plan]:
    format, (_, _, H, W) = problem.format, problem.x_shape
    axes = (problem.rows, problem.cols)
    if problem.kind != "avg" or any((a.out, a.taps, a.before) != (1, a.size, 0) for a in axes):
        raise Unsuitable("it is not an average over whole planes")
    small = H * W * format.accumulator.itemsize <= _PATCH_BYTES or not problem.backward
    if small and max(H, W) <= _WIDEST_TILED and (H * W < 8 or H * W * format.itemsize % 16):
        raise Unsuitable("its planes are small, and do not start on 16 bytes")
    launches: list[Launch] = []
    workspace: dict[str, int] = {}
    denominator = problem.divisor or H * W
    if problem.backward:
        kernel = Spread(format)
        planes = list(batches(problem.N * problem.C, H * W))
        if any(batch.first * H * W * format.itemsize % 16 for batch in planes):
            raise Unsuitable("its planes are too large to start each launch on 16 bytes")
        for batch in planes:
            dy, dx = batch.of(Buffer("dy"), (), format), batch.of(Buffer("dx"), (H, W), format)
            args = SpreadArgs(dy, dx, batch.size * H * W, divisor(H * W), denominator)
            launches.append(Launch(kernel, args, (ceil_div(args.total, kernel.block_elements), 1, 1)))
    else:
        for batch in batches(problem.N * problem.C, ceil_div(H * W, 1024)):
            x, y = batch.of(Buffer("x"), (H, W), format), batch.of(Buffer("y"), (), format)
            more, needed = sum_runs(x, y, format, (1, batch.size, H * W), denominator)
            launches, workspace = launches + more, workspace or needed
    yield streaming_plan("global average", "one pass over each plane", problem, target, launches, workspace)


def tiled(problem: Pool, target: CudaTarget) -> Iterator[Plan]:
    if math.prod(problem.x_shape) < _FEWEST_TILED:
        raise Unsuitable("it is too small to gain from a kernel of its own")
    yield from tiled_plans(problem, target)


def tiled_plans(problem: Pool, target: CudaTarget) -> Iterator[Plan]:
    steps, workspace = _steps(problem)
    reach = max(max(extent(a.taps, a.dilation), a.stride) for a in (problem.rows, problem.cols))
    if problem.kind == "adaptive" or reach > _WIDEST_TILED:
        raise Unsuitable("its windows are large or uneven")
    if problem.rows.size * problem.cols.size > 2**30:
        raise Unsuitable("its planes are too large for its 32-bit offsets")
    for options in zip(*(_tiled_step(step, result, target) for step, result in steps), strict=False):
        launches = tuple(launch for option in options for launch in option.launches)
        seconds = sum(option.seconds for option in options)
        yield Plan("tiled pool", options[-1].reason, launches, seconds, None, workspace)


def general(problem: Pool, target: CudaTarget) -> Iterator[Plan]:
    steps, workspace = _steps(problem)
    launches = [launch for step, result in steps for launch in _general_step(step, result)]
    yield streaming_plan("general pool", "a thread for each cell", problem, target, launches, workspace)


def _steps(problem: Pool) -> tuple[list[tuple[Pool, Buffer]], dict[str, int]]:
    """The passes with their results, and their workspace. A maximum's gradient may first need its indices."""
    if not problem.backward:
        return [(problem, Buffer("y"))], {}
    if problem.kind != "max" or problem.indices:
        return [(problem, Buffer("dx"))], {}
    indices = UINT8 if problem.rows.taps * problem.cols.taps <= 256 else INT32
    indexed = problem._replace(indices=indices)
    workspace = {"indices": math.prod(problem.y_shape) * indices.itemsize}
    return [(indexed._replace(backward=False), NULL), (indexed, Buffer("dx"))], workspace


def _windows(problem: Pool) -> Windows:
    def counts_all(axis: Axis) -> bool:
        return all(
            counted_taps(axis, end, problem.count_include_pad) == axis.taps for end in (0, axis.out - 1)
        )

    rows, cols = problem.rows, problem.cols
    uniform = problem.kind == "avg" and counts_all(rows) and counts_all(cols)
    common = problem.divisor or rows.taps * cols.taps * uniform
    return Windows(rows, cols, problem.count_include_pad, common, 1 / (common or 1))


def _general_step(problem: Pool, result: Buffer) -> Iterator[Launch]:
    format, indices = problem.format, problem.indices
    kernel = GeneralPool(format, problem.kind, problem.backward, indices)
    x_plane, y_plane = problem.x_shape[2:], problem.y_shape[2:]
    source, source_plane, plane = ("dy", y_plane, x_plane) if problem.backward else ("x", x_plane, y_plane)
    for batch in batches(problem.N * problem.C, math.prod(plane)):
        args = GeneralPoolArgs(
            source=batch.of(Buffer(source), source_plane, format),
            result=batch.of(result, plane, format),
            indices=batch.of(Buffer("indices"), y_plane, indices) if indices else NULL,
            cells=number_cells(batch, *plane),
            windows=_windows(problem),
        )
        yield Launch(kernel, args, (ceil_div(args.cells.total, kernel.threads), 1, 1))


def _tiled_step(problem: Pool, result: Buffer, target: CudaTarget) -> Iterator[Plan]:
    format, backward, rows, cols = problem.format, problem.backward, problem.rows, problem.cols
    result_bytes = format.accumulator.itemsize + (4 if problem.indices and not backward else 0)
    options = patches(format, rows, cols, backward, _PATCH_BYTES // result_bytes)
    pairs = {p: math.prod(s.taps * min(s.patch, s.step) for s in (p.rows, p.cols)) for p in options}
    patch = next((patch for patch in options if pairs[patch] <= _MOST_UNROLLED), options[-1])
    if patch.rows.patch * patch.cols.patch * result_bytes > _PATCH_BYTES or pairs[patch] > 2 * _MOST_UNROLLED:
        raise Unsuitable("its windows are too large for a thread's registers")
    kernel = TiledPool(format, patch, problem.kind == "avg", bool(_windows(problem).divisor), problem.indices)

    x_unit, y_unit = (1, rows.size, cols.size), (1, rows.out, cols.out)
    source = Planes(Buffer("dy" if backward else "x"), format, y_unit if backward else x_unit, patch, True)
    target_planes = Planes(result, format, x_unit if backward else y_unit, patch.result, not patch.direct)
    indices = (source if backward else target_planes)._replace(
        data=Buffer("indices") if problem.indices else NULL, format=problem.indices or UINT8
    )
    operands = [source, indices, target_planes]
    work = Work(problem.N * problem.C, instructions=pairs[patch] * (3 if problem.indices else 1))
    for tiles in rank_tiles(kernel, operands, work, target):
        launches = []
        for batch in batches(work.units, tiles.unit_tiles):
            source_layout, index_layout, result_layout = map(for_batch, tiles.layouts, operands, [batch] * 3)
            tiling = tiles.tiling._replace(units=batch.size)
            args = TiledPoolArgs(tiling, source_layout, result_layout, index_layout, _windows(problem))
            launches.append(Launch(kernel, args, (tiles.blocks(batch.size), 1, 1), tiles.tile_bytes))
        reason = f"{tiles}, and {patch.rows.patch} x {patch.cols.patch} results a thread"
        yield Plan("tiled pool", reason, tuple(launches), tiles.seconds, None)
