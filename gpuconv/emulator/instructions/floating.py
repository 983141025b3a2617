"""Floating-point arithmetic, and comparisons of every type."""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from gpuconv.emulator import native
from gpuconv.emulator.decode import TYPES, Step, bits_of, elements, instruction, lanewise, reader, writer
from gpuconv.emulator.instructions.rounding import canonical, flush, round_to, saturate, sticky_sum
from gpuconv.emulator.machine import Machine
from gpuconv.emulator.syntax import Instruction

Function = Callable[..., Any]

_NARROW = "(?P<kind>f32|b?f16(?:x2)?)"
_FLOAT = "(?P<kind>f32|f64|b?f16(?:x2)?)"
_FTZ = "(?P<ftz>.ftz)?"


def _halves(word: Any, kind: str) -> tuple[Any, Any]:
    return word.astype(np.uint16).view(TYPES[kind]), (word >> 16).astype(np.uint16).view(TYPES[kind])


def pack(low: Any, high: Any) -> Any:
    return high.view(np.uint16).astype(np.uint32) << 16 | low.view(np.uint16)


def _apply(op: Instruction, function: Function, kind: str, ftz: str | None) -> Step:
    """Applies a function to all the sources; to both halves of them if the type is packed."""
    scalar = (lambda *values: flush(function(*map(flush, values)))) if ftz else function
    arity = len(op.operands) - 1
    if not kind.endswith("x2"):
        return lanewise(op, scalar, *[kind] * arity)

    def packed(*words: Any) -> Any:
        return pack(*map(scalar, *(_halves(word, kind[:-2]) for word in words)))

    return lanewise(op, packed, *["b32"] * arity)


def _fused(a: Any, b: Any, c: Any) -> Any:
    if not a.ndim == b.ndim == c.ndim == 1:
        shape = np.broadcast(a, b, c).shape
        return _fused(*(np.full(shape or 1, value) for value in (a, b, c))).reshape(shape)
    out = np.empty(a.size, a.dtype)
    native.fused_multiply_add(a, b, c, out)
    return out


_NEAREST: dict[str, Function] = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "fma": _fused}


@instruction(f"(?P<name>add|sub|mul|fma|mad)(?:.(?P<mode>r[nzmp]))?{_FTZ}(?P<clamp>.sat|.relu)?.{_NARROW}")
@instruction("(?P<name>add|sub|mul|fma|mad)(?:.rn)?.(?P<kind>f64)")
def arithmetic(
    op: Instruction,
    name: str,
    kind: str,
    mode: str | None = None,
    ftz: str | None = None,
    clamp: str | None = None,
) -> Step:
    name, rounding = name.replace("mad", "fma"), mode or "rn"

    def by_way_of_float64(*values: Any) -> Any:
        a, b, *addend = (value.astype(np.float64) for value in values)
        if name == "mul":  # float64 holds these products exactly
            exact = a * b
        elif name == "fma":
            exact = sticky_sum(a * b, addend[0], rounding)
        else:
            exact = sticky_sum(a, b if name == "add" else -b, rounding)
        return round_to(exact, kind.removesuffix("x2"), rounding)

    rounded = _NEAREST[name] if rounding == "rn" and kind in ("f32", "f64") else by_way_of_float64
    finish = {None: canonical, ".sat": saturate, ".relu": relu}[clamp]
    return _apply(op, lambda *values: finish(rounded(*values)), kind, ftz)


def relu(value: Any) -> Any:
    return canonical(np.where(value <= 0, value.dtype.type(0), value))


def _coarse_tanh(x: Any) -> Any:
    """tanh.approx promises only 11 bits, so a kernel that needs more should not pass."""
    fraction, exponent = np.frexp(np.tanh(x))
    return np.ldexp(np.rint(fraction * 2**11), exponent - 11)


_FUNCTIONS: dict[str, Function] = {
    "div": np.divide,
    "rcp": np.reciprocal,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "ex2": np.exp2,
    "lg2": np.log2,
    "sin": np.sin,
    "cos": np.cos,
    "tanh": _coarse_tanh,
}


@instruction(f"(?P<name>div|rcp|sqrt).(?:rn|full){_FTZ}.(?P<kind>f32|f64)")
@instruction(f"(?P<name>{'|'.join(_FUNCTIONS)}).approx{_FTZ}.{_FLOAT}")
def function(op: Instruction, name: str, ftz: str | None, kind: str) -> Step:
    def evaluate(*values: Any) -> Any:
        exact = _FUNCTIONS[name](*(value.astype(np.float64) for value in values))
        return canonical(exact.astype(values[0].dtype))

    return _apply(op, evaluate, kind, ftz)


