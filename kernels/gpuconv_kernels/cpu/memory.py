"""Typed pointers. Each knows its format in memory and the lanes of the vectors that it loads.

`p + n` moves by elements and `p[i]` is a scalar. Every access converts between the format and its
register type: the 16-bit floats are float32 in registers, and uint8 is int32. No alignment is needed
beyond the element's. A masked or partial access touches only its own lanes, and loads zeros in the others.
"""

import functools
import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model

from gpuconv_kernels.cpu.conversions import narrow, stored_type, widen
from gpuconv_kernels.cpu.helpers import inline
from gpuconv_kernels.cpu.vector import (
    LANE_INDEX,
    Vector,
    VectorType,
    emit_call,
    emit_splat,
    mangled,
    register_type,
)
from gpuconv_kernels.formats import Format

Pointer = Any


class PointerType(types.Type):
    def __init__(self, format: Format, lanes: int) -> None:
        self.format, self.lanes = format, lanes
        self.vector = VectorType(register_type(format), lanes)
        super().__init__(f"{format}x{lanes}*")


@register_model(PointerType)
class _PointerModel(models.PrimitiveModel):
    def __init__(self, manager: Any, pointer: PointerType) -> None:
        super().__init__(manager, pointer, stored_type(pointer.format).as_pointer())


@functools.cache
def pointer_to(format: Format, lanes: int = 1) -> Any:
    """A function that makes a pointer from an address."""
    pointer = PointerType(format, lanes)

    @intrinsic
    def make(typing: Any, address: Any) -> Any:
        return pointer(types.int64), _emit_pointer

    return make


@intrinsic
def point_at(typing: Any, address: Any, like: Any) -> Any:
    return like(types.int64, like), _emit_pointer


