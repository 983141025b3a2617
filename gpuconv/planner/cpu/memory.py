"""Constant tables, and the division of a thread's scratch memory."""

import math

import numpy as np

from gpuconv.planner.plan import ceil_div, round_up
from gpuconv_kernels.cpu.specs.staging import LINE_BYTES, QUEUE_HEADER, QUEUE_LANES, SCRATCH_START, Lookahead
from gpuconv_kernels.formats import INT64, Format

_GAP_BYTES = 256 << 10


def table(values: object) -> bytes:
    return np.asarray(values).astype(np.int32).tobytes()


def odd_vectors(count: int, lanes: int) -> int:
    """Room for some elements and a vector of slack. An odd pitch spreads rows over the cache's sets."""
    return (ceil_div(count, lanes) + 1 | 1) * lanes


class Scratch:
    """Hands out offsets in bytes."""

    def __init__(self) -> None:
        self.nbytes = SCRATCH_START

    @property
    def with_gap(self) -> int:
        """Hardware prefetchers run on past the end, and would take lines from the next thread's memory."""
        return self.nbytes + _GAP_BYTES

    def take(self, format: Format, *shape: int) -> int:
        offset = self.nbytes
        self.nbytes += round_up(math.prod(shape) * format.itemsize, LINE_BYTES)
        return offset

    def take_queue(self, *lookaheads: Lookahead) -> int:
        return self.take(INT64, QUEUE_HEADER + sum(each.share + QUEUE_LANES for each in lookaheads))
