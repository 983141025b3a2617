"""Checks and times one case, and gives the record to store."""

from collections.abc import Sequence

import gpuconv
from bench.calls import make_call
from bench.cases import Case
from bench.limits import limits_of
from bench.peers import PEERS
from bench.records import Record
from gpuconv.benchmarking.compare import check, compare
from gpuconv.benchmarking.cpu_timing import Effort


def measure(case: Case, on_gpu: bool, peers: Sequence[str], effort: Effort, checked: bool = True) -> Record:
    call = make_call(case, on_gpu)
    rivals = {name: rival for name in peers if (rival := PEERS[name](case, call))}
    result = compare(call, rivals, effort, checked=checked, normal_data=True)
    plan, timings = result.explanation.steps[0].plan, result.timings.items()
    return {
        "schedule": plan.schedule,
        "plan": plan.reason,
        "errors": result.errors,
        "seconds": {name: timing.seconds for name, timing in timings},
        **({"eager_seconds": {name: timing.eager_seconds for name, timing in timings}} if on_gpu else {}),
        "disturbed": [name for name, timing in timings if timing.disturbed],
        "multiply_adds": case.multiply_adds,
        "bytes": case.moved_bytes,
        **limits_of(case, on_gpu),
    }


def check_emulated(case: Case, arch: str) -> Record:
    """The check alone, since the emulator has no speed."""
    with gpuconv.emulate(arch):
        call = make_call(case, on_gpu=False)
        return {
            "schedule": call.explanation.steps[0].plan.schedule,
            "errors": check(call, {}, normal_data=True),
        }
