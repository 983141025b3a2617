"""Runs a batch of blocks to its end: lanes part at branches, meet again, and wait for each other."""

from collections import Counter

import numpy as np

from gpuconv.emulator.barriers import by_warp
from gpuconv.emulator.decode import Step, reader
from gpuconv.emulator.errors import EmulationError, Fault
from gpuconv.emulator.flow import EXIT, BasicBlock
from gpuconv.emulator.instructions import Decoder
from gpuconv.emulator.machine import Active, Machine
from gpuconv.emulator.syntax import Instruction


class Code:
    """A kernel's basic blocks, each decoded when a thread first reaches it."""

    def __init__(self, blocks: list[BasicBlock], decoder: Decoder) -> None:
        self.blocks, self.decoder = blocks, decoder
        self.steps: list[list[Step] | None] = [None] * len(blocks)
        self.opcodes = [Counter(op.opcode for op in block.instructions) for block in blocks]


class Scheduler:
    """Always runs the earliest basic block at which some lanes can go on."""

    def __init__(self, code: Code, machine: Machine) -> None:
        self._code, self._machine = code, machine
        self._at = {0: machine.alive}  # basic block -> the lanes about to run it
        self._stalled: set[int] = set()  # blocks whose lanes wait at a barrier
        self._gathering: set[int] = set()  # blocks whose lanes wait for the rest of their warps
        self._warp_visits: Counter[int] = Counter()

    def run(self) -> None:
        m = self._machine
        while self._at:
            time = m.races.now
            if ready := self._at.keys() - self._stalled - self._gathering:
                index = min(ready)
                mask = self._take_whole_teams(index)
            elif self._gathering:  # the rest will never come; the instructions decide if that is an error
                index = min(self._gathering)
                self._gathering.remove(index)
                mask = self._at.pop(index)
            else:
                raise self._deadlock()
            if mask is not None:
                self._run_block(index, mask)
            if m.races.now != time:
                self._wake()
        for index, visits in self._warp_visits.items():
            for opcode, count in self._code.opcodes[index].items():
                m.counts.instructions[opcode] += count * visits

    def _take_whole_teams(self, index: int) -> np.ndarray | None:
        mask, team = self._at.pop(index), self._code.blocks[index].team
        if team == 1 or not self._at or mask.size % team:
            return mask
        elsewhere = self._machine.alive & ~mask
        early = mask & elsewhere.reshape(-1, team).any(axis=1).repeat(team)
        if not early.any():
            return mask
        self._at[index] = early
        self._gathering.add(index)
        whole = mask & ~early
        return whole if whole.any() else None

    def _run_block(self, index: int, mask: np.ndarray) -> None:
        m, block = self._machine, self._code.blocks[index]
        partial = bool(self._at)
        if mask is not m.active.mask or partial != m.active.partial:
            m.active = Active(mask, partial)
        self._execute(index, block)
        if m.stalled is not None:
            stalled, m.stalled = m.stalled, None
            self._at[index] = stalled | self._at.get(index, False)
            self._stalled.add(index)
            mask = mask & ~stalled
            if not mask.any():
                return
        self._warp_visits[index] += int(np.count_nonzero(by_warp(mask)))
        self._branch(block, mask)

    def _execute(self, index: int, block: BasicBlock) -> None:
        m, steps, position = self._machine, self._code.steps[index], 0
        try:
            if steps is None:
                steps = []
                for position in range(len(block.body)):
                    steps.append(self._code.decoder(block.body[position]))
                self._code.steps[index] = steps
            for position in range(len(steps)):
                steps[position](m)
        except Fault as fault:
            lane = m.active.lanes[0] if fault.lane is None else fault.lane
            raise EmulationError(
                f"{m.launch.kernel.name}: {fault}{self._place(lane, block.body[position])}"
            ) from None

    def _branch(self, block: BasicBlock, mask: np.ndarray) -> None:
        m, jump = self._machine, block.jump
        if jump is None:
            return self._send(block.following, mask)
        if jump.guard:
            taken = mask & reader(jump.guard, "pred")(m)
            count = np.count_nonzero(taken)
            if count == 0:
                return self._send(block.following, mask)
            if count < np.count_nonzero(mask):
                self._send(block.following, mask & ~taken)
                mask = taken
        if not jump.opcode.startswith("brx"):
            return self._send(block.targets[0], mask)
        choice = m.spread(reader(jump.operands[0], "u32")(m))
        for entry in np.unique(choice[mask]):
            chosen = mask & (choice == entry)
            if entry >= len(block.targets):
                place = self._place(int(chosen.argmax()), jump)
                raise EmulationError(f"{m.launch.kernel.name}: out-of-bounds branch index {entry}{place}")
            self._send(block.targets[entry], chosen)

    def _send(self, index: int, mask: np.ndarray) -> None:
        if index == EXIT:
            self._machine.alive = self._machine.alive & ~mask
            self._wake()
        else:
            self._at[index] = self._at[index] | mask if index in self._at else mask
            self._stalled.discard(index)
            self._gathering.discard(index)

    def _wake(self) -> None:
        self._stalled.clear()
        self._gathering.clear()

    def _deadlock(self) -> EmulationError:
        m = self._machine
        in_block = m.block_of == m.block_of[m.alive.argmax()]
        places = [
            self._place(int((mask & in_block).argmax()), self._code.blocks[index].body[0])
            for index, mask in sorted(self._at.items())
            if (mask & in_block).any()
        ]
        return EmulationError(f"{m.launch.kernel.name}: deadlock, every thread waits{''.join(places)}")

    def _place(self, lane: int, op: Instruction) -> str:
        m = self._machine
        block = np.unravel_index(m.blocks[m.block_of[lane]], m.launch.grid, order="F")
        text = " ".join(op.text.split())
        text = text if len(text) <= 160 else f"{text[:100]} ... {text[-55:]}"
        return f"\n  block {tuple(map(int, block))}, thread {m.thread_of[lane]}: {text}"
