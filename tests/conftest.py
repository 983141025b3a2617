import importlib.util
import os

import hypothesis
import pytest

import gpuconv
from tests.checks import Device

EMULATED = ("sm_80", "sm_90")
CAN_COMPILE_CUDA = importlib.util.find_spec("numba_cuda") is not None

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("emulator") and not CAN_COMPILE_CUDA:
        pytest.skip("compiling CUDA kernels needs the cuda12 or cuda13 extra")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and os.environ.get("CI") and item.get_closest_marker("emulator"):
        report.outcome, report.longrepr = "failed", f"CI may not skip an emulator test: {report.longrepr}"
    return report


@pytest.fixture
def restore_threads():
    threads = gpuconv.get_num_threads()
    yield
    gpuconv.set_num_threads(threads)


def _marked(*names):
    marks = {"gpu": pytest.mark.gpu} | dict.fromkeys(EMULATED, pytest.mark.emulator)
    present = (name for name in names if name != "gpu" or gpuconv.gpu_available())
    return [pytest.param(name, marks=marks.get(name, ())) for name in present]


@pytest.fixture(scope="session", params=_marked("cpu", *EMULATED, "gpu"))
def device(request):
    """Every device: for tests whose kernels differ between architectures."""
    return Device(request.param)


@pytest.fixture(scope="session", params=_marked("cpu", "sm_80", "gpu"))
def backend(request):
    """One device of each kind: for tests whose kernels are the same on all architectures."""
    return Device(request.param)


@pytest.fixture(scope="session", params=_marked(*EMULATED, "gpu"))
def cuda_device(request):
    return Device(request.param)
