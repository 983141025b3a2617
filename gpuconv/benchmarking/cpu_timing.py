"""Times libraries in turns on a CPU, so that none pays for another's threads or for fresh pages."""

import contextlib
import ctypes
import itertools
import platform
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

METHOD = "best median of alternating rounds; each starts once all threads sleep"
RECYCLES_MEMORY = platform.libc_ver()[0] == "glibc"

NAP_SECONDS = 0.01  # at least one scheduler tick, at which other threads' time is counted
MOST_NAPS = 50
FEWEST_CALLS = 3
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4  # of malloc.h


class Effort(NamedTuple):
    rounds: int
    round_seconds: float


THOROUGH, QUICK = Effort(5, 0.03), Effort(2, 0.005)


def time_in_turns(runs: Mapping[str, Callable[[], object]], effort: Effort) -> dict[str, float]:
    """The seconds of one call of each."""
    medians: dict[str, list[float]] = {name: [] for name in runs}
    with recycled_memory():
        for _ in range(effort.rounds):
            for name, run in runs.items():
                _wait_for_idle_threads()
                medians[name].append(_median_seconds(run, effort.round_seconds))
    return {name: min(seconds) for name, seconds in medians.items()}


@contextlib.contextmanager
def recycled_memory() -> Iterator[None]:
    """Has glibc reuse freed memory.

    It would map each large result afresh, and the page faults cost PyTorch more than NumPy, which asks for
    huge pages. Afterwards the thresholds are those at which glibc's own adjustment ends.
    """
    if not RECYCLES_MEMORY:
        yield
        return
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_MMAP_MAX, 0)
    mallopt(_TRIM_THRESHOLD, -1)
    try:
        yield
    finally:
        mallopt(_MMAP_MAX, 65536)
        mallopt(_MMAP_THRESHOLD, 32 << 20)
        mallopt(_TRIM_THRESHOLD, 64 << 20)


def _wait_for_idle_threads() -> None:
    """A library's workers spin for a while after its last call, on the cores that the next one needs."""
    for _ in range(MOST_NAPS):
        used = time.process_time()
        time.sleep(NAP_SECONDS)
        if time.process_time() - used < NAP_SECONDS / 5:
            return


def _median_seconds(run: Callable[[], object], budget: float) -> float:
    run()  # wakes the library's threads and fills the caches
    marks = [time.perf_counter()]
    while len(marks) <= FEWEST_CALLS or marks[-1] - marks[0] < budget:
        run()
        marks.append(time.perf_counter())
    return statistics.median(end - start for start, end in itertools.pairwise(marks))
