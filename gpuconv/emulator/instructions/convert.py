"""Conversions between integer and floating-point types."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpuconv.emulator.decode import TYPES, Step, instruction, lanewise
from gpuconv.emulator.instructions.floating import pack, relu
from gpuconv.emulator.instructions.rounding import TO_WHOLE, canonical, flush, round_to, saturate
from gpuconv.emulator.syntax import Instruction

_INTEGER = "[su](?:8|16|32|64)"
_FLOAT = "f32|f64|b?f16"


@instruction(f"cvt(?P<sat>.sat)?.(?P<to>{_INTEGER}).(?P<kind>{_INTEGER})")
def integer_to_integer(op: Instruction, sat: str | None, to: str, kind: str) -> Step:
    dtype = TYPES[to]
    if not sat:
        return lanewise(op, lambda a: a.astype(dtype), kind)
    source, target = np.iinfo(TYPES[kind]), np.iinfo(dtype)
    low, high = max(source.min, target.min), min(source.max, target.max)
    return lanewise(op, lambda a: np.clip(a, low, high).astype(dtype), kind)


@instruction(f"cvt.(?P<mode>rn).(?P<to>{_FLOAT}).(?P<kind>{_INTEGER})")
@instruction(f"cvt.(?P<mode>r[zmp]).(?P<to>{_FLOAT}).(?P<kind>[su](?:8|16|32))")
def integer_to_float(op: Instruction, mode: str, to: str, kind: str) -> Step:
    if to == "f64" or (to, mode) == ("f32", "rn"):
        return lanewise(op, lambda a: a.astype(TYPES[to]), kind)
    return lanewise(op, lambda a: round_to(a.astype(np.float64), to, mode), kind)


@instruction(f"cvt.(?P<mode>r[nzmp])i(?P<ftz>.ftz)?(?:.sat)?.(?P<to>{_INTEGER}).(?P<kind>{_FLOAT})")
def float_to_integer(op: Instruction, mode: str, ftz: str | None, to: str, kind: str) -> Step:
    dtype, limits = TYPES[to], np.iinfo(TYPES[to])
    # NaN becomes 0, except that with a 64-bit type on either side it becomes the top bit alone.
    nan = np.uint64(1 << limits.bits - 1 if kind == "f64" or limits.bits == 64 else 0).astype(dtype)

    def convert(a: Any) -> Any:
        whole = TO_WHOLE[mode]((flush(a) if ftz else a).astype(np.float64))
        result = np.where(
            whole >= limits.max, dtype.type(limits.max), np.maximum(whole, limits.min).astype(dtype)
        )
        return np.where(np.isnan(whole), nan, result)

    return lanewise(op, convert, kind)


def _float_converter(to: str, kind: str, mode: str | None, clamp: str | None) -> Callable[[Any], Any]:
    finish = {None: canonical, ".sat": saturate, ".relu": relu}[clamp]
    if mode is None or (mode, kind) == ("rn", "f32"):
        return lambda a: finish(a.astype(TYPES[to]))
    if mode.endswith("i"):
        return lambda a: finish(TO_WHOLE[mode[:2]](a))
    return lambda a: finish(round_to(a.astype(np.float64), to, mode))


_MODIFIERS = "(?:.(?P<mode>r[nzmp]i?))?(?P<ftz>.ftz)?(?P<clamp>.sat|.relu)?"


@instruction(f"cvt{_MODIFIERS}.(?P<to>f16|f32|f64).(?P<kind>f16|f32|f64)")
@instruction(f"cvt{_MODIFIERS}.(?P<to>{_FLOAT}).(?P<kind>{_FLOAT})", since=80)
def float_to_float(
    op: Instruction, mode: str | None, ftz: str | None, clamp: str | None, to: str, kind: str
) -> Step:
    convert = _float_converter(to, kind, mode, clamp)

    def flushing(a: Any) -> Any:
        result = convert(flush(a) if kind == "f32" else a)
        return flush(result) if to == "f32" else result

    return lanewise(op, flushing if ftz else convert, kind)


@instruction("cvt.(?P<mode>rn|rz)(?P<clamp>.relu)?.(?P<to>b?f16)x2.f32", since=80)
def floats_to_pair(op: Instruction, mode: str, clamp: str | None, to: str) -> Step:
    convert = _float_converter(to, "f32", mode, clamp)
    return lanewise(op, lambda high, low: pack(convert(low), convert(high)), "f32", "f32")


@instruction("cvt.(?P<mode>rna)(?P<finite>.satfinite)?.tf32.f32", since=80)
@instruction("cvt.(?P<mode>rn|rz)(?P<finite>.satfinite)?.tf32.f32", since=90)
def float_to_tf32(op: Instruction, mode: str, finite: str | None) -> Step:
    def convert(bits: Any) -> Any:
        sign, magnitude = bits & 0x80000000, bits & 0x7FFFFFFF
        half = 0x1000 if mode == "rna" else 0xFFF + (bits >> 13 & 1) if mode == "rn" else 0
        rounded = (magnitude + half) & 0xFFFFE000
        if finite:
            rounded = np.minimum(rounded, 0x7F7FE000)
        return np.where(magnitude > 0x7F800000, np.uint32(0x7FFFE000), sign | rounded)

    return lanewise(op, convert, "b32")
