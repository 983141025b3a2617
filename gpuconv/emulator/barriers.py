"""The state of named barriers, mbarriers and groups of asynchronous operations, for a batch of blocks."""

from typing import NamedTuple

import numpy as np

from gpuconv.emulator.errors import Fault
from gpuconv.emulator.races import ORDERED, RaceDetector

NAMED_BARRIERS = 16
MAX_MBARRIERS = 64
_EVERY_THREAD = 0


def by_warp(mask: np.ndarray) -> np.ndarray:
    """Which warps have a lane in the mask."""
    return np.packbits(mask).view(np.uint32) != 0


class NamedBarriers:
    """The barriers of `bar.sync` and `bar.arrive`, which count whole warps."""

    def __init__(self, races: RaceDetector, blocks: int) -> None:
        self._races = races
        self._arrived = np.zeros((blocks * NAMED_BARRIERS, races.warps), bool)
        self._expected = np.zeros(len(self._arrived), np.int64)
        self._clocks = np.zeros((len(self._arrived), *races.clocks.shape[1:]), np.int32)
        self._waiting_at = np.full(len(races.clocks), -1)
        self._released = np.zeros(len(races.clocks), bool)

    def arrive(self, warps: np.ndarray, names: np.ndarray, threads: np.ndarray, wait: bool) -> None:
        """Counts the warps that are not already waiting. A thread count of 0 means the whole block."""
        new = (self._waiting_at[warps] < 0) & ~self._released[warps]
        if not new.any():
            return
        warps, names, threads = warps[new], names[new], threads[new]
        if names.max() >= NAMED_BARRIERS or (threads % 32).any():
            raise Fault("barriers are numbered 0 to 15, and count threads in multiples of 32")
        barriers = warps // self._races.warps * NAMED_BARRIERS + names
        expected = np.where(threads == self._races.warps * 32, _EVERY_THREAD, threads // 32)
        if (clash := self._arrived[barriers].any(axis=1) & (self._expected[barriers] != expected)).any():
            raise Fault("warps meet at one barrier with different thread counts", warps[clash][0] * 32)
        self._expected[barriers] = expected
        if (again := self._arrived[barriers, warps % self._races.warps]).any():
            raise Fault("the warp arrives again before the barrier has opened", warps[again][0] * 32)
        self._arrived[barriers, warps % self._races.warps] = True
        if (excess := (self._arrived[barriers].sum(axis=1) > expected) & (expected != _EVERY_THREAD)).any():
            raise Fault("more threads arrive than the barrier expects", warps[excess][0] * 32)
        np.maximum.at(self._clocks, barriers, self._races.release(warps))
        if wait:
            self._waiting_at[warps] = barriers

    def open(self, alive: np.ndarray) -> None:
        """Opens the barriers that are full. A barrier for the whole block does not wait for exited warps."""
        exited = ~by_warp(alive).reshape(-1, self._races.warps).repeat(NAMED_BARRIERS, axis=0)
        everyone = self._expected == _EVERY_THREAD
        excused = exited & ~self._arrived & everyone[:, None]
        needed = np.where(everyone, self._races.warps, self._expected)
        full = self._arrived.any(axis=1) & ((self._arrived | excused).sum(axis=1) == needed)
        if not full.any():
            return
        warps = np.flatnonzero((self._waiting_at >= 0) & full[self._waiting_at])
        clocks = self._clocks[self._waiting_at[warps]]
        clocks[:, ORDERED, : self._races.warps][excused[self._waiting_at[warps]]] = self._races.now
        self._races.acquire(warps, clocks)
        self._races.now += 1
        self._waiting_at[warps], self._released[warps] = -1, True
        self._arrived[full], self._clocks[full] = False, 0

    def leave(self, warps: np.ndarray) -> np.ndarray:
        """Which of these waiting warps may go on."""
        released = self._released[warps]
        self._released[warps] = False
        return released


class MBarrier:
    """The mbarrier at one shared address, in every block of the batch."""

    def __init__(self, races: RaceDetector, blocks: int, agent: int) -> None:
        self._races, self.agent = races, agent
        self.expected, self.pending, self.bytes_due, self.phase = np.zeros((4, blocks), np.int64)
        self._gathering, self._completed = np.zeros((2, blocks, *races.clocks.shape[1:]), np.int32)

    def blocks(self, lanes: np.ndarray) -> np.ndarray:
        return lanes // (32 * self._races.warps)

    def initialize(self, lanes: np.ndarray, count: np.ndarray) -> None:
        blocks = self.blocks(lanes)
        self.expected[blocks] = self.pending[blocks] = count
        self.bytes_due[blocks] = self.phase[blocks] = 0

    def expect(self, lanes: np.ndarray, nbytes: np.ndarray) -> None:
        np.add.at(self.bytes_due, self.blocks(lanes), nbytes)

    def arrive(self, lanes: np.ndarray, count: np.ndarray | int) -> None:
        warps = np.unique(lanes >> 5)
        np.maximum.at(self._gathering, warps // self._races.warps, self._races.release(warps))
        self._count_down(lanes, count)

    def complete_copies(self, lanes: np.ndarray, nbytes: np.ndarray | int, arrivals: int) -> None:
        """The copies stamped with this barrier's agent have landed."""
        self._gathering[self.blocks(lanes), ORDERED, self.agent] = self._races.now
        self._races.now += 1
        np.subtract.at(self.bytes_due, self.blocks(lanes), nbytes)
        self._count_down(lanes, arrivals)

    def wait(self, lanes: np.ndarray, parity: np.ndarray) -> np.ndarray:
        """Which lanes find that the phase of this parity is over."""
        over = (self.phase[self.blocks(lanes)] ^ parity) & 1 == 1
        warps = np.unique(lanes[over] >> 5)
        self._races.acquire(warps, self._completed[warps // self._races.warps])
        return over

    def _count_down(self, lanes: np.ndarray, count: np.ndarray | int) -> None:
        blocks = self.blocks(lanes)
        np.subtract.at(self.pending, blocks, count)
        if (excess := self.pending[blocks] < 0).any():
            raise Fault("more arrivals than the mbarrier's phase expects", lanes[excess][0])
        done = blocks[(self.pending[blocks] == 0) & (self.bytes_due[blocks] == 0)]
        self.phase[done] += 1
        self.pending[done] = self.expected[done]
        self._completed[done] = self._gathering[done]


class Accesses(NamedTuple):
    """Shared-memory accesses in flight, each with the number of its lane's commit group."""

    lanes: np.ndarray
    addresses: np.ndarray
    groups: np.ndarray
    size: int

    def where(self, chosen: np.ndarray) -> "Accesses":
        return Accesses(self.lanes[chosen], self.addresses[chosen], self.groups[chosen], self.size)


class CommitGroups:
    """The commit and wait counters of one kind of asynchronous operation."""

    def __init__(self, lanes: int) -> None:
        self.committed, self.finished = np.zeros((2, lanes), np.int64)
        self.in_flight: list[Accesses] = []

    def issue(self, lanes: np.ndarray, addresses: np.ndarray, size: int) -> None:
        self.in_flight.append(Accesses(lanes, addresses, self.committed[lanes], size))

    def commit(self, lanes: np.ndarray) -> None:
        self.committed[lanes] += 1

    def wait(self, lanes: np.ndarray, keep: int) -> list[Accesses]:
        """Finishes all but the newest `keep` groups of these lanes, and returns their accesses."""
        self.finished[lanes] = np.maximum(self.finished[lanes], self.committed[lanes] - keep)
        return self._remove([entry.groups < self.finished[entry.lanes] for entry in self.in_flight])

    def hand_over(self, mask: np.ndarray) -> list[Accesses]:
        """Gives up all the accesses of the masked lanes, committed or not."""
        return self._remove([mask[entry.lanes] for entry in self.in_flight])

    def _remove(self, choices: list[np.ndarray]) -> list[Accesses]:
        removed, kept = [], []
        for entry, chosen in zip(self.in_flight, choices, strict=True):
            count = np.count_nonzero(chosen)
            if count:
                removed.append(entry if count == chosen.size else entry.where(chosen))
            if count < chosen.size:
                kept.append(entry.where(~chosen) if count else entry)
        self.in_flight = kept
        return removed
