"""Plans for the commonest small windows, whose kernels need no sheets."""

import math
from collections.abc import Iterator

from gpuconv.planner.correlation import as_correlation
from gpuconv.planner.cpu.elementwise import (
    BYTES_PER_SECOND,
    ENOUGH_ITEMS,
    ITEM_ELEMENTS,
    add_shares,
    cover,
    lanes_for,
)
from gpuconv.planner.plan import Launch, Plan, ceil_div, round_up
from gpuconv.planner.targets import CpuTarget
from gpuconv.problem import Conv, Pool
from gpuconv_kernels.cpu.specs import direct as kernels
from gpuconv_kernels.cpu.specs.direct import DirectArgs, DirectGradientArgs, DirectKernel
from gpuconv_kernels.formats import FLOAT64
from gpuconv_kernels.spec import NULL, Buffer
from gpuconv_kernels.window import ZEROS

FILTER_SIDES = (3, 5, 7)  # each is a compile
POOL_SIDES = (2, 3)
SPARE_REGISTERS = 7  # beside the sums of a weight gradient
PLAIN_SUM_VECTORS = 256
LEAST_WIDTH = 3  # of y, in sixteenths of a vector: narrower rows go faster across planes
MULTIPLY_ADDS_PER_SECOND = 6e9  # in one lane

_FLAT = "each plane as one long row, straight from memory"
_HALVING = "row by row at a stride of 2, straight from memory"


def _has_masks(problem: Conv | Pool, target: CpuTarget) -> bool:
    """AVX-512 masks loads of any type, and AVX2 those of 32 bits and more."""
    smallest = min(operand.format.itemsize for operand in problem.inputs + problem.outputs)
    return target.vector_bytes == 64 or (target.vector_bytes == 32 and smallest >= 4)


def _has_window(problem: Conv | Pool, sides: tuple[int, ...]) -> bool:
    rows, cols = problem.rows, problem.cols
    return (
        cols.taps in sides and rows.taps in (1, cols.taps) and cols.dilation == 1 and cols.before < cols.taps
    )


def _halves(problem: Conv | Pool, lanes: int) -> bool:
    rows, cols = problem.rows, problem.cols
    is_wide = 16 * cols.out > LEAST_WIDTH * lanes
    return cols.stride == 2 and (rows.stride == 2 or rows.out == 1) and rows.dilation == 1 and is_wide


def _seconds(problem: Conv | Pool, lanes: int) -> float:
    nbytes = sum(math.prod(each.shape) * each.format.itemsize for each in problem.inputs + problem.outputs)
    terms = math.prod(problem.y_shape) * problem.rows.taps * problem.cols.taps
    return max(nbytes / BYTES_PER_SECOND, terms / lanes / MULTIPLY_ADDS_PER_SECOND)


def direct_pool(problem: Pool, target: CpuTarget, divisor: int) -> Iterator[Plan]:
    """No plan, or one. It adds in the order that tiles do."""
    format, rows, cols, lanes = problem.format, problem.rows, problem.cols, lanes_for(problem.format, target)
    is_plain = problem.kind == "max" or (problem.kind == "avg" and divisor)
    if not (
        is_plain
        and _has_masks(problem, target)
        and _has_window(problem, POOL_SIDES)
        and _halves(problem, lanes)
    ):
        return
    planes, is_max = problem.N * problem.C, problem.kind == "max"
    kind: type[DirectKernel]
    if problem.backward:
        kind, left = kernels.DoublingMaximum if is_max else kernels.DoublingAverage, cols.before
        buffers, items = (
            (Buffer("dy"), Buffer("dx")),
            cover(planes, rows.size, cols.size, 4 * ITEM_ELEMENTS, 2 * lanes),
        )
    else:
        kind, left = kernels.HalvingMaximum if is_max else kernels.HalvingAverage, 0
        buffers, items = (Buffer("x"), Buffer("y")), cover(planes, rows.out, cols.out, ITEM_ELEMENTS, lanes)
    args = DirectArgs(
        *buffers,
        rows,
        cols,
        items,
        1,
        indices=Buffer("indices") if problem.indices else NULL,
        divisor=divisor,
    )
    launch = Launch(
        kind(format, lanes, rows.taps, cols.taps, left, indices=problem.indices), args, (items.items, 1, 1)
    )
    yield Plan("pool", _HALVING, (launch,), _seconds(problem, lanes), "tap by tap")


