"""Runs the public functions on any device from NumPy inputs, and compares them with the reference."""

import contextlib
from dataclasses import dataclass

import ml_dtypes
import numpy as np

import gpuconv
from tests import reference

BFLOAT16 = ml_dtypes.bfloat16
DTYPES = ("float32", "float64", "float16", "bfloat16")
BOUNDS = {"float32": 3e-6, "float64": 1e-13, "float16": 5e-4, "bfloat16": 4e-3}
FAST_BOUNDS = {"cpu": 3e-5, "cuda": 1e-3}
WORST_ELEMENT = 10  # times the bound: a wrong border must not hide in the norm


@dataclass(frozen=True)
class Device:
    """`device.conv2d(x, w)` calls gpuconv there, taking and giving NumPy arrays."""

    name: str  # "cpu", "gpu", or an emulated architecture such as "sm_80"

    @property
    def kind(self):
        return "cpu" if self.name == "cpu" else "cuda"

    @property
    def emulated(self):
        return self.name.startswith("sm_")

    def active(self):
        return gpuconv.emulate(self.name) if self.emulated else contextlib.nullcontext()

    def put(self, value):
        movable = isinstance(value, np.ndarray) and self.name == "gpu"
        return gpuconv.to_device(value, "cuda") if movable else value

    def __getattr__(self, name):
        function = getattr(gpuconv, name)

        def call(*args, **kwargs):
            with self.active():
                return fetch(function(*map(self.put, args), **{k: self.put(v) for k, v in kwargs.items()}))

        return call

    def bound(self, dtype, precision="full"):
        name = np.dtype(dtype).name
        return FAST_BOUNDS[self.kind] if (name, precision) == ("float32", "fast") else BOUNDS[name]


def fetch(value):
    if isinstance(value, tuple):
        return tuple(map(fetch, value))
    return gpuconv.to_device(value, "cpu") if hasattr(value, "shape") else value


def normal(shape, dtype="float32", seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def whole_numbers(shape, dtype="float32", seed=0, largest=3):
    return np.random.default_rng([seed, *shape]).integers(-largest, largest + 1, shape).astype(dtype)


def assert_close(found, expected, bound, scale=0.0):
    """The error's norm is within `bound` of the result's, no element is far out, and nothing is NaN.

    `scale` is the size that elements typically have, for results so few that they may all nearly cancel.
    """
    assert found.shape == expected.shape
    if expected.size:
        error = reference.wide(found) - expected
        typical = max(np.sqrt(np.mean(expected**2)), scale if expected.size < 64 else 0.0)
        assert np.sqrt(np.mean(error**2)) <= bound * typical
        assert np.all(np.abs(error) <= WORST_ELEMENT * bound * np.maximum(typical, np.abs(expected)))


def assert_same_bits(first, second):
    assert (first.shape, first.dtype) == (second.shape, second.dtype)
    assert first.tobytes() == second.tobytes()


def check_conv(device, x_shape, w_shape, dtype="float32", precision="full", **geometry):
    """All three passes and the bias gradient, on normal random data."""
    x, w, bias = normal(x_shape, dtype, 1), normal(w_shape, dtype, 2), normal(w_shape[:1], dtype, 3)
    expected = reference.conv2d(x, w, bias, **geometry)
    dy = normal(expected.shape, dtype, 4)
    y = device.conv2d(x, w, bias, precision=precision, **geometry)
    dx, dw, dbias = device.conv2d_backward(dy, x, w, precision=precision, **geometry)
    assert {array.dtype for array in (y, dx, dw, dbias)} == {x.dtype}
    bound = device.bound(dtype, precision)
    assert_close(y, expected, bound, 1.0)
    assert_close(dx, reference.conv2d_grad_input(dy, w, x_shape, **geometry), bound, 1.0)
    long_sum = np.sqrt(dy.size / dy.shape[1])
    assert_close(dw, reference.conv2d_grad_weight(dy, x, w_shape, **geometry), bound, long_sum)
    assert_close(dbias, reference.bias_gradient(dy), bound, long_sum)


def check_max_pool(device, shape, dtype="float32", **window):
    """Forward with and without indices, and backward from either; few distinct values, so many ties."""
    x = whole_numbers(shape, dtype)
    expected, expected_indices = reference.max_pool2d(x, **window)
    y, indices = device.max_pool2d(x, return_indices=True, **window)
    assert (y.dtype, indices.dtype) == (x.dtype, np.int64)
    np.testing.assert_array_equal(reference.wide(y), expected)
    np.testing.assert_array_equal(indices, expected_indices)
    assert_same_bits(device.max_pool2d(x, **window), y)
    dy = whole_numbers(y.shape, dtype, 1)
    expected_dx = reference.max_pool2d_backward(dy, indices, shape)
    for dx in (
        device.max_pool2d_backward(dy, x, **window),
        device.max_pool2d_backward(dy, shape, indices=indices, **window),
    ):
        np.testing.assert_array_equal(reference.wide(dx), expected_dx)


def check_avg_pool(device, shape, dtype="float32", **window):
    x = normal(shape, dtype)
    y = device.avg_pool2d(x, **window)
    assert_close(y, reference.avg_pool2d(x, **window), device.bound(dtype), 0.1)
    dy = normal(y.shape, dtype, 1)
    dx = device.avg_pool2d_backward(dy, shape, **window)
    assert_close(dx, reference.avg_pool2d_backward(dy, shape, **window), device.bound(dtype), 0.1)
