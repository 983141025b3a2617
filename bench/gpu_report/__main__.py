"""Tests and times gpuconv on this machine's GPU. Run it again with the same folder to resume."""

import argparse
import os
import sys
import time
from pathlib import Path

from bench import filters, records, summary
from bench.cases import GPU_TYPES, add_case_options, chosen_cases, positive
from bench.gpu_report.exact import GPU
from bench.gpu_report.steps import NAMES, SMOKE, TIMED_CASES, Step, make_steps
from bench.gpu_report.supervisor import Supervisor
from gpuconv.planner.targets import EMULATED

FULL_SECONDS, SMOKE_SECONDS = 530, 58
SHOWN_FAILURES = 5  # of each step


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m bench.gpu_report", description=__doc__)
    add = parser.add_argument
    add("--out", type=Path, required=True, metavar="DIR", help="for results.jsonl and log.txt")
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--smoke", action="store_true", help=f"under a minute: {', '.join(SMOKE)}")
    which.add_argument("--only", nargs="+", choices=NAMES, metavar="STEP", help=f"of {', '.join(NAMES)}")
    add("--seconds", type=positive, help=f"the time to stop at; default: {FULL_SECONDS}")
    add("--jobs", type=positive, default=os.cpu_count(), metavar="N", help="processes at once")
    add(
        "--emulate", choices=EMULATED, metavar="ARCH", help="rehearse on the emulator: small sizes, no timing"
    )
    add_case_options(parser, " ".join(GPU_TYPES))
    return parser


def main(arguments: list[str] | None = None) -> int:
    parser, start = make_parser(), time.monotonic()
    options = parser.parse_args(arguments)
    cases = chosen_cases(parser, options, GPU_TYPES, on_gpu=True)
    device = options.emulate or GPU
    seconds = options.seconds or (SMOKE_SECONDS if options.smoke else FULL_SECONDS)
    chosen = {"versions", *(options.only or (SMOKE if options.smoke else NAMES))}
    if chosen & set(TIMED_CASES):
        chosen.add("kernels")

    supervisor = Supervisor(options.out.resolve(), device, start + seconds)
    stored = records.load(supervisor.results)
    if any(
        record["device"].startswith("emulated") != bool(options.emulate)
        for record in stored
        if record["kind"] == "machine"
    ):
        parser.error(f"{options.out} would mix a rehearsal with a GPU's results; choose another folder")
    versions, *steps = (step for step in make_steps(device, cases, options.jobs) if step.name in chosen)
    if options.only:
        steps = [step._replace(seconds=seconds) for step in steps]
    if not _run(supervisor, versions):
        return 1
    machine = supervisor.latest(versions)[""]
    supervisor.device_name = machine["device"]
    print(f"{machine['device']}; Python {machine['python']}; {machine['packages']}")
    passed = [_run(supervisor, step) for step in steps]
    stored = records.load(supervisor.results)
    print("\n" + summary.markdown(stored))
    if timed_filters := [record for record in stored if record["kind"] == "filter"]:
        print("\n" + filters.markdown(timed_filters))
    if timed_models := [record for record in stored if record["kind"] == "model"]:
        from bench import models

        print("\n" + models.markdown(timed_models))
    print(f"\n{sum(passed)} of {len(passed)} steps are complete and passed; details are in {supervisor.log}")
    return not all(passed)


def _run(supervisor: Supervisor, step: Step) -> bool:
    """Whether all its items have now passed."""
    start = time.monotonic()
    supervisor.run(step)
    found = supervisor.latest(step)
    failures = {key: record["failure"] for key, record in found.items() if "failure" in record}
    skipped, left = sum("skipped" in record for record in found.values()), len(step.items) - len(found)
    counts = {
        "passed": len(found) - len(failures) - skipped,
        "skipped": skipped,
        "FAILED": len(failures),
        "left to do": left,
    }
    tally = ", ".join(f"{count} {name}" for name, count in counts.items() if count)
    print(f"{step.name:<14}{time.monotonic() - start:4.0f} s  {tally}")
    for key, failure in list(failures.items())[:SHOWN_FAILURES]:
        print(f"    {key or step.name}: {failure[:200]}")
    sys.stdout.flush()
    return not (failures or left)


if __name__ == "__main__":
    sys.exit(main())
