import pytest
import torch


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def where(backend):
    """The device to put tensors on. The emulator takes CPU tensors while the test runs."""
    with backend.active():
        yield "cuda" if backend.name == "gpu" else "cpu"
