"""A Numba type over LLVM vectors of any width, with its arithmetic.

Operators work lane by lane. A scalar operand takes the vector's element type, so a bare constant never
widens anything. Comparisons give masks, which are vectors of booleans. Nothing is fused or reordered
unless written so.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from gpuconv_kernels.formats import FLOAT64, FLOATS, INT64, Format
from gpuconv_kernels.formats import INT32 as INT32

Vector = Any
LANE_INDEX = ir.IntType(32)


class VectorType(types.Type):
    def __init__(self, element: Any, lanes: int) -> None:
        self.element, self.lanes = element, lanes
        super().__init__(f"{element}x{lanes}")

    @property
    def is_float(self) -> bool:
        return isinstance(self.element, types.Float)


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        element = manager.lookup(vector.element).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def register_type(format: Format) -> Any:
    """The scalar type in which a kernel holds a value of this format."""
    if format in FLOATS:
        return types.float64 if format == FLOAT64 else types.float32
    return types.int64 if format == INT64 else types.int32


def emit_shuffle(builder: Any, first: Any, second: Any, lanes: Sequence[int]) -> Any:
    pattern = ir.Constant(ir.VectorType(LANE_INDEX, len(lanes)), list(lanes))
    return builder.shuffle_vector(first, second, pattern)


def emit_splat(builder: Any, scalar: Any, lanes: int) -> Any:
    single = builder.insert_element(ir.Constant(ir.VectorType(scalar.type, 1), None), scalar, LANE_INDEX(0))
    return emit_shuffle(builder, single, single, [0] * lanes)


def emit_call(builder: Any, name: str, result: Any, arguments: Sequence[Any]) -> Any:
    declared = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, declared, name), arguments)


def mangled(vector: Any) -> str:
    """How the names of LLVM's intrinsics spell an LLVM vector type."""
    return f"v{vector.count}{vector.element.intrinsic_name}"


def _common(*operands: Any) -> VectorType | None:
    """The one vector type among operands that are otherwise scalars."""
    vectors = {each for each in operands if not isinstance(each, types.Number | types.Boolean)}
    vector = vectors.pop() if len(vectors) == 1 else None
    return vector if isinstance(vector, VectorType) else None


def _broadcast(context: Any, builder: Any, vector: Any, kinds: Sequence[Any], values: Sequence[Any]) -> list:
    return [
        value
        if kind == vector
        else emit_splat(builder, context.cast(builder, value, kind, vector.element), vector.lanes)
        for kind, value in zip(kinds, values, strict=True)
    ]


def _define(functions: Sequence[Callable], emit: Callable[..., Any], gives_mask: bool = False) -> None:
    """Defines a binary operator by `emit(builder, is_float, left, right)`."""

    def result_type(left: Any, right: Any) -> VectorType | None:
        vector = _common(left, right)
        return VectorType(types.boolean, vector.lanes) if vector and gives_mask else vector

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector: Any = _common(*signature.args)
        return emit(builder, vector.is_float, *_broadcast(context, builder, vector, signature.args, values))

    for function in functions:
        type_callable(function)(lambda context: result_type)
        for operands in (VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType):
            lower_builtin(function, *operands)(lower)


def _arithmetic(on_floats: str, on_integers: str, builder: Any, is_float: bool, *operands: Any) -> Any:
    return getattr(builder, on_floats if is_float else on_integers)(*operands)


def _compare(symbol: str, builder: Any, is_float: bool, *operands: Any) -> Any:
    if not is_float:
        return builder.icmp_signed(symbol, *operands)
    return (builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered)(symbol, *operands)


