"""The schedule for convolution whose groups have one channel, or a few."""

from collections.abc import Iterator

from gpuconv.planner.cpu.blocking import CLOCK_HZ, Blocking, Work, blockings
from gpuconv.planner.cpu.direct import direct_depthwise
from gpuconv.planner.cpu.elementwise import ENOUGH_ITEMS, add_shares
from gpuconv.planner.cpu.tiling import Scratch, table, tiling_of
from gpuconv.planner.cpu.walks import walk_of
from gpuconv.planner.plan import Launch, Plan, Unsuitable, ceil_div, round_up
from gpuconv.planner.targets import CpuTarget
from gpuconv.problem import Conv
from gpuconv_kernels.cpu.specs.depthwise import (
    Constants,
    Depthwise,
    DepthwiseArgs,
    DepthwiseGradient,
    DepthwiseGradientArgs,
)
from gpuconv_kernels.spec import NULL, Buffer

TILES = (7, 8)  # between them they divide most maps; fewer vectors would not hide an FMA's latency
MAX_PAIRS = 16  # of an input and an output channel in a group
MAX_WEIGHTS = 4096  # of a group, and phases: both set the length of the tables
FLUSH_TILES = 256  # the length of a plain sum in the weight gradient
SHARE_CYCLES = 20_000  # the least work for which it keeps separate sums


def depthwise(problem: Conv, target: CpuTarget) -> Iterator[Plan]:
    rows, cols, backward = problem.rows, problem.cols, problem.direction == "grad_input"
    C, K, taps = problem.C // problem.groups, problem.K // problem.groups, rows.taps * cols.taps
    if C * K > MAX_PAIRS:
        raise Unsuitable(f"a group has {C} input and {K} output channels, which a dense tile serves better")
    if max(C * K * taps, rows.stride * cols.stride) > MAX_WEIGHTS:
        raise Unsuitable("the filter or the stride is too large")
    yield from direct_depthwise(problem, target)
    work = Work(
        problem.format,
        walk_of(rows, backward),
        walk_of(cols, backward),
        problem.groups,
        *((K, C) if backward else (C, K)),
        problem.padding_mode,
        codes=(C * taps if backward else taps, cols.taps, 1),
        longest_sweep=7 if target.vector_registers >= 32 else 4,
    )
    choices = blockings(work, target, TILES)
    if not choices:
        raise Unsuitable("the inputs of one tile lie too far apart for scratch memory")
    for blocking in choices:
        yield (_weight_gradient if problem.direction == "grad_weight" else _correlation)(problem, blocking)


def _constants(blocking: Blocking, scratch: Scratch, data: Buffer, count: int) -> Constants:
    vectors = round_up(count, blocking.bundle)
    address = scratch.take(vectors * blocking.target.vector_bytes)
    return Constants(data, address, count, table(range(0, vectors * blocking.lanes, blocking.lanes)))


def _plan(problem: Conv, blocking: Blocking, launches: list[Launch], workspace: dict[str, int]) -> Plan:
    seconds = problem.N * blocking.cycles / CLOCK_HZ
    summation = blocking.across, blocking.down, blocking.tile, blocking.row_steps, blocking.col_steps
    return Plan("depthwise", str(blocking), tuple(launches), seconds, summation, workspace)


def _correlation(problem: Conv, blocking: Blocking) -> Plan:
    work, scratch, forward = blocking.work, Scratch(), problem.direction == "forward"
    taps = problem.rows.taps * problem.cols.taps
    args = DepthwiseArgs(
        source=Buffer("x" if forward else "dy"),
        result=Buffer("y" if forward else "dx"),
        residual=Buffer("residual") if problem.residual else NULL,
        weights=_constants(blocking, scratch, Buffer("w"), work.source_planes * work.result_planes * taps),
        biases=_constants(blocking, scratch, Buffer("bias") if problem.bias else NULL, work.result_planes),
        channel_weights=work.source_planes * taps if forward else taps,
        activation=problem.activation,
        tiling=tiling_of(blocking, scratch),
    )
    kernel = Depthwise(problem.format, blocking.lanes, blocking.tile, work.longest_sweep)
    return _plan(
        problem, blocking, [Launch(kernel, args, (problem.N * blocking.blocks, 1, 1), scratch.nbytes)], {}
    )


def _weight_gradient(problem: Conv, blocking: Blocking) -> Plan:
    work, scratch, format = blocking.work, Scratch(), problem.format
    tiling = tiling_of(blocking, scratch)
    channel_weights = work.source_planes * problem.rows.taps * problem.cols.taps
    weights = _constants(blocking, scratch, Buffer("dw_parts"), work.result_planes * channel_weights)
    biases = _constants(
        blocking, scratch, Buffer("dbias_parts") if problem.bias else NULL, work.result_planes
    )
    sum_bytes = scratch.nbytes - weights.address
    scratch.take(sum_bytes)

    blocks = problem.N * tiling.bands * tiling.panels
    least = int(SHARE_CYCLES * blocking.blocks / blocking.cycles)
    share_blocks = max(least, ceil_div(blocks, ceil_div(ENOUGH_ITEMS, tiling.bundles)))
    shares = ceil_div(blocks, share_blocks)
    args = DepthwiseGradientArgs(
        Buffer("x"),
        Buffer("dy"),
        weights,
        biases,
        channel_weights,
        sums=sum_bytes // format.accumulator.itemsize,
        share_blocks=ceil_div(blocks, shares),
        blocks=blocks,
        flush_blocks=ceil_div(FLUSH_TILES * work.result_planes, tiling.tile_count),
        tiling=tiling,
    )
    kernel = DepthwiseGradient(format, blocking.lanes, blocking.tile, work.longest_sweep)
    additions, workspace = add_shares(problem, blocking.lanes, shares)
    launch = Launch(kernel, args, (shares * tiling.bundles, 1, 1), scratch.nbytes)
    return _plan(problem, blocking, [launch, *additions], workspace)
