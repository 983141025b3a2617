"""The schedule that takes every convolution."""

from collections.abc import Iterator

from gpuconv.planner.cpu.correlate import correlate
from gpuconv.planner.cpu.staging import flattened
from gpuconv.planner.cpu.weight_gradient import weight_gradient
from gpuconv.planner.plan import Plan
from gpuconv.planner.targets import CpuTarget
from gpuconv.problem import Conv


def dense(problem: Conv, target: CpuTarget) -> Iterator[Plan]:
    plans = weight_gradient if problem.direction == "grad_weight" else correlate
    return plans(flattened(problem), target)
