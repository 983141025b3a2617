"""How the filter kernels see an image, on every target.

An image is (outer, inner, row, column, channel), with any steps but the channels', which is 1. A tile
packs its columns and some channels into lines, along which a filter is dilated by those channels.
"""

import math
from typing import NamedTuple

from gpuconv_kernels.formats import BOOL, FLOATS, INT32, INT64, UINT8, UINT16, Format
from gpuconv_kernels.spec import Int64


class Side(NamedTuple):
    """A filter along one axis. Tap `t` of output `o` reads input `o + t - before`."""

    size: int
    taps: int
    before: int
    mode: int
    weight: int  # the index of tap 0's weight; in a dense filter, the two sides' indices add up
    weight_step: int


class Steps(NamedTuple):
    """In elements, and of either sign."""

    start: Int64  # from the lowest address to the first element
    outer: Int64
    inner: Int64
    row: Int64
    col: Int64


def carrier(format: Format) -> Format:
    """The format of the same size that kernels can load and store. Its sign may be the wrong one."""
    return format if format in FLOATS else {1: UINT8, 2: UINT16, 4: INT32, 8: INT64}[format.itemsize]


def limits(format: Format) -> tuple[float, float]:
    """The least and the greatest float64 that an integer format holds."""
    count = 2 if format == BOOL else 256**format.itemsize
    least = -count // 2 if format.name.startswith("int") else 0
    return float(least), float(math.floor(math.nextafter(least + count, 0)))


def sign_period(format: Format) -> float:
    """What separates the two readings of an integer whose top bit is set; 0 if the carrier's is right."""
    return 0.0 if format in (carrier(format), BOOL) else 256.0**format.itemsize
