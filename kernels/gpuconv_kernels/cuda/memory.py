"""Typed pointers to global and shared memory.

`p + n` and `p[n]` count in elements. Loads widen 16-bit floats to float32 and stores round them; for raw
bits, use a pointer to UINT32 or UINT16. An access of several elements must be aligned to its size, or to
16 bytes if it is larger. Global loads take the read-only path: a kernel must not read what it writes.
"""

import operator
from typing import Any

from llvmlite import ir

from gpuconv_kernels.cuda.conversions import decode, encode
from gpuconv_kernels.cuda.integers import INT, INTEGERS, LONG, WORD, resize
from gpuconv_kernels.cuda.ptx import ORDERED, READS, emit_asm
from gpuconv_kernels.cuda.registers import FormatType, flatten, value_type
from gpuconv_kernels.cuda.toolchain import define, models, primitive, register_model, types
from gpuconv_kernels.formats import Format

_GLOBAL, _SHARED = 1, 3  # LLVM's address spaces
_BYTE = ir.IntType(8)


class Pointer(types.Type):
    def __init__(self, space: int, format: Format) -> None:
        super().__init__(f"pointer({space}, {format})")
        self.space, self.format = space, format
        self.llvm = ir.IntType(8 * format.itemsize).as_pointer(space)
        self.address = LONG if space == _GLOBAL else INT


@register_model(Pointer)
class _PointerModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Pointer) -> None:
        super().__init__(manager, kind, kind.llvm)


@primitive
def pointer(source: Any, format: FormatType) -> Any:
    """A pointer from a Buffer field or other Long (global), an Int (shared), or another pointer."""
    space = source.space if isinstance(source, Pointer) else _GLOBAL if source == LONG else _SHARED
    kind = Pointer(space, format.format)
    instruction = "bitcast" if isinstance(source, Pointer) else "inttoptr"
    return kind, lambda context, builder, value, _: getattr(builder, instruction)(value, kind.llvm)


@primitive
def address(kind: Pointer) -> Any:
    """In bytes: a Long in global memory, an Int in shared memory."""
    return kind.address, lambda context, builder, value: builder.ptrtoint(value, kind.address.llvm)


@primitive
def shared_memory(format: FormatType) -> Any:
    """The start of the block's dynamic shared memory, aligned to 1024 bytes."""
    kind, name = Pointer(_SHARED, format.format), "shared_memory"

    def emit(context: Any, builder: Any, _: Any) -> Any:
        if name not in builder.module.globals:
            ir.GlobalVariable(builder.module, ir.ArrayType(_BYTE, 0), name, _SHARED).align = 1024
        return builder.bitcast(builder.module.globals[name], kind.llvm)

    return kind, emit


def _advance(builder: Any, start: Any, count: Any, count_kind: Any) -> Any:
    return builder.gep(start, [resize(builder, count, count_kind, LONG)])


