"""The launch layer and the safety net, on a mock driver."""

import re

import pytest

import gpuconv
from gpuconv.selection import programs, safety
from tests import reference
from tests.checks import assert_close
from tests.layers import operands

pytestmark = pytest.mark.emulator


@pytest.fixture
def mock(monkeypatch, request):
    from tests.cuda.mock_driver import MockDriver, MockPlace

    mock = MockDriver()
    monkeypatch.setattr("gpuconv.runtime.cuda.gpu.driver", mock)
    monkeypatch.setattr("gpuconv.runtime.cuda.gpu.assemble", mock.assemble)
    place = MockPlace(mock)
    # Verdicts are kept by the GPU's name, so each test has a model of its own.
    place.gpu._name += f" {request.getfixturevalue('tmp_path')} {id(mock)}"
    monkeypatch.setattr("gpuconv.arrays.locate.NUMPY", place)
    return mock


def convolve():
    x, w, _, geometry = operands("1x1")
    assert_close(gpuconv.conv2d(x, w, **geometry), reference.conv2d(x, w, **geometry), 3e-6)
    return gpuconv.explain(gpuconv.conv2d, x, w, **geometry)


def start_a_new_process():
    programs.forget_programs()
    safety._verdicts.clear()


def test_a_tensor_core_kernel_is_tried_once_and_then_trusted(mock):
    (step,) = convolve().steps
    assert any(launch.kernel.tensor_cores for launch in step.plan.launches)
    assert len(mock.launched) > len(step.plan.launches)
    start_a_new_process()
    mock.launched.clear()
    convolve()
    assert len(mock.launched) == len(step.plan.launches)
    assert not mock.contexts


def test_a_wrong_kernel_gives_way_to_the_next_candidate(mock):
    mock.sabotage = lambda ptx: re.sub(r"mma\.sync[^;]*;", "", ptx, count=1)
    for _ in range(2):
        with pytest.warns(gpuconv.KernelFallbackWarning, match="failed its trial on Mock GPU.*were wrong"):
            explanation = convolve()
        assert not any(launch.kernel.tensor_cores for launch in explanation.steps[0].plan.launches)
        assert "failed its trial" in str(explanation)
        start_a_new_process()


def test_a_kernel_that_would_wait_for_registers_is_never_launched(mock, monkeypatch):
    monkeypatch.setattr("gpuconv.runtime.cuda.gpu.would_hang", lambda kernel, _: kernel.tensor_cores)
    with pytest.warns(gpuconv.KernelFallbackWarning, match="too few to trade"):
        convolve()
    assert not any("mma.sync" in ptx for ptx in mock.launched)


def test_a_trial_is_not_started_inside_a_graph_capture(mock):
    mock.capturing = True
    with pytest.raises(RuntimeError, match="once before the capture"):
        convolve()
    assert not mock.launched


def test_a_refused_launch_raises_and_restores_the_context(mock):
    mock.cuLaunchKernel = lambda *_: (mock.CUresult.CUDA_ERROR_OUT_OF_MEMORY,)
    with pytest.raises(MemoryError, match="CUDA_ERROR_OUT_OF_MEMORY"):
        gpuconv.max_pool2d(operands("1x1")[0], 2)
    assert not mock.contexts
