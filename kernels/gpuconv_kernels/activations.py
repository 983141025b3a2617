"""The activations and their slopes, written once for CUDA scalars and CPU vectors.

Each factory takes the target's primitives and returns a function for that target to compile. `one` is
passed in the type of the data, because Numba would widen a bare constant to float64.
"""

from collections.abc import Callable
from typing import Any

Real = Any

ACTIVATIONS = (None, "relu", "sigmoid", "tanh", "silu")
IDENTITY, RELU, SIGMOID, TANH, SILU = range(len(ACTIVATIONS))


def make_activate(select: Callable, exp: Callable, tanh: Callable) -> Callable:
    def activate(kind: int, value: Real, one: Real) -> Real:
        if kind == IDENTITY:
            return value
        if kind == RELU:
            zero = one - one
            return select(value < zero, zero, value)  # max() would drop NaN
        if kind == TANH:
            return tanh(value)
        return (value if kind == SILU else one) / (one + exp(-value))

    return activate


def make_activation_gradient(select: Callable) -> Callable:
    def activation_gradient(kind: int, dy: Real, y: Real, one: Real) -> Real:
        if kind == RELU:
            zero = one - one
            return select(y <= zero, zero, dy)
        if kind == TANH:
            return dy * ((one - y) * (one + y))
        return dy * (y * (one - y))

    return activation_gradient