class _Access:
    """One instruction's worth of bytes, as up to four words or two 64-bit integers."""

    def __init__(self, kind: Pointer, count: int) -> None:
        self.kind, self.nbytes = kind, count * kind.format.itemsize
        assert self.nbytes in (1, 2, 4, 8, 16), "an access must be a power of two of bytes"
        self.unit = LONG if kind.format.itemsize == 8 else WORD
        self.units = max(1, 8 * self.nbytes // self.unit.bits)
        self.letters = ["l" if self.unit == LONG else "r"] * self.units
        bits = min(8 * self.nbytes, self.unit.bits)
        self.vector = ir.VectorType(ir.IntType(bits), self.units)
        self.shape = f"v{self.units}.u{bits}" if self.units > 1 else f"u{bits}"
        self.operands = "{" + ", ".join(f"${i}" for i in range(self.units)) + "}" if self.units > 1 else "$0"

    def _target(self, builder: Any, text: str, start: Any, valid: Any) -> tuple[str, list[str], list[Any]]:
        """Adds the address and the guard: the text, their constraints and their operands."""
        # A shared address stays 64 bits wide: the assembler folds no constant offset through a truncation.
        address = builder.ptrtoint(start, LONG.llvm)
        if valid is None:
            return text, ["l"], [address]
        return f"@${self.units + 1} {text}", ["l", "b"], [address, valid]

    def load(self, builder: Any, start: Any, valid: Any, fill: Any) -> list[Any]:
        if self.kind.space == _SHARED and valid is None:
            loaded = builder.load(builder.bitcast(start, self.vector.as_pointer(_SHARED)), align=self.nbytes)
            items = [builder.extract_element(loaded, INT.llvm(i)) for i in range(self.units)]
            return [builder.zext(item, self.unit.llvm) for item in items]
        space = "global.nc" if self.kind.space == _GLOBAL else "shared"
        text = f"ld.{space}.{self.shape} {self.operands}, [${self.units}];"
        text, letters, operands = self._target(builder, text, start, valid)
        if valid is not None:
            letters += map(str, range(self.units))
            operands += [self.unit.llvm(fill or 0)] * self.units
        letters = [f"={letter}" for letter in self.letters] + letters
        effect = ORDERED if fill is None else READS
        return emit_asm(builder, text, [self.unit.llvm] * self.units, letters, operands, effect)

    def store(self, builder: Any, start: Any, valid: Any, units: list[Any]) -> None:
        if self.kind.space == _SHARED and valid is None:
            vector = self.vector(ir.Undefined)
            for i, unit in enumerate(units):
                vector = builder.insert_element(vector, builder.trunc(unit, self.vector.element), INT.llvm(i))
            builder.store(vector, builder.bitcast(start, self.vector.as_pointer(_SHARED)), align=self.nbytes)
            return
        space = "global" if self.kind.space == _GLOBAL else "shared"
        text = f"st.{space}.{self.shape} [${self.units}], {self.operands};"
        text, letters, operands = self._target(builder, text, start, valid)
        emit_asm(builder, text, [], self.letters + letters, units + operands, ORDERED)


def _pieces(builder: Any, kind: Pointer, start: Any, count: int) -> list[tuple[Any, slice]]:
    most = 16 // kind.format.itemsize
    return [
        (builder.gep(start, [INT.llvm(i)]), slice(i, min(i + most, count))) for i in range(0, count, most)
    ]


def _load(
    context: Any,
    builder: Any,
    kind: Pointer,
    start: Any,
    count: int,
    valid: Any = None,
    fill: int | None = None,
) -> list[Any]:
    values = []
    for position, piece in _pieces(builder, kind, start, count):
        size = piece.stop - piece.start
        values += decode(
            context, builder, _Access(kind, size).load(builder, position, valid, fill), kind.format, size
        )
    return values


def _store(context: Any, builder: Any, kind: Pointer, start: Any, scalars: list, valid: Any = None) -> None:
    for position, piece in _pieces(builder, kind, start, len(scalars)):
        units = encode(context, builder, scalars[piece], kind.format)
        _Access(kind, len(scalars[piece])).store(builder, position, valid, units)


@primitive
def load(kind: Pointer, *valid: Any) -> Any:
    """`load(p)` or `load(p, valid)`: one element, or zero if it is not valid."""
    return value_type(kind.format), lambda context, builder, start, *valid: _load(
        context, builder, kind, start, 1, *valid
    )[0]


@primitive
def load_vector(kind: Pointer, count: Any, *valid: Any) -> Any:
    """`load_vector(p, count)` or `load_vector(p, count, valid)`: a tuple of elements, or of zeros."""
    if not isinstance(count, types.IntegerLiteral):
        return None
    result = types.UniTuple(value_type(kind.format), count.literal_value)
    return result, lambda context, builder, start, _, *valid: context.make_tuple(
        builder, result, _load(context, builder, kind, start, result.count, *valid)
    )


@primitive
def load_or(kind: Pointer, count: Any, valid: Any, fill: Any) -> Any:
    """Like `load_vector`, with the constant bits `fill` in each word that is not valid. Dropped if unused."""
    if not isinstance(count, types.IntegerLiteral) or not isinstance(fill, types.IntegerLiteral):
        return None
    result = types.UniTuple(value_type(kind.format), count.literal_value)
    return result, lambda context, builder, start, _, valid, __: context.make_tuple(
        builder, result, _load(context, builder, kind, start, result.count, valid, fill.literal_value)
    )


@primitive
def store(kind: Pointer, source: Any, *valid: Any) -> Any:
    """`store(p, values)` or `store(p, values, valid)`: a number, a tuple or a register array."""
    return types.none, lambda context, builder, start, values, *valid: _store(
        context, builder, kind, start, flatten(builder, values, source), *valid
    )


def _add(kind: Pointer, count: Any) -> Any:
    return kind, lambda context, builder, start, n: _advance(builder, start, n, count)


def _get(kind: Pointer, index: Any) -> Any:
    return value_type(kind.format), lambda context, builder, start, n: _load(
        context, builder, kind, _advance(builder, start, n, index), 1
    )[0]


def _set(kind: Pointer, index: Any, source: Any) -> Any:
    return types.none, lambda context, builder, start, n, values: _store(
        context, builder, kind, _advance(builder, start, n, index), flatten(builder, values, source)
    )


for _function, _rule in ((operator.add, _add), (operator.iadd, _add), (operator.getitem, _get)):
    define(_function, _rule, *((Pointer, index) for index in INTEGERS))
define(operator.setitem, _set, *((Pointer, index, types.Type) for index in INTEGERS))
