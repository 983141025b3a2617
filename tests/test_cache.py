"""The disk cache, tuning, and what a new process loads."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import gpuconv
from gpuconv.runtime import cache
from gpuconv.runtime.cpu.device import CpuDevice
from gpuconv.selection import programs
from tests.checks import assert_same_bits, normal

ROOT = Path(__file__).parents[1]
FIRST_CALL = """
import sys, numpy, gpuconv
print(gpuconv.activation_backward(numpy.ones(3), numpy.array([-1.0, 0.5, 2.0]), "relu"))
print(*(name for name in ("numba", "cupy", "torch") if name in sys.modules))
"""
COMPILED, CACHED = "[0. 1. 1.]\nnumba\n", "[0. 1. 1.]\n\n"


def start(folder):
    paths = os.pathsep.join([str(ROOT), str(ROOT / "kernels")])
    environment = os.environ | {"GPUCONV_CACHE_DIR": str(folder), "PYTHONPATH": paths}
    return subprocess.Popen(
        [sys.executable, "-c", FIRST_CALL], env=environment, stdout=subprocess.PIPE, text=True
    )


def test_processes_share_a_cache_and_damage_costs_only_a_compile(tmp_path):
    assert {process.communicate()[0] for process in [start(tmp_path), start(tmp_path)]} <= {COMPILED, CACHED}
    assert start(tmp_path).communicate()[0] == CACHED
    for entry in tmp_path.iterdir():
        entry.write_bytes(entry.read_bytes()[:-9])
    assert start(tmp_path).communicate()[0] == COMPILED
    assert start(tmp_path).communicate()[0] == CACHED


def test_an_unwritable_cache_still_gives_results(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("GPUCONV_CACHE_DIR", str(tmp_path / "file" / "cache"))
    assert [cache.cached("key", lambda value=value: value) for value in (b"1", b"2")] == [b"1", b"2"]


def test_an_edit_to_an_imported_module_changes_the_key(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_KERNELS", tmp_path)
    monkeypatch.setattr(cache, "_read_module", cache._read_module.__wrapped__)
    (tmp_path / "body.py").write_text("from gpuconv_kernels.middle import helper")
    (tmp_path / "middle.py").write_text("from gpuconv_kernels import leaf")
    digests = set()
    for text in "size = 1", "size = 2":
        (tmp_path / "leaf.py").write_text(text)
        digests.add(cache.source_digest.__wrapped__("gpuconv_kernels.body"))
    assert len(digests) == 2


def test_a_tuned_winner_is_kept_and_gives_the_same_bits(monkeypatch, tmp_path):
    x, w = normal((3, 48, 19, 23)), normal((56, 48, 3, 3))
    expected = gpuconv.conv2d(x, w)
    (default,) = gpuconv.explain(gpuconv.conv2d, x, w).steps
    timed = []

    def each_faster_than_the_last(self, program, addresses, host):
        timed.append(program(addresses, host))
        return 1 / len(timed)

    monkeypatch.setattr(CpuDevice, "time", each_faster_than_the_last)
    monkeypatch.setattr(
        "gpuconv.selection.tuning._key", lambda *parts: f"{tmp_path} {os.getpid()} {parts[1]}"
    )
    with gpuconv.tune():
        assert_same_bits(gpuconv.conv2d(x, w), expected)
    programs.forget_programs()
    (tuned,) = gpuconv.explain(gpuconv.conv2d, x, w).steps
    assert tuned.tuned and not default.tuned and tuned.plan != default.plan
    candidates = len(timed)
    with gpuconv.tune():
        assert_same_bits(gpuconv.conv2d(x, w), expected)
    assert len(timed) == candidates


def test_the_number_of_remembered_programs_is_bounded(monkeypatch):
    monkeypatch.setattr(programs, "REMEMBERED_PROGRAMS", 8)
    programs.forget_programs()
    for size in range(1, 30):
        gpuconv.activation_backward(np.ones(size), np.ones(size), "relu")
    assert len(programs._programs) <= 8


def test_explain_neither_runs_nor_writes(backend, monkeypatch):
    monkeypatch.setattr("gpuconv.dispatch.program_for", lambda *_: pytest.fail("a kernel was loaded"))
    x, out = backend.put(normal((1, 2, 8, 16)))[..., ::2], backend.put(np.zeros((1, 2, 4, 4), "float32"))
    text = str(backend.explain(gpuconv.max_pool2d, x, 2, out=out))
    assert "max pooling, forward, float32: x (1, 2, 8, 8) -> y (1, 2, 4, 4)" in text
    assert "copy      x" in text and "kernel" in text
    assert not out.any()
