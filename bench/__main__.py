"""Checks and times every pass of a list of layers beside PyTorch."""

import argparse
import importlib.util
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from tqdm import tqdm

import gpuconv
from bench import records, summary
from bench.cases import GPU_TYPES, Case, add_case_options, chosen_cases, positive
from bench.precompile import precompile
from bench.records import Record
from gpuconv.arrays.locate import adopt
from gpuconv.devices import gpu_obstacle
from gpuconv.runtime.device import Device

PEER_PACKAGES = {"channels-last": (), "onnxruntime": ("onnx", "onnxruntime"), "compile": ()}


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add_case_options(parser, f"float32 on a CPU; {' '.join(GPU_TYPES)} on a GPU")
    add = parser.add_argument
    add("--device", choices=("auto", "cpu", "cuda"), default="auto", help="auto is the GPU if there is one")
    add("--threads", nargs="+", type=positive, metavar="N", help="CPU threads, for every library")
    add("--peers", nargs="+", choices=PEER_PACKAGES, default=(), help="rivals beside PyTorch on NCHW")
    add("--quick", action="store_true", help="few repeats")
    add("--no-check", action="store_true", help="skip the comparison with float64")
    add("--compile-only", action="store_true", help="fill the kernel cache, and time nothing")
    add("--jobs", type=positive, default=1, metavar="N", help="processes that compile")
    add("--overheads", action="store_true", help="time a tiny call, a first call and a new process instead")
    add("--out", type=Path, metavar="JSONL", help="append the results to this file")
    return parser


def main(arguments: list[str] | None = None) -> int:
    parser = make_parser()
    options = parser.parse_args(arguments)
    if options.device == "cuda" and gpu_obstacle():
        parser.error(f"--device is cuda, but {gpu_obstacle()}")
    on_gpu = options.device != "cpu" and gpuconv.gpu_available()
    options.device = "cuda" if on_gpu else "cpu"
    cases = chosen_cases(parser, options, GPU_TYPES if on_gpu else ("float32",), on_gpu)
    needed = ["torch", *(package for peer in options.peers for package in PEER_PACKAGES[peer])]
    if missing := [package for package in needed if importlib.util.find_spec(package) is None]:
        parser.error(f"a rival is not installed; run `pip install {' '.join(missing)}`")

    results = []
    for record in _run(cases, options):
        results.append(record)
        if options.out:
            records.append(options.out, record)
    print("\n" + summary.markdown(results))
    return any("failure" in record for record in results)


def _run(cases: list[Case], options: argparse.Namespace) -> Iterator[Record]:
    yield records.machine_record()
    for threads in options.threads or [gpuconv.get_num_threads()]:
        gpuconv.set_num_threads(threads)
        device = _device(options.device)
        if options.overheads:
            yield _overheads(options.device, device)
            continue
        for failure in precompile(cases, device.target, options.jobs):
            tqdm.write(f"did not compile: {failure}")
            yield {"kind": "compile", "failure": failure}
        if not options.compile_only:
            yield from _timings(cases, options, device)


def _device(name: str) -> Device:
    return adopt("array", gpuconv.to_device(np.zeros(1), name))[0].device()


def _overheads(name: str, device: Device) -> Record:
    from bench.overheads import first_calls, warm_calls

    return {"kind": "overheads", "device": device.name, "calls": [*warm_calls(name), *first_calls(name)]}


def _timings(cases: list[Case], options: argparse.Namespace, device: Device) -> Iterator[Record]:
    from bench.measure import measure
    from gpuconv.benchmarking.cpu_timing import QUICK, THOROUGH

    effort = QUICK if options.quick else THOROUGH
    tqdm.write(device.name)
    for case in tqdm(cases, "timing", leave=False, disable=None):
        record = {"kind": "timing", "device": device.name, **case.fields()}
        try:
            record |= measure(case, options.device == "cuda", options.peers, effort, not options.no_check)
        except Exception as error:
            record |= records.failure(error)
        tqdm.write(summary.progress_line(record))
        sys.stdout.flush()
        yield record


if __name__ == "__main__":
    sys.exit(main())
