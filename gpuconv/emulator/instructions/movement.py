"""Moves between registers, loads, stores and atomics."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from gpuconv.emulator.decode import (
    TYPES,
    Step,
    address_reader,
    bits_of,
    elements,
    instruction,
    lanewise,
    reader,
    rows_reader,
    rows_writer,
    writer,
)
from gpuconv.emulator.errors import Fault
from gpuconv.emulator.machine import Machine
from gpuconv.emulator.memory import WINDOW_SHIFT, WINDOWS, Space
from gpuconv.emulator.syntax import Instruction

_KIND = "(?P<kind>[bsu](?:8|16|32|64)|f32|f64)"
_ORDER = "(?:.(?:weak|volatile|relaxed|acquire|release|acq_rel|cta|gpu|sys))*"
_HINTS = "(?:.(?:nc|ca|cg|cs|lu|cv|wb|wt|L[12]::\\w+))*"
_READABLE = "(?:.(?P<space>global|shared|local|param|const)(?:::cta|::entry)?)?"
_SPACE = "(?:.(?P<space>global|shared|local)(?:::cta)?)?"


@instruction("mov.(?P<kind>pred|[bsu](?:16|32|64)|f32|f64)")
def move(op: Instruction, kind: str) -> Step:
    targets, sources = map(elements, op.operands)
    if len(targets) == len(sources) == 1:
        copy, value = writer(op, targets[0]), reader(sources[0], kind)
        return lambda m: copy(m, value(m))
    bits = TYPES[kind].itemsize * 8 // max(len(targets), len(sources))
    if len(sources) > 1:
        parts, write = [reader(source, f"b{bits}") for source in sources], writer(op, targets[0])

        def join(m: Machine) -> None:
            joined = np.empty((m.size, len(parts)), TYPES[f"b{bits}"])
            for index, part in enumerate(parts):
                joined[:, index] = part(m)
            write(m, joined.view(TYPES[kind]).ravel())

        return join
    whole, writers = reader(sources[0], bits_of(kind)), [writer(op, target) for target in targets]

    def split(m: Machine) -> None:
        value = whole(m)
        for index, write in enumerate(writers):
            write(m, (value >> index * bits).astype(TYPES[f"b{bits}"]))

    return split


@instruction(f"selp.{_KIND}")
def select(op: Instruction, kind: str) -> Step:
    return lanewise(op, lambda a, b, first: np.where(first, a, b), kind, kind, "pred")


@instruction("cvta(?P<to>.to)?.(?P<space>global|shared|local|const)(?:::cta)?.u64")
def convert_address(op: Instruction, to: str | None, space: str) -> Step:
    window = np.uint64(WINDOWS.get(space, 0))
    return lanewise(op, (lambda a: a - window) if to else (lambda a: a + window), "u64")


def _by_space(
    m: Machine, space: str | None, addresses: np.ndarray
) -> Iterator[tuple[Space, Any, np.ndarray]]:
    """Each space that the accesses fall in, which of them do, and their addresses there."""
    if space or not addresses.max() >> WINDOW_SHIFT:
        yield m.spaces[space or "global"], slice(None), addresses
        return
    windows = addresses >> WINDOW_SHIFT << WINDOW_SHIFT
    windows[windows > max(WINDOWS.values())] = WINDOWS["global"]
    for name, window in WINDOWS.items():
        if (inside := windows == window).any():
            yield m.spaces[name], inside, addresses[inside] - np.uint64(window)


@instruction(f"ldu?{_ORDER}{_READABLE}{_ORDER}{_HINTS}(?:.v[248])?.{_KIND}")
def load(op: Instruction, space: str | None, kind: str) -> Step:
    address, write = address_reader(op.operands[1], space), rows_writer(op, op.operands[0])
    count, raw, dtype = len(elements(op.operands[0])), TYPES[bits_of(kind)], TYPES[kind]

    def direct(m: Machine) -> None:
        write(m, m.spaces[space or ""].load(m.active.lanes, address(m), raw, count).view(dtype))

    def generic(m: Machine) -> None:
        values = np.empty((count, m.active.lanes.size), raw)
        for memory, inside, addresses in _by_space(m, None, address(m)):
            values[:, inside] = memory.load(m.active.lanes[inside], addresses, raw, count)
        write(m, values.view(dtype))

    return direct if space else generic


@instruction(f"st{_ORDER}{_SPACE}{_ORDER}{_HINTS}(?:.v[248])?.{_KIND}")
def store(op: Instruction, space: str | None, kind: str) -> Step:
    address, read = address_reader(op.operands[0], space), rows_reader(op.operands[1], kind)
    raw = TYPES[bits_of(kind)]

    def run(m: Machine) -> None:
        values = read(m).view(raw)
        for memory, inside, addresses in _by_space(m, space, address(m)):
            memory.store(m.active.lanes[inside], addresses, np.ascontiguousarray(values[:, inside]))

    return run


_UPDATES: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "exch": lambda old, new: new,
    "cas": lambda old, expected, new: np.where(old == expected, new, old),
    "inc": lambda old, limit: np.where(old >= limit, 0, old + 1),
    "dec": lambda old, limit: np.where((old == 0) | (old > limit), limit, old - 1),
}


@instruction(f"(?P<form>atom|red){_ORDER}{_SPACE}{_ORDER}.(?P<name>{'|'.join(_UPDATES)}){_ORDER}.{_KIND}")
def atomic(op: Instruction, form: str, space: str | None, name: str, kind: str) -> Step:
    result, target, *sources = op.operands if form == "atom" else [None, *op.operands]
    address, read, write = address_reader(target, space), rows_reader(sources, kind), rows_writer(op, result)
    dtype, raw = TYPES[kind], TYPES[bits_of(kind)]

    def update(memory: Space, lanes: np.ndarray, addresses: np.ndarray, values: np.ndarray) -> np.ndarray:
        # Atomics do not race with each other, so they bypass the checks and counts of the derived spaces.
        old, waiting = np.empty(lanes.size, dtype), np.arange(lanes.size)
        while waiting.size:
            _, first = np.unique(memory.origins[lanes[waiting]] + addresses[waiting], return_index=True)
            turn, waiting = waiting[first], np.delete(waiting, first)
            old[turn] = Space.load(memory, lanes[turn], addresses[turn], raw, 1)[0].view(dtype)
            new = _UPDATES[name](old[turn], *values[:, turn])
            Space.store(memory, lanes[turn], addresses[turn], new.view(raw)[None])
        return old

    def run(m: Machine) -> None:
        values = read(m)
        old = np.empty_like(values[:1])
        for memory, inside, addresses in _by_space(m, space, address(m)):
            old[0, inside] = update(memory, m.active.lanes[inside], addresses, values[:, inside])
        write(m, old)

    return run


@instruction("prefetch(?:.global)?.L[12](?:::\\w+)?|nanosleep.u32|griddepcontrol.(?:wait|launch_dependents)")
@instruction("membar.(?:cta|gl|sys)|fence(?:.sc|.acq_rel|.acquire|.release)?.(?:cta|gpu|sys)")
@instruction("fence.mbarrier_init.release.cluster", since=90)
def no_effect(op: Instruction) -> Step:
    """Hints, and fences: emulated memory is sequentially consistent."""
    return lambda m: None


@instruction("call(?:.uni)?|st.param.[\\w.]+")
def call(op: Instruction) -> Step:
    raise Fault("the emulator does not support calls: the function must be inlined")


@instruction("trap")
def trap(op: Instruction) -> Step:
    def run(m: Machine) -> None:
        raise Fault("the kernel trapped")

    return run
