"""How many threads a CPU call may use."""

import operator
import os

MAX_THREADS = 1024

_chosen: int | None = None


def set_num_threads(n: int) -> None:
    """Sets the number of threads that CPU calls may use, for the whole process. Results do not change."""
    global _chosen
    if isinstance(n, bool) or not hasattr(n, "__index__"):
        raise TypeError(f"n must be a whole number of threads, got {n!r}")
    if not 1 <= n <= MAX_THREADS:
        raise ValueError(f"n must be from 1 to {MAX_THREADS} threads, got {n!r}")
    _chosen = operator.index(n)


def get_num_threads() -> int:
    """The number of threads that CPU calls may use.

    By default, the cores that the process may run on at its first call, or OMP_NUM_THREADS if that is less.
    """
    global _chosen
    if _chosen is None:
        _chosen = _default()
    return _chosen


def _default() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    asked = int(outermost) if outermost.isdecimal() else 0
    return min(cores, asked or cores, MAX_THREADS)