for _name, _on_floats, _on_integers in (
    ("add", "fadd", "add"),
    ("sub", "fsub", "sub"),
    ("mul", "fmul", "mul"),
    ("truediv", "fdiv", ""),
    ("and", "", "and_"),
    ("or", "", "or_"),
    ("xor", "", "xor"),
    ("lshift", "", "shl"),
    ("rshift", "", "ashr"),
):
    _operators = getattr(operator, f"__{_name}__"), getattr(operator, f"__i{_name}__")
    _define(_operators, functools.partial(_arithmetic, _on_floats, _on_integers))
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    _define([getattr(operator, _name)], functools.partial(_compare, _symbol), gives_mask=True)
for _operator in operator.neg, operator.invert:
    type_callable(_operator)(lambda context: lambda value: _common(value))


@lower_builtin(operator.neg, VectorType)
def _negate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return (builder.fneg if signature.return_type.is_float else builder.neg)(values[0])


@lower_builtin(operator.invert, VectorType)
def _invert(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.not_(values[0])


@functools.cache
def vector_of(format: Format, lanes: int) -> Any:
    """A function that repeats a scalar in every lane, or converts a vector's lanes as a C cast would."""
    vector = VectorType(register_type(format), lanes)

    @intrinsic
    def make(typing: Any, value: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            if isinstance(value, VectorType):
                return emit_conversion(builder, values[0], context.get_value_type(vector))
            return _broadcast(context, builder, vector, [value], values)[0]

        return vector(value), emit

    return make


def emit_conversion(builder: Any, value: Any, target: Any) -> Any:
    old, new = value.type.element, target.element
    if old == new:
        return value
    if isinstance(old, ir.IntType) and isinstance(new, ir.IntType):
        return (builder.sext if new.width > old.width else builder.trunc)(value, target)
    if isinstance(old, ir.IntType) or isinstance(new, ir.IntType):
        return (builder.sitofp if isinstance(old, ir.IntType) else builder.fptosi)(value, target)
    return (builder.fpext if isinstance(new, ir.DoubleType) else builder.fptrunc)(value, target)


@intrinsic
def splat(typing: Any, value: Any, like: Any) -> Any:
    """A scalar in every lane of a vector of the type of `like`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _broadcast(context, builder, like, [value], values[:1])[0]

    return like(value, like), emit


@intrinsic
def lane_numbers(typing: Any, like: Any) -> Any:
    """0, 1, 2... in a vector of the type of `like`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return ir.Constant(values[0].type, list(range(like.lanes)))

    return like(like), emit


def emit_fma(builder: Any, *operands: Any) -> Any:
    return emit_call(builder, f"llvm.fmuladd.{mangled(operands[0].type)}", operands[0].type, operands)


@intrinsic
def fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, rounded once on any CPU that has the instruction."""
    vector = _common(a, b, c)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit_fma(builder, *_broadcast(context, builder, vector, signature.args, values))

    return vector and (vector(a, b, c), emit)


@intrinsic
def select(typing: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    """Lane by lane, or by one boolean for all lanes."""
    vector = _common(chosen, otherwise)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(
            values[0], *_broadcast(context, builder, vector, signature.args[1:], values[1:])
        )

    return vector and (vector(mask, chosen, otherwise), emit)


@intrinsic
def any_lane(typing: Any, mask: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit_call(builder, f"llvm.vector.reduce.or.v{mask.lanes}i1", ir.IntType(1), values)

    return types.boolean(mask), emit


@intrinsic
def lane(typing: Any, vector: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.extract_element(*values)

    return vector.element(vector, types.intp), emit


@intrinsic
def reinterpret(typing: Any, vector: Any) -> Any:
    """The bits of floats as integers of the same width, or the reverse."""
    kind = "int" if vector.is_float else "float"
    result = VectorType(getattr(types, f"{kind}{vector.element.bitwidth}"), vector.lanes)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(values[0], context.get_value_type(result))

    return result(vector), emit


@intrinsic
def divide(typing: Any, dividend: Any, divisor: Any) -> Any:
    """`divmod` for scalars that are not negative, without Python's corrections for those that are."""
    pair = types.UniTuple(types.int64, 2)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.make_tuple(builder, pair, [builder.udiv(*values), builder.urem(*values)])

    return pair(types.int64, types.int64), emit
