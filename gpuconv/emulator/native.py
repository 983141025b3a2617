"""The few loops that NumPy cannot do quickly or exactly: raw memory, fused multiply-add, tensor cores.

Signatures are explicit so that every process fills Numba's cache in the same order: processes that add
different specialisations of a function at once can leave one filed under the other's name.
"""

from typing import Any

import numpy as np
from numba import njit, types
from numba.extending import intrinsic

CANONICAL_NAN = np.uint32(0x7FFFFFFF)  # the only NaN that a GPU's float32 arithmetic produces

_ACCESSES = "u8[::1], i8[::1], u8[::1]"  # origins, lanes, addresses


@intrinsic
def _peek(typing: Any, address: Any, like: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(builder.inttoptr(values[0], values[1].type.as_pointer()))

    return like(types.uint64, like), generate


@intrinsic
def _poke(typing: Any, address: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[1], builder.inttoptr(values[0], values[1].type.as_pointer()))
        return context.get_dummy_value()

    return types.void(types.uint64, value), generate


@intrinsic
def _fused(typing: Any, a: Any, b: Any, c: Any) -> Any:
    return a(a, a, a), lambda context, builder, signature, values: builder.fma(*values)


@njit("(u8[::1], i8, u8[:, ::1])", cache=True)
def first_stray(addresses: np.ndarray, size: int, bounds: np.ndarray) -> int:
    """The first access that is misaligned or lies in none of the (start, end) ranges, or -1."""
    start = end = np.uint64(0)
    width = np.uint64(size)
    for i in range(addresses.size):
        address = addresses[i]
        if address & (width - np.uint64(1)):
            return i
        if start <= address < end and width <= end - address:
            continue
        for j in range(len(bounds)):
            start, end = bounds[j, 0], bounds[j, 1]
            if start <= address < end and width <= end - address:
                break
        else:
            return i
    return -1


@njit([f"({_ACCESSES}, u{size}[:, ::1])" for size in (1, 2, 4, 8)], cache=True)
def gather(origins: np.ndarray, lanes: np.ndarray, addresses: np.ndarray, values: np.ndarray) -> None:
    """Fills column i of `values` from the host address origins[lanes[i]] + addresses[i]."""
    for row in range(len(values)):
        offset = np.uint64(row * values.itemsize)
        for i in range(lanes.size):
            values[row, i] = _peek(origins[lanes[i]] + addresses[i] + offset, values[row, i])


@njit([f"({_ACCESSES}, u{size}[:, ::1], b1[::1])" for size in (1, 2, 4, 8)], cache=True)
def scatter(
    origins: np.ndarray, lanes: np.ndarray, addresses: np.ndarray, values: np.ndarray, changed: np.ndarray
) -> None:
    """The reverse of `gather`. Notes which accesses changed what memory held."""
    for i in range(lanes.size):
        changed[i] = False
        for row in range(len(values)):
            address = origins[lanes[i]] + addresses[i] + np.uint64(row * values.itemsize)
            changed[i] |= _peek(address, values[row, i]) != values[row, i]
            _poke(address, values[row, i])


@njit([(kind[::1],) * 4 for kind in (types.float32, types.float64)], cache=True)
def fused_multiply_add(a: np.ndarray, b: np.ndarray, c: np.ndarray, out: np.ndarray) -> None:
    for i in range(out.size):
        out[i] = _fused(a[i], b[i], c[i])


@njit("(f4[::1],)", cache=True)
def canonicalize_nans(values: np.ndarray) -> None:
    nan = np.uint32(CANONICAL_NAN).view(np.float32)
    for i in range(values.size):
        values[i] = values[i] if values[i] == values[i] else nan


@njit
def _unpack(word: int, halves: np.ndarray, matrix: np.ndarray, k: int, i: int) -> None:
    if halves.size:
        matrix[2 * k, i] = halves[word & 0xFFFF]
        matrix[2 * k + 1, i] = halves[word >> 16]
    else:
        matrix[k, i] = np.uint32(word & 0xFFFFE000).view(np.float32)


@njit("(u4[:, ::1], u4[:, ::1], u4[:, ::1], f4[::1])", cache=True, fastmath={"contract"})
def multiply_fragments(a: np.ndarray, b: np.ndarray, c: np.ndarray, halves: np.ndarray) -> None:
    """c += a @ b in every warp, summed in float64 and then rounded toward zero, as tensor cores do.

    The arguments hold bits, as [register, lane]. `halves` gives the value of every 16-bit pattern; if it is
    empty the operands are TF32, whose low 13 bits are ignored. With k in 32-bit words, lane 4g + t has

        a[i]        row g + 8 (i % 2),  k = t + 4 (i // 2)
        b[i]        column g,           k = t + 4 i             for each tile of 8 columns in turn
        c[i]        row g + 8 (i // 2), column 2 t + i % 2      likewise
    """
    steps = len(a) // 2
    depth = steps * (8 if halves.size else 4)
    left, right, total = np.empty((16, 16)), np.empty((16, 8)), np.empty(128)
    for first in range(0, c.shape[1], 32):
        for i in range(len(a)):
            for lane in range(32):
                _unpack(a[i, first + lane], halves, left, lane % 4 + 4 * (i // 2), lane // 4 + 8 * (i % 2))
        for tile in range(len(c) // 4):
            for i in range(steps):
                for lane in range(32):
                    _unpack(b[tile * steps + i, first + lane], halves, right, lane % 4 + 4 * i, lane // 4)
            for i in range(128):
                total[i] = 0.0
            for k in range(depth):
                for column in range(8):
                    factor = right[k, column]
                    for row in range(16):
                        total[column * 16 + row] += left[k, row] * factor
            for i in range(4):
                sums = c[4 * tile + i, first : first + 32]
                for lane in range(32):
                    exact = total[(lane % 4 * 2 + i % 2) * 16 + lane // 4 + 8 * (i // 2)]
                    exact += np.uint32(sums[lane]).view(np.float32)
                    nearest = np.float32(exact)
                    overshot = (abs(nearest) > abs(exact)) & (abs(exact) < 2.0**128)
                    bits = np.uint32(np.float32(nearest).view(np.uint32) - np.uint32(overshot))
                    sums[lane] = bits if exact == exact else CANONICAL_NAN
