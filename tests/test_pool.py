"""Pooling against the float64 reference, on every device."""

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st

from tests import reference
from tests.checks import DTYPES, assert_close, check_avg_pool, check_max_pool, normal

WINDOWS = {
    "2x2": ((2, 3, 12, 40), dict(kernel_size=2)),
    "3x3/2": ((2, 3, 14, 36), dict(kernel_size=3, stride=2, padding=1)),
    "5x5/1": ((1, 5, 9, 20), dict(kernel_size=5, stride=1, padding=2)),
    "global": ((3, 37, 7, 7), dict(kernel_size=7)),
    "ceil": ((1, 2, 11, 35), dict(kernel_size=(3, 2), stride=(2, 3), padding=(1, 0), ceil_mode=True)),
    "same": ((1, 2, 8, 19), dict(kernel_size=(3, 4), stride=2, padding="same")),
}


@pytest.mark.parametrize("check", [check_max_pool, check_avg_pool])
@pytest.mark.parametrize("window", WINDOWS)
def test_every_kind_of_window(backend, check, window):
    check(backend, WINDOWS[window][0], **WINDOWS[window][1])


@pytest.mark.parametrize("check", [check_max_pool, check_avg_pool])
@pytest.mark.parametrize("dtype", DTYPES[1:])
def test_every_type(backend, check, dtype):
    check(backend, WINDOWS["3x3/2"][0], dtype, **WINDOWS["3x3/2"][1])


@st.composite
def poolings(draw, most_dilation):
    def pair(least, most):
        return draw(st.tuples(st.integers(least, most), st.integers(least, most)))

    shape = (*pair(1, 3), draw(st.integers(1, 12)), draw(st.integers(1, 40)))
    window = dict(kernel_size=pair(1, 5), stride=pair(1, 4), padding=(pair(0, 2), pair(0, 2)))
    window |= dict(dilation=pair(1, most_dilation), ceil_mode=draw(st.booleans()))
    hypothesis.assume(all(reference.Windows(shape[2:], *window.values()).out))
    hypothesis.assume(reference.max_pool2d(np.zeros(shape), **window)[1].min() >= 0)
    return shape, window


def test_random_max_pooling(backend):
    @hypothesis.settings(max_examples=150 if backend.kind == "cpu" else 6)
    @hypothesis.given(poolings(most_dilation=3))
    def check(pooling):
        check_max_pool(backend, pooling[0], **pooling[1])

    check()


def test_random_average_pooling(backend):
    @hypothesis.settings(max_examples=150 if backend.kind == "cpu" else 6)
    @hypothesis.given(poolings(most_dilation=1), st.booleans(), st.sampled_from([None, None, 3, -2]))
    def check(pooling, count_include_pad, divisor):
        window = {name: value for name, value in pooling[1].items() if name != "dilation"}
        check_avg_pool(
            backend, pooling[0], count_include_pad=count_include_pad, divisor_override=divisor, **window
        )

    check()


@pytest.mark.parametrize("output_size", [1, (3, 4), (5, 7), (13, 30), (None, 3)])
def test_adaptive_averages(backend, output_size):
    x = normal((2, 33, 10, 21))
    y = backend.adaptive_avg_pool2d(x, output_size)
    assert_close(
        y, reference.adaptive_avg_pool2d(x, [size or 10 for size in reference.both(output_size)]), 3e-6
    )
    dy = normal(y.shape, seed=1)
    dx = backend.adaptive_avg_pool2d_backward(dy, x.shape)
    assert_close(dx, reference.adaptive_avg_pool2d_backward(dy, x.shape), 3e-6)


def test_indices_outside_their_window_are_ignored(backend):
    indices = np.array([-1, 2**40, 0, 7]).reshape(1, 1, 1, 4)
    dx = backend.max_pool2d_backward(np.ones((1, 1, 1, 4), "float32"), (1, 1, 1, 8), (1, 2), indices=indices)
    assert dx.ravel().tolist() == [0, 0, 0, 0, 0, 0, 0, 1]
