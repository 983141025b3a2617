"""Named barriers and mbarriers."""

from collections.abc import Iterator

import numpy as np

from gpuconv.emulator.barriers import MAX_MBARRIERS, MBarrier
from gpuconv.emulator.decode import TYPES, Step, address_reader, instruction, reader, rows_writer, writer
from gpuconv.emulator.errors import Fault
from gpuconv.emulator.machine import Machine
from gpuconv.emulator.syntax import Instruction

SHARED = ".shared(?:::cta|::cluster)?"
_ORDER = "(?:.(?:release|acquire|relaxed|cta|cluster))*"


@instruction("bar(?:rier)?(?:.cta)?.(?P<mode>sync|arrive)(?:.aligned)?")
def barrier(op: Instruction, mode: str) -> Step:
    name, threads = (reader(operand, "u32") for operand in [*op.operands, 0][:2])

    def run(m: Machine) -> None:
        m.require_teams(32, present=m.alive)
        warps = m.active.warps
        leaders = warps * 32 + m.active.mask.reshape(-1, 32).argmax(axis=1)[warps]
        m.barriers.arrive(warps, m.spread(name(m))[leaders], m.spread(threads(m))[leaders], mode == "sync")
        m.barriers.open(m.alive)
        if mode == "sync" and not (released := m.barriers.leave(warps)).all():
            m.stalled = m.active.mask & np.isin(m.lane_numbers >> 5, warps[~released])

    return run


def mbarriers_at(m: Machine, addresses: np.ndarray) -> Iterator[tuple[MBarrier, np.ndarray, np.ndarray]]:
    """Each mbarrier that the active lanes address, which of them do, and those lanes."""
    for address in np.unique(addresses).tolist():
        chosen = addresses == address
        lanes, found = m.active.lanes[chosen], m.mbarriers.get(address)
        if found is None or not found.expected[found.blocks(lanes)].all():
            raise Fault(f"no mbarrier has been initialised at shared address {address:#x}", lanes[0])
        m.races.check_visible(lanes, addresses[chosen], 8)
        yield found, chosen, lanes


@instruction(f"mbarrier.init{SHARED}.b64", since=80)
def initialize(op: Instruction) -> Step:
    address, count = address_reader(op.operands[0], "shared"), reader(op.operands[1], "u32")

    def run(m: Machine) -> None:
        lanes, addresses, counts = m.active.lanes, address(m), m.pick(count(m))
        if not ((counts >= 1) & (counts < 2**20)).all():
            raise Fault("an mbarrier's count must be from 1 to 2**20 - 1")
        m.shared.store(lanes, addresses, counts.astype(TYPES["b64"])[None])
        for place in np.unique(addresses).tolist():
            if place not in m.mbarriers:
                if len(m.mbarriers) == MAX_MBARRIERS:
                    raise Fault(f"the emulator supports {MAX_MBARRIERS} mbarriers in a block")
                m.mbarriers[place] = MBarrier(m.races, m.blocks.size, m.launch.warps + len(m.mbarriers))
            m.mbarriers[place].initialize(lanes[addresses == place], counts[addresses == place])

    return run


@instruction(f"mbarrier.inval{SHARED}.b64", since=80)
def invalidate(op: Instruction) -> Step:
    address = address_reader(op.operands[0], "shared")

    def run(m: Machine) -> None:
        for found, _, lanes in mbarriers_at(m, address(m)):
            found.initialize(lanes, np.zeros_like(lanes))

    return run


@instruction(f"mbarrier.expect_tx{_ORDER}{SHARED}.b64", since=90)
def expect_bytes(op: Instruction) -> Step:
    address, nbytes = address_reader(op.operands[0], "shared"), reader(op.operands[1], "s32")

    def run(m: Machine) -> None:
        for found, chosen, lanes in mbarriers_at(m, address(m)):
            found.expect(lanes, m.pick(nbytes(m))[chosen])

    return run


@instruction(f"mbarrier.arrive{_ORDER}{SHARED}.b64", since=80)
@instruction(f"mbarrier.arrive(?P<expects>.expect_tx){_ORDER}{SHARED}.b64", since=90)
def arrive(op: Instruction, expects: str | None = None) -> Step:
    write, address = rows_writer(op, op.operands[0]), address_reader(op.operands[1], "shared")
    amount = reader([*op.operands, 1][2], "s32")

    def run(m: Machine) -> None:
        amounts = m.pick(amount(m))
        state = np.empty((1, amounts.size), np.int64)
        for found, chosen, lanes in mbarriers_at(m, address(m)):
            state[0, chosen] = found.phase[found.blocks(lanes)]
            if expects:
                found.expect(lanes, amounts[chosen])
            found.arrive(lanes, 1 if expects else amounts[chosen])
        write(m, state)

    return run


@instruction(f"mbarrier.test_wait(?:.parity)?{_ORDER}{SHARED}.b64", since=80)
@instruction(f"mbarrier.try_wait(?:.parity)?{_ORDER}{SHARED}.b64", since=90)
def wait(op: Instruction) -> Step:
    """Suspends until the answer is true, so that a spin loop that cannot end shows as a deadlock."""
    write, address = writer(op, op.operands[0]), address_reader(op.operands[1], "shared")
    phase = reader(op.operands[2], "s32")

    def run(m: Machine) -> None:
        stalled = np.zeros(m.size, bool)
        for found, chosen, lanes in mbarriers_at(m, address(m)):
            stalled[lanes] = ~found.wait(lanes, m.pick(phase(m))[chosen])
        write(m, ~stalled)
        m.stalled = stalled if stalled.any() else None

    return run


@instruction("fence.proxy.async(?:.shared::cta|.shared::cluster)?", since=90)
def fence_proxy(op: Instruction) -> Step:
    return lambda m: m.races.fence_proxy(m.active.warps)
