"""Schedules for the operations that only stream through memory."""

import math
from collections.abc import Iterator

from gpuconv.planner.cpu.add_parts import add_parts
from gpuconv.planner.plan import Launch, Plan, ceil_div
from gpuconv.planner.targets import CpuTarget
from gpuconv.problem import ActivationGradient, BiasGradient, FoldPadding
from gpuconv_kernels.cpu.specs.dense import AddParts
from gpuconv_kernels.cpu.specs.elementwise import (
    Fold,
    FoldArgs,
    PlaneSums,
    PlaneSumsArgs,
    Slope,
    SlopeArgs,
)
from gpuconv_kernels.formats import FLOAT64, Format
from gpuconv_kernels.spec import Buffer

BYTES_PER_SECOND = 50e9  # through one core
ITEM_ELEMENTS = 4096  # their sums fit in the first cache
ENOUGH_ITEMS = 256  # a sum is split for any number of cores, so that its bits depend on none


def lanes_for(format: Format, target: CpuTarget) -> int:
    return target.vector_bytes // format.accumulator.itemsize


def rectangles(height: int, width: int, cells: int) -> tuple[int, int, int, int]:
    """Covers a plane with rectangles of about so many cells: their rows and columns, the bands and panels."""
    panels = ceil_div(width, cells)
    columns = ceil_div(width, panels)
    rows = min(height, cells // columns)
    return rows, columns, ceil_div(height, rows), ceil_div(width, columns)


def add_shares(format: Format, lanes: int, parts: Buffer, total: Buffer, count: int, shares: int) -> Launch:
    return add_parts(AddParts(format.accumulator, format, lanes), parts, total, count, shares, count)


def bias_gradient(problem: BiasGradient, target: CpuTarget) -> Iterator[Plan]:
    format, N, K, plane = problem
    lanes = lanes_for(format, target)
    piece = min(plane, 4 * ITEM_ELEMENTS)
    channels = min(K, max(1, ITEM_ELEMENTS // plane))
    pieces, runs = N * ceil_div(plane, piece), ceil_div(K, channels)
    share = max(ceil_div(pieces, ceil_div(ENOUGH_ITEMS, runs)), 4 * ITEM_ELEMENTS // (channels * piece))
    shares = ceil_div(pieces, share)
    args = PlaneSumsArgs(Buffer("dy"), Buffer("partials"), K, plane, channels, piece, pieces, share)
    sums = Launch(PlaneSums(format, lanes), args, (runs * shares, 1, 1), channels * FLOAT64.itemsize)
    yield Plan(
        "bias gradient",
        f"each channel is summed in {shares} shares, which are added in order",
        (sums, add_shares(format, lanes, Buffer("partials"), Buffer("dbias"), K, shares)),
        N * K * (plane * format.itemsize + 128) / BYTES_PER_SECOND,
        summation=None,
        workspace={"partials": shares * K * format.accumulator.itemsize},
    )


def fold_padding(problem: FoldPadding, target: CpuTarget) -> Iterator[Plan]:
    format, planes, lanes = problem.format, problem.N * problem.C, lanes_for(problem.format, target)
    rows, columns, bands, panels = rectangles(problem.rows.size, problem.cols.size, ITEM_ELEMENTS)
    args = FoldArgs(
        Buffer("padded"),
        Buffer("dx"),
        problem.rows,
        problem.cols,
        problem.padding_mode,
        rows,
        columns,
        bands,
        panels,
    )
    launch = Launch(
        Fold(format, lanes),
        args,
        (planes * bands * panels, 1, 1),
        (rows * columns + lanes) * format.accumulator.itemsize,
    )
    seconds = 3 * math.prod(problem.inputs[0].shape) * format.itemsize / BYTES_PER_SECOND
    yield Plan(
        "fold padding",
        f"blocks of {rows}x{columns} cells collect the padding that shows them",
        (launch,),
        seconds,
        None,
    )


def activation_gradient(problem: ActivationGradient, target: CpuTarget) -> Iterator[Plan]:
    format, count = problem.format, math.prod(problem.shape)
    args = SlopeArgs(Buffer("dy"), Buffer("y"), Buffer("dx"), problem.activation, count, ITEM_ELEMENTS)
    launch = Launch(Slope(format, lanes_for(format, target)), args, (ceil_div(count, ITEM_ELEMENTS), 1, 1))
    yield Plan(
        "activation gradient",
        "one pass over dy and y",
        (launch,),
        3 * count * format.itemsize / BYTES_PER_SECOND,
        None,
    )
