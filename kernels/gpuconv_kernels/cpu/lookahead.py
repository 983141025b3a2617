"""A queue of cache lines that the register tile prefetches while it multiplies.

Copies between tiles would otherwise wait for memory, and a CPU drops most of a long burst of prefetches.
A queue is a pointer to int64: the three words below, and then the addresses.
"""

from gpuconv_kernels.cpu.helpers import inline
from gpuconv_kernels.cpu.memory import (
    Pointer,
    address_of,
    lanes_of,
    load_first,
    point_at,
    pointer_to,
    prefetch,
    prefetch_to_write,
    store,
)
from gpuconv_kernels.cpu.specs.staging import LINE_BYTES, QUEUE_HEADER, QUEUE_LANES, Lookahead
from gpuconv_kernels.cpu.vector import divide, lane_numbers, vector_of
from gpuconv_kernels.formats import INT32, INT64

_NEXT, _END, _GAP = range(3)
_NEVER = 1 << 30
_BURST = 4  # lines at a time; a queue needs room to read this many past its end
_TO_WRITE = 1  # set in an address

as_queue = pointer_to(INT64, QUEUE_LANES)
_as_offsets, _as_addresses = pointer_to(INT32, QUEUE_LANES), vector_of(INT64, QUEUE_LANES)


@inline
def clear(queue: Pointer) -> None:
    queue[_NEXT] = queue[_END] = QUEUE_HEADER


@inline
def ask(queue: Pointer, lookahead: Lookahead, corner: Pointer, turn: int) -> None:
    """Adds one turn's share of the lines."""
    lines, end = _as_offsets(lookahead.lines) + turn * lookahead.share, queue[_END]
    count = max(0, min(lookahead.share, lookahead.total - turn * lookahead.share))
    for index in range(0, count, lanes_of(queue)):
        store(queue, end + index, _as_addresses(load_first(lines, index, count - index)) + address_of(corner))
    queue[_END] = end + (count + _BURST - 1 & -_BURST)


@inline
def to_write(pointer: Pointer) -> Pointer:
    """Marks a pointer for the queue: its lines should be taken away from other cores."""
    return point_at(address_of(pointer) | _TO_WRITE, pointer)


@inline
def pace(queue: Pointer, steps: int) -> None:
    """Spreads the lines over most of the steps that the coming tiles will take."""
    queue[_GAP] = max(1, divide(steps * _BURST * 7 // 8, queue[_END] - QUEUE_HEADER + 1)[0])


@inline
def prefetch_next(queue: Pointer) -> int:
    """Returns the steps until the next lines are due."""
    index = queue[_NEXT]
    if index >= queue[_END]:
        return _NEVER
    if queue[index] & _TO_WRITE:
        for line in range(_BURST):
            prefetch_to_write(as_queue(queue[index + line]), 0)
    else:
        for line in range(_BURST):
            prefetch(as_queue(queue[index + line]), 0, 2)
    queue[_NEXT] = index + _BURST
    return queue[_GAP]


@inline
def ask_run(queue: Pointer, start: Pointer, count: int) -> None:
    """Adds the lines that hold some consecutive elements."""
    first, end = address_of(start) & (-LINE_BYTES | _TO_WRITE), queue[_END]
    lines = divide(address_of(start + count) - first + LINE_BYTES - 1, LINE_BYTES)[0]
    addresses = lane_numbers(_as_addresses(0)) * LINE_BYTES + first
    for index in range(0, lines, QUEUE_LANES):
        store(queue, end + index, addresses + index * LINE_BYTES)
    queue[_END] = end + lines
