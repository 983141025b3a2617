"""Finds shared-memory accesses that no synchronisation orders, whatever order the warps happened to run in.

Time advances at each synchronisation. Every warp has a vector clock: for each agent (a warp of its block, or
an mbarrier that completes copies), the time up to which that agent's accesses are known to be over. Each
cell of shared memory keeps a stamp of its last write, and of the last read by each warp.
"""

import numpy as np
from numba import njit

from gpuconv.emulator.errors import Fault

# A clock's second row covers only the writes that a proxy fence has also made visible to wgmma.
ORDERED, FENCED = 0, 1
IN_FLIGHT = 2**25 - 1  # the time of an asynchronous access that nothing has waited for

# How memory is read: by one thread, by a warp as one (ldmatrix), or through the asynchronous proxy.
BY_THREAD, BY_WARP, BY_PROXY = range(3)

# Read stamp:   time << 6 | lane
# Write stamp:  time << 16 | needs a proxy fence << 15 | agent << 6 | lane
_SEVERAL_LANES, _WHOLE_WARP = 32, 33
_UNFENCED = 1 << 15

_UNWRITTEN, _COPY_PENDING, _AFTER_WRITE, _NO_FENCE, _READ_PENDING, _AFTER_READ = range(6)
_REASONS = (
    "which nothing has written",
    "before the wait for the asynchronous copy by {}",
    "written by {} with no barrier in between",
    "written by {} with no fence.proxy.async in between",
    "while an asynchronous read by {} is in flight",
    "read by {} with no barrier in between",
)

_STATE_AND_ACCESSES = "i8[:, ::1], i4[:, ::1], i4[:, :, ::1], i8[::1], u8[::1]"


@njit(f"({_STATE_AND_ACCESSES}, i8, i8, i8, i8)", cache=True)
def _read(
    writes: np.ndarray,
    reads: np.ndarray,
    clocks: np.ndarray,
    lanes: np.ndarray,
    addresses: np.ndarray,
    size: int,
    shift: int,
    time: int,
    manner: int,
) -> tuple[int, int, int]:
    """Checks reads, and stamps them unless `time` is 0.

    Returns the first bad one (or -1), why it is bad, and the other party.
    """
    warps = len(reads) // len(writes)
    warp = block = own = -1
    for i in range(lanes.size):
        if lanes[i] >> 5 != warp:
            warp = lanes[i] >> 5
            block, own = warp // warps, warp % warps
        lane = lanes[i] & 31 if manner == BY_THREAD else _WHOLE_WARP
        first, checked = np.int64(addresses[i]) >> shift, -1
        for cell in range(first, first + (size >> shift)):
            stamp = writes[block, cell]
            if stamp != checked:
                checked, written, writer = stamp, stamp >> 16, stamp & (_UNFENCED - 1)
                if stamp == 0:
                    return i, _UNWRITTEN, 0
                if written == IN_FLIGHT:
                    return i, _COPY_PENDING, writer
                if written > clocks[warp, ORDERED, writer >> 6] and writer != own << 6 | lane:
                    return i, _AFTER_WRITE, writer
                if manner == BY_PROXY and stamp & _UNFENCED and written > clocks[warp, FENCED, writer >> 6]:
                    return i, _NO_FENCE, writer
            before = reads[warp, cell]
            if time and before >> 6 != IN_FLIGHT:
                shared = manner == BY_THREAD and before >> 6 > clocks[warp, ORDERED, own]
                shared = shared and before & 63 != lane and before & 63 != _WHOLE_WARP
                reads[warp, cell] = time << 6 | (_SEVERAL_LANES if shared else lane)
    return -1, 0, 0


@njit(f"({_STATE_AND_ACCESSES}, b1[::1], i8, i8, i8)", cache=True)
def _write(
    writes: np.ndarray,
    reads: np.ndarray,
    clocks: np.ndarray,
    lanes: np.ndarray,
    addresses: np.ndarray,
    changed: np.ndarray,
    size: int,
    shift: int,
    mark: int,
) -> tuple[int, int, int]:
    """As `_read`, for writes. Threads may race to write the same value."""
    warps = len(reads) // len(writes)
    warp = block = own = -1
    for i in range(lanes.size):
        if lanes[i] >> 5 != warp:
            warp = lanes[i] >> 5
            block, own = warp // warps, warp % warps
        me = own << 6 | lanes[i] & 31
        first = np.int64(addresses[i]) >> shift
        for cell in range(first, first + (size >> shift)):
            written, writer = writes[block, cell] >> 16, writes[block, cell] & (_UNFENCED - 1)
            if changed[i] and written == IN_FLIGHT:
                return i, _COPY_PENDING, writer
            if changed[i] and written > clocks[warp, ORDERED, writer >> 6] and writer != me:
                return i, _AFTER_WRITE, writer
            writes[block, cell] = mark | me
            for other in range(warps):
                stamp = reads[block * warps + other, cell]
                if stamp >> 6 > clocks[warp, ORDERED, other]:
                    reader = other << 6 | stamp & 63
                    if stamp >> 6 == IN_FLIGHT:
                        return i, _READ_PENDING, reader
                    if reader != me and reader != own << 6 | _WHOLE_WARP:
                        return i, _AFTER_READ, reader
    return -1, 0, 0


