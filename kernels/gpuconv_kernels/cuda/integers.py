"""Integers that keep their width, and loops over them. Numba's own widen to 64 bits at every step.

    Int     32 bits, signed: `int` fields, thread and block indices, loop variables
    Word    32 bits, unsigned and wrapping: `UInt32` fields, raw bits
    Long    64 bits, signed: addresses, `Int64` fields, `wide(n)`

An operation has the type of its operand that is latest in this list. Python's integers and booleans
adapt to the other operand. Signed overflow is undefined, and `//` and `%` take no negative operand.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir

from gpuconv_kernels.cuda.toolchain import (
    Conversion,
    RefType,
    cgutils,
    define,
    hint_loop,
    iternext_impl,
    lower,
    lower_cast,
    models,
    primitive,
    register_model,
    types,
)

_PLAIN = (types.Integer, types.Boolean)


class Fixed(types.Type):
    def __init__(self, name: str, bits: int, signed: bool) -> None:
        super().__init__(name)
        self.bits, self.signed, self.llvm = bits, signed, ir.IntType(bits)

    def unify(self, context: Any, other: Any) -> Any:
        return common(self, other) if isinstance(other, (Fixed, *_PLAIN)) else None

    def can_convert_from(self, context: Any, other: Any) -> Any:
        return Conversion.safe if self.unify(context, other) == self else None


INT, WORD, LONG = _RANKED = Fixed("Int", 32, True), Fixed("Word", 32, False), Fixed("Long", 64, True)
INTEGERS = (Fixed, *_PLAIN)


def common(*kinds: Any) -> Fixed:
    return max((kind for kind in kinds if isinstance(kind, Fixed)), key=_RANKED.index, default=INT)


@register_model(Fixed)
class _FixedModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Fixed) -> None:
        super().__init__(manager, kind, kind.llvm)


def resize(builder: Any, value: Any, kind: Any, to: Fixed) -> Any:
    """Casts an LLVM integer whose Numba type is `kind`."""
    if value.type.width > to.bits:
        return builder.trunc(value, to.llvm)
    return (builder.sext if getattr(kind, "signed", False) else builder.zext)(value, to.llvm)


for _source in INTEGERS:
    lower_cast(_source, Fixed)(lambda context, builder, kind, to, value: resize(builder, value, kind, to))


def _cast(to: Fixed) -> Any:
    def cast(kind: Any) -> Any:
        return to, lambda context, builder, value: resize(builder, value, kind, to)

    return primitive(cast)


as_int, as_word, wide = map(_cast, _RANKED)


def _define_binary(functions: tuple[Any, ...], emit: Callable, result: Any = None) -> None:
    def rule(left: Any, right: Any) -> Any:
        kind = common(left, right)
        return result or kind, lambda context, builder, a, b: emit(
            builder, kind.signed, resize(builder, a, left, kind), resize(builder, b, right, kind)
        )

    for function in functions:
        define(function, rule, *((Fixed, other) for other in INTEGERS), *((other, Fixed) for other in _PLAIN))


def _arithmetic(name: str) -> Callable:
    return lambda builder, signed, a, b: getattr(builder, name)(a, b, flags=["nsw"] if signed else [])


def _instruction(if_signed: str, if_unsigned: str) -> Callable:
    return lambda builder, signed, a, b: getattr(builder, if_signed if signed else if_unsigned)(a, b)


def _comparison(symbol: str) -> Callable:
    return lambda builder, signed, a, b: (builder.icmp_signed if signed else builder.icmp_unsigned)(
        symbol, a, b
    )


def _extreme(symbol: str) -> Callable:
    return lambda builder, signed, a, b: builder.select(_comparison(symbol)(builder, signed, a, b), a, b)


for _name, _emit in {
    "add": _arithmetic("add"),
    "sub": _arithmetic("sub"),
    "mul": _arithmetic("mul"),
    "floordiv": _instruction("udiv", "udiv"),
    "mod": _instruction("urem", "urem"),
    "lshift": _instruction("shl", "shl"),
    "rshift": _instruction("ashr", "lshr"),
    "and": _instruction("and_", "and_"),
    "or": _instruction("or_", "or_"),
    "xor": _instruction("xor", "xor"),
}.items():
    _define_binary((getattr(operator, f"__{_name}__"), getattr(operator, f"__i{_name}__")), _emit)
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    _define_binary((getattr(operator, _name),), _comparison(_symbol), types.boolean)
_define_binary((min,), _extreme("<"))
_define_binary((max,), _extreme(">"))
define(operator.neg, lambda kind: (kind, lambda context, builder, value: builder.neg(value)), (Fixed,))
define(operator.invert, lambda kind: (kind, lambda context, builder, value: builder.not_(value)), (Fixed,))
define(
    bool,
    lambda kind: (types.boolean, lambda context, builder, value: cgutils.is_not_null(builder, value)),
    (Fixed,),
)


class _Steps(types.SimpleIteratorType):
    """A range with a positive step. It is its own iterator."""

    def __init__(self, kind: Fixed, hint: str) -> None:
        super().__init__(f"steps({kind}, {hint})", kind)
        self.hint = hint


@register_model(_Steps)
class _StepsModel(models.StructModel):
    def __init__(self, manager: Any, steps: _Steps) -> None:
        kind = steps.yield_type
        super().__init__(manager, steps, [("next", types.CPointer(kind)), ("stop", kind), ("step", kind)])


def _loop(hint: str) -> Callable:
    def steps(*kinds: Any) -> Any:
        kind = common(*kinds)
        result = _Steps(kind, hint)

        def emit(context: Any, builder: Any, *values: Any) -> Any:
            bounds = [resize(builder, value, each, kind) for value, each in zip(values, kinds, strict=True)]
            start, stop, step, *_ = [kind.llvm(0)] * (len(bounds) == 1) + bounds + [kind.llvm(1)]
            return cgutils.make_anonymous_struct(
                builder, [cgutils.alloca_once_value(builder, start), stop, step]
            )

        return result, emit

    return steps


lower("getiter", _Steps)(lambda context, builder, signature, values: values[0])


@lower("iternext", _Steps)
@iternext_impl(RefType.UNTRACKED)
def _advance(context: Any, builder: Any, signature: Any, values: Any, result: Any) -> None:
    hint_loop(builder.block, signature.args[0].hint)
    slot, stop, step = cgutils.unpack_tuple(builder, values[0], 3)
    current = builder.load(slot)
    result.set_valid(builder.icmp_signed("<", current, stop))
    result.yield_(current)
    builder.store(builder.add(current, step, flags=["nsw"]), slot)


# Like `range`, with bounds that are constant once the loops around it are unrolled.
unrolled = primitive(_loop("llvm.loop.unroll.full"))
# Like `range`, and never unrolled. So is `range` itself, unless all its bounds are Python integers.
rolled = primitive(_rolled := _loop("llvm.loop.unroll.disable"))
_BOUND = (Fixed, types.Integer)
define(
    range,
    _rolled,
    (Fixed,),
    *((a, b) for a in _BOUND for b in _BOUND if Fixed in (a, b)),
    *((a, b, c) for a in _BOUND for b in _BOUND for c in _BOUND if Fixed in (a, b, c)),
)