def direct_depthwise(problem: Conv, target: CpuTarget) -> Iterator[Plan]:
    """No plan, or one."""
    rows, cols, lanes = problem.rows, problem.cols, lanes_for(problem.format, target)
    is_plain = problem.C == problem.K == problem.groups and problem.padding_mode == ZEROS
    if not (is_plain and _has_masks(problem, target) and _has_window(problem, FILTER_SIDES)):
        return
    is_flat = rows.stride == cols.stride == 1 and cols.out == cols.size and cols.taps - 1 <= lanes
    if not (is_flat or _halves(problem, lanes)):
        return
    if problem.direction != "grad_weight":
        yield _correlation(problem, lanes, is_flat)
    elif rows.taps * cols.taps + SPARE_REGISTERS <= target.vector_registers:
        yield _weight_gradient(problem, lanes, is_flat)


def _correlation(problem: Conv, lanes: int, is_flat: bool) -> Plan:
    format, rows, cols, planes = problem.format, problem.rows, problem.cols, problem.N * problem.C
    forward, weights, weight_step = problem.direction == "forward", Buffer("w"), 1
    kind: type[DirectKernel]
    if is_flat:
        if not forward:
            ((row_phase,), (col_phase,)) = (
                (correlation := as_correlation(problem)).row_phases,
                correlation.col_phases,
            )
            rows, cols = row_phase.window, col_phase.window
            weights, weight_step = Buffer("w", (rows.taps * cols.taps - 1) * format.itemsize), -1
        positions = rows.out * cols.out + cols.taps - 1 - cols.before
        kind, left, items = kernels.Flat, cols.before, cover(planes, 1, positions, 4 * ITEM_ELEMENTS, lanes)
    elif forward:
        kind, left, items = (
            kernels.HalvingDepthwise,
            0,
            cover(planes, rows.out, cols.out, ITEM_ELEMENTS, lanes),
        )
    else:
        kind, left = kernels.DoublingDepthwise, cols.before
        items = cover(planes, rows.size, cols.size, 4 * ITEM_ELEMENTS, 2 * lanes)
    args = DirectArgs(
        Buffer("x" if forward else "dy"),
        Buffer("y" if forward else "dx"),
        rows,
        cols,
        items,
        problem.C,
        weights,
        weight_step,
        Buffer("bias") if problem.bias else NULL,
        Buffer("residual") if problem.residual else NULL,
        problem.activation,
    )
    kernel = kind(format, lanes, rows.taps, cols.taps, left, problem.residual or bool(problem.activation))
    launch = Launch(kernel, args, (items.items, 1, 1))
    return Plan("depthwise", _FLAT if is_flat else _HALVING, (launch,), _seconds(problem, lanes), "direct")


def _weight_gradient(problem: Conv, lanes: int, is_flat: bool) -> Plan:
    format, rows, cols, C = problem.format, problem.rows, problem.cols, problem.C
    height, width = (1, rows.out * cols.out) if is_flat else (rows.out, cols.out)
    pieces = cover(problem.N, height, width, PLAIN_SUM_VECTORS * lanes, lanes)._replace(item_planes=1)
    piece = pieces.item_rows * pieces.item_columns
    # With small planes, few samples and several channels at a time make a few long streams in memory.
    batch, channels = (
        min(16, max(1, PLAIN_SUM_VECTORS * lanes // piece)),
        min(C, max(1, ITEM_ELEMENTS // 4 // piece)),
    )
    runs = ceil_div(C, channels)
    share = round_up(
        max(ceil_div(pieces.items, ceil_div(ENOUGH_ITEMS, runs)), 4 * ITEM_ELEMENTS // (channels * piece)),
        batch,
    )
    shares = ceil_div(pieces.items, share)
    parts = Buffer("dw_parts"), Buffer("dbias_parts") if problem.bias else NULL
    args = DirectGradientArgs(
        Buffer("x"), Buffer("dy"), *parts, rows, cols, pieces, C, channels, pieces.items, share, batch
    )
    kind, left = (kernels.FlatWeightGradient, cols.before) if is_flat else (kernels.HalvingWeightGradient, 0)
    scratch = channels * (rows.taps * cols.taps + 1) * FLOAT64.itemsize
    launch = Launch(kind(format, lanes, rows.taps, cols.taps, left), args, (shares * runs, 1, 1), scratch)
    additions, workspace = add_shares(problem, lanes, shares)
    return Plan(
        "depthwise",
        _FLAT if is_flat else _HALVING,
        (launch, *additions),
        _seconds(problem, lanes),
        "direct",
        workspace,
    )
