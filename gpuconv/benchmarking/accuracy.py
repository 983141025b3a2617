"""How far a result is from PyTorch's in float64, and how far it may be."""

import math
from typing import Any, NamedTuple

import torch

from gpuconv.benchmarking.call import Call, as_tensor
from gpuconv.planner.targets import CpuTarget

BOUNDS = {"float32": 3e-6, "float64": 1e-13, "float16": 5e-4, "bfloat16": 4e-3}
WINOGRAD_BOUND, TF32_BOUND = 3e-5, 1e-3
WORST_ELEMENT = 30  # times the bound, so that a wrong border cannot hide in the norm


class Error(NamedTuple):
    """Relative errors; infinite for a wrong shape or index, or a value that is not finite."""

    norm: float
    worst_element: float

    def within(self, bound: float) -> bool:
        return self.norm <= bound and self.worst_element <= WORST_ELEMENT * bound


def promised_bound(call: Call) -> float:
    if call.fast:
        return WINOGRAD_BOUND if isinstance(call.place.device().target, CpuTarget) else TF32_BOUND
    return BOUNDS[call.format.name]


def reference(call: Call) -> list[Any]:
    wide = {name: each.double() if each.is_floating_point() else each for name, each in call.tensors.items()}
    expected = _wanted(call, call.with_pytorch(wide)())
    if not all(each.isfinite().all() for each in expected):
        raise ValueError(
            f"{call} gives NaN or infinity in float64 too, so it cannot be checked; use finite data"
        )
    return expected


def error_of(call: Call, results: Any, expected: list[Any]) -> Error:
    errors = [
        _error(as_tensor(found), right) for found, right in zip(_wanted(call, results), expected, strict=True)
    ]
    return Error(*map(max, zip(*errors, strict=True)))


def _wanted(call: Call, results: Any) -> list[Any]:
    """PyTorch may return gradients that were not asked for."""
    if not isinstance(results, tuple):
        return [results]
    if len(results) < 3:
        return list(results)
    only = {"grad_input": (True, False, False), "grad_weight": (False, True, False)}
    needs = only.get(call.name.partition("_")[2]) or call.arguments.get("needs", (True, True, True))
    return [result for result, needed in zip(results, needs, strict=True) if needed]


def _error(found: Any, expected: Any) -> Error:
    found, expected = found.squeeze().to(expected.dtype), expected.squeeze()
    if found.shape != expected.shape or not found.isfinite().all():
        return Error(math.inf, math.inf)
    if torch.equal(found, expected):
        return Error(0.0, 0.0)
    size = float(expected.norm()) if expected.is_floating_point() else 0.0
    if not size:
        return Error(math.inf, math.inf)
    gap = (expected - found).abs_()
    norm, typical = float(gap.norm()), size / math.sqrt(expected.numel())
    return Error(norm / size, float(gap.div_(expected.abs().clamp_(min=typical)).max()))
