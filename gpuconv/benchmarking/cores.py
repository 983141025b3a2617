"""Keeps a library's threads out of each other's way, and tells when they had to wait for a core."""

import contextlib
import os
import threading
import time
from collections.abc import Iterator
from pathlib import Path

NAP_SECONDS = 0.01  # at least one scheduler tick, at which other threads' time is counted
MOST_NAPS = 50

_THREADS = Path("/proc/self/task")  # only on Linux; elsewhere, threads stay where they are


def wait_for_idle_threads() -> None:
    """A library's workers spin for a while after its last call, on the cores that the next one needs."""
    for _ in range(MOST_NAPS):
        used = time.process_time()
        time.sleep(NAP_SECONDS)
        if time.process_time() - used < NAP_SECONDS / 5:
            return


@contextlib.contextmanager
def workers_apart() -> Iterator[None]:
    """Within the block, other threads wake on other cores than the caller's, where they then tend to stay.

    Linux may wake a worker on its caller's core and leave it there. With threads that spin, each call then
    takes whole time slices, however little work it has.
    """
    caller, allowed = threading.get_native_id(), {}
    for thread in _threads():
        with contextlib.suppress(ProcessLookupError):
            allowed[thread] = os.sched_getaffinity(thread)
    try:
        for thread, cores in allowed.items():
            own = {min(allowed[caller])}
            _allow(thread, own if thread == caller else cores - own or cores)
        yield
    finally:
        for thread in _threads():
            _allow(thread, allowed.get(thread, allowed[caller]))


def seconds_queued() -> float:
    """The time for which this process's threads have been ready to run but had no core."""
    nanoseconds = 0
    for thread in _threads():
        with contextlib.suppress(OSError):
            nanoseconds += int((_THREADS / str(thread) / "schedstat").read_text().split()[1])
    return 1e-9 * nanoseconds


def _threads() -> list[int]:
    return [int(path.name) for path in _THREADS.glob("*")]


def _allow(thread: int, cores: set[int]) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.sched_setaffinity(thread, cores)
