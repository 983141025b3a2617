"""The state of a batch of blocks that run side by side: every register is an array with a lane per thread."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gpuconv.emulator.barriers import MAX_MBARRIERS, CommitGroups, MBarrier, NamedBarriers, by_warp
from gpuconv.emulator.counts import Counts
from gpuconv.emulator.errors import Fault
from gpuconv.emulator.fragments import FragmentHazards
from gpuconv.emulator.memory import POISON, GlobalSpace, PrivateSpace, Region, SharedSpace, Space
from gpuconv.emulator.races import RaceDetector
from gpuconv.emulator.syntax import SHARED_START, Kernel


@dataclass(frozen=True)
class Launch:
    kernel: Kernel
    grid: tuple[int, int, int]
    threads: int
    shared_bytes: int
    arguments: np.ndarray
    regions: Sequence[Region]
    counting: bool
    slot_bits: list[int]
    cell_bytes: int  # the smallest access to shared memory
    uses_mbarriers: bool

    @property
    def warps(self) -> int:
        return -(-self.threads // 32)

    @property
    def shared_end(self) -> int:
        return self.kernel.ends["shared"] + self.shared_bytes


class Active:
    """The lanes that run an instruction. Unless it is `partial`, all others have exited."""

    def __init__(self, mask: np.ndarray, partial: bool) -> None:
        self.mask, self.partial = mask, partial

    @cached_property
    def lanes(self) -> np.ndarray:
        return self.mask.nonzero()[0]

    @cached_property
    def warps(self) -> np.ndarray:
        return by_warp(self.mask).nonzero()[0]

    @cached_property
    def runs(self) -> tuple[np.ndarray, int]:
        """The lanes as numbered runs of one length: whole warps if possible, which are faster to move."""
        return (self.warps, 32) if self.lanes.size == 32 * self.warps.size else (self.lanes, 1)


class Machine:
    def __init__(self, launch: Launch, blocks: np.ndarray) -> None:
        self.launch, self.blocks = launch, blocks
        self.size = blocks.size * launch.warps * 32
        self.lane_numbers = np.arange(self.size)
        self.block_of, self.thread_of = np.divmod(self.lane_numbers, launch.warps * 32)
        self.alive = self.thread_of < launch.threads
        self.active = Active(self.alive, partial=False)
        self.stalled: np.ndarray | None = None  # set by a wait: the lanes that must try it again
        self.counts = Counts(blocks=blocks.size)
        self.registers = self._initial_registers()  # the arrays are replaced, never changed in place

        mbarriers = MAX_MBARRIERS if launch.uses_mbarriers else 0
        self.races = RaceDetector(blocks.size, launch.warps, mbarriers, launch.shared_end, launch.cell_bytes)
        self.barriers = NamedBarriers(self.races, blocks.size)
        self.mbarriers: dict[int, MBarrier] = {}
        self.copies, self.products = CommitGroups(self.size), CommitGroups(self.size)
        self.fragments = FragmentHazards(self.products)

        counts = self.counts if launch.counting else None
        self.shared = SharedSpace(SHARED_START, launch.shared_end, self.block_of, self.races, counts)
        self.global_ = GlobalSpace(launch.regions, self.size, launch.warps, launch.counting)
        parameters = Region("the arguments", 0, launch.arguments.size, False)
        self.spaces: dict[str, Space] = {
            "global": self.global_,
            "const": Space("const", launch.regions, self.global_.origins),
            "shared": self.shared,
            "local": PrivateSpace("local", 0, launch.kernel.ends["local"], self.lane_numbers),
            "param": Space("param", [parameters], self.global_.origins + launch.arguments.ctypes.data),
        }

    def _initial_registers(self) -> list[Any]:
        launch = self.launch
        poison = {
            bits: np.full(self.size * bits // 8, POISON, np.uint8).view(f"u{bits // 8}")
            for bits in (8, 16, 32, 64)
        }
        poison[1] = np.zeros(self.size, bool)
        registers = [poison[bits] for bits in launch.slot_bits]
        position = np.unravel_index(self.blocks[self.block_of], launch.grid, order="F")
        special: dict[str, Any] = {
            "%laneid": self.thread_of % 32,
            "%warpid": self.thread_of // 32,
            "%dynamic_smem_size": launch.shared_bytes,
        }
        for name, values in (
            ("tid", (self.thread_of, 0, 0)),
            ("ntid", (launch.threads, 1, 1)),
            ("ctaid", position),
            ("nctaid", launch.grid),
        ):
            special |= {f"%{name}.{axis}": value for axis, value in zip("xyz", values, strict=True)}
        for name, register in launch.kernel.special.items():
            if register.slot >= 0:
                registers[register.slot] = np.full(self.size, special[name], np.uint32)
        return registers

    def spread(self, value: Any) -> np.ndarray:
        """A value for every lane, even if the operand is a constant."""
        return value if value.ndim else np.full(self.size, value)

    def pick(self, values: Any) -> np.ndarray:
        """The active lanes' values, along the last axis."""
        count = self.active.lanes.size
        if not values.ndim:
            return np.full(count, values)
        if count == self.size:
            return values
        runs, length = self.active.runs
        rows = values.shape[:-1]
        return values.reshape(*rows, -1, length).take(runs, axis=-2).reshape(*rows, count)

    def place(self, values: np.ndarray) -> np.ndarray:
        """The reverse of `pick`, for rows of values."""
        if values.shape[1] == self.size:
            return values
        placed = np.zeros((len(values), self.size), values.dtype)
        runs, length = self.active.runs
        placed.reshape(len(values), -1, length)[:, runs] = values.reshape(len(values), -1, length)
        return placed

    def require_teams(self, team: int, present: np.ndarray | None = None) -> None:
        """Faults unless each warp or warpgroup runs whole (as far as it is `present`) or not at all."""
        mask = self.active.mask
        if self.launch.warps * 32 % team:
            raise Fault(f"the block is not made of whole groups of {team} threads")
        if self.active.lanes.size == self.size:
            return
        missing = ~mask & mask.reshape(-1, team).any(axis=1).repeat(team)
        if present is not None:
            missing &= present
        if missing.any():
            unit = "warp" if team == 32 else "warpgroup"
            raise Fault(f"diverged {unit}: this thread does not run the instruction", int(missing.argmax()))

    def totals(self) -> Counts:
        loads, stores = self.global_.loads, self.global_.stores
        return self.counts + Counts(
            load_sectors=loads.requested,
            distinct_load_sectors=loads.distinct,
            store_sectors=stores.requested,
            distinct_store_sectors=stores.distinct,
        )
