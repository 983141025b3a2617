"""Ranks a layer's tilings, and makes a plan and a trial of each."""

import functools
import itertools
from collections.abc import Iterator

from gpuconv.planner.cuda.tensor.cost import MMA_CYCLES, estimate
from gpuconv.planner.cuda.tensor.halo import best_layout
from gpuconv.planner.cuda.tensor.launches import launches, sample_sizes, workspace
from gpuconv.planner.cuda.tensor.layer import Layer, describe, windows
from gpuconv.planner.cuda.tensor.tiling import Tiling, engines, tilings, with_stages
from gpuconv.planner.plan import Plan, Unsuitable
from gpuconv.planner.targets import CudaTarget
from gpuconv.problem import SIZE_LIMIT, Conv
from gpuconv_kernels.formats import FLOAT32, FLOAT64
from gpuconv_kernels.window import Axis

FEWEST_GROUP_CHANNELS = 8
LARGEST_TILE = 512  # pixels
TRIAL_STAGES = 2


def tensor_cores(problem: Conv, target: CudaTarget) -> Iterator[Plan]:
    _check(problem, target)
    layer = describe(problem, target)
    samples_in_tile = 1 + -(-(LARGEST_TILE - 1) // (layer.rows.out * layer.cols.out))
    if samples_in_tile * max(sample_sizes(layer)) > SIZE_LIMIT:
        raise Unsuitable("a sample is too large for 32-bit offsets")
    found = False
    for engine in engines(layer, target):
        ranked = [(estimate(layer, tiling, target), tiling) for tiling in tilings(layer, engine, target)]
        for seconds, tiling in sorted(ranked, key=lambda each: each[0]):
            found = True
            yield make_plan(layer, tiling, target, seconds)
    if not found:
        raise Unsuitable("two stages of its halo and weights do not fit in shared memory")


def _check(problem: Conv, target: CudaTarget) -> None:
    if problem.direction == "grad_weight":
        raise Unsuitable("it computes only the forward pass and the input gradient")
    if target.arch < 80 or problem.format == FLOAT64:
        raise Unsuitable("it needs sm_80 or later, and floats of at most 32 bits")
    if problem.format == FLOAT32 and not problem.fast and target.arch not in MMA_CYCLES:
        raise Unsuitable("three TF32 products are slower than one FMA on this GPU")
    if problem.groups > 1 and max(problem.C, problem.K) < FEWEST_GROUP_CHANNELS * problem.groups:
        raise Unsuitable(f"its groups have under {FEWEST_GROUP_CHANNELS} channels")


def make_plan(layer: Layer, tiling: Tiling, target: CudaTarget, seconds: float) -> Plan:
    kernel, tile = tiling.kernel, tiling.kernel.tile
    numbers = "split TF32" if layer.split else "TF32" if layer.problem.fast else kernel.format.name
    phases = f" x {len(layer.row_taps) * len(layer.col_taps)} stride phases" * layer.phased
    reason = (
        f"{'mma.sync' if kernel.engine == 'mma' else 'wgmma'} on {numbers}, tiles of {tile.pixels} pixels x "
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
    source = (TRIAL_STAGES + 1) * layer.depth * 4 // problem.format.itemsize - 1
    C, K = (source, kernel.tile.channels + 3)[:: 1 if problem.direction == "forward" else -1]
    # Smaller images have more halo. At worst this ends on the layer's own, which is known to fit.
    for doublings, resident in itertools.product(range(3, 32), (bool(tiling.shared.resident), False)):
        rows, cols = _shrunk(problem.rows, 1 << doublings), _shrunk(problem.cols, 1 << doublings)
        small = windows(problem._replace(C=C, K=K, groups=1, rows=rows, cols=cols))
        small = small._replace(depth=layer.depth, steps=layer.steps, rounds=layer.rounds)
        layout = best_layout(small, kernel.loads, kernel.tile.pixels)
        if (
            layout
            and (staged := with_stages(small, kernel, layout, target, 1, resident)).shared.stages
            >= TRIAL_STAGES
        ):
            break
    samples = kernel.tile.pixels // (small.rows.out * small.cols.out) + 1
    small = small._replace(problem=small.problem._replace(N=samples))
    staged = staged._replace(blocks=2, shared=staged.shared._replace(stages=TRIAL_STAGES))
    return small.problem, make_plan(small, staged, target, 0.0)


def _shrunk(axis: Axis, least: int) -> Axis:
    """Drops outputs in eights, which keeps every alignment."""
    dropped = max(0, min(axis.out - least, axis.size // axis.stride - 1)) // 8 * 8
    return axis._replace(size=axis.size - dropped * axis.stride, out=axis.out - dropped)
