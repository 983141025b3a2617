"""Instructions that pass values between the lanes of a warp."""

import numpy as np

from gpuconv.emulator.decode import Step, elements, instruction, reader, writer
from gpuconv.emulator.errors import Fault
from gpuconv.emulator.machine import Machine
from gpuconv.emulator.syntax import Instruction


def _ballot(flags: np.ndarray) -> np.ndarray:
    """For each lane, its warp's flags as the bits of a word."""
    return np.packbits(flags, bitorder="little").view(np.uint32).repeat(32)


def _members(m: Machine, named: np.ndarray) -> np.ndarray:
    """The living lanes that a member mask names. All of them must be running this instruction."""
    members, mask = named & _ballot(m.alive), m.active.mask
    if (absent := mask & (members & ~_ballot(mask) != 0)).any():
        raise Fault("diverged warp: the member mask names threads that are elsewhere", int(absent.argmax()))
    if (unnamed := mask & (members >> (m.lane_numbers & 31) & 1 == 0)).any():
        raise Fault("the member mask leaves out this thread", int(unnamed.argmax()))
    return members


@instruction("bar.warp.sync")
def synchronize_warp(op: Instruction) -> Step:
    named = reader(op.operands[0], "b32")

    def run(m: Machine) -> None:
        _members(m, named(m))
        warps = m.active.warps
        m.races.acquire(warps, m.races.release(warps))

    return run


@instruction("shfl.sync.(?P<mode>up|down|bfly|idx).b32")
def shuffle(op: Instruction, mode: str) -> Step:
    writers = [writer(op, target) for target in elements(op.operands[0])]
    value, offset, limits, named = (reader(operand, "b32") for operand in op.operands[1:])

    def run(m: Machine) -> None:
        members = _members(m, named(m))
        lane, b, segment = m.lane_numbers & 31, offset(m) & 31, limits(m) >> 8 & 31
        bound = lane & segment | limits(m) & 31 & ~segment
        if mode == "up":
            source = lane - b
        else:
            source = (
                lane + b if mode == "down" else lane ^ b if mode == "bfly" else lane & segment | b & ~segment
            )
        valid = source >= bound if mode == "up" else source <= bound
        source = np.where(valid, source, lane)
        result = m.spread(value(m))[m.lane_numbers - lane + source]
        result[members >> source & 1 == 0] = 0xFFFFFFFF  # undefined, so poisoned
        for write, output in zip(writers, (result, valid), strict=False):
            write(m, output)

    return run


@instruction("vote.sync.(?P<mode>all|any|uni).pred")
@instruction("vote.sync.(?P<mode>ballot).b32")
def vote(op: Instruction, mode: str) -> Step:
    write, flag, named = (
        writer(op, op.operands[0]),
        reader(op.operands[1], "pred"),
        reader(op.operands[2], "b32"),
    )

    def run(m: Machine) -> None:
        members = _members(m, named(m))
        ayes = _ballot(m.spread(flag(m))) & members
        every, some = ayes == members, ayes != 0
        write(m, {"ballot": ayes, "all": every, "any": some, "uni": every | ~some}[mode])

    return run


@instruction("activemask.b32")
def active_mask(op: Instruction) -> Step:
    write = writer(op, op.operands[0])
    return lambda m: write(m, _ballot(m.active.mask))


@instruction("elect.sync", since=90)
def elect(op: Instruction) -> Step:
    write_leader, write_elected = (writer(op, target) for target in op.operands[0])
    named = reader(op.operands[1], "b32")

    def run(m: Machine) -> None:
        members = _members(m, named(m))
        leader = np.bitwise_count(~members & (members - 1)).astype(np.uint32)
        write_leader(m, leader)
        write_elected(m, leader == m.lane_numbers & 31)

    return run
