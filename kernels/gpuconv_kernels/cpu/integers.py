"""Vectors of positions and indices, which are 32-bit integers."""

from collections.abc import Callable
from typing import Any

from gpuconv_kernels.cpu.helpers import by_type, inline
from gpuconv_kernels.cpu.vector import INT32, Vector, lane_numbers, select, splat, vector_of
from gpuconv_kernels.formats import FLOAT64, INT64

_LARGEST = 2**31 - 1


@by_type
def numbered_lanes(like: Any) -> Callable:
    """0, 1, 2... in as many lanes as a vector or pointer has."""
    integers = vector_of(INT32, like.lanes)
    return lambda like: lane_numbers(integers(0))


@by_type
def narrowed(vector: Any) -> Callable:
    """Indices in 32 bits, saturated so that none turns into a valid one. Anything else is unchanged."""
    if vector.element.name != INT64.name:
        return lambda value: value
    integers = vector_of(INT32, vector.lanes)

    def narrow(value: Vector) -> Vector:
        value = select(value < _LARGEST, value, _LARGEST)
        return integers(select(value > ~_LARGEST, value, ~_LARGEST))

    return narrow


@inline
def within(positions: Vector, size: Any) -> Vector:
    """The mask of 0 <= position < size, in a form that LLVM makes one unsigned comparison."""
    return positions ^ ~_LARGEST < (splat(0, positions) + size) ^ ~_LARGEST


@by_type
def split(vector: Any, base: Any) -> Callable:
    """`divmod`, for numbers that are not negative."""
    integers, wide = vector_of(INT32, vector.lanes), vector_of(FLOAT64, vector.lanes)

    def divide(numbers: Vector, base: int) -> tuple[Vector, Vector]:
        quotient = integers((wide(numbers) + 0.5) * (1 / base))
        return quotient, numbers - quotient * base

    return divide
