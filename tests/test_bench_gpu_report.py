"""The GPU report, rehearsed on the emulator, and its supervisor on jobs that go wrong."""

import importlib.util
import os
import signal
import time

import pytest

from bench import models, records
from bench.cases import GPU_TYPES, PASSES, cases_of
from bench.gpu_report import exact
from bench.gpu_report.__main__ import main
from bench.gpu_report.steps import Step, make_steps
from bench.gpu_report.supervisor import Supervisor
from bench.workloads import STANDARD, read_rows

needs_compiler = pytest.mark.skipif(not importlib.util.find_spec("numba_cuda"), reason="needs a CUDA extra")


def misbehave(device, how):
    if how == "raises":
        raise RuntimeError("illegal address")
    if how == "dies":
        os.kill(os.getpid(), signal.SIGKILL)
    if how == "hangs":
        time.sleep(600)
    return {}


def run_step(folder, items, patience=300):
    supervisor = Supervisor(folder, "sm_90", time.monotonic() + 600)
    step = Step("planted", misbehave, items, patience)
    supervisor.run(step)
    return {key: record.get("failure") for key, record in supervisor.latest(step).items()}


def test_it_outlives_faults_and_then_redoes_only_those(tmp_path):
    assert run_step(tmp_path, dict(a="works", b="raises", c="works", d="dies", e="works")) == dict(
        a=None, b="RuntimeError: illegal address", c=None, d="its process ended with status -9", e=None
    )
    assert not any(run_step(tmp_path, dict.fromkeys("abcdef", "works")).values())
    assert "".join(record["key"] for record in records.load(tmp_path / "results.jsonl")) == "abcde" + "fbd"
    assert "illegal address" in (tmp_path / "log.txt").read_text()


def test_a_hung_item_is_ended(tmp_path):
    assert run_step(tmp_path, dict(a="hangs"), patience=1) == dict(a="no result within 1 s")


def test_every_suite_is_timed_before_any_has_a_second_row():
    cases = cases_of(read_rows(STANDARD), PASSES, GPU_TYPES, on_gpu=True)
    steps = {step.name: step for step in make_steps("cuda", cases, 16)}
    timed = [case for case, _ in steps["benchmark"].items.values()]
    assert sorted(timed) == sorted(cases)
    assert len({row.suite for row in list(dict.fromkeys(case.row for case in timed))[:7]}) == 7
    assert "tests/test_conv.py" in steps["tests"].items
    for name, mode, type in steps["models"].items.values():
        assert name in models.MODELS and mode in models.MODES and type in models.TOLERANCES


@needs_compiler
@pytest.mark.emulator
def test_an_exact_test_names_its_instructions_and_can_fail(monkeypatch):
    record = exact.exact_test("sm_90", "wgmma:bfloat16:forward")
    assert "failure" not in record and any(
        name.startswith("wgmma.mma_async") for name in record["instructions"]
    )
    monkeypatch.setattr(exact, "run_plan", lambda *args, real=exact.run_plan: [y + y for y in real(*args)])
    assert "were wrong" in exact.exact_test("sm_90", "wgmma:bfloat16:forward")["failure"]


@needs_compiler
@pytest.mark.emulator
def test_a_rehearsal_records_no_speed(tmp_path):
    options = "--emulate sm_80 --jobs 1 --only launch host benchmark --rows 50 --types float32 --out"
    assert main([*options.split(), str(tmp_path)]) == 0
    stored = records.load(tmp_path / "results.jsonl")
    assert [record["errors"]["gpuconv"] < 3e-6 for record in stored if record["kind"] == "timing"] == [
        True
    ] * 2
    assert "seconds" not in (tmp_path / "results.jsonl").read_text()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["log.txt", "results.jsonl"]
