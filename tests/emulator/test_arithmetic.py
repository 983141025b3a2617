"""Single instructions against exact Python arithmetic."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from ml_dtypes import bfloat16, finfo

from tests.emulator.harness import evaluate, run

FLOATS = {"f16": np.float16, "bf16": bfloat16, "f32": np.float32, "f64": np.float64}
NAN, INF = math.nan, math.inf


def integers(kind, count):
    """Columns that cover every combination of a few edge values, and then random ones."""
    dtype = np.dtype(("int" if kind[0] == "s" else "uint") + kind[1:])
    limits = np.iinfo(dtype)
    edges = np.array(list(itertools.product({limits.min, limits.max, 0, 1, 7}, repeat=count)), dtype)
    random = np.random.default_rng(count).integers(limits.min, limits.max, (200, count), dtype)
    return list(np.concatenate([edges, random]).T)


def check_integers(opcode, dtype, model, *columns, tail=""):
    size = np.dtype(dtype).itemsize
    expected = [model(*row) % 256**size for row in zip(*(c.tolist() for c in columns), strict=True)]
    assert evaluate(opcode, f"u{size}", *columns, tail=tail).tolist() == expected


@pytest.mark.parametrize("kind", ["s16", "u16", "s32", "u32", "s64", "u64"])
def test_integer_arithmetic(kind):
    bits = int(kind[1:])
    a, b, c = integers(kind, 3)
    divisor = np.where(b >> bits // 2 == 0, 3, b >> bits // 2).astype(b.dtype)
    check_integers(f"add.{kind}", a.dtype, int.__add__, a, b)
    check_integers(f"sub.{kind}", a.dtype, int.__sub__, a, b)
    check_integers(f"min.{kind}", a.dtype, min, a, b)
    check_integers(f"max.{kind}", a.dtype, max, a, b)
    check_integers(f"mul.lo.{kind}", a.dtype, int.__mul__, a, b)
    check_integers(f"mul.hi.{kind}", a.dtype, lambda x, y: x * y >> bits, a, b)
    check_integers(f"mad.lo.{kind}", a.dtype, lambda x, y, z: x * y + z, a, b, c)
    check_integers(f"mad.hi.{kind}", a.dtype, lambda x, y, z: (x * y >> bits) + z, a, b, c)
    check_integers(f"div.{kind}", a.dtype, lambda x, y: int(Fraction(x, y)), a, divisor)
    check_integers(f"rem.{kind}", a.dtype, lambda x, y: x - y * int(Fraction(x, y)), a, divisor)
    if bits < 64:
        check_integers(f"mul.wide.{kind}", f"u{bits // 4}", int.__mul__, a, b)
    amounts = np.arange(len(a), dtype=np.uint32)
    check_integers(f"shl.b{bits}", a.dtype, int.__lshift__, a, amounts)
    check_integers(f"shr.{kind}", a.dtype, int.__rshift__, a, amounts)
    check_integers(f"shr.{kind}", a.dtype, lambda x: x >> 5, a, tail=", 5")
    assert evaluate(f"setp.lt.{kind}", bool, a, b).tolist() == (a < b).tolist()


@pytest.mark.parametrize("kind", ["s32", "u32", "s64", "u64"])
def test_bit_fields(kind):
    bits = int(kind[1:])
    a, b = integers(kind, 2)
    start, length = np.random.default_rng(0).integers(0, bits + 9, (2, len(a)), np.uint32)

    def extract(x, start, length):
        top = min(start + length, bits) - 1
        sign = x >> top & 1 if kind[0] == "s" and length else 0
        return sum((x >> start + i & 1 if start + i <= top else sign) << i for i in range(bits))

    def insert(x, y, start, length):
        return sum(
            (x >> i - start & 1 if start <= i < start + length else y >> i & 1) << i for i in range(bits)
        )

    check_integers(f"bfe.{kind}", a.dtype, extract, a, start, length)
    check_integers(f"bfi.b{bits}", a.dtype, insert, a, b, start, length)
    a = a.view(f"u{bits // 8}") >> start % bits
    check_integers(f"popc.b{bits}", "u4", int.bit_count, a)
    check_integers(f"clz.b{bits}", "u4", lambda x: bits - x.bit_length(), a)
    check_integers(f"bfind.u{bits}", "u4", lambda x: x.bit_length() - 1, a)
    check_integers(f"brev.b{bits}", a.dtype, lambda x: int(f"{x:0{bits}b}"[::-1], 2), a)


def test_three_operand_logic():
    def permute(x, y, selector):
        pool = (y << 32 | x).to_bytes(8, "little")
        choices = [selector >> 4 * i & 15 for i in range(4)]
        return int.from_bytes([pool[k] if k < 8 else 255 * (pool[k - 8] > 127) for k in choices], "little")

    a, b, c = integers("u32", 3)
    check_integers("prmt.b32", "u4", permute, a, b, c)
    check_integers("lop3.b32", "u4", lambda x, y, z: x & ~y | z, a, b, c, tail=f", {0xF0 & ~0xCC | 0xAA}")
    check_integers("shf.l.wrap.b32", "u4", lambda x, y, n: (y << 32 | x) << n % 32 >> 32, a, b, c)
    check_integers("shf.r.clamp.b32", "u4", lambda x, y, n: (y << 32 | x) >> min(n, 32), a, b, c % 40)


def test_integer_conversions():
    (a,) = integers("s32", 1)
    check_integers("cvt.s64.s32", "u8", int, a)
    check_integers("cvt.u64.u32", "u8", lambda x: x % 2**32, a)
    check_integers("cvt.s32.s8", "u4", lambda x: (x + 128) % 256 - 128, a)
    check_integers("cvt.sat.u16.s32", "u2", lambda x: min(max(x, 0), 65535), a)
    floats = np.array([-1.5, 2.5, 3.5, NAN, 3e9, -INF], np.float32)
    assert evaluate("cvt.rni.s32.f32", "i4", floats).tolist() == [-2, 2, 4, 0, 2**31 - 1, -(2**31)]
    assert evaluate("cvt.rzi.u32.f32", "u4", floats).tolist() == [0, 2, 3, 0, 3_000_000_000, 0]


def rounded(exact, dtype, mode):
    info = finfo(dtype)
    exponent = next(e for e in itertools.count(info.minexp) if abs(exact) < Fraction(2) ** (e + 1))
    quantum = Fraction(2) ** (exponent - info.nmant)
    to_whole = {"rn": round, "rz": math.trunc, "rm": math.floor, "rp": math.ceil}[mode]
    return float(to_whole(exact / quantum) * quantum)


@pytest.mark.parametrize(
    ("kind", "mode"),
    [("f16", "rn"), ("bf16", "rn"), ("f64", "rn"), *[("f32", mode) for mode in ("rn", "rz", "rm", "rp")]],
)
def test_fma_rounds_once(kind, mode):
    dtype = FLOATS[kind]
    a, b, c = np.random.default_rng(0).normal(size=(3, 24)).astype(dtype)
    c[:8] = -a[:8] * b[:8]
    # A product halfway between two numbers, with an addend that only breaks the tie.
    a[8:10], b[8:10] = 1.5, 1 + finfo(dtype).eps
    c[8:10] = finfo(dtype).smallest_subnormal * np.array([1, -1], dtype)
    rows = np.array([a, b, c], np.float64).T
    expected = [rounded(Fraction(x) * Fraction(y) + Fraction(z), dtype, mode) for x, y, z in rows]
    assert evaluate(f"fma.{mode}.{kind}", dtype, a, b, c).astype(float).tolist() == expected


@pytest.mark.parametrize("mode", ["rn", "rz", "rm", "rp"])
@pytest.mark.parametrize("kind", ["f16", "bf16", "f32"])
def test_narrowing_rounds_once(kind, mode):
    dtype, info = FLOATS[kind], finfo(FLOATS[kind])
    near_tie = 1 + float(info.eps) / 2 + 2**-40
    x = np.array([near_tie, -near_tie, 0.1, -0.1, float(info.smallest_subnormal) * 2.5])
    expected = [rounded(Fraction(value), dtype, mode) for value in x]
    assert evaluate(f"cvt.{mode}.{kind}.f64", dtype, x).astype(float).tolist() == expected
    huge = evaluate(f"cvt.{mode}.{kind}.f64", dtype, np.array([1e300]))
    assert huge == (INF if mode in ("rn", "rp") else info.max)


@pytest.mark.parametrize("kind", ["f16", "bf16", "f32"])
def test_nan_and_signed_zero(kind):
    dtype = FLOATS[kind]
    a, b = np.array([[NAN, 1, -0.0, 0.0, 2], [1, NAN, 0.0, -0.0, 3]], dtype)

    def text(opcode):
        return " ".join(map(str, evaluate(f"{opcode}.{kind}", dtype, a, b).astype(float)))

    assert text("max") == "1.0 1.0 0.0 0.0 3.0"
    assert text("min") == "1.0 1.0 -0.0 -0.0 2.0"
    assert text("max.NaN") == "nan nan 0.0 0.0 3.0"
    for relation, expected in {
        "ne": "00001",
        "neu": "11001",
        "ge": "00110",
        "geu": "11110",
        "nan": "11000",
    }.items():
        assert "".join(map(str, evaluate(f"setp.{relation}.{kind}", bool, a, b).view("u1"))) == expected
    assert evaluate(f"add.{kind}", f"i{a.itemsize}", a, b)[0] == 2 ** (8 * a.itemsize - 1) - 1


@pytest.mark.parametrize("kind", ["f16", "bf16"])
def test_packed_pairs(kind):
    a, b = np.array([[1, -2, 3, 4], [5, -6, 3, 0.5]], FLOATS[kind])
    words = a.view("u4"), b.view("u4")
    assert evaluate(f"mul.{kind}x2", "u4", *words).view(a.dtype).tolist() == [5, 12, 9, 2]
    assert evaluate(f"max.{kind}x2", "u4", *words).view(a.dtype).tolist() == [5, -2, 3, 4]
    assert evaluate(f"set.gt.u32.{kind}x2", "u4", *words).view("u2").tolist() == [0, 0xFFFF, 0, 0xFFFF]
    high, low = np.array([[1], [2]], np.float32)
    assert evaluate(f"cvt.rn.{kind}x2.f32", "u4", high, low).view(a.dtype).tolist() == [2, 1]


def test_rounding_to_tf32_sends_ties_away_from_zero():
    x = np.array([1 + 2**-11, -1 - 2**-11, 1 + 2**-12, np.finfo("f4").max, NAN], np.float32)
    np.testing.assert_array_equal(
        evaluate("cvt.rna.tf32.f32", "f4", x), [1 + 2**-10, -1 - 2**-10, 1, INF, NAN]
    )


def test_approximate_tanh_has_eleven_bits():
    x = np.linspace(0.01, 4, 200, dtype=np.float32)
    assert 2**-13 < abs(evaluate("tanh.approx.f32", "f4", x) / np.tanh(x) - 1).max() <= 2**-11


@pytest.mark.parametrize(
    ("a", "b", "c", "expected"),
    [
        (1 + 2**-10 - 2**-23, 1, 0, 8),  # the operand loses its low 13 bits
        (2**-13, 2**-13 * 1.75, 1, 1 + 2**-23),  # 1.75 units in the last place
        (2**-13, -(2**-13) * 1.75, -1, -1 - 2**-23),
        (2**-30, -(2**-20), 1, 1 - 2**-24),
        (2**100, 2**100, 0, INF),
        (INF, 0, 1, NAN),
    ],
)
def test_tensor_cores_truncate(a, b, c, expected):
    body = """
        ld.global.v4.b32 {%r0, %r1, %r2, %r3}, [%x];
        mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32
            {%r4, %r5, %r6, %r7}, {%r0, %r0, %r0, %r0}, {%r1, %r1}, {%r2, %r2, %r2, %r2};
        st.global.b32 [%yt], %r7;"""
    np.testing.assert_array_equal(run(body, x=np.array([a, b, c, 0], "f4")).y.view("f4"), expected)
