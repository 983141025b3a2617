"""Ranks a layer's tilings, and makes a plan and a trial of each."""

import functools
import itertools
from collections.abc import Iterator

from gpuconv.planner.cuda.tensor.cost import MMA_CYCLES, estimate
from gpuconv.planner.cuda.tensor.halo import best_layout
from gpuconv.planner.cuda.tensor.launches import launches, sample_sizes, workspace
from gpuconv.planner.cuda.tensor.layer import Layer, describe, windows
from gpuconv.planner.cuda.tensor.tiling import Engine, Tiling, engines, store_width, tilings, with_stages
from gpuconv.planner.plan import Plan, Unsuitable, ceil_div
from gpuconv.planner.targets import CudaTarget
from gpuconv.problem import SIZE_LIMIT, Conv
from gpuconv_kernels.cuda.specs.tensor import Tile
from gpuconv_kernels.formats import FLOAT32, FLOAT64
from gpuconv_kernels.window import Axis

FEWEST_GROUP_CHANNELS = 8
LARGEST_TILE = 512  # pixels
USUAL_SIZES = ((128, 56), (128, 14), (128, 7), (1, 14))  # samples, and the side of their outputs
HANDICAP = 1.5
TRIAL_STAGES = 2


def tensor_cores(problem: Conv, target: CudaTarget) -> Iterator[Plan]:
    if problem.direction == "grad_weight":
        raise Unsuitable("it computes only the forward pass and the input gradient")
    check_suitable(problem, target)
    layer = describe(problem, target)
    samples_in_tile = 1 + ceil_div(LARGEST_TILE - 1, layer.rows.out * layer.cols.out)
    if samples_in_tile * max(sample_sizes(layer)) > SIZE_LIMIT:
        raise Unsuitable("a sample is too large for 32-bit offsets")
    ranked = (each for engine in engines(layer, target) for each in _ranked(layer, engine, target))
    if (best := next(ranked, None)) is None:
        raise Unsuitable("two stages of its halo and weights do not fit in shared memory")
    for seconds, tiling in itertools.chain([best], ranked):
        yield make_plan(layer, tiling, target, seconds)


def _ranked(layer: Layer, engine: Engine, target: CudaTarget) -> list[tuple[float, Tiling]]:
    """Fastest first, with a handicap on all but the layer's usual tiles, so that few serve all its sizes."""
    ranked = _by_time(layer, engine, target)
    usual = {
        tile for size in USUAL_SIZES for tile in _best_tile(_resized(layer.problem, *size), engine, target)
    }
    return sorted(ranked, key=lambda each: each[0] * (1 if each[1].kernel.tile in usual else HANDICAP))


def _by_time(layer: Layer, engine: Engine, target: CudaTarget) -> list[tuple[float, Tiling]]:
    timed = ((estimate(layer, tiling, target), tiling) for tiling in tilings(layer, engine, target))
    return sorted(timed, key=lambda each: each[0])


@functools.lru_cache(maxsize=1024)
def _best_tile(problem: Conv, engine: Engine, target: CudaTarget) -> tuple[Tile, ...]:
    """One, or none if nothing fits."""
    return tuple(tiling.kernel.tile for _, tiling in _by_time(describe(problem, target), engine, target)[:1])


def _resized(problem: Conv, samples: int, out: int) -> Conv:
    rows, cols = (axis._replace(size=out * axis.stride, out=out) for axis in (problem.rows, problem.cols))
    return problem._replace(N=samples, rows=rows, cols=cols)


def check_suitable(problem: Conv, target: CudaTarget) -> None:
    if target.arch < 80 or problem.format == FLOAT64:
        raise Unsuitable("it needs sm_80 or later, and floats of at most 32 bits")
    if problem.format == FLOAT32 and not problem.fast and target.arch not in MMA_CYCLES:
        raise Unsuitable("three TF32 products are slower than one FMA on this GPU")
    if problem.groups > 1 and max(problem.C, problem.K) < FEWEST_GROUP_CHANNELS * problem.groups:
        raise Unsuitable(f"its groups have under {FEWEST_GROUP_CHANNELS} channels")


def make_plan(layer: Layer, tiling: Tiling, target: CudaTarget, seconds: float) -> Plan:
    kernel, tile = tiling.kernel, tiling.kernel.tile
    phases = f" x {len(layer.row_taps) * len(layer.col_taps)} stride phases" * layer.phased
    reason = (
        f"{kernel.arithmetic}, tiles of {tile.pixels} pixels x "
        f"{tile.channels} channels{phases}, {tiling.shared.stages} stages, {kernel.loads.cell} pixels a load"
    )
    return Plan(
        schedule="tensor cores",
        reason=reason,
        launches=tuple(launches(layer, tiling)),
        seconds=seconds,
        summation=(kernel.engine, layer.depth, layer.steps),
        workspace=workspace(layer, tiling),
        trial=functools.partial(_trial, layer, tiling, target),
    )


def _trial(layer: Layer, tiling: Tiling, target: CudaTarget) -> tuple[Conv, Plan]:
    """A small layer on the same kernels: two blocks, each with two tiles, all ragged in the end."""
    kernel, problem = tiling.kernel, layer.problem
    source = TRIAL_STAGES * layer.depth * 4 // problem.format.itemsize + max(1, layer.depth - 1)
    C, K = (source, kernel.tile.channels + 3)[:: 1 if problem.direction == "forward" else -1]
    # Smaller images have more halo. At worst this ends on the layer's own, which is known to fit.
    for doublings, resident in itertools.product(range(3, 32), (bool(tiling.shared.resident), False)):
        rows, cols = shrunk(problem.rows, 1 << doublings), shrunk(problem.cols, 1 << doublings)
        small = windows(problem._replace(C=C, K=K, groups=1, rows=rows, cols=cols))
        small = small._replace(depth=layer.depth, steps=layer.steps, rounds=layer.rounds)
        layout = best_layout(small, kernel.loads, kernel.tile.pixels)
        if layout and store_width(small, layout) >= kernel.store:
            staged = with_stages(small, kernel, layout, target, 1, resident)
            if staged.shared.stages >= (TRIAL_STAGES if doublings < 6 else 1):
                break
    samples = kernel.tile.pixels // (small.rows.out * small.cols.out) + 1
    small = small._replace(problem=small.problem._replace(N=samples))
    stages = min(staged.shared.stages, TRIAL_STAGES)
    staged = staged._replace(blocks=2, shared=staged.shared._replace(stages=stages))
    return small.problem, make_plan(small, staged, target, 0.0)


def shrunk(axis: Axis, least: int) -> Axis:
    """Drops outputs in eights, which keeps every alignment."""
    dropped = max(0, min(axis.out - least, axis.size // axis.stride - 1)) // 8 * 8
    return axis._replace(size=axis.size - dropped * axis.stride, out=axis.out - dropped)
