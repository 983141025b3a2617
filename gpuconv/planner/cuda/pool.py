"""Schedules for pooling."""

import math
from collections.abc import Iterator

from gpuconv.planner.cuda.batches import batches
from gpuconv.planner.cuda.elementwise import number_cells, sum_runs
from gpuconv.planner.cuda.rates import streaming_plan
from gpuconv.planner.plan import Launch, Plan, ceil_div
from gpuconv.planner.targets import CudaTarget
from gpuconv.problem import Pool
from gpuconv_kernels.cuda.specs.divisor import divisor
from gpuconv_kernels.cuda.specs.elementwise import Spread, SpreadArgs
from gpuconv_kernels.cuda.specs.pool import GeneralPool, GeneralPoolArgs, Windows
from gpuconv_kernels.formats import INT32, UINT8
from gpuconv_kernels.spec import NULL, Buffer
from gpuconv_kernels.window import Axis


def pool(problem: Pool, target: CudaTarget) -> Iterator[Plan]:
    yield _general(problem, target)


def _general(problem, target):
    launches, workspace = [], {}
    if problem.kind == "max" and problem.backward and not problem.indices:
        problem = problem._replace(indices=UINT8 if problem.rows.taps * problem.cols.taps <= 256 else INT32)
        workspace = {"indices": math.prod(problem.y_shape) * problem.indices.itemsize}
        launches += general_launches(problem._replace(backward=False), NULL)
    launches += general_launches(problem, Buffer("dx" if problem.backward else "y"))
    return streaming_plan(
        "pool", "a thread for each cell", problem._replace(indices=None), target, launches, workspace
    )


def general_launches(problem: Pool, result: Buffer) -> Iterator[Launch]:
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
            windows=Windows(problem.rows, problem.cols, problem.count_include_pad, problem.divisor),
        )
        yield Launch(kernel, args, (ceil_div(args.cells.total, kernel.threads), 1, 1))
