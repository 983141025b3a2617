"""The CPU as a device: a plan becomes a job, which one native call runs on the crew."""

import array
import collections
import ctypes
import functools
import math
import struct
from collections.abc import Callable, Sequence

import numpy as np

from gpuconv.planner.plan import Plan, round_up
from gpuconv.planner.targets import CpuTarget
from gpuconv.problem import Problem
from gpuconv.runtime.arguments import ArgumentBlock
from gpuconv.runtime.cpu.crew import CREW
from gpuconv.runtime.cpu.host import host_processor, host_target
from gpuconv.runtime.cpu.loader import entry_address
from gpuconv.runtime.device import Device, Host, Program, lay_out
from gpuconv_kernels.cpu.specs import crew as layout
from gpuconv_kernels.spec import CpuKernel

__all__ = ["CpuDevice", "host_target"]

SECONDS_PER_THREAD = 15e-6  # less work than this does not repay handing it over
KEPT_WORKSPACE_BYTES = 64 << 20  # a larger workspace is borrowed from the host for the call
PAGE_BYTES = 4096

_write_address = struct.Struct("Q").pack_into


class _Arena:
    """A running call's job, scratch memory and workspace. It is reused, as fresh pages are slow."""

    def __init__(self, nbytes: int) -> None:
        memory = np.empty(nbytes + PAGE_BYTES, np.uint8)
        self.address = round_up(memory.ctypes.data, PAGE_BYTES)
        self.memory = memory[self.address - memory.ctypes.data :].data
        self.nbytes = nbytes


_idle_arenas: collections.deque[_Arena] = collections.deque(maxlen=8)


class CpuDevice(Device):
    target: CpuTarget

    def __init__(self, target: CpuTarget) -> None:
        self.target = target

    @property
    def name(self) -> str:
        threads = f"{self.target.threads} thread{'s' * (self.target.threads > 1)}"
        return f"CPU ({host_processor().name}, {8 * self.target.vector_bytes}-bit vectors, {threads})"

    def load(self, problem: Problem, plan: Plan) -> Program:
        return _CpuProgram(problem, plan, self.target.threads).run


class _CpuProgram:
    def __init__(self, problem: Problem, plan: Plan, threads: int) -> None:
        extents, workspace_bytes = lay_out(problem, plan)
        most_items = max(launch.grid[0] for launch in plan.launches)
        self.threads = max(1, min(threads, most_items, int(plan.seconds / SECONDS_PER_THREAD)))
        self.lead = _lead()
        self.plan = plan  # its tables are passed by address

        job = bytearray((1 + len(plan.launches) + self.threads) * layout.ROW_BYTES)
        self.patches: list[tuple[int, int, int]] = []
        for row, launch in enumerate(plan.launches, 1):
            assert isinstance(launch.kernel, CpuKernel)
            block, items = ArgumentBlock(launch.kernel, launch.args, extents), launch.grid[0]
            self.patches += [
                (len(job) + position, slot, offset) for position, slot, offset in block.addresses
            ]
            words = {
                layout.ENTRY: entry_address(launch.kernel),
                layout.ARGUMENTS: len(job),
                layout.ITEMS: items,
                layout.ITEM_NANOSECONDS: math.ceil(1e9 * plan.seconds / len(plan.launches) / max(items, 1)),
            }
            _write_row(job, row, words)
            job += block.template.ljust(round_up(len(block.template), 8), b"\0")

        scratch_bytes = max(8 * layout.SCRATCH_HEADER_WORDS, *(each.scratch_bytes for each in plan.launches))
        scratch, stride = round_up(len(job), PAGE_BYTES), round_up(scratch_bytes, PAGE_BYTES)
        header = {
            layout.LAUNCHES: len(plan.launches),
            layout.THREADS: self.threads,
            layout.SCRATCH: scratch,
            layout.SCRATCH_STRIDE: stride,
        }
        _write_row(job, 0, header)
        self.job = bytes(job)
        self.workspace_offset = scratch + self.threads * stride
        self.borrowed_bytes = workspace_bytes if workspace_bytes > KEPT_WORKSPACE_BYTES else 0
        self.arena_bytes = self.workspace_offset + workspace_bytes - self.borrowed_bytes

    def run(self, addresses: Sequence[int], host: Host) -> None:
        team = self.threads > 1 and host.team()
        if not team and CREW.size < self.threads:
            CREW.grow(self.threads)
        try:
            arena = _idle_arenas.pop()
        except IndexError:
            arena = _Arena(self.arena_bytes)
        if arena.nbytes < self.arena_bytes:
            arena = _Arena(self.arena_bytes)
        if self.borrowed_bytes:
            _held, workspace = host.allocate(self.borrowed_bytes)
        else:
            workspace = arena.address + self.workspace_offset

        memory, addresses = arena.memory, (*addresses, workspace)
        memory[: len(self.job)] = self.job
        for position, slot, offset in self.patches:
            _write_address(memory, position, addresses[slot] + offset)
        if team:
            _write_address(memory, 8 * layout.TEAM, team)
            _write_address(memory, 8 * layout.JOIN, _join())
        self.lead(CREW.address, arena.address)
        _idle_arenas.append(arena)


@functools.cache
def _lead() -> Callable[[int, int], None]:
    """As a Python API function, so that ctypes keeps the GIL and raises what a signal handler raised."""
    return ctypes.PYFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(entry_address(layout.Lead()))


@functools.cache
def _join() -> int:
    return entry_address(layout.Join())


def _write_row(job: bytearray, row: int, words: dict[int, int]) -> None:
    values = array.array("q", (words.get(index, 0) for index in range(layout.ROW_WORDS)))
    job[row * layout.ROW_BYTES : (row + 1) * layout.ROW_BYTES] = values.tobytes()
