"""What the report does, most important first."""

import itertools
import math
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from bench import ROOT, filters
from bench.cases import Case
from bench.gpu_report import jobs
from bench.gpu_report.exact import FORMS, GPU, exact_test
from bench.records import Record

SMOKE = ("versions", "launch", "forms", "capture")
NAMES = (
    *SMOKE,
    "tests",
    "sanitizer",
    "kernels",
    "bandwidth",
    "host",
    "benchmark",
    "start",
    "channels-last",
    "filters",
    "models",
    "compile",
)
TIMED_CASES = ("benchmark", "channels-last", "compile")
ALWAYS_AGAIN = ("versions", "kernels")  # a resumed run may be on another machine, with an empty cache

SANITIZED = (
    *(
        ("memcheck", f"{unit}:bfloat16:{direction}")
        for unit in ("wgmma", "mma", "depthwise")
        for direction in ("forward", "grad_weight")
    ),
    ("memcheck", "wgmma:float32:grad_input"),
    ("racecheck", "mma:bfloat16:forward"),
    ("racecheck", "fma:float64:grad_weight"),
    ("synccheck", "wgmma:float32:forward"),
)
MODEL_RUNS = tuple(
    itertools.product(
        ("resnet18", "mobilenet_v2", "unet"), ("training", "inference"), ("bfloat16", "float32-fast")
    )
)
REHEARSED_TESTS = ("tests/test_pool.py",)
_DOWNLOADS = "hf_hub_download"
_USES_A_GPU = re.compile(r"mark\.gpu|def \w+\([^)]*\b(device|backend|cuda_device)\b")


class Step(NamedTuple):
    name: str
    job: Callable[[str, Any], Record]
    items: dict[str, Any]  # the job's arguments, by the key of their records
    patience: float  # the seconds after which one item counts as hung
    seconds: float = math.inf  # the most that the step may take of a full run
    processes: int = 1  # at once; 1 wherever anything is timed


def make_steps(device: str, cases: Sequence[Case], cores: int) -> list[Step]:
    cases = _by_importance(cases if device == GPU else [_small(case) for case in cases])
    files = _gpu_test_files() if device == GPU else REHEARSED_TESTS
    sample = [case for case in cases if case.direction == "forward"][
        : 3 * len({case.row.suite for case in cases})
    ]
    once: dict[str, Any] = {"": None}
    steps = [
        Step("versions", jobs.versions, once, patience=45),
        Step("launch", jobs.launch, once, patience=30),
        Step("forms", exact_test, _named(FORMS), patience=35, seconds=60, processes=cores),
        Step("capture", jobs.first_benchmark, once, patience=60),
        Step("tests", jobs.tests, _named(files), patience=300, seconds=120, processes=max(1, cores // 3)),
        Step("sanitizer", jobs.sanitize, _joined(SANITIZED), patience=120, seconds=45, processes=cores),
        Step("kernels", jobs.compile_all, {"": (cases, cores)}, patience=400, seconds=120),
        Step("bandwidth", jobs.bandwidth, once, patience=45),
        Step("host", jobs.overheads, _named(("warm",)), patience=45),
        Step("benchmark", jobs.timing, _timed(cases, ()), patience=60),
        Step("start", jobs.overheads, _named(("first",)), patience=90),
        Step("channels-last", jobs.timing, _timed(cases, ("channels-last",)), patience=60),
        Step("filters", jobs.image_filter, _filter_cases(device), patience=60, seconds=40),
        Step("models", jobs.model, _joined(MODEL_RUNS), patience=180),
        Step("compile", jobs.timing, _timed(sample, ("compile",)), patience=120),
    ]
    assert tuple(step.name for step in steps) == NAMES
    if device == GPU:
        return steps
    return [step._replace(seconds=math.inf, patience=10 * step.patience) for step in steps]


def _named(keys: Sequence[str]) -> dict[str, Any]:
    return {key: key for key in keys}


def _joined(items: Sequence[tuple[str, ...]]) -> dict[str, Any]:
    return {" ".join(item): item for item in items}


def _timed(cases: Sequence[Case], peers: tuple[str, ...]) -> dict[str, Any]:
    return {f"{' '.join(str(case).split())} n={case.n}": (case, peers) for case in cases}


def _filter_cases(device: str) -> dict[str, Any]:
    cases = filters.cases() if device == GPU else filters.cases()[:1]
    return {" ".join(map(str, case)): case for case in cases}


def _gpu_test_files() -> list[str]:
    files = (path for path in sorted((ROOT / "tests").rglob("test_*.py"), key=lambda path: len(path.parts)))
    texts = {str(path.relative_to(ROOT)): path.read_text() for path in files}
    return [name for name, text in texts.items() if _USES_A_GPU.search(text) and _DOWNLOADS not in text]


def _by_importance(cases: Sequence[Case]) -> list[Case]:
    """The suites take turns, so that a run that is cut short has met every kind of layer."""
    rows = sorted({case.row for case in cases}, key=lambda row: row.suite)
    suites = (sorted(group) for _, group in itertools.groupby(rows, lambda row: row.suite))
    turns = {row: turn for suite in suites for turn, row in enumerate(suite)}
    return sorted(cases, key=lambda case: (turns[case.row], case.row.number))


def _small(case: Case) -> Case:
    """The same kind of layer, at a size for the emulator."""
    row = case.row
    groups, size = min(row.groups, 2), (max(row.r, row.s) - 1) * row.dilation + 3 * row.stride
    c, k = (groups * min(channels // row.groups, 16) for channels in (row.c, row.k))
    return case._replace(
        n=1, row=row._replace(c=c, k=k, groups=groups, h=min(row.h, size), w=min(row.w, size))
    )
