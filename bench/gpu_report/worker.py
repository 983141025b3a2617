"""Runs the items that it is sent on standard input, and stores a record of each as it ends."""

import os
import pickle
import sys
import traceback
from pathlib import Path

from bench import records
from bench.gpu_report.steps import TIMED_CASES, Step
from bench.records import Record
from gpuconv.benchmarking.report import CheckFailed


def heading(step: Step, key: str, device_name: str) -> Record:
    """What every record of an item has, even if its process died."""
    record: Record = {"kind": "check", "step": step.name, "key": key}
    if step.name in TIMED_CASES:
        record |= {"kind": "timing", "device": device_name, **step.items[key][0].fields()}
    return record


def work(step: Step, device: str, device_name: str, results: Path) -> None:
    """Stops at an unexpected error, which may have left the CUDA context unusable."""
    for key, argument in step.items.items():
        print(f"== {step.name} {key}", flush=True)
        record = heading(step, key, device_name)
        try:
            records.append(results, record | step.job(device, argument))
        except Exception as error:
            traceback.print_exc()
            records.append(results, record | records.failure(error))
            if not isinstance(error, CheckFailed):
                return


if __name__ == "__main__":
    work(*pickle.load(sys.stdin.buffer))
    os._exit(0)  # a faulted context can crash or hang the libraries' own exit
