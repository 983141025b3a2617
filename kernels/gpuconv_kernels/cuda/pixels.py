"""Between the stored pixels of any type and the floats that they are summed in."""

from collections.abc import Callable

from gpuconv_kernels.cuda.ptx import instruction
from gpuconv_kernels.cuda.registers import convert, select
from gpuconv_kernels.cuda.toolchain import Value, device
from gpuconv_kernels.formats import FLOAT32, FLOAT64, FLOATS, Format
from gpuconv_kernels.images import limits, sign_period

_NEAREST_INTEGER = {
    FLOAT32: instruction("cvt.rni.s32.f32 $0, $1;", "i", "f", pure=True),
    FLOAT64: instruction("cvt.rni.s64.f64 $0, $1;", "l", "d", pure=True),
}


def make_decode(format: Format, sums: Format) -> Callable:
    (least, greatest), period = limits(format), sign_period(format)

    @device
    def decode(stored: Value) -> Value:
        value = convert(stored, sums)
        if period:
            lowered = select(value > convert(greatest, sums), value - convert(period, sums), value)
            return select(value < convert(least, sums), value + convert(period, sums), lowered)
        return value

    return decode


def make_encode(format: Format, sums: Format) -> Callable:
    """Integers round to even and saturate, and NaN becomes 0."""
    (least, greatest), period, nearest = limits(format), sign_period(format), _NEAREST_INTEGER[sums]
    passes_int64 = greatest >= 2.0**63

    def to_integer(value: Value) -> Value:
        low, high = convert(least, sums), convert(greatest, sums)
        value = select(value == value, value, convert(0, sums))
        value = select(value < low, low, select(value > high, high, value))
        if passes_int64:
            value = select(value >= period / 2, value - period, value)
        return nearest(value)

    return device((lambda value: value) if format in FLOATS else to_integer)
