"""The time that is not a kernel's: a warm call's on the host, a first call's, and a new process's."""

import functools
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator

import numpy as np

import gpuconv
from bench import source_environment
from bench.records import Record
from gpuconv.benchmarking.call import Call
from gpuconv.benchmarking.compare import matched_settings
from gpuconv.benchmarking.cpu_timing import THOROUGH, time_in_turns
from gpuconv.benchmarking.gpu_timing import loop_seconds
from gpuconv.benchmarking.report import OURS, PYTORCH

QUEUED_CALLS = 100  # few enough that the GPU's launch queue never makes the host wait
STARTS = 3
_FIRST_CALL = """
import sys, time, numpy, gpuconv
shapes = (1, 64, 56, 56), (64, 64, 3, 3)
x, w = (gpuconv.to_device(numpy.ones(shape, "float32"), sys.argv[1]) for shape in shapes)
start = time.perf_counter()
gpuconv.to_device(gpuconv.conv2d(x, w, padding=1), "cpu")
print(time.perf_counter() - start)
"""


def warm_calls(device: str) -> Iterator[Record]:
    """On tiny NumPy or CuPy arrays, for `device` "cpu" or "cuda"."""
    generator = np.random.default_rng(0)
    x, w, bias = (
        gpuconv.to_device(generator.standard_normal(shape, np.float32), device)
        for shape in ((1, 4, 8, 8), (4, 4, 3, 3), (4,))
    )
    for call in (Call(gpuconv.conv2d, x, w, bias, padding=1), Call(gpuconv.max_pool2d, x, 2)):
        runs = {OURS: call.with_gpuconv(call.arrays), PYTORCH: call.with_pytorch(call.tensors)}
        with matched_settings(call.threads):
            if device == "cpu":
                seconds = time_in_turns(runs, THOROUGH)
            else:
                seconds = {
                    name: loop_seconds(run, QUEUED_CALLS, THOROUGH.rounds, wait=False)
                    for name, run in runs.items()
                }
        launches = sum(len(step.plan.launches) for step in call.explanation.steps)
        yield {"what": f"warm {call.name} on a tiny input", "launches": launches, "seconds": seconds}


def first_calls(device: str) -> Iterator[Record]:
    """Of a 64-channel 3x3 convolution, in new processes that share a new cache."""
    with tempfile.TemporaryDirectory() as cache:
        start = functools.partial(_start_process, device, source_environment(GPUCONV_CACHE_DIR=cache))
        yield {"what": "first conv2d, which compiles", "seconds": {OURS: start()[0]}}
        whole = min(start()[1] for _ in range(STARTS))
        yield {"what": "new process, from its start to a cached conv2d", "seconds": {OURS: whole}}


def _start_process(device: str, environment: dict[str, str]) -> tuple[float, float]:
    """The seconds of the call, and of the whole process."""
    start = time.perf_counter()
    output = subprocess.check_output([sys.executable, "-c", _FIRST_CALL, device], env=environment, text=True)
    return float(output.split()[-1]), time.perf_counter() - start
