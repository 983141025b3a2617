"""LLVM IR that converts vectors between their format in memory and their type in registers.

Narrowing rounds to the nearest even and keeps NaN. Where a CPU has no instruction for a conversion,
LLVM would call a run-time library that is not linked, so the bits are moved by hand.
"""

from typing import Any

from llvmlite import ir

from gpuconv_kernels.cpu.vector import emit_conversion
from gpuconv_kernels.formats import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, UINT8, UINT16, Format

_MAGNITUDE, _INFINITY = 0x7FFF_FFFF, 0x7F80_0000
_HALF_SIGN, _HALF_INFINITY, _HALF_NAN, _HALF_SMALLEST_NORMAL = 0x8000, 0x7C00, 0x7E00, 0x0400
_HALF_SHIFT = 13  # the mantissa bits that float16 lacks
_HALF_REBIAS = (127 - 15) << 23


def stored_type(format: Format) -> Any:
    return {FLOAT32: ir.FloatType(), FLOAT64: ir.DoubleType()}.get(format) or ir.IntType(8 * format.itemsize)


def _like(value: Any, element: Any) -> Any:
    return ir.VectorType(element, value.type.count)


def _all(value: Any, constant: float) -> Any:
    return ir.Constant(value.type, [constant] * value.type.count)


def _has_half_instructions(context: Any) -> bool:
    triple, _, features = context.codegen().magic_tuple()
    return "+f16c" in features or triple.startswith(("aarch64", "arm64"))


def widen(context: Any, builder: Any, stored: Any, format: Format) -> Any:
    floats, words = _like(stored, ir.FloatType()), _like(stored, ir.IntType(32))
    if format == FLOAT16 and _has_half_instructions(context):
        return builder.fpext(builder.bitcast(stored, _like(stored, ir.HalfType())), floats)
    if format not in (FLOAT16, BFLOAT16, UINT8, UINT16):
        return stored
    bits = builder.zext(stored, words)
    if format in (UINT8, UINT16):
        return bits
    bits = _widen_half(builder, bits) if format == FLOAT16 else builder.shl(bits, _all(bits, 16))
    return builder.bitcast(bits, floats)


def narrow(context: Any, builder: Any, value: Any, format: Format) -> Any:
    stored = _like(value, stored_type(format))
    if format not in (FLOAT16, BFLOAT16):
        return emit_conversion(builder, value, stored)
    value = emit_conversion(builder, value, _like(value, ir.FloatType()))
    if format == FLOAT16 and _has_half_instructions(context):
        return builder.bitcast(builder.fptrunc(value, _like(value, ir.HalfType())), stored)
    bits = builder.bitcast(value, _like(value, ir.IntType(32)))
    if format == FLOAT16:
        return builder.trunc(_narrow_to_half(builder, bits), stored)
    is_nan = builder.fcmp_unordered("uno", value, value)
    return builder.trunc(
        builder.select(is_nan, _all(bits, 0x7FC0), _shift_rounding(builder, bits, 16)), stored
    )


def _shift_rounding(builder: Any, bits: Any, places: int) -> Any:
    odd = builder.and_(builder.lshr(bits, _all(bits, places)), _all(bits, 1))
    nudge = builder.add(odd, _all(bits, (1 << places - 1) - 1))
    return builder.lshr(builder.add(bits, nudge), _all(bits, places))


def _widen_half(builder: Any, bits: Any) -> Any:
    magnitude = builder.and_(bits, _all(bits, _HALF_SIGN - 1))
    normal = builder.add(builder.shl(magnitude, _all(bits, _HALF_SHIFT)), _all(bits, _HALF_REBIAS))
    counted = builder.sitofp(magnitude, _like(bits, ir.FloatType()))
    subnormal = builder.bitcast(builder.fmul(counted, _all(counted, 2.0**-24)), bits.type)
    is_subnormal = builder.icmp_signed("<", magnitude, _all(bits, _HALF_SMALLEST_NORMAL))
    is_finite = builder.icmp_signed("<", magnitude, _all(bits, _HALF_INFINITY))
    finite = builder.select(is_subnormal, subnormal, normal)
    unsigned = builder.select(is_finite, finite, builder.or_(normal, _all(bits, _INFINITY)))
    return builder.or_(unsigned, builder.shl(builder.xor(bits, magnitude), _all(bits, 16)))


def _narrow_to_half(builder: Any, bits: Any) -> Any:
    magnitude = builder.and_(bits, _all(bits, _MAGNITUDE))
    normal = _shift_rounding(builder, builder.sub(magnitude, _all(bits, _HALF_REBIAS)), _HALF_SHIFT)
    # The last place of 0.5 is float16's smallest step, so adding it does the rounding.
    size = builder.bitcast(magnitude, _like(bits, ir.FloatType()))
    shifted = builder.bitcast(builder.fadd(size, _all(size, 0.5)), bits.type)
    result = builder.and_(shifted, _all(bits, _HALF_SIGN - 1))
    for start, above in (
        (_HALF_REBIAS + (_HALF_SMALLEST_NORMAL << _HALF_SHIFT), normal),
        (_HALF_REBIAS + (_HALF_INFINITY << _HALF_SHIFT), _all(bits, _HALF_INFINITY)),
        (_INFINITY + 1, _all(bits, _HALF_NAN)),
    ):
        result = builder.select(builder.icmp_signed(">=", magnitude, _all(bits, start)), above, result)
    return builder.or_(result, builder.lshr(builder.xor(bits, magnitude), _all(bits, 16)))
