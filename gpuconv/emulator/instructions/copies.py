"""Asynchronous copies from global to shared memory.

The data moves at once, but its destination stays marked as in flight until the matching wait.
"""

import numpy as np

from gpuconv.emulator.decode import TYPES, Step, address_reader, instruction, reader
from gpuconv.emulator.errors import Fault
from gpuconv.emulator.instructions.synchronize import SHARED, mbarriers_at
from gpuconv.emulator.machine import Machine
from gpuconv.emulator.syntax import Instruction, Negated, Register

_WORD = TYPES["b32"]


@instruction(f"cp.async.(?P<level>ca|cg){SHARED}.global(?P<policy>.L2::cache_hint)?(?:.L2::\\d+B)?", since=80)
def copy(op: Instruction, level: str, policy: str | None) -> Step:
    target, source = address_reader(op.operands[0], "shared"), address_reader(op.operands[1], "global")
    size, *rest = op.operands[2 : -1 if policy else None]
    if size not in ((4, 8, 16) if level == "ca" else (16,)):
        raise Fault(f"cp.async.{level} cannot copy {size} bytes")
    extent = rest[0] if rest else size
    ignores = isinstance(extent, Negated) or (isinstance(extent, Register) and extent.bits == 1)
    amount = reader(extent, "pred" if ignores else "u32")

    def run(m: Machine) -> None:
        lanes, targets, amounts = m.active.lanes, target(m), m.pick(amount(m))
        words = _fetch(m, source(m), ~amounts * size if ignores else amounts, size)
        m.shared.store(lanes, targets, words, in_flight=True)
        m.copies.issue(lanes, targets, size)

    return run


def _fetch(m: Machine, sources: np.ndarray, amounts: np.ndarray, size: int) -> np.ndarray:
    """For each active lane, `amount` bytes of global memory and then zeros up to `size`."""
    lanes, whole = m.active.lanes, amounts == size
    if whole.all():
        return m.global_.load(lanes, sources, _WORD, size // 4)
    if (excess := amounts > size).any():
        raise Fault("the source size exceeds the copy size", lanes[excess][0])
    if (odd := sources % size != 0).any():
        raise Fault(f"misaligned global load of {size} bytes at {sources[odd][0]:#x}", lanes[odd][0])
    words = np.zeros((lanes.size, size // 4), _WORD)
    words[whole] = m.global_.load(lanes[whole], sources[whole], _WORD, size // 4).T
    copies, offsets = np.nonzero(np.arange(size) < np.where(whole, 0, amounts)[:, None])
    if copies.size:
        addresses = sources[copies] + offsets.astype(np.uint64)
        words.view(np.uint8)[copies, offsets] = m.global_.load(lanes[copies], addresses, TYPES["b8"], 1)[0]
    return np.ascontiguousarray(words.T)


@instruction("cp.async.commit_group", since=80)
def commit(op: Instruction) -> Step:
    return lambda m: m.copies.commit(m.active.lanes)


@instruction("cp.async.wait_(?P<scope>group|all)", since=80)
def wait(op: Instruction, scope: str) -> Step:
    def run(m: Machine) -> None:
        if scope == "all":
            m.copies.commit(m.active.lanes)
        for landed in m.copies.wait(m.active.lanes, op.operands[0] if scope == "group" else 0):
            m.races.finish_writes(landed.lanes, landed.addresses, landed.size)

    return run


@instruction(f"cp.async.mbarrier.arrive(?P<counted>.noinc)?{SHARED}.b64", since=80)
def arrive_on_completion(op: Instruction, counted: str | None) -> Step:
    address = address_reader(op.operands[0], "shared")

    def run(m: Machine) -> None:
        for found, _, lanes in mbarriers_at(m, address(m)):
            for landed in m.copies.hand_over(np.isin(m.lane_numbers, lanes)):
                m.races.finish_writes(landed.lanes, landed.addresses, landed.size, found.agent)
            found.complete_copies(lanes, 0, arrivals=1 if counted else 0)

    return run


@instruction(f"cp.async.bulk{SHARED}.global.mbarrier::complete_tx::bytes(?:.L2::cache_hint)?", since=90)
def copy_bulk(op: Instruction) -> Step:
    target, source = address_reader(op.operands[0], "shared"), address_reader(op.operands[1], "global")
    size, address = reader(op.operands[2], "u32"), address_reader(op.operands[3], "shared")

    def run(m: Machine) -> None:
        targets, sources, sizes = target(m), source(m), m.pick(size(m)).astype(np.int64)
        if (bad := (sizes % 16 != 0) | (sizes > m.launch.shared_end)).any():
            reason = f"a bulk copy of {sizes[bad][0]} bytes is no multiple of 16, or exceeds shared memory"
            raise Fault(reason, m.active.lanes[bad][0])
        for found, chosen, lanes in mbarriers_at(m, address(m)):
            copies, pieces = np.nonzero(np.arange(0, sizes.max(), 16) < sizes[chosen, None])
            offsets = pieces.astype(np.uint64) * 16
            words = m.global_.load(lanes[copies], sources[chosen][copies] + offsets, _WORD, 4)
            m.shared.store_bulk(lanes[copies], targets[chosen][copies] + offsets, words, found.agent)
            found.complete_copies(lanes, sizes[chosen], arrivals=0)

    return run
