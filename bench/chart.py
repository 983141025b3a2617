"""Prints Markdown tables of stored results, and draws them with every case, losses included."""

import argparse
import sys
from pathlib import Path
from typing import Any

from bench import records, summary
from bench.cases import PASSES
from bench.records import Record

COLOURS = dict(zip(PASSES, ("#0072b2", "#e69f00", "#009e73"), strict=True))
BAR_HEIGHT = 0.27
MOST_COLUMNS = 2


def draw(stored: list[Record], path: Path) -> None:
    """A panel for each type and device."""
    from matplotlib.figure import Figure
    from matplotlib.patches import Patch

    timed = {
        title: [each for each in cases if "seconds" in each]
        for title, cases in summary.settings(stored).items()
    }
    timed = {title: cases for title, cases in timed.items() if cases}
    if not timed:
        raise ValueError("the results hold no timings to draw")
    suites = list(dict.fromkeys(record["suite"] for cases in timed.values() for record in cases))
    columns = min(len(timed), MOST_COLUMNS)
    rows = -(-len(timed) // columns)
    figure = Figure((1 + 5.5 * columns, 0.7 + rows * (0.9 + 0.42 * len(suites))), layout="constrained")
    panels = figure.subplots(rows, columns, sharex=True, sharey=True, squeeze=False).ravel()
    for panel, (title, cases) in zip(panels, timed.items(), strict=False):
        _draw_panel(panel, title, cases, suites)
    for panel in panels[len(timed) :]:
        panel.remove()
    handles = [Patch(color=colour, label=direction) for direction, colour in COLOURS.items()]
    figure.legend(handles=handles, loc="outside upper center", ncols=len(handles), frameon=False)
    figure.supxlabel("Speed-up over PyTorch on NCHW. Bars are geometric means; dots are layers.", size=10)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=120)


def _draw_panel(panel: Any, title: str, cases: list[Record], suites: list[str]) -> None:
    for (suite, direction), group in summary.grouped(
        cases, lambda each: (each["suite"], each["pass"])
    ).items():
        level = suites.index(suite) + (PASSES.index(direction) - 1) * BAR_HEIGHT
        mean, ratios = summary.mean_of_suites(group, summary.speedup), list(map(summary.speedup, group))
        panel.barh(level, mean - 1, BAR_HEIGHT, left=1, color=COLOURS[direction])
        colours = ["#d62728" if ratio < 1 else "#222222" for ratio in ratios]
        panel.scatter(ratios, [level] * len(ratios), s=7, c=colours, linewidths=0, zorder=3)
    panel.use_sticky_edges = False
    panel.axvline(1, color="black", linewidth=0.8)
    panel.set_xscale("log", base=2)
    panel.xaxis.set_major_formatter(lambda ratio, _: f"{ratio:g}x")
    panel.tick_params(labelbottom=True)
    panel.set_yticks(range(len(suites)), suites)
    panel.set_ylim(len(suites) - 0.5, -0.5)
    panel.grid(axis="x", alpha=0.3)
    panel.set_axisbelow(True)
    panel.spines[["top", "right"]].set_visible(False)
    kinds = summary.grouped(cases, lambda each: "convolution" if each["op"] == "conv" else "pooling")
    means = (f"{kind} {summary.mean_of_suites(group, summary.speedup):.2f}x" for kind, group in kinds.items())
    panel.set_title(f"{title}\nmean of the suites: {', '.join(means)}", size=10)


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.chart", description=__doc__)
    parser.add_argument("results", nargs="+", type=Path, metavar="JSONL")
    parser.add_argument("--types", nargs="+", help="only these types")
    parser.add_argument(
        "--device", default="", metavar="TEXT", help='only devices so named, such as "2 threads"'
    )
    parser.add_argument(
        "--out", type=Path, metavar="IMAGE", help="draw the chart into this .svg or .png file"
    )
    options = parser.parse_args(arguments)
    try:
        stored = [
            record
            for path in options.results
            for record in records.load(path)
            if record["kind"] != "timing"
            or (options.device in record["device"] and record["type"] in (options.types or [record["type"]]))
        ]
        if not (tables := summary.markdown(stored)):
            raise ValueError("these files and options leave no results of the benchmark")
        if options.out:
            draw(stored, options.out)
    except (OSError, ValueError) as error:
        parser.exit(2, f"{parser.prog}: {error}\n")
    machines = (record for record in stored if record["kind"] == "machine")
    conditions = (f"{each['processor']}; Python {each['python']}; {each['packages']}." for each in machines)
    print(*dict.fromkeys(conditions), tables, sep="\n\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())
