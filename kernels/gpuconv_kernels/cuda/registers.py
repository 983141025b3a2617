"""Arrays held in registers, and formats as constants of a kernel.

`registers(shape, format)` is an array of zeros. Every index must be constant once loops are unrolled,
or the array moves to local memory. Fewer indices than dimensions give a view; a tuple or a view can be
assigned to one. A helper may take an array and fill it, but cannot return one.
"""

import math
import operator
from typing import Any

from llvmlite import ir

from gpuconv_kernels.cuda.integers import INT, INTEGERS, LONG, WORD, Fixed, resize
from gpuconv_kernels.cuda.toolchain import (
    cgutils,
    define,
    lower_constant,
    models,
    primitive,
    register_model,
    typeof_impl,
    types,
)
from gpuconv_kernels.formats import FLOAT64, FLOATS, INT32, INT64, UINT8, UINT16, UINT32, Format


def value_type(format: Format) -> Any:
    """The type that a kernel computes with, for data stored in a format."""
    if format in FLOATS:
        return types.float64 if format == FLOAT64 else types.float32
    return {UINT8: INT, INT32: INT, INT64: LONG, UINT16: WORD, UINT32: WORD}[format]


class FormatType(types.Dummy):
    def __init__(self, format: Format) -> None:
        super().__init__(f"format({format})")
        self.format = format


typeof_impl.register(Format)(lambda format, context: FormatType(format))
register_model(FormatType)(models.OpaqueModel)
lower_constant(FormatType)(lambda context, builder, kind, format: context.get_dummy_value())


class Registers(types.Type):
    def __init__(self, element: Any, shape: tuple[int, ...]) -> None:
        super().__init__(f"registers({element}, {shape})")
        self.element, self.shape, self.size = element, shape, math.prod(shape)


@register_model(Registers)
class _RegistersModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Registers) -> None:
        super().__init__(manager, kind, manager[kind.element].get_value_type().as_pointer())


def flatten(builder: Any, value: Any, kind: Any) -> list[tuple[Any, Any]]:
    """The scalars in nested tuples and register arrays, each with its Numba type."""
    if isinstance(kind, Registers):
        return [(builder.load(builder.gep(value, [INT.llvm(i)])), kind.element) for i in range(kind.size)]
    if isinstance(kind, types.BaseTuple):
        items = zip(cgutils.unpack_tuple(builder, value, len(kind)), kind, strict=True)
        return [scalar for item in items for scalar in flatten(builder, *item)]
    return [(value, kind)]


def cast(context: Any, builder: Any, value: Any, kind: Any, to: Any) -> Any:
    """Converts a number, as C would."""
    if isinstance(to, Fixed):
        return resize(builder, value, kind, to)
    if isinstance(kind, Fixed):
        kind = types.Integer.from_bitwidth(kind.bits, kind.signed)
    return context.cast(builder, value, kind, to)


@primitive
def registers(shape: Any, format: FormatType) -> Any:
    sizes = shape if isinstance(shape, types.BaseTuple) else (shape,)
    if not all(isinstance(size, types.IntegerLiteral) for size in sizes):
        return None
    kind = Registers(value_type(format.format), tuple(size.literal_value for size in sizes))

    def emit(context: Any, builder: Any, *_: Any) -> Any:
        element = context.get_value_type(kind.element)
        with builder.goto_entry_block():
            array = builder.alloca(ir.ArrayType(element, kind.size))
        slots = [builder.gep(array, [INT.llvm(0), INT.llvm(i)]) for i in range(kind.size)]
        for slot in slots:
            builder.store(element(0), slot)
        return slots[0]

    return kind, emit


def _locate(builder: Any, array: Registers, start: Any, index_kind: Any, index: Any) -> Any:
    for axis, (value, kind) in enumerate(flatten(builder, index, index_kind)):
        step = INT.llvm(math.prod(array.shape[axis + 1 :]))
        start = builder.gep(start, [builder.mul(resize(builder, value, kind, INT), step)], inbounds=True)
    return start


def _remaining(array: Registers, index: Any) -> tuple[int, ...]:
    return array.shape[len(index) if isinstance(index, types.BaseTuple) else 1 :]


def _get(array: Registers, index: Any) -> Any:
    shape = _remaining(array, index)

    def emit(context: Any, builder: Any, start: Any, position: Any) -> Any:
        slot = _locate(builder, array, start, index, position)
        return slot if shape else builder.load(slot)

    return Registers(array.element, shape) if shape else array.element, emit


def _set(array: Registers, index: Any, source: Any) -> Any:
    def emit(context: Any, builder: Any, start: Any, position: Any, values: Any) -> None:
        slot = _locate(builder, array, start, index, position)
        count = math.prod(_remaining(array, index))
        for i, (value, kind) in zip(range(count), flatten(builder, values, source), strict=True):
            builder.store(
                cast(context, builder, value, kind, array.element), builder.gep(slot, [INT.llvm(i)])
            )

    return types.none, emit


def _get_from_tuple(items: Any, index: Fixed) -> Any:
    """Numba would compile a variable index to a chain of branches."""

    def emit(context: Any, builder: Any, values: Any, position: Any) -> Any:
        return builder.load(builder.gep(cgutils.alloca_once_value(builder, values), [INT.llvm(0), position]))

    return items.dtype, emit


_INDICES = (*INTEGERS, types.BaseTuple)
define(operator.getitem, _get, *((Registers, index) for index in _INDICES))
define(operator.setitem, _set, *((Registers, index, types.Type) for index in _INDICES))
define(operator.getitem, _get_from_tuple, (types.UniTuple, Fixed))


@primitive
def convert(kind: Any, format: FormatType) -> Any:
    """A number in the type that `format` is computed in: `convert(1, format)` is not a float64."""
    to = value_type(format.format)
    return to, lambda context, builder, value, _: cast(context, builder, value, kind, to)


@primitive
def select(condition: Any, first: Any, second: Any) -> Any:
    """`first if condition else second`, without a branch. A constant `second` takes the type of `first`."""
    to = INT if isinstance(first, types.Integer) else first

    def emit(context: Any, builder: Any, chosen: Any, a: Any, b: Any) -> Any:
        return builder.select(
            chosen, cast(context, builder, a, first, to), cast(context, builder, b, second, to)
        )

    return to, emit
