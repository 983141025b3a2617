"""What instruction definitions are made of: a registry of opcodes, and access to operands."""

import re
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from gpuconv.emulator.errors import Fault
from gpuconv.emulator.machine import Machine
from gpuconv.emulator.syntax import Instruction, Negated, Operand, Register

Step = Callable[[Machine], None]
Reader = Callable[[Machine], Any]
Writer = Callable[[Machine, Any], None]
Definition = Callable[..., Step]

TYPES: dict[str, np.dtype] = {
    **{
        f"{letter}{bits}": np.dtype(f"{kind}{bits // 8}")
        for letter, kind in ("bu", "uu", "si")
        for bits in (8, 16, 32, 64)
    },
    "f16": np.dtype(np.float16),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "f32": np.dtype(np.float32),
    "f64": np.dtype(np.float64),
    "pred": np.dtype(bool),
}


class Form(NamedTuple):
    pattern: str
    define: Definition
    since: int
    until: int


_FORMS: list[Form] = []


def instruction(pattern: str, since: int = 0, until: int = 1000) -> Callable[[Definition], Definition]:
    """Registers a function that turns an instruction into a step, on architectures `since` to `until`.

    The pattern must match the whole opcode, so that no modifier is silently ignored. Its dots are literal,
    and its named groups become keyword arguments.
    """

    def register(define: Definition) -> Definition:
        _FORMS.append(Form(pattern.replace(".", r"\."), define, since, until))
        return define

    return register


@cache
def _look_up(opcode: str, arch: int) -> tuple[Definition, dict[str, Any]]:
    reason = "unknown instruction"
    for form in _FORMS:
        if found := re.fullmatch(form.pattern, opcode):
            if form.since <= arch <= form.until:
                return form.define, found.groupdict()
            reason = f"sm_{arch} does not have this instruction"
    raise Fault(reason)


def decode(op: Instruction, arch: int) -> Step:
    define, fields = _look_up(op.opcode, arch)
    return define(op, **fields)


def bits_of(kind: str) -> str:
    """The untyped name for values of this type's size."""
    return "b32" if kind.endswith("x2") else kind if kind == "pred" else f"b{TYPES[kind].itemsize * 8}"


def reader(operand: Operand, kind: str) -> Reader:
    """Reads an operand as a PTX type: an array over lanes, or a NumPy scalar for a constant."""
    dtype, raw = TYPES[kind], TYPES[bits_of(kind)]
    if isinstance(operand, Register):
        slot = operand.slot
        if operand.bits > dtype.itemsize * 8:
            wide = TYPES[f"b{operand.bits}"]
            return lambda m: m.registers[slot].view(wide).astype(raw).view(dtype)
        if operand.bits < dtype.itemsize * 8 and kind != "pred":
            raise Fault(f"{operand.name} is too narrow for .{kind}")

        def read(m: Machine) -> np.ndarray:
            value = m.registers[slot]
            return value if value.dtype is dtype else value.view(dtype)

        return read
    if isinstance(operand, Negated):
        positive = reader(operand.predicate, "pred")
        return lambda m: ~positive(m)
    if isinstance(operand, float):
        constant = dtype.type(operand)
    elif isinstance(operand, int):
        constant = raw.type(operand % 256**raw.itemsize).view(dtype)
    else:
        return lambda m: dtype.type(_variable_address(m, operand))
    return lambda m: constant


def _variable_address(m: Machine, name: Operand) -> int:
    kernel = m.launch.kernel
    if not isinstance(name, str) or name not in kernel.variables:
        raise Fault(f"unknown operand {name}")
    space, offset = kernel.variables[name]
    return offset + (np.frombuffer(kernel.constants, np.uint8).ctypes.data if space == "const" else 0)


def address_reader(operand: Operand, space: str | None) -> Reader:
    """Reads the active lanes' addresses, as 64 bits. Those in shared memory wrap at 32."""
    narrow = space == "shared" or (isinstance(operand.base, Register) and operand.base.bits == 32)
    kind = "u32" if narrow else "u64"
    base = reader(operand.base, kind)
    offset = TYPES[kind].type(operand.offset % 256 ** TYPES[kind].itemsize)
    return lambda m: m.pick(base(m) + offset).astype(np.uint64, copy=False)


def writer(op: Instruction, register: Register | None) -> Writer:
    """Writes the active lanes. A narrower value is extended according to its sign."""
    if register is None:
        return lambda m, value: None
    slot, size = register.slot, max(register.bits // 8, 1)
    keeps_inactive = not register.temporary or op.guard is not None

    def write(m: Machine, value: Any) -> None:
        if value.itemsize != size:
            value = (value if value.dtype.kind == "i" else value.view(f"u{value.itemsize}")).astype(
                f"u{size}"
            )
        if keeps_inactive and m.active.partial:
            value = np.where(m.active.mask, value, m.registers[slot].view(value.dtype))
        elif not value.ndim:
            value = np.full(m.size, value)
        m.registers[slot] = value

    return write


def elements(operand: Operand) -> list[Operand]:
    return operand if isinstance(operand, list) else [operand]


def rows_reader(operand: Operand, kind: str) -> Reader:
    """Reads a vector operand's active lanes into a new array, as [element, lane]."""
    readers = [reader(element, kind) for element in elements(operand)]
    return lambda m: m.pick(np.array([m.spread(read(m)) for read in readers]))


def rows_writer(op: Instruction, operand: Operand) -> Writer:
    writers = [writer(op, element) for element in elements(operand)]

    def write_rows(m: Machine, rows: np.ndarray) -> None:
        rows = m.place(rows)
        for index, write in enumerate(writers):
            write(m, rows[index])

    return write_rows


def lanewise(op: Instruction, function: Callable[..., Any], *kinds: str) -> Step:
    """The step `first operand = function(other operands)`, with the sources read as `kinds`."""
    if len(op.operands) != len(kinds) + 1:
        raise Fault(f"unknown instruction: expected {len(kinds) + 1} operands")
    write = writer(op, elements(op.operands[0])[0])
    sources = [reader(operand, kind) for operand, kind in zip(op.operands[1:], kinds, strict=True)]
    if len(sources) == 2:  # the commonest case, spared a list
        a, b = sources
        return lambda m: write(m, function(a(m), b(m)))
    return lambda m: write(m, function(*[read(m) for read in sources]))
