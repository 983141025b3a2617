"""The interface between the dispatcher and a device."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from gpuconv.planner.plan import Plan, round_up
from gpuconv.planner.targets import Target
from gpuconv.problem import Problem

WORKSPACE_ALIGNMENT = 256


class Host(Protocol):
    """What a running program borrows from the library that owns the arrays."""

    def allocate(self, nbytes: int) -> tuple[Any, int]:
        """Memory for the length of a call: an object to hold on to, and a 256-aligned address."""

    def stream(self) -> int:
        """The handle of the current CUDA stream."""


# Takes the addresses of the problem's inputs and then its outputs.
Program = Callable[[Sequence[int], Host], None]


class Device(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def target(self) -> Target: ...

    def load(self, problem: Problem, plan: Plan) -> Program:
        """Compiles the plan's kernels, or finds them in the cache."""


class Extent(NamedTuple):
    """Where a named buffer lies: at an offset from one of the addresses of a call."""

    slot: int  # the operands in order, then the workspace
    offset: int
    nbytes: int


def lay_out(problem: Problem, plan: Plan) -> tuple[dict[str, Extent], int]:
    """Every buffer's extent, and the size of the one allocation that holds all the workspaces."""
    extents = {
        operand.name: Extent(slot, 0, math.prod(operand.shape) * operand.format.itemsize)
        for slot, operand in enumerate(problem.inputs + problem.outputs)
    }
    slot, total = len(extents), 0
    for name, nbytes in plan.workspace.items():
        extents[name] = Extent(slot, total, nbytes)
        total += round_up(nbytes, WORKSPACE_ALIGNMENT)
    return extents, total
