"""The schedule of last resort, which takes every convolution."""

import itertools
import math
from collections.abc import Iterator

from gpuconv.planner.correlation import as_correlation
from gpuconv.planner.cuda.batches import Batch, advanced, batches
from gpuconv.planner.cuda.rates import LAUNCH_SECONDS, fma_slots
from gpuconv.planner.cuda.reduce import PartialSums, most_parts
from gpuconv.planner.plan import Launch, Plan, ceil_div, round_up
from gpuconv.planner.targets import CudaTarget
from gpuconv.problem import Conv
from gpuconv_kernels.cuda.specs.divisor import divisor
from gpuconv_kernels.cuda.specs.fma import (
    CHUNK,
    COLUMNS,
    CorrelationArgs,
    Fma,
    FmaCorrelation,
    FmaGradient,
    GradientArgs,
    Grid,
    Image,
    Strided,
)
from gpuconv_kernels.formats import FLOAT64
from gpuconv_kernels.spec import NULL, Buffer
from gpuconv_kernels.window import ZEROS, Axis

_LONGEST_PLAIN_SUM = 4096
_SHORTEST_PART = 256  # pixels


def fma(problem: Conv, target: CudaTarget) -> Iterator[Plan]:
    channels = (problem.C if problem.direction == "grad_input" else problem.K) // problem.groups
    plan = _gradient if problem.direction == "grad_weight" else _correlation
    # A weight gradient also keeps its taps in registers, which leaves room for fewer float64 sums.
    tall = 4 if problem.format == FLOAT64 and problem.direction == "grad_weight" else 8
    for rows_per_thread in (tall, 2) if channels > 32 else (2, tall):
        yield plan(problem, target, rows_per_thread)


def _correlation(problem: Conv, target: CudaTarget, rows_per_thread: int) -> Plan:
    format, view, S = problem.format, as_correlation(problem), problem.cols.taps
    blocked = format != FLOAT64 and view.in_channels * problem.rows.taps * S > _LONGEST_PLAIN_SUM
    kernel = FmaCorrelation(format, rows_per_thread, problem.padding_mode == ZEROS, blocked)
    result_shape = (problem.groups * view.out_channels, view.height, view.width)
    launches = []
    for rows, cols in itertools.product(view.row_phases, view.col_phases):
        first_weight = advanced(Buffer("w"), rows.first_tap * S + cols.first_tap, format)
        weights = Strided(
            first_weight, view.weight_out_stride, view.weight_in_stride, rows.tap_step * S, cols.tap_step
        )
        first_out = advanced(view.result, rows.first_out * view.width + cols.first_out, format)
        row_step = min(rows.out_step, view.height) * view.width
        for batch in batches(problem.N, rows.window.out * cols.window.out):
            image = _image(problem, view.source, view.in_channels, rows.window, cols.window, batch)
            grid = _grid(kernel, problem, view.out_channels, image.pixels, image.taps, image.taps)
            result = _strided(batch.of(first_out, result_shape, format), result_shape)
            args = CorrelationArgs(
                image=image,
                grid=grid,
                weights=weights,
                weight_group_stride=view.weight_group_stride,
                result=result._replace(row=row_step, col=cols.out_step),
                bias=view.bias,
                residual=batch.of(view.residual, result_shape, format),
                activation=problem.activation,
            )
            launches.append(_launch(kernel, args, parts=1))
    reason = f"tiles of {kernel.rows} channels by {COLUMNS} pixels, gathered from the image"
    return Plan("fma", reason, tuple(launches), _seconds(launches, target), summation="by tap")


