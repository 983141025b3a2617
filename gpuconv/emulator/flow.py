"""Cuts a kernel into basic blocks, orders them so that lanes reconverge, and gives registers their slots."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import pairwise

from gpuconv.emulator.syntax import Instruction, Kernel, Register

EXIT = -1

_JUMP = re.compile(r"(bra|ret|exit|brx\.idx)(\.uni)?$")
_BLOCKING = re.compile(r"bar(rier)?(\.cta)?\.sync|mbarrier\.(try|test)_wait")
_WARP_WIDE = ("bar", "mma", "ldmatrix", "stmatrix", "shfl", "vote", "elect")


@dataclass(eq=False)
class BasicBlock:
    body: list[Instruction]
    jump: Instruction | None = None
    targets: list[int] = field(default_factory=list)  # where the jump leads
    following: int = EXIT  # where the lanes that do not jump go
    team: int = 1  # how many neighbouring lanes should enter together: one, a warp or a warpgroup

    @property
    def instructions(self) -> list[Instruction]:
        return [*self.body, self.jump] if self.jump else self.body

    @property
    def successors(self) -> list[int]:
        return [index for index in (*self.targets, self.following) if index != EXIT]


def basic_blocks(kernel: Kernel) -> list[BasicBlock]:
    """The reachable blocks, in an order where always running the earliest one reunites diverged lanes."""
    blocks = _cut(kernel.code)
    order = _loop_order(blocks)
    place = {old: new for new, old in enumerate(order)} | {EXIT: EXIT}
    for block in (blocks[index] for index in order):
        block.targets = [place[target] for target in block.targets]
        block.following = place[block.following]
    return [blocks[index] for index in order]


def _destinations(jump: Instruction) -> list[int]:
    if jump.opcode.startswith("brx"):
        return [jump.labels[label] for label in jump.labels[jump.operands[1]]]
    return [jump.labels[label] for label in jump.operands]


def _cut(code: list[Instruction]) -> list[BasicBlock]:
    cuts = {0, len(code)}
    for position, instruction in enumerate(code):
        if _JUMP.match(instruction.opcode):
            cuts.update((position + 1, *_destinations(instruction)))
        elif _BLOCKING.match(instruction.opcode):  # alone in its block, so that it can be tried again
            cuts.update((position, position + 1))
    index = {start: number for number, start in enumerate(sorted(cuts))} | {len(code): EXIT}
    blocks = []
    for start, end in pairwise(sorted(cuts)):
        block = BasicBlock(code[start:end], following=index[end])
        if _JUMP.match(block.body[-1].opcode):
            block.jump = block.body.pop()
            block.targets = [index[position] for position in _destinations(block.jump)] or [EXIT]
            block.following = block.following if block.jump.guard else EXIT
        if any(instruction.opcode.startswith("wgmma") for instruction in block.body):
            block.team = 128
        elif any(instruction.opcode.startswith(_WARP_WIDE) for instruction in block.body):
            block.team = 32
        blocks.append(block)
    return blocks or [BasicBlock([])]


def _reverse_postorder(blocks: list[BasicBlock]) -> list[int]:
    finished, seen, stack = [], {0}, [(0, iter(blocks[0].successors))]
    while stack:
        child = next((index for index in stack[-1][1] if index not in seen), None)
        if child is None:
            finished.append(stack.pop()[0])
        else:
            seen.add(child)
            stack.append((child, iter(blocks[child].successors)))
    return finished[::-1]


def _loop_order(blocks: list[BasicBlock]) -> list[int]:
    """A topological order with each loop in one piece.

    Each loop gains an empty last block that all its back edges pass through, so that no lane starts
    an iteration before the others have finished theirs.
    """
    rank = {index: number for number, index in enumerate(_reverse_postorder(blocks))}
    predecessors = defaultdict(list)
    for index in rank:
        for successor in blocks[index].successors:
            predecessors[successor].append(index)
    loops: dict[int, list[int]] = {index: [] for index in rank}  # ranks of the enclosing loops' headers
    keys = {}
    for header in rank:
        latches = [index for index in predecessors[header] if rank[index] >= rank[header]]
        if not latches:
            continue
        members, frontier = {header}, set(latches)
        while frontier := frontier - members:
            members |= frontier
            frontier = {p for index in frontier for p in predecessors[index] if rank[p] > rank[header]}
        for member in members:
            loops[member].append(rank[header])
        for latch in (blocks[index] for index in latches):
            latch.targets = [len(blocks) if target == header else target for target in latch.targets]
            latch.following = len(blocks) if latch.following == header else latch.following
        keys[len(blocks)] = [*loops[header], len(rank)]
        blocks.append(BasicBlock([], following=header))
    keys |= {index: [*loops[index], rank[index]] for index in rank}
    return sorted(keys, key=keys.__getitem__)


def assign_slots(blocks: list[BasicBlock], pinned: set[Register]) -> list[int]:
    """Numbers the registers, and returns each slot's width in bits.

    PTX names every value anew. Temporaries share slots, which keeps the live values in the host's cache.
    """
    home: dict[Register, BasicBlock] = {}
    last_use: dict[Register, Instruction] = {}
    for block in blocks:
        for instruction in block.instructions:
            for register in (*instruction.reads, *instruction.writes):
                if register not in home:
                    home[register] = block
                    register.temporary = not (
                        instruction.guard or register in pinned or register in instruction.reads
                    )
                elif home[register] is not block:
                    register.temporary = False
                last_use[register] = instruction
    widths: list[int] = []
    free: dict[int, list[int]] = defaultdict(list)
    for instruction in (instruction for block in blocks for instruction in block.instructions):
        registers = dict.fromkeys((*instruction.reads, *instruction.writes))
        for register in registers:
            if register.slot >= 0:
                continue
            if register.temporary and free[register.bits]:
                register.slot = free[register.bits].pop()
            else:
                register.slot = len(widths)
                widths.append(register.bits)
        for register in registers:
            if register.temporary and last_use[register] is instruction:
                free[register.bits].append(register.slot)
    return widths