class RaceDetector:
    """The clocks and stamps of one batch of blocks. `cell_bytes` is the size of the smallest access."""

    def __init__(self, blocks: int, warps: int, mbarriers: int, shared_end: int, cell_bytes: int) -> None:
        self.now = 1
        self.warps = warps
        self.clocks = np.zeros((blocks * warps, 2, warps + mbarriers), np.int32)
        self._shift = cell_bytes.bit_length() - 1
        cells = (shared_end + -shared_end % 16) >> self._shift
        self._writes = np.zeros((blocks, cells), np.int64)
        self._reads = np.zeros((blocks * warps, cells), np.int32)
        self._state = self._writes, self._reads, self.clocks

    def read(self, lanes: np.ndarray, addresses: np.ndarray, size: int, manner: int) -> None:
        time = IN_FLIGHT if manner == BY_PROXY else self.now
        verdict = _read(*self._state, lanes, addresses, size, self._shift, time, manner)
        if verdict[0] >= 0:
            raise self._fault("read", lanes, addresses, *verdict)

    def check_visible(self, lanes: np.ndarray, addresses: np.ndarray, size: int) -> None:
        """Faults unless the last write is ordered before this access, which leaves no stamp of its own."""
        verdict = _read(*self._state, lanes, addresses, size, self._shift, 0, BY_THREAD)
        if verdict[0] >= 0:
            raise self._fault("use", lanes, addresses, *verdict)

    def write(
        self, lanes: np.ndarray, addresses: np.ndarray, size: int, changed: np.ndarray, in_flight: bool
    ) -> None:
        mark = IN_FLIGHT << 16 if in_flight else self.now << 16 | _UNFENCED
        verdict = _write(*self._state, lanes, addresses, changed, size, self._shift, mark)
        if verdict[0] >= 0:
            raise self._fault("write", lanes, addresses, *verdict)

    def finish_writes(
        self, lanes: np.ndarray, addresses: np.ndarray, size: int, agent: int | None = None
    ) -> None:
        """Asynchronous copies land now: for their own threads, or for whoever waits on mbarrier `agent`."""
        block, warp = np.divmod(lanes >> 5, self.warps)
        writer = warp << 6 | lanes & 31 if agent is None else np.full_like(lanes, agent << 6)
        self._stamp(self._writes, block, addresses, size, (self.now << 16 | writer)[:, None])

    def restamp_reads(self, lanes: np.ndarray, addresses: np.ndarray, size: int, time: int) -> None:
        self._stamp(self._reads, lanes >> 5, addresses, size, time << 6 | _WHOLE_WARP)

    def release(self, warps: np.ndarray) -> np.ndarray:
        """The clocks that these warps hand to a barrier: all they know, and all they have done."""
        clocks = self.clocks[warps]
        clocks[np.arange(warps.size), ORDERED, warps % self.warps] = self.now
        self.now += 1
        return clocks

    def acquire(self, warps: np.ndarray, clocks: np.ndarray) -> None:
        self.clocks[warps] = np.maximum(self.clocks[warps], clocks)

    def fence_proxy(self, warps: np.ndarray) -> None:
        self.clocks[warps, FENCED] = self.release(warps).max(axis=1)

    def _stamp(
        self, table: np.ndarray, rows: np.ndarray, addresses: np.ndarray, size: int, stamps: np.ndarray | int
    ) -> None:
        table.reshape(len(table), -1, size >> self._shift)[rows, addresses.view(np.int64) // size] = stamps

    def _fault(
        self, verb: str, lanes: np.ndarray, addresses: np.ndarray, index: int, reason: int, other: int
    ) -> Fault:
        agent, lane = divmod(other, 64)
        party = f"thread {agent * 32 + lane}" if lane < 32 else f"warp {agent}"
        if agent >= self.warps:
            reason, party = _COPY_PENDING, "way of an mbarrier"
        why = _REASONS[reason].format(party)
        return Fault(f"{verb} of shared address {addresses[index]:#x} {why}", lanes[index])
