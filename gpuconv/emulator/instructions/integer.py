"""Integer arithmetic, logic and bit fields."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from gpuconv.emulator.decode import TYPES, Step, instruction, lanewise
from gpuconv.emulator.syntax import Instruction

_INTEGER = "(?P<kind>[su](?:16|32|64))"
_ONE = np.uint64(1)


def _divide(a: Any, b: Any) -> Any:
    return a // b if a.dtype.kind == "u" else (a - np.fmod(a, b)) // b


_BINARY: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul.lo": np.multiply,
    "div": _divide,
    "rem": np.fmod,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
_UNARY: dict[str, Callable[..., Any]] = {"neg": np.negative, "abs": np.abs, "not": np.invert}


@instruction(f"(?P<name>add|sub|mul.lo|div|rem|min|max).{_INTEGER}")
@instruction("(?P<name>and|or|xor).(?P<kind>pred|b16|b32|b64)")
def binary(op: Instruction, name: str, kind: str) -> Step:
    return lanewise(op, _BINARY[name], kind, kind)


@instruction("(?P<name>neg|abs).(?P<kind>s16|s32|s64)")
@instruction("(?P<name>not).(?P<kind>pred|b16|b32|b64)")
def unary(op: Instruction, name: str, kind: str) -> Step:
    return lanewise(op, _UNARY[name], kind)


@instruction("(?P<name>min|max).(?:relu.s32|s32.relu)", since=90)
def clamped(op: Instruction, name: str) -> Step:
    return lanewise(op, lambda a, b: np.maximum(_BINARY[name](a, b), 0), "s32", "s32")


def _high_half_of_64(a: Any, b: Any) -> Any:
    x, y = a.view(np.uint64), b.view(np.uint64)
    (x1, x0), (y1, y0) = (x >> 32, x & 0xFFFFFFFF), (y >> 32, y & 0xFFFFFFFF)
    middle = x1 * y0 + (x0 * y0 >> 32)
    high = x1 * y1 + (middle >> 32) + (x0 * y1 + (middle & 0xFFFFFFFF) >> 32)
    return (high - y * (a < 0) - x * (b < 0)).view(a.dtype)


@instruction(f"(?P<name>mad).(?P<part>lo).{_INTEGER}")
@instruction(f"(?P<name>mul|mad).(?P<part>hi).{_INTEGER}")
@instruction("(?P<name>mul|mad).(?P<part>wide).(?P<kind>[su](?:16|32))")
def multiply(op: Instruction, name: str, part: str, kind: str) -> Step:
    bits = int(kind[1:])
    wide = f"{kind[0]}{2 * bits}"

    def full(a: Any, b: Any) -> Any:
        return np.multiply(a, b, dtype=TYPES[wide])

    def high(a: Any, b: Any) -> Any:
        return _high_half_of_64(a, b) if bits == 64 else (full(a, b) >> bits).astype(TYPES[kind])

    product = full if part == "wide" else high if part == "hi" else operator.mul
    if name == "mul":
        return lanewise(op, product, kind, kind)
    return lanewise(op, lambda a, b, c: product(a, b) + c, kind, kind, wide if part == "wide" else kind)


@instruction("(?P<name>shl|shr).(?P<kind>[bsu](?:16|32|64))")
def shift(op: Instruction, name: str, kind: str) -> Step:
    # NumPy, like PTX, shifts everything out when the amount passes the width.
    function, dtype = np.left_shift if name == "shl" else np.right_shift, TYPES[kind]
    if isinstance(op.operands[2], int) and 0 <= op.operands[2] <= 64:
        return lanewise(op, function, kind, kind)
    return lanewise(op, lambda a, n: function(a, np.minimum(n, 64).astype(dtype)), kind, "u32")


def _join(low: Any, high: Any) -> Any:
    return high.astype(np.uint64) << 32 | low


@instruction("shf.(?P<side>[lr]).(?P<mode>wrap|clamp).b32")
def funnel_shift(op: Instruction, side: str, mode: str) -> Step:
    def shifted(low: Any, high: Any, n: Any) -> Any:
        n = n & 31 if mode == "wrap" else np.minimum(n, 32)
        return (_join(low, high) >> (32 - n if side == "l" else n)).astype(np.uint32)

    return lanewise(op, shifted, "b32", "b32", "u32")


@instruction("bfe.(?P<kind>[su](?:32|64))")
def extract_field(op: Instruction, kind: str) -> Step:
    def extract(a: Any, start: Any, length: Any) -> Any:
        start, length = start & 0xFF, length & 0xFF
        # A shift of the widened value supplies the sign or zeros that lie beyond its top.
        wide = a.astype(TYPES[f"{kind[0]}64"])
        spare = (64 - np.minimum(length, 64)).astype(wide.dtype)
        return (wide >> start.astype(wide.dtype) << spare >> spare).astype(a.dtype)

    return lanewise(op, extract, kind, "u32", "u32")


@instruction("bfi.(?P<kind>b32|b64)")
def insert_field(op: Instruction, kind: str) -> Step:
    def insert(field: Any, base: Any, start: Any, length: Any) -> Any:
        mask = ((_ONE << (length & 0xFF)) - _ONE << (start & 0xFF)).astype(base.dtype)
        return base & ~mask | field << (start & 0xFF) & mask

    return lanewise(op, insert, kind, kind, "u32", "u32")


@instruction("prmt.b32")
def permute_bytes(op: Instruction) -> Step:
    def permute(low: Any, high: Any, selector: Any) -> Any:
        source, result = _join(low, high), np.uint32(0)
        for position in range(4):
            choice = selector >> 4 * position
            byte = (source >> (choice & 7) * 8).astype(np.uint32) & 0xFF
            if (choice & 8).any():
                byte = np.where(choice & 8, (byte >> 7) * 0xFF, byte)
            result = result | byte << 8 * position
        return result

    return lanewise(op, permute, "b32", "b32", "b32")


@instruction("lop3.b32")
def truth_table(op: Instruction) -> Step:
    def evaluate(a: Any, b: Any, c: Any, table: Any) -> Any:
        result = np.uint32(0)
        for row in range(8):
            if table >> row & 1:
                result = result | (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
        return result

    return lanewise(op, evaluate, "b32", "b32", "b32", "b32")


def _bit_length(a: Any) -> Any:
    for distance in (1, 2, 4, 8, 16, 32):
        a = a | a >> distance
    return np.bitwise_count(a).astype(np.uint32)


@instruction("(?P<name>popc|clz|brev).(?P<kind>b32|b64)")
@instruction("(?P<name>bfind|bfind.shiftamt).(?P<kind>u32|u64)")
def count_bits(op: Instruction, name: str, kind: str) -> Step:
    bits = int(kind[1:])
    functions = {
        "popc": lambda a: np.bitwise_count(a).astype(np.uint32),
        "clz": lambda a: bits - _bit_length(a),
        "brev": lambda a: sum((a >> bit & 1) << (bits - 1 - bit) for bit in range(bits)),
        "bfind": lambda a: _bit_length(a) - 1,
        "bfind.shiftamt": lambda a: np.where(a == 0, np.uint32(0xFFFFFFFF), bits - _bit_length(a)),
    }
    return lanewise(op, functions[name], kind)
