"""Converted models among PyTorch's threads and processes."""

import copy
import datetime
import os
import subprocess
import sys

import pytest
import torch
from torch import distributed, nn
from torch.testing import assert_close
from torch.utils.data import DataLoader

import gpuconv
import gpuconv.torch as G
from bench import ROOT
from bench.overheads import source_environment
from gpuconv.runtime.cpu import device

RANKS, PATIENCE_SECONDS = 2, 300
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="uses fork, GNU OpenMP and the interface `lo`")


def model_and_images():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 32, 3), nn.Tanh(), nn.AvgPool2d(2), nn.Conv2d(32, 16, 3))
    return model, torch.randn(4, 3, 96, 96)


def train(model, x):
    optimiser = torch.optim.SGD(model.parameters(), 0.5)
    for _ in range(3):
        optimiser.zero_grad()
        model(x).square().mean().backward()
        optimiser.step()


def train_one_rank(rank, folder):
    patience = datetime.timedelta(seconds=PATIENCE_SECONDS)
    distributed.init_process_group("gloo", f"file://{folder}/meeting", patience, RANKS, rank)
    model, x = model_and_images()
    train(nn.parallel.DistributedDataParallel(G.convert(model)), x.chunk(RANKS)[rank])
    torch.save(model.state_dict(), f"{folder}/{rank}.pt")
    distributed.destroy_process_group()


@pytest.fixture
def two_threads(seeded_on_one_thread, restore_threads):
    torch.set_num_threads(2)
    gpuconv.set_num_threads(2)


@on_linux
def test_distributed_data_parallel(tmp_path):
    environment = source_environment(GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")
    commands = ([sys.executable, __file__, str(rank), tmp_path] for rank in range(RANKS))
    ranks = [subprocess.Popen(command, env=environment, cwd=ROOT) for command in commands]
    try:
        assert [rank.wait(PATIENCE_SECONDS) for rank in ranks] == [0] * RANKS
    finally:
        for rank in ranks:
            rank.kill()
    unconverted, x = model_and_images()
    train(unconverted, x)
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(RANKS))
    assert_close(first, second, rtol=0, atol=0)
    assert_close(first, unconverted.state_dict())


@on_linux
def test_data_loader_workers_forked_after_the_threads_have_run(two_threads):
    model, x = model_and_images()
    G.convert(model)

    def trained(images):
        twin = copy.deepcopy(model)
        G.conv2d(images[0], twin[0].weight).backward(torch.ones(32, 94, 94))
        return twin[0].weight.grad

    expected = [trained([image]) for image in x]
    options = dict(
        num_workers=2, collate_fn=trained, multiprocessing_context="fork", timeout=PATIENCE_SECONDS
    )
    assert_close(list(DataLoader(x, **options)), expected, rtol=0, atol=0)


@on_linux
def test_tensors_run_on_pytorchs_own_threads(two_threads, monkeypatch):
    x, w = torch.randn(4, 32, 40, 40), torch.randn(32, 32, 3, 3)
    expected = torch.from_numpy(gpuconv.conv2d(x.numpy(), w.numpy()))
    asked = []
    monkeypatch.setattr(device.CREW, "size", 1)
    monkeypatch.setattr(device.CREW, "grow", asked.append)
    assert torch.equal(G.conv2d(x, w), expected)
    assert not asked and "2 threads" in str(gpuconv.explain(G.conv2d, x, w))
    torch.set_num_threads(1)
    assert "1 thread)" in str(gpuconv.explain(G.conv2d, x, w))


@on_linux
def test_a_forked_child_does_not_wait_for_its_parents_team(two_threads):
    x, w = torch.randn(4, 32, 40, 40), torch.randn(32, 32, 3, 3)
    expected = G.conv2d(x, w).numpy()

    def child():
        os._exit(int((G.conv2d(x, w).numpy() != expected).any()))

    process = torch.multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(PATIENCE_SECONDS)
    assert process.exitcode == 0


if __name__ == "__main__":
    train_one_rank(int(sys.argv[1]), sys.argv[2])
