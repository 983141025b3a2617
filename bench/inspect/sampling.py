"""The emulator's counts for a whole launch, estimated from a few of its blocks at the real size."""

import dataclasses
import json
import math
import random
from collections.abc import Callable
from typing import Any

import numpy as np

from gpuconv.arrays.host import NUMPY
from gpuconv.emulator import Counts
from gpuconv.planner.plan import Launch, Plan, round_up
from gpuconv.problem import Problem
from gpuconv.runtime import cache
from gpuconv.runtime.cuda.compiler import compile_ptx
from gpuconv.runtime.cuda.emulated import emulated_device
from gpuconv.runtime.device import WORKSPACE_ALIGNMENT
from gpuconv_kernels.spec import CudaKernel

Totals = dict[str, float]


def sampled_counts(problem: Problem, plan: Plan, arch: int, blocks: int) -> list[Totals]:
    """For each launch. The operands are zeros, whose pages exist only once a block writes to them."""
    operands = problem.inputs + problem.outputs
    sizes = (math.prod(operand.shape) * operand.format.itemsize for operand in operands)
    memory = [np.zeros(size + WORKSPACE_ALIGNMENT, np.uint8) for size in sizes]
    addresses = [round_up(array.ctypes.data, WORKSPACE_ALIGNMENT) for array in memory]
    one_tile_each = dataclasses.replace(plan, launches=tuple(_widened(each, arch) for each in plan.launches))
    launches = emulated_device(f"sm_{arch}").launches(problem, one_tile_each, addresses, NUMPY)
    return [_remembered(launch, start, arch, blocks) for launch, start in launches]


def _widened(launch: Launch, arch: int) -> Launch:
    """A persistent block takes every `grid`th of its `tiles`; in a grid of that many, it takes one."""
    tiles = _tiles(launch.args)
    if tiles and "%nctaid.x" in _ptx(launch, arch):
        return dataclasses.replace(launch, grid=(tiles, *launch.grid[1:]))
    return launch


def _tiles(args: Any) -> int:
    if isinstance(getattr(args, "tiles", None), int):
        return args.tiles
    return max(map(_tiles, args), default=0) if isinstance(args, tuple) else 0


def _ptx(launch: Launch, arch: int) -> str:
    assert isinstance(launch.kernel, CudaKernel)
    return compile_ptx(launch.kernel, arch)


def _remembered(launch: Launch, start: Callable[..., Counts], arch: int, blocks: int) -> Totals:
    key = f"counts of {blocks} blocks {launch} {_ptx(launch, arch)}"
    return json.loads(cache.cached(key, lambda: json.dumps(_estimate(launch, start, blocks)).encode()))


def _estimate(launch: Launch, start: Callable[..., Counts], blocks: int) -> Totals:
    """One block is drawn from each equal part of the grid."""
    total, generator = math.prod(launch.grid), random.Random(0)
    parts = min(blocks, total)
    chosen = [
        generator.randrange(part * total // parts, (part + 1) * total // parts) for part in range(parts)
    ]
    counts = start(blocks=chosen, count=True)
    found = vars(counts) | {"instructions": counts.instructions.total()}
    return {name: value * total / parts for name, value in found.items()}
