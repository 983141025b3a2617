"""Prints the resources and counts of each case's CUDA plan, and fails if one misses a threshold."""

import argparse
import importlib.util
import statistics
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from tqdm import tqdm

from bench import records
from bench.cases import GPU_TYPES, add_case_options, chosen_cases, label, positive
from bench.inspect.machine_code import nvdisasm
from bench.inspect.rules import LEAST_MEAN_USEFUL, USEFUL_SUITE, inspection_record, main_launch
from bench.precompile import in_parallel
from bench.records import Record
from bench.summary import grouped
from gpuconv.planner.targets import EMULATED

ARCHS = ("sm_80", "sm_89", "sm_90", "sm_120")
RATIOS = ("conflicts", "fetches", "useful", "issue", "shared", "all_issue", "all_shared")
LEGEND = """\
These are counts, not speeds.
conflicts   shared-memory wavefronts over their conflict-free number
fetches     global sectors that a block's loads ask for, over the distinct ones
useful      the layer's multiply-adds over those issued to tensor cores
issue       the main loop's other instructions over its tensor-core cycles; judged if compute-bound (*)
shared      the main loop's shared-memory wavefronts over the same; judged likewise
all_...     the same two for all of the plan, from the emulator and so in PTX instructions; not judged"""


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m bench.inspect",
        description=__doc__,
        epilog=LEGEND,
        formatter_class=argparse.RawTextHelpFormatter,
    )
    add_case_options(parser, " ".join(GPU_TYPES))
    add = parser.add_argument
    add("--archs", nargs="+", choices=EMULATED, default=ARCHS, help="only sm_80 and sm_90 are emulated")
    add("--static", action="store_true", help="read the machine code only")
    add("--blocks", type=positive, default=4, metavar="N", help="emulated of each launch")
    add("--verbose", action="store_true", help="every launch, with its main loop's instructions")
    add("--jobs", type=positive, default=1, metavar="N", help="processes")
    add("--out", type=Path, metavar="JSONL", help="append the results to this file")
    return parser


def main(arguments: list[str] | None = None) -> int:
    parser = make_parser()
    options = parser.parse_args(arguments)
    cases = chosen_cases(parser, options, GPU_TYPES, on_gpu=True)
    if importlib.util.find_spec("numba_cuda") is None:
        parser.error('compiling CUDA kernels needs numba-cuda; run `pip install ".[dev,cuda13]"`')
    try:
        nvdisasm()
    except FileNotFoundError as error:
        parser.error(str(error))

    work = [(case, EMULATED[arch].arch) for arch in options.archs for case in cases]
    outcomes = in_parallel(
        partial(inspection_record, 0 if options.static else options.blocks), work, options.jobs
    )
    results = []
    if options.out:
        records.append(options.out, records.machine_record())
    for record in tqdm(outcomes, "inspecting", len(work), leave=False, disable=None):
        results.append(record)
        if options.out:
            records.append(options.out, record)

    print(f"{'':<68}{'arch':<7}regs  occ  waves {' '.join(RATIOS)}")
    for record in sorted(results, key=lambda each: -each["badness"]):
        print(*_lines(record, options.verbose), sep="\n")
    missed, low_means = sum(bool(record["misses"]) for record in results), 0
    for (arch, type), mean in _mean_useful(results).items():
        low_means += (low := mean < LEAST_MEAN_USEFUL)
        print(
            f"mean useful of {USEFUL_SUITE}, sm_{arch} {type}: {mean:.2f}"
            + f"  MISS < {LEAST_MEAN_USEFUL}" * low
        )
    print(f"{missed} of {len(results)} plans miss a threshold. These are counts, not speeds; see --help.")
    return bool(missed or low_means)


def _mean_useful(results: list[Record]) -> dict[tuple[int, str], float]:
    counted = (record for record in results if record["suite"] == USEFUL_SUITE and "useful" in record)
    groups = grouped(counted, lambda record: (record["arch"], record["type"]))
    return {key: statistics.fmean(min(each["useful"], 1) for each in group) for key, group in groups.items()}


def _lines(record: Record, verbose: bool) -> Iterator[str]:
    line = f"{label(record):<68}sm_{record['arch']:<4}"
    if "launches" in record:
        launch = main_launch(record)
        line += f"{launch['registers']:>4} {launch['occupancy']:4.0%} {launch['waves']:6.1f}"
        line += "".join(
            f" {record[name]:{len(name)}.2f}" if name in record else " " * (1 + len(name)) for name in RATIOS
        )
        line += f" {'*' if record.get('compute_bound') else ' '} {record['schedule']}"
    yield line + "".join(f"  MISS {miss}" for miss in record["misses"])
    if verbose and "launches" in record:
        yield f"     {record['plan']}"
        yield from map(_launch_line, record["launches"])


def _launch_line(launch: Record) -> str:
    mix = " ".join(f"{count} {opcode}" for opcode, count in launch["loop"].items())
    counts = ", ".join(f"{name} {count:.3g}" for name, count in launch.get("counts", {}).items() if count)
    return (
        f"     {launch['kernel']}: {launch['blocks']} blocks of {launch['threads']}, "
        f"{launch['shared_bytes']} B shared, {launch['registers']} registers, "
        f"{launch['spill_bytes']} B spilled\n"
        f"       main loop, {launch['tensor_cycles']:g} tensor-core cycles: {mix}"
        + f"\n       {counts}"
        * bool(counts)
    )


if __name__ == "__main__":
    sys.exit(main())
