"""Division by a number that is known at launch. A GPU has no instruction for it."""

from typing import NamedTuple

from gpuconv_kernels.spec import UInt32


class Divisor(NamedTuple):
    """For 0 <= n < 2**31, `n // value` is `n * multiplier >> 31 + shift` (Granlund and Montgomery)."""

    value: int
    multiplier: UInt32
    shift: int


def divisor(value: int) -> Divisor:
    shift = (value - 1).bit_length()
    return Divisor(value, -(-(1 << 31 + shift) // value), shift)
