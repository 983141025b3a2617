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
def where(backend):
    """The device to put tensors on. The emulator takes CPU tensors while the test runs."""
    if backend.name == "gpu":
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):  # the default allows TF32
            yield "cuda"
    else:
        with backend.active():
            yield "cpu"
