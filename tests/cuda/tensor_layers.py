"""Layers and plans for the tests of both tensor-core schedules."""

import numpy as np
import pytest
from hypothesis import strategies as st

from gpuconv.arrays.locate import adopt
from gpuconv.describe.conv import describe_conv
from gpuconv.planner.cuda.tensor.schedule import tensor_cores
from gpuconv.planner.plan import Unsuitable
from gpuconv.problem import Conv
from gpuconv_kernels.formats import BFLOAT16
from gpuconv_kernels.window import Axis, extent
from tests.cuda.schedules import FORMATS

GEOMETRY = {"stride": 1, "padding": 0, "dilation": 1, "groups": 1, "padding_mode": "zeros"}


def layer(kind, x_shape, w_shape, geometry, *epilogue):
    dtype, precision = ("float32", "fast") if kind == "fast" else (kind, "full")
    options = (GEOMETRY | geometry).values()
    return dtype, describe_conv(FORMATS[dtype], x_shape, w_shape, *options, precision, *epilogue)


def place_of(device):
    return adopt("input", device.put(np.zeros(1, "float32")))[0]


def plans(device, problem, multiprocessors=1, schedule=tensor_cores):
    """One multiprocessor gives small problems large tiles, and each block several."""
    with device.active():
        target = place_of(device).device().target
    try:
        return list(schedule(problem, target._replace(multiprocessors=multiprocessors)))
    except Unsuitable as reason:
        if device.emulated:
            raise
        pytest.skip(str(reason))


def axis(size, taps=3, stride=1, dilation=1, padding=1):
    out = (size + 2 * padding - extent(taps, dilation)) // stride + 1
    return Axis(size, out, taps, stride, dilation, padding, padding)


def conv(N=8, C=64, K=64, rows=None, cols=None, format=BFLOAT16, direction="forward", groups=1):
    rows = rows or axis(28)
    return Conv(direction, format, N, C, K, groups, rows, cols or rows)


AXES = st.builds(
    axis,
    size=st.sampled_from([1, 7, 14, 30, 56, 63, 224, 1000]),
    taps=st.sampled_from([1, 2, 3, 3, 5, 7]),
    stride=st.sampled_from([1, 1, 2, 3, 4]),
    dilation=st.sampled_from([1, 1, 2, 12, 50]),
    padding=st.sampled_from([0, 1, 3, 12]),
).filter(lambda axis: axis.out > 0)
CHANNELS = st.sampled_from([1, 3, 6, 16, 40, 64, 200, 512])