def _gradient(problem: Conv, target: CudaTarget, rows_per_thread: int) -> Plan:
    format, plane = problem.format, problem.rows.out * problem.cols.out
    K, columns = problem.K // problem.groups, math.prod(problem.w_shape[1:]) + problem.bias
    tiles = problem.groups * ceil_div(K, 64) * ceil_div(columns, COLUMNS)
    runs = list(batches(problem.N, plane))
    wanted = max(1, min(8 * target.multiprocessors // tiles, most_parts(problem)) // len(runs))
    part_terms = round_up(max(_SHORTEST_PART, ceil_div(runs[0].size * plane, wanted)), CHUNK)
    parts = [ceil_div(batch.size * plane, part_terms) for batch in runs]
    sums = PartialSums(problem, sum(parts))

    blocked = format != FLOAT64 and part_terms > _LONGEST_PLAIN_SUM
    kernel = FmaGradient(format, rows_per_thread, problem.padding_mode == ZEROS, blocked)
    launches = []
    for index, batch in enumerate(runs):
        image = _image(problem, Buffer("x"), problem.w_shape[1], problem.rows, problem.cols, batch)
        grid = _grid(kernel, problem, K, columns, image.pixels, part_terms)
        dy = _strided(batch.of(Buffer("dy"), problem.y_shape[1:], format), problem.y_shape[1:])
        if sums.parts > 1:
            args = GradientArgs(image, grid, dy, *sums.starting_at(index * parts[0]), partial=True)
        else:
            dbias = Buffer("dbias") if problem.bias else NULL
            args = GradientArgs(image, grid, dy, Buffer("dw"), dbias, partial=False)
        launches.append(_launch(kernel, args, parts[index]))

    reason = f"tiles of {kernel.rows} channels by {COLUMNS} taps, each over {part_terms} pixels"
    seconds = _seconds(launches, target)
    if sums.parts == 1:
        return Plan("fma", reason, tuple(launches), seconds, part_terms)
    return Plan(
        "fma", reason, (*launches, sums.reduction), seconds + LAUNCH_SECONDS, part_terms, sums.workspace
    )


def _image(problem: Conv, source: Buffer, channels: int, rows: Axis, cols: Axis, batch: Batch) -> Image:
    shape = (problem.groups * channels, rows.size, cols.size)
    return Image(
        data=batch.of(source, shape, problem.format),
        sample_stride=math.prod(shape),
        channels=channels,
        rows=rows,
        cols=cols,
        padding_mode=problem.padding_mode,
        pixels=batch.size * rows.out * cols.out,
        pixel_plane=divisor(rows.out * cols.out),
        pixel_row=divisor(cols.out),
        taps=channels * rows.taps * cols.taps,
        tap_plane=divisor(max(1, rows.taps * cols.taps)),
        tap_row=divisor(max(1, cols.taps)),
    )


def _strided(data: Buffer, shape: tuple[int, ...]) -> Strided:
    _, height, width = shape
    return Strided(data, math.prod(shape), height * width, width, 1)


def _grid(kernel: Fma, problem: Conv, rows: int, columns: int, terms: int, part_terms: int) -> Grid:
    tiles = divisor(ceil_div(rows, kernel.rows)), divisor(ceil_div(columns, COLUMNS))
    return Grid(*tiles, divisor(problem.groups), rows, terms, part_terms)


def _launch(kernel: Fma, args: CorrelationArgs | GradientArgs, parts: int) -> Launch:
    blocks = args.grid.row_tiles.value * args.grid.column_tiles.value * args.grid.groups.value * parts
    return Launch(kernel, args, (blocks, 1, 1), 2 * kernel.stage_size * kernel.format.accumulator.itemsize)


def _seconds(launches: list[Launch], target: CudaTarget) -> float:
    """Each of a block's four warps has an issue slot to itself, and spends 30 instructions on a term."""
    seconds = 0.0
    for launch in launches:
        kernel, args = launch.kernel, launch.args
        assert isinstance(kernel, Fma) and isinstance(args, CorrelationArgs | GradientArgs)
        slots = (8 * kernel.rows_per_thread * fma_slots(kernel.format, target) + 30) * (
            args.grid.part_terms + CHUNK
        )
        waves = ceil_div(launch.grid[0], target.multiprocessors)
        seconds += LAUNCH_SECONDS + waves * slots / target.clock_hz
    return seconds
