"""The rules for registers that wgmma uses asynchronously.

PTX registers are only names, and the assembler decides which share storage. So a plain move is not an
access, and an A fragment may be computed anew while the old one is in use, as Triton does. What cannot
work is one register feeding two products at once with different values.
"""

from collections import defaultdict

import numpy as np

from gpuconv.emulator.barriers import CommitGroups, by_warp
from gpuconv.emulator.errors import Fault
from gpuconv.emulator.syntax import Register

Table = defaultdict[Register, np.ndarray]  # register -> a number for each warp


class FragmentHazards:
    def __init__(self, groups: CommitGroups) -> None:
        self._committed, self._finished = groups.committed[::32], groups.finished[::32]
        self._fences = np.zeros_like(self._committed)
        never = np.full_like(self._committed, -1)
        self._written: Table = defaultdict(lambda: never)  # how many fences preceded the last ordinary write
        self._as_sum: Table = defaultdict(lambda: never)  # the last commit group to accumulate into it
        self._as_factor: Table = defaultdict(lambda: never)  # the last to take it as A
        self._displaced: Table = defaultdict(lambda: never)  # the last to take an earlier value of it as A

    def fence(self, mask: np.ndarray) -> None:
        self._fences += by_warp(mask)

    def issue(self, mask: np.ndarray, sums: list[Register], factors: list[Register]) -> None:
        warps, used = by_warp(mask), sums + factors
        if (early := warps & (self._fences == 0)).any():
            raise Fault("no wgmma.fence precedes the first wgmma", int(early.argmax()) * 32)
        _forbid(warps, used, self._written, self._fences, "was written after the last wgmma.fence")
        self._forbid_sums_in_flight(warps, factors)
        _forbid(
            warps, factors, self._displaced, self._finished, "was overwritten before the wait for its wgmma"
        )
        _note(warps, sums, self._as_sum, self._committed)
        _note(warps, factors, self._as_factor, self._committed)

    def access(self, mask: np.ndarray, reads: list[Register], writes: list[Register]) -> None:
        warps = by_warp(mask)
        self._forbid_sums_in_flight(warps, reads + writes)
        _note(warps, writes, self._written, self._fences)
        for register in writes:
            self._displace(warps, register)

    def rename(self, mask: np.ndarray, target: Register, source: Register | None) -> None:
        warps = by_warp(mask)
        self._displace(warps, target)
        for table in (self._as_sum, self._written):
            table[target] = np.where(warps, table[source] if source else -1, table[target])

    def _displace(self, warps: np.ndarray, register: Register) -> None:
        if register in self._as_factor:
            _note(warps, [register], self._displaced, self._as_factor[register])

    def _forbid_sums_in_flight(self, warps: np.ndarray, registers: list[Register]) -> None:
        _forbid(warps, registers, self._as_sum, self._finished, "is touched before the wait for its wgmma")


def _note(warps: np.ndarray, registers: list[Register], table: Table, values: np.ndarray) -> None:
    if registers:
        table.update(zip(registers, np.where(warps, values, [table[r] for r in registers]), strict=True))


def _forbid(
    warps: np.ndarray, registers: list[Register], table: Table, limit: np.ndarray, reason: str
) -> None:
    """Faults if a register's number has reached the limit in one of these warps."""
    if registers and (bad := warps & (np.array([table[r] for r in registers]) >= limit)).any():
        register, warp = np.argwhere(bad)[0]
        raise Fault(f"{registers[register].name} {reason}", warp * 32)
