import pytest
import torch


@pytest.fixture(autouse=True)
def seeded_on_one_thread():
    """OpenMP's threads wait for each other by spinning, which crawls when tests run side by side."""
    threads = torch.get_num_threads()
    torch.manual_seed(0)
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def where(backend, monkeypatch):
    """The device to put tensors on. The emulator takes CPU tensors while the test runs."""
    monkeypatch.setattr(torch.backends.cudnn.conv, "fp32_precision", "ieee")  # the default allows TF32
    with backend.active():
        yield "cuda" if backend.name == "gpu" else "cpu"