@instruction(f"(?P<name>neg|abs){_FTZ}.{_FLOAT}")
def sign(op: Instruction, name: str, ftz: str | None, kind: str) -> Step:
    return _apply(op, np.negative if name == "neg" else np.abs, kind, ftz)


@instruction("copysign.(?P<kind>f32|f64)")
def copy_sign(op: Instruction, kind: str) -> Step:
    return lanewise(op, lambda sign, magnitude: np.copysign(magnitude, sign), kind, kind)


@instruction(f"(?P<name>min|max){_FTZ}.(?P<kind>f32|f64)")
@instruction(f"(?P<name>min|max){_FTZ}(?P<keep_nan>.NaN)?.{_NARROW}", since=80)
def extremum(op: Instruction, name: str, ftz: str | None, kind: str, keep_nan: str | None = None) -> Step:
    beats, tie = (operator.lt, operator.or_) if name == "min" else (operator.gt, operator.and_)
    raw = TYPES[bits_of(kind.removesuffix("x2"))]

    def choose(a: Any, b: Any) -> Any:
        first = beats(a, b) | np.isnan(a if keep_nan else b)
        x, y = a.view(raw), b.view(raw)
        # Equal values differ at most in the sign of zero, and -0 counts as less than +0.
        return canonical(np.where(a == b, tie(x, y), np.where(first, x, y)).view(a.dtype))

    return _apply(op, lambda *values: reduce(choose, values), kind, ftz)


_RELATIONS: dict[str, Function] = {
    "eq": operator.eq,
    "ne": lambda a, b: a != b if a.dtype.kind in "iu" else (a < b) | (a > b),
    **dict.fromkeys(("lt", "lo"), operator.lt),
    **dict.fromkeys(("le", "ls"), operator.le),
    **dict.fromkeys(("gt", "hi"), operator.gt),
    **dict.fromkeys(("ge", "hs"), operator.ge),
    "equ": lambda a, b: ~((a < b) | (a > b)),
    "neu": operator.ne,
    "ltu": lambda a, b: ~(a >= b),
    "leu": lambda a, b: ~(a > b),
    "gtu": lambda a, b: ~(a <= b),
    "geu": lambda a, b: ~(a < b),
    "num": lambda a, b: ~(np.isnan(a) | np.isnan(b)),
    "nan": lambda a, b: np.isnan(a) | np.isnan(b),
}
_RELATION = f"(?P<name>{'|'.join(_RELATIONS)})"
_COMPARED = "(?P<kind>[bsu](?:16|32|64)|f32|f64|b?f16(?:x2)?)"
_LOGIC = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}


def _relation(name: str, ftz: str | None) -> Function:
    return (lambda a, b: _RELATIONS[name](flush(a), flush(b))) if ftz else _RELATIONS[name]


@instruction(f"setp.{_RELATION}(?:.(?P<logic>and|or|xor))?{_FTZ}.{_COMPARED}")
def set_predicate(op: Instruction, name: str, logic: str | None, ftz: str | None, kind: str) -> Step:
    holds, packed = _relation(name, ftz), kind.endswith("x2")
    if not logic and not isinstance(op.operands[0], list):
        return lanewise(op, holds, kind, kind)
    writers = [writer(op, predicate) for predicate in elements(op.operands[0])]
    a, b = (reader(operand, "b32" if packed else kind) for operand in op.operands[1:3])
    other = reader(op.operands[3], "pred") if logic else None

    def run(m: Machine) -> None:
        if packed:
            results = list(map(holds, _halves(a(m), kind[:-2]), _halves(b(m), kind[:-2])))
        else:
            results = [result := holds(a(m), b(m)), ~result]
        if logic and other:
            results = [_LOGIC[logic](result, other(m)) for result in results]
        for write, result in zip(writers, results, strict=False):
            write(m, result)

    return run


@instruction(f"set.{_RELATION}{_FTZ}.(?P<result>[su](?:16|32)|f32|b?f16(?:x2)?).{_COMPARED}")
def set_value(op: Instruction, name: str, ftz: str | None, result: str, kind: str) -> Step:
    holds = _relation(name, ftz)
    if "f" in result:
        true = TYPES[result.removesuffix("x2")].type(1)
    else:
        true = ~TYPES["b16" if kind.endswith("x2") else bits_of(result)].type(0)
    return _apply(op, lambda a, b: np.where(holds(a, b), true, type(true)(0)), kind, None)


@instruction("testp.(?P<name>finite|infinite|number|notanumber).(?P<kind>f32|f64)")
def classify(op: Instruction, name: str, kind: str) -> Step:
    tests: dict[str, Function] = {
        "finite": np.isfinite,
        "infinite": np.isinf,
        "number": lambda x: ~np.isnan(x),
        "notanumber": np.isnan,
    }
    return lanewise(op, tests[name], kind)
