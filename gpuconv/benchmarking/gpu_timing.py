"""Times a call on a GPU: by replaying a CUDA graph over rotating buffers, and eagerly."""

import math
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch

from gpuconv.benchmarking.call import Arguments
from gpuconv.benchmarking.cpu_timing import Effort
from gpuconv.benchmarking.torch_shapes import Run

METHOD = "median of CUDA graph replays over rotating buffers larger than L2; eager is from a Python loop"

L2_MULTIPLE = 3
FEWEST_SETS, MOST_SETS = 2, 1024
ROUND_SHARE = 0.1  # device events need far shorter rounds than a host clock does
FEWEST_EAGER_CALLS, MOST_EAGER_CALLS = 2, 100


def replay_seconds(
    prepare: Callable[[Arguments], Run], tensors: Arguments, moved_bytes: int, effort: Effort
) -> float:
    """Of one call on the current GPU. `moved_bytes` is the size of its inputs and results."""
    l2_bytes = torch.cuda.get_device_properties(torch.cuda.current_device()).L2_cache_size
    sets = min(max(math.ceil(L2_MULTIPLE * l2_bytes / moved_bytes), FEWEST_SETS), MOST_SETS)
    torch.cuda.synchronize()
    # One stream for all, since autograd runs a gradient on the stream that its forward step had.
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with torch.cuda.stream(stream):
        runs = [prepare({name: tensor.clone() for name, tensor in tensors.items()}) for _ in range(sets)]
        runs[0]()  # compiles, and lets cuDNN choose
        with torch.cuda.graph(graph, stream=stream):
            _held = [run() for run in runs]  # while they live, no two results share memory
        once = _elapsed(graph, 1)
        replays = max(math.ceil(ROUND_SHARE * effort.round_seconds / once), 2)
        return statistics.median(_elapsed(graph, replays) for _ in range(effort.rounds)) / (replays * sets)


def eager_seconds(run: Run, gpu_seconds: float, effort: Effort) -> float:
    """Of one call among many: the larger of the host's time and the GPU's."""
    calls = math.ceil(ROUND_SHARE * effort.round_seconds / gpu_seconds)
    calls = min(max(calls, FEWEST_EAGER_CALLS), MOST_EAGER_CALLS)
    return loop_seconds(run, calls, effort.rounds, wait=True)


def loop_seconds(run: Run, calls: int, rounds: int, wait: bool) -> float:
    """Of one call in a loop, by the host's clock, with or without the wait for the GPU to finish."""
    run()
    seconds = []
    for _ in range(rounds):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            run()
        if wait:
            torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
    return min(seconds) / calls


def _elapsed(graph: Any, replays: int) -> float:
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    graph.replay()  # keeps the GPU busy while the timed ones are launched
    start.record()
    for _ in range(replays):
        graph.replay()
    end.record()
    end.synchronize()
    return 1e-3 * start.elapsed_time(end)
