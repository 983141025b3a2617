"""Whole-number problems with exact answers, which between them use every form of instruction.

`python -m bench.gpu_report.exact DEVICE FORM...` runs some alone, for a debugger or a sanitizer.
"""

import contextlib
import re
import sys
from collections.abc import Iterator

import numpy as np

import gpuconv
from bench.cases import PASSES, Case
from bench.records import Record
from bench.workloads import Row
from gpuconv.arrays.locate import adopt
from gpuconv.arrays.place import Place
from gpuconv.planner.choose import candidates
from gpuconv.planner.plan import Plan
from gpuconv.planner.targets import CudaTarget
from gpuconv.problem import Conv
from gpuconv.runtime.cuda.compiler import compile_ptx
from gpuconv.selection.known_answers import known_answers, mismatch
from gpuconv.selection.safety import run_plan
from gpuconv_kernels.spec import CudaKernel

GPU = "cuda"
NO_PLAN = "no such plan"
SMALL = Row(1, "exact", "conv", 2, 2, 8, 12, 12, 8, 3, 3, 1, 1, 1, 1)
LARGE = SMALL._replace(n_gpu=128, c=128, h=28, w=28, k=128)  # for its tiles; only its plan's trial runs
LAYERS = {
    "wgmma": LARGE,
    "mma": LARGE,
    "fma": SMALL._replace(c=5, k=7),
    "depthwise": SMALL._replace(groups=8),
}
TENSOR_TYPES = ("bfloat16", "float32-fast", "float32", "float16")
FORMS = (
    *(
        f"{unit}:{type}:{direction}"
        for direction in PASSES[::2]
        for unit in ("wgmma", "mma")
        for type in TENSOR_TYPES
    ),
    *(f"{unit}:bfloat16:grad_input" for unit in ("wgmma", "mma")),
    *(
        f"{unit}:{type}:{direction}"
        for unit, type in (("fma", "float64"), ("depthwise", "float16"))
        for direction in PASSES
    ),
)

_NOTABLE = re.compile(r"\b(?:wgmma|mma|ldmatrix|stmatrix|cp\.async|mbarrier|setmaxnreg|fence|shfl)\.[\w.:]+")


@contextlib.contextmanager
def on_device(device: str) -> Iterator[Place]:
    """CuPy's arrays for "cuda", or NumPy's on the emulator for an architecture's name."""
    with contextlib.nullcontext() if device == GPU else gpuconv.emulate(device):
        yield adopt("array", gpuconv.to_device(np.zeros(1), GPU if device == GPU else "cpu"))[0]


def exact_test(device: str, form: str) -> Record:
    unit, type, direction = form.split(":")
    problem = Case(LAYERS[unit], direction, type, LAYERS[unit].n_gpu).problem
    with on_device(device) as place:
        target = place.device().target
        assert isinstance(problem, Conv) and isinstance(target, CudaTarget)
        plan = next((plan for plan in candidates(problem, target) if _unit(plan) == unit), None)
        if plan is None:
            return {"skipped": f"{NO_PLAN} on sm_{target.arch}"}
        if plan.trial:
            problem, plan = plan.trial()
        kernels = (launch.kernel for launch in plan.launches if isinstance(launch.kernel, CudaKernel))
        opcodes = {
            found for kernel in kernels for found in _NOTABLE.findall(compile_ptx(kernel, target.arch))
        }
        record = {"plan": plan.reason, "instructions": sorted(opcodes)}
        for inputs, expected in known_answers(problem):
            if fault := mismatch(problem, run_plan(place, problem, plan, inputs), expected):
                return record | {"failure": fault}
        return record


def _unit(plan: Plan) -> str:
    for launch in plan.launches:
        if getattr(launch.kernel, "tensor_cores", False):
            return getattr(launch.kernel, "engine", "mma")
    return plan.schedule


def main(device: str, *forms: str) -> int:
    if device == GPU:
        import cupy

        cupy.cuda.set_allocator(None)  # within a pool, an access past an array's end goes unseen
    outcomes = [exact_test(device, form) for form in forms]
    for form, outcome in zip(forms, outcomes, strict=True):
        print(form, outcome.get("failure") or outcome.get("skipped") or "exact")
    return any("failure" in outcome for outcome in outcomes)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