def _emit_pointer(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.inttoptr(values[0], context.get_value_type(signature.return_type))


@intrinsic
def address_of(typing: Any, pointer: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.ptrtoint(values[0], ir.IntType(64))

    return types.int64(pointer), emit


def _vector_address(builder: Any, pointer: Any, index: Any, lanes: int) -> Any:
    return builder.bitcast(
        builder.gep(pointer, [index]), ir.VectorType(pointer.type.pointee, lanes).as_pointer()
    )


def emit_load(context: Any, builder: Any, kind: Any, pointer: Any, index: Any, mask: Any = None) -> Any:
    address, size = _vector_address(builder, pointer, index, kind.lanes), kind.format.itemsize
    if mask is None:
        return widen(context, builder, builder.load(address, align=size), kind.format)
    vector = address.type.pointee
    arguments = [address, LANE_INDEX(size), mask, ir.Constant(vector, None)]
    stored = emit_call(builder, f"llvm.masked.load.{mangled(vector)}.p0", vector, arguments)
    return widen(context, builder, stored, kind.format)


def emit_store(
    context: Any, builder: Any, kind: Any, pointer: Any, index: Any, value: Any, mask: Any = None
) -> None:
    stored, size = narrow(context, builder, value, kind.format), kind.format.itemsize
    address = _vector_address(builder, pointer, index, stored.type.count)
    if mask is None:
        builder.store(stored, address, align=size)
    else:
        arguments = [stored, address, LANE_INDEX(size), mask]
        emit_call(builder, f"llvm.masked.store.{mangled(stored.type)}.p0", ir.VoidType(), arguments)


def emit_splat_load(context: Any, builder: Any, kind: Any, pointer: Any, index: Any) -> Any:
    scalar = builder.load(builder.gep(pointer, [index]))
    return widen(context, builder, emit_splat(builder, scalar, kind.lanes), kind.format)


def _define_operator(function: Any, signature_of: Any, *more_operands: Any) -> Any:
    """Types an operator on a pointer and an integer, and gives the decorator for its lowering."""

    @infer_global(function)
    class Template(AbstractTemplate):
        def generic(self, operands: Any, keywords: Any) -> Any:
            if isinstance(operands[0], PointerType) and isinstance(operands[1], types.Integer):
                return signature_of(operands[0])

    return lower_builtin(function, PointerType, types.intp, *more_operands)


@_define_operator(operator.add, lambda pointer: pointer(pointer, types.intp))
@_define_operator(operator.iadd, lambda pointer: pointer(pointer, types.intp))
def _advance(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.gep(values[0], [values[1]])


@_define_operator(operator.sub, lambda pointer: pointer(pointer, types.intp))
def _go_back(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.gep(values[0], [builder.neg(values[1])])


@_define_operator(operator.getitem, lambda pointer: pointer.vector.element(pointer, types.intp))
def _read_scalar(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    single = emit_load(context, builder, PointerType(signature.args[0].format, 1), *values)
    return builder.extract_element(single, LANE_INDEX(0))


@_define_operator(
    operator.setitem, lambda pointer: types.none(pointer, types.intp, pointer.vector.element), types.Number
)
def _write_scalar(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    emit_store(context, builder, signature.args[0], values[0], values[1], emit_splat(builder, values[2], 1))
    return context.get_dummy_value()


@intrinsic
def load(typing: Any, pointer: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit_load(context, builder, pointer, *values)

    return pointer.vector(pointer, types.intp), emit


@intrinsic
def load_masked(typing: Any, pointer: Any, index: Any, mask: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit_load(context, builder, pointer, *values)

    return pointer.vector(pointer, types.intp, mask), emit


@intrinsic
def load_splat(typing: Any, pointer: Any, index: Any) -> Any:
    """One element in every lane."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit_splat_load(context, builder, pointer, *values)

    return pointer.vector(pointer, types.intp), emit


@intrinsic
def store(typing: Any, pointer: Any, index: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        emit_store(context, builder, pointer, *values)

    return types.none(pointer, types.intp, vector), emit


@intrinsic
def store_masked(typing: Any, pointer: Any, index: Any, vector: Any, mask: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        emit_store(context, builder, pointer, *values)

    return types.none(pointer, types.intp, vector, mask), emit


@intrinsic
def first_lanes(typing: Any, count: Any, like: Any) -> Any:
    """The mask of the lanes below any count, for a vector or pointer `like`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bounded = values[0]
        for name, limit in ("smin", like.lanes), ("smax", 0):
            bounded = emit_call(builder, f"llvm.{name}.i64", bounded.type, [bounded, bounded.type(limit)])
        counts = emit_splat(builder, builder.trunc(bounded, LANE_INDEX), like.lanes)
        return builder.icmp_signed("<", ir.Constant(counts.type, list(range(like.lanes))), counts)

    return VectorType(types.boolean, like.lanes)(types.int64, like), emit


@intrinsic
def lanes_within(typing: Any, first: Any, size: Any, like: Any) -> Any:
    """The mask of the lanes for which 0 <= first + lane < size. Both numbers fit in 32 bits."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        start, end = (
            emit_splat(builder, builder.trunc(value, LANE_INDEX), like.lanes) for value in values[:2]
        )
        return builder.icmp_unsigned(
            "<", builder.add(start, ir.Constant(start.type, list(range(like.lanes)))), end
        )

    return VectorType(types.boolean, like.lanes)(types.int64, types.int64, like), emit


@intrinsic
def lanes_of(typing: Any, like: Any) -> Any:
    """The lanes of a vector or pointer."""
    return types.intp(like), lambda *_: cgutils.intp_t(like.lanes)


@inline
def load_first(pointer: Pointer, index: int, count: int) -> Vector:
    """At most `count` elements. Whole vectors avoid the mask, which is slow without AVX-512."""
    if count >= lanes_of(pointer):
        return load(pointer, index)
    return load_masked(pointer, index, first_lanes(count, pointer))


@inline
def store_first(pointer: Pointer, index: int, vector: Vector, count: int) -> None:
    if count >= lanes_of(vector):
        store(pointer, index, vector)
    else:
        store_masked(pointer, index, vector, first_lanes(count, vector))


@intrinsic
def gather(typing: Any, pointer: Any, indices: Any, mask: Any) -> Any:
    """The elements at a vector of indices."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        size, vector = pointer.format.itemsize, ir.VectorType(stored_type(pointer.format), pointer.lanes)
        wide = ir.VectorType(ir.IntType(64), pointer.lanes)
        offsets = builder.mul(builder.sext(values[1], wide), ir.Constant(wide, [size] * pointer.lanes))
        start = emit_splat(builder, builder.ptrtoint(values[0], wide.element), pointer.lanes)
        addresses = builder.inttoptr(
            builder.add(start, offsets), ir.VectorType(values[0].type, pointer.lanes)
        )
        arguments = [addresses, LANE_INDEX(size), values[2], ir.Constant(vector, None)]
        name = f"llvm.masked.gather.{mangled(vector)}.v{pointer.lanes}p0"
        return widen(context, builder, emit_call(builder, name, vector, arguments), pointer.format)

    return pointer.vector(pointer, indices, mask), emit


def _emit_prefetch(builder: Any, pointer: Any, index: Any, level: int, writes: bool) -> None:
    address, data = builder.bitcast(builder.gep(pointer, [index]), cgutils.voidptr_t), LANE_INDEX(1)
    emit_call(
        builder,
        "llvm.prefetch.p0",
        ir.VoidType(),
        [address, LANE_INDEX(int(writes)), LANE_INDEX(4 - level), data],
    )


@intrinsic
def prefetch_to_write(typing: Any, pointer: Any, index: Any) -> Any:
    """Also takes the line away from other cores."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        _emit_prefetch(builder, values[0], values[1], 2, True)

    return types.none(pointer, types.intp), emit


@intrinsic(prefer_literal=True)
def prefetch(typing: Any, pointer: Any, index: Any, level: Any) -> Any:
    """Asks for an element's cache line in a constant level of cache, 1 or 2. Any address is safe."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        _emit_prefetch(builder, values[0], values[1], level.literal_value, False)

    return types.none(pointer, types.intp, level), emit
