"""Geometric means and worst rows of stored timings, as Markdown."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from statistics import geometric_mean
from typing import Any

from bench.cases import PASSES, label
from bench.records import Record
from gpuconv.benchmarking.report import OURS, PYTORCH, duration

WORST_ROWS = 8
_IDENTITY = ("device", "type", "suite", "row", "layer", "n", "pass")


def speedup(record: Record, rival: str = PYTORCH) -> float:
    return record["seconds"][rival] / record["seconds"][OURS]


def speedup_over_best(record: Record) -> float:
    return min(speedup(record, rival) for rival in record["seconds"] if rival != OURS)


def share_of_limit(record: Record) -> float:
    return record["limit_seconds"] / record["seconds"][OURS]


def grouped(records: Iterable[Record], key: Callable[[Record], Any]) -> dict[Any, list[Record]]:
    groups = defaultdict(list)
    for record in records:
        groups[key(record)].append(record)
    return groups


def settings(records: Iterable[Record]) -> dict[str, list[Record]]:
    """The timings by device and type. A case's last record counts, with the peers of its earlier ones."""
    timings = (record for record in records if record["kind"] == "timing")
    latest = map(
        _merged, grouped(timings, lambda record: tuple(record.get(name) for name in _IDENTITY)).values()
    )
    return grouped(latest, lambda record: f"{record['type']} on {record['device']}")


def mean_of_suites(records: Sequence[Record], measure: Callable[[Record], float]) -> float:
    suites = grouped(records, lambda record: record["suite"]).values()
    return geometric_mean(geometric_mean(map(measure, suite)) for suite in suites)


def progress_line(record: Record) -> str:
    if "failure" in record:
        return f"{label(record)} FAILED {record['failure']}"
    if "seconds" not in record:
        return f"{label(record)} error {record['errors'][OURS]:.1e}  {record['schedule']}"
    rivals = "".join(f"  {name} {speedup(record, name):5.2f}x" for name in record["seconds"] if name != OURS)
    time = duration(record["seconds"][OURS])
    ending = record["schedule"] + "  DISTURBED" * bool(record["disturbed"])
    return f"{label(record)}{time:>8}{rivals} {share_of_limit(record):4.0%} of limit  {ending}"


def markdown(records: Sequence[Record]) -> str:
    parts = []
    for title, cases in settings(records).items():
        timed = [record for record in cases if "seconds" in record]
        parts.append(f"### {title}")
        if timed:
            parts += [_limits(timed), table(_suite_rows(timed)), _losses(timed), table(_worst_rows(timed))]
        elif passed := sum("failure" not in record for record in cases):
            parts.append(f"{passed} cases were checked, and none was timed.")
        parts += [
            f"Failed: {' '.join(label(each).split())}: {each['failure']}"
            for each in cases
            if "failure" in each
        ]
    overheads = [record for record in records if record["kind"] == "overheads"]
    if overheads:
        parts += ["### Overheads", table(_overhead_rows(overheads))]
    return "\n\n".join(parts)


def table(rows: Iterable[Sequence[str]]) -> str:
    header, *body = rows
    widths = [max(map(len, column)) for column in zip(header, *body, strict=True)]
    lines = (header, ["-" * width for width in widths], *body)
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)


def _merged(history: list[Record]) -> Record:
    last = history[-1]
    if "seconds" not in last:
        return last
    return last | {
        field: {name: value for each in history for name, value in each.get(field, {}).items()}
        for field in ("seconds", "errors")
    }


def _limits(records: list[Record]) -> str:
    largest = max(records, key=lambda record: record["bytes"])
    disturbed = sum(bool(record.get("disturbed")) for record in records)
    unchecked = sum(not record["errors"] for record in records)
    return (
        f"Speed-up over PyTorch on NCHW, in geometric means. Measured limits: "
        f"{2e-9 * largest['peak_multiply_adds']:,.0f} GFLOP/s, and "
        f"{1e-9 * largest['copy_bandwidth']:,.0f} GB/s copied at the largest size."
        + f" {unchecked} results were not checked." * bool(unchecked)
        + f" {disturbed} timings were disturbed by busy cores, and are unreliable." * bool(disturbed)
    )


def _suite_rows(records: list[Record]) -> Iterator[list[str]]:
    peers = list(
        dict.fromkeys(name for each in records for name in each["seconds"] if name not in (OURS, PYTORCH))
    )
    against = [f"vs {name}" for name in (*peers, "best") if peers]
    yield ["suite", *PASSES, "all", "worst", *against, "of limit"]

    def mean(chosen: list[Record], measure: Callable[[Record], float]) -> str:
        return f"{mean_of_suites(chosen, measure):.2f}x" if chosen else ""

    groups = grouped(records, lambda record: record["suite"])
    convolutions = [record for record in records if record["op"] == "conv"]
    if len(groups) > 1:
        if 0 < len(convolutions) < len(records):
            groups["**convolution suites**"] = convolutions
        groups["**all suites**"] = records
    for name, group in groups.items():
        cells = [mean([record for record in group if record["pass"] == each], speedup) for each in PASSES]
        cells += [mean(group, speedup), f"{min(map(speedup, group)):.2f}x"]
        for peer in peers:
            cells.append(
                mean([each for each in group if peer in each["seconds"]], partial(speedup, rival=peer))
            )
        cells += [mean(group, speedup_over_best)] * bool(peers)
        yield [name, *cells, f"{mean_of_suites(group, share_of_limit):.0%}"]


def _losses(records: list[Record]) -> str:
    ratios = list(map(speedup, records))
    return (
        f"Slower than PyTorch: {sum(ratio < 1 for ratio in ratios)} of {len(ratios)} cases. "
        f"Under 0.9x: {sum(ratio < 0.9 for ratio in ratios)}. The worst:"
    )


def _worst_rows(records: list[Record]) -> Iterator[list[str]]:
    yield ["row", "layer", "pass", OURS, PYTORCH, "speed-up", "of limit", "schedule"]
    for record in sorted(records, key=speedup)[:WORST_ROWS]:
        times = (duration(record["seconds"][name]) for name in (OURS, PYTORCH))
        ratios = f"{speedup(record):.2f}x", f"{share_of_limit(record):.0%}"
        layer = f"{record['suite']} {record['n']}x{record['layer']}"
        yield [str(record["row"]), layer, record["pass"], *times, *ratios, record["schedule"]]


def _overhead_rows(records: list[Record]) -> Iterator[list[str]]:
    yield ["what", "device", OURS, PYTORCH]
    latest = {(call["what"], each["device"]): call["seconds"] for each in records for call in each["calls"]}
    for (what, device), seconds in latest.items():
        yield [
            what,
            device,
            *(duration(seconds[name]) if name in seconds else "" for name in (OURS, PYTORCH)),
        ]
