"""Arithmetic on floats for which the hardware has shortcuts in float32. Keyed by accumulator format."""

from gpuconv_kernels.cuda.ptx import architecture, fma, instruction
from gpuconv_kernels.cuda.registers import select
from gpuconv_kernels.cuda.toolchain import Value, device
from gpuconv_kernels.formats import FLOAT32, FLOAT64

_LOWEST = -3.4028234663852886e38

reciprocal = instruction("rcp.approx.ftz.f32 $0, $1;", "f", "f", pure=True)
_maximum_or_nan = instruction("max.NaN.f32 $0, $1, $2;", "f", "ff", pure=True)
_maximum_of_numbers = instruction("max.f32 $0, $1, $2;", "f", "ff", pure=True)


@device
def _corrected_quotient(total: Value, count: Value, inverse: Value) -> Value:
    """One correction makes it exact wherever the result can be, without division's slow path."""
    estimate = total * inverse
    remainder = _maximum_of_numbers(fma(-estimate, count, total), _LOWEST)  # an infinity's is NaN
    return fma(remainder, inverse, estimate)


@device
def _quotient(total: Value, count: Value, inverse: Value) -> Value:
    return total / count


@device
def beats(value: Value, best: Value) -> Value:
    """Whether a later cell replaces the best of a pooling window."""
    return (value > best) | (value != value)


@device
def _selected_maximum(best: Value, value: Value) -> Value:
    return select(beats(value, best), value, best)


@device
def _maximum(best: Value, value: Value) -> Value:
    return _maximum_or_nan(best, value) if architecture() >= 80 else _selected_maximum(best, value)


# (total, count, inverse): the count is a whole number as a float, and the inverse is rough, in float32.
QUOTIENT = {FLOAT32: _corrected_quotient, FLOAT64: _quotient}
# (best, value): NaN if either is.
MAXIMUM = {FLOAT32: _maximum, FLOAT64: _selected_maximum}
# (total, a, b, condition): one predicated instruction. A product with zero would pass on NaN.
FMA_IF = {
    FLOAT32: instruction("@$3 fma.rn.f32 $0, $1, $2, $0;", "f", "ffb", updates=True, pure=True),
    FLOAT64: instruction("@$3 fma.rn.f64 $0, $1, $2, $0;", "d", "ddb", updates=True, pure=True),
}
# (total, value, condition)
ADD_IF = {
    FLOAT32: instruction("@$2 add.rn.f32 $0, $0, $1;", "f", "fb", updates=True, pure=True),
    FLOAT64: instruction("@$2 add.rn.f64 $0, $0, $1;", "d", "db", updates=True, pure=True),
}
