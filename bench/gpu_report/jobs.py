"""The work of the report. Each job takes the device and one argument, and gives a record.

The device is "cuda", or in a rehearsal an emulated architecture, on which nothing is timed.
"""

import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

import gpuconv
from bench import ROOT
from bench.cases import Case
from bench.gpu_report.exact import GPU, NO_PLAN, on_device
from bench.precompile import precompile
from bench.records import Record, machine_record
from gpuconv.devices import gpu_obstacle

UNTIMED = {"skipped": "the emulator has no speed"}
TEST_PROCESSES = 4  # for one file
NO_TESTS_COLLECTED = 5  # pytest's exit status


def versions(device: str, _: None) -> Record:
    if device == GPU and gpu_obstacle():
        return {"failure": gpu_obstacle()}
    record = machine_record()
    with on_device(device) as place:
        return record | {"device": place.device().name, "target": place.device().target._asdict()}


def launch(device: str, _: None) -> Record:
    x = np.arange(64, dtype=np.float32).reshape(1, 1, 8, 8)
    with on_device(device) as place:
        y = place.to_numpy(gpuconv.max_pool2d(place.from_numpy(x), 2))
    return {} if np.array_equal(y, x[..., 1::2, 1::2]) else {"failure": f"max pooling gave {y.tolist()}"}


def first_benchmark(device: str, _: None) -> Record:
    """Shows that PyTorch's tensors and graph capture work, before the long steps depend on them."""
    if device != GPU:
        return UNTIMED
    x = np.random.default_rng(0).standard_normal((8, 64, 56, 56), np.float32)
    return {"printed": repr(gpuconv.benchmark(gpuconv.max_pool2d, gpuconv.to_device(x, GPU), 2))}


def tests(device: str, file: str) -> Record:
    chosen = ["-m", "gpu", "-n", str(TEST_PROCESSES)] if device == GPU else ["-m", "emulator"]
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.xml")
        options = ["-q", "--tb=short", "-p", "no:cacheprovider", f"--junitxml={report}"]
        status = subprocess.call([sys.executable, "-m", "pytest", file, *chosen, *options], cwd=ROOT)
        cases = list(ElementTree.parse(report).iter("testcase")) if report.exists() else []
    failed = {
        case.attrib["name"]: outcome.get("message", "")[:200]
        for case in cases
        for outcome in (*case.iter("failure"), *case.iter("error"))
    }
    skipped = sum(case.find("skipped") is not None for case in cases)
    record: Record = {
        "passed": len(cases) - len(failed) - skipped,
        "skipped_tests": skipped,
        "failed": failed,
    }
    if status not in (0, NO_TESTS_COLLECTED):
        record["failure"] = f"pytest ended with status {status}; {len(failed)} of {len(cases)} tests failed"
    elif not record["passed"]:
        record["skipped"] = "no test ran"
    return record


def sanitize(device: str, tool_and_form: tuple[str, str]) -> Record:
    tool, form = tool_and_form
    sanitizer = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "9", "--report-api-errors", "no"]
    command = [*sanitizer * (device == GPU), sys.executable, "-m", "bench.gpu_report.exact", device, form]
    done = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    print(done.stdout[:20_000])
    ending = " ".join(done.stdout.splitlines()[-2:])
    if done.returncode:
        return {"failure": f"status {done.returncode}: {ending}"}
    return {"skipped" if NO_PLAN in done.stdout else "printed": ending}


def compile_all(device: str, cases_and_jobs: tuple[Sequence[Case], int]) -> Record:
    cases, jobs = cases_and_jobs
    with on_device(device) as place:
        target = place.device().target
    failures = precompile(cases, target, jobs)
    return {"failure": "; ".join(failures)[:2000]} if failures else {}


def bandwidth(device: str, _: None) -> Record:
    from bench.limits import gpu_bandwidth

    return {"copy_bandwidth": gpu_bandwidth()} if device == GPU else UNTIMED


def overheads(device: str, which: str) -> Record:
    from bench.overheads import first_calls, warm_calls

    if device != GPU:
        return UNTIMED
    calls = list((warm_calls if which == "warm" else first_calls)(GPU))
    with on_device(device) as place:
        return {"kind": "overheads", "device": place.device().name, "calls": calls}


def timing(device: str, case_and_peers: tuple[Case, Sequence[str]]) -> Record:
    """A later run with peers is not checked again."""
    from bench.measure import check_emulated, measure
    from gpuconv.benchmarking.cpu_timing import THOROUGH

    case, peers = case_and_peers
    if device != GPU:
        return check_emulated(case, device)
    return measure(case, True, peers, THOROUGH, checked=not peers)


def model(device: str, name_mode_and_type: tuple[str, str, str]) -> Record:
    if device != GPU:
        return UNTIMED
    from bench.models import measure
    from gpuconv.benchmarking.cpu_timing import THOROUGH

    return measure(*name_mode_and_type, GPU, THOROUGH)


def image_filter(device: str, case: tuple[str, int, str, str]) -> Record:
    from bench.filters import measure
    from gpuconv.benchmarking.cpu_timing import THOROUGH

    return measure(case, GPU, THOROUGH) if device == GPU else UNTIMED
