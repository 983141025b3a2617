"""Times a training step of the LeNet example's networks in gpuconv.nn and in PyTorch, on the CPU."""

import argparse
import runpy
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

import gpuconv
from bench import ROOT, records
from gpuconv import nn
from gpuconv.benchmarking.cpu_timing import THOROUGH, time_in_turns

CLASSES = 10
RULE: dict[str, Any] = dict(lr=1e-4, momentum=0.9, weight_decay=5e-4)


class TorchSubsample2d(torch.nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight, self.bias = (torch.nn.Parameter(torch.zeros(channels)) for _ in range(2))

    def forward(self, x: Any) -> Any:
        sums = torch.nn.functional.avg_pool2d(x, 2, divisor_override=1)
        return torch.addcmul(self.bias[:, None, None], sums, self.weight[:, None, None])


def steps(network: Callable[..., Any], batch: int) -> dict[str, Callable[[], object]]:
    """The same step in both libraries, once their losses are seen to agree."""
    generator = np.random.default_rng(0)
    x, labels = (
        generator.standard_normal((batch, 1, 28, 28), np.float32),
        generator.integers(CLASSES, size=batch),
    )
    ours, theirs = (
        network(CLASSES),
        network(CLASSES, SimpleNamespace(**vars(torch.nn), Subsample2d=TorchSubsample2d)),
    )
    theirs.load_state_dict({name: torch.from_numpy(values) for name, values in ours.state_dict().items()})
    optimiser, peer = nn.SGD(ours.parameters(), **RULE), torch.optim.SGD(theirs.parameters(), **RULE)
    tensors = torch.from_numpy(x), torch.from_numpy(labels)

    def our_step() -> float:
        loss, gradient = nn.softmax_cross_entropy(ours(x), labels)
        ours.backward(gradient, needs_input=False)
        optimiser.step()
        return float(loss)

    def their_step() -> float:
        peer.zero_grad()
        loss = torch.nn.functional.cross_entropy(theirs(tensors[0]), tensors[1])
        loss.backward()
        peer.step()
        return loss.item()

    for model in ours, theirs:
        model.eval()  # the two libraries draw different dropout masks
    np.testing.assert_allclose([our_step(), our_step()], [their_step(), their_step()], rtol=1e-5)
    for model in ours, theirs:
        model.train()
    return {"gpuconv": our_step, "pytorch": their_step}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batches", type=int, nargs="+", default=[16, 64, 256])
    parser.add_argument("--out", type=Path, help="a JSON Lines file to add the results to")
    options = parser.parse_args()
    torch.set_num_threads(gpuconv.get_num_threads())
    results = [records.machine_record()]
    for name, network in runpy.run_path(str(ROOT / "examples/lenet_networks.py"))["NETWORKS"].items():
        for batch in options.batches:
            seconds = time_in_turns(steps(network, batch), THOROUGH)
            times = ", ".join(f"{library} {1e3 * value:.2f} ms" for library, value in seconds.items())
            print(f"{name:<8} batch {batch:<4} {seconds['pytorch'] / seconds['gpuconv']:.2f}x  ({times})")
            results.append({"kind": "training", "network": name, "batch": batch, "seconds": seconds})
    for record in results if options.out else ():
        records.append(options.out, record)


if __name__ == "__main__":
    main()
