"""The vector vocabulary and the register tile, alone."""

import os
import subprocess
import sys

import numba
import numpy as np
import pytest

from gpuconv.arrays.dtypes import DTYPES
from gpuconv_kernels.cpu.epilogue import exp, tanh
from gpuconv_kernels.cpu.helpers import each, inline, unroll
from gpuconv_kernels.cpu.lookahead import as_queue, ask_run, clear, pace
from gpuconv_kernels.cpu.memory import load, load_first, load_splat, pointer_to, store, store_first
from gpuconv_kernels.cpu.shuffles import (
    even_lanes,
    interleave_high,
    interleave_low,
    odd_lanes,
    sum_lanes,
    transpose,
)
from gpuconv_kernels.cpu.staging import as_table
from gpuconv_kernels.cpu.tile import LONGEST_CHAIN, load_vector, make_multiply
from gpuconv_kernels.formats import BFLOAT16, FLOAT16, FLOAT32, FLOAT64
from tests.checks import assert_same_bits, whole_numbers
from tests.cpu.plans import guarded

LANES = (4, 8, 16)
same = inline(lambda vector: vector)


def apply(function, values, source, target, lanes):
    as_source, as_target = pointer_to(source, lanes), pointer_to(target, lanes)

    @numba.njit
    def loop(start, end, count):
        for index in range(0, count, lanes):
            value = function(load_first(as_source(start), index, count - index))
            store_first(as_target(end), index, value, count - index)

    inputs, outputs = (guarded(values.shape, DTYPES[format], at_end=True) for format in (source, target))
    inputs[:] = values
    loop(inputs.ctypes.data, outputs.ctypes.data, len(values))
    return outputs


def assert_same_numbers(found, expected):
    is_nan = np.isnan(expected)
    np.testing.assert_array_equal(np.isnan(found), is_nan)
    assert_same_bits(found[~is_nan], expected[~is_nan])


@pytest.mark.parametrize(("format", "lanes"), [(FLOAT16, 4), (FLOAT16, 16), (BFLOAT16, 8)], ids=str)
@np.errstate(all="ignore")
def test_conversions_agree_with_numpy(format, lanes):
    every = np.arange(2**16 + 3).astype(np.uint16).view(DTYPES[format])
    wide = every.astype(np.float32)
    assert_same_numbers(apply(same, every, format, FLOAT32, lanes), wide)
    halfway = ((wide[:-1].astype(np.float64) + wide[1:]) / 2).astype(np.float32)
    marks = np.concatenate([wide, halfway, np.float32([65520, -65520, 1e30, 1e-30])]).view(np.int32)
    near = np.add.outer(marks, np.int32([-1, 0, 1])).ravel().view(np.float32)
    assert_same_numbers(apply(same, near, FLOAT32, format, lanes), near.astype(DTYPES[format]))


def test_float16_needs_no_instructions_of_its_own():
    test = f"{__file__}::test_conversions_agree_with_numpy[float16-4]"
    plain = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", test], env=plain, check=True
    )


@pytest.mark.parametrize("format", [FLOAT32, FLOAT64], ids=str)
@pytest.mark.parametrize(("function", "reference"), [(exp, np.exp), (tanh, np.tanh)], ids=["exp", "tanh"])
@np.errstate(over="ignore")
def test_functions_are_right_to_a_few_units_in_the_last_place(format, function, reference):
    sizes = np.append(np.geomspace(1e-30, 1e3, 50_001), [0, 1e30, np.inf, np.nan])
    x, info = np.append(sizes, -sizes).astype(format.name), np.finfo(format.name)
    expected = reference(x.astype(np.longdouble)).astype(format.name)
    found = apply(function, x, format, format, 8)
    np.testing.assert_allclose(found, expected, rtol=3 * info.eps, atol=info.smallest_subnormal)


@inline
def put(index, vector, pointer, lanes):
    store(pointer, index * lanes, vector)


@pytest.mark.parametrize("lanes", LANES)
def test_shuffles(lanes):
    as_floats = pointer_to(FLOAT32, lanes)

    @numba.njit
    def shuffle(source, columns, pairs):
        rows = unroll(lanes, load_vector, as_floats(source))
        each(transpose(rows), put, as_floats(columns), lanes)
        a, b = rows[0], rows[1]
        each(
            (even_lanes(a, b), odd_lanes(a, b), interleave_low(a, b), interleave_high(a, b)),
            put,
            as_floats(pairs),
            lanes,
        )
        return sum_lanes(b)

    square = np.arange(lanes * lanes, dtype=np.float32).reshape(lanes, lanes)
    columns, pairs = np.empty_like(square), np.empty((2, 2 * lanes), np.float32)
    assert shuffle(square.ctypes.data, columns.ctypes.data, pairs.ctypes.data) == square[1].sum()
    np.testing.assert_array_equal(columns, square.T)
    np.testing.assert_array_equal(pairs, [square[:2].reshape(-1, 2).T.ravel(), square[:2].T.ravel()])


@inline
def row_at(row, pointer, pitch):
    return pointer + row * pitch


@pytest.mark.parametrize(
    ("lanes", "rows", "vectors", "read_left"),
    [(4, 8, 3, load_splat), (8, 4, 3, load_splat), (16, 6, 4, load)],
)
def test_the_tile_keeps_its_contract(lanes, rows, vectors, read_left):
    as_floats, multiply = pointer_to(FLOAT32, lanes), make_multiply(rows, vectors, read_left)
    size, pitch = 200, vectors * lanes + 5

    @numba.njit
    def tile(width, sums, accumulate, left, right, steps, count, memory):
        queue, pointers = as_queue(memory), unroll(rows, row_at, as_floats(left), size)
        clear(queue)
        ask_run(queue, as_floats(0), 300)  # a prefetch may name any address
        pace(queue, count)
        multiply(
            width,
            as_floats(sums),
            pitch,
            accumulate,
            pointers,
            as_floats(right),
            as_table(steps),
            count,
            queue,
        )

    left, right, memory = whole_numbers((rows, size)), whole_numbers((size,)), np.zeros(64, np.int64)
    for count in 0, 1, 37, LONGEST_CHAIN, 2 * LONGEST_CHAIN + 1:
        steps = np.random.default_rng(count).integers(0, size - pitch, (count, 2), np.int32)
        for width, accumulate in np.ndindex(vectors, 2):
            columns, sums = np.arange((width + 1) * lanes), whole_numbers((rows, pitch), seed=1)
            factors = left[:, steps[:, :1] + columns % lanes * (read_left is load)]
            expected = sums.copy()
            expected[:, columns] = sums[:, columns] * accumulate + (
                factors * right[steps[:, 1:] + columns]
            ).sum(axis=1)
            addresses = (array.ctypes.data for array in (left, right, steps))
            tile(width + 1, sums.ctypes.data, bool(accumulate), *addresses, count, memory.ctypes.data)
            np.testing.assert_array_equal(sums, expected)
