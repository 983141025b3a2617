"""The general convolution kernel, also on layers that other schedules would take first."""

import pytest

from gpuconv.describe.conv import describe_conv
from gpuconv.planner.cuda import batches
from gpuconv.planner.cuda.fma import fma
from gpuconv_kernels.formats import FLOAT32
from tests import reference
from tests.checks import Device, assert_close, normal
from tests.cuda.schedules import DEVICES, all_plans, check_layer, run

LAYERS = {
    "ragged tiles": ("float32", (3, 15, 9, 11), (67, 15, 3, 3), {"padding": 1}),
    "a tile just for the bias": ("float32", (2, 32, 5, 6), (3, 32, 2, 2), {}),
    "phases without taps": ("float32", (2, 6, 11, 13), (10, 3, 2, 3), {"stride": (3, 4), "groups": 2}),
    "dilated": ("float64", (2, 5, 12, 9), (7, 5, 3, 2), {"stride": 2, "padding": 3, "dilation": (2, 3)}),
    "mirrored": ("float16", (2, 3, 4, 5), (4, 3, 3, 3), {"padding": 6, "padding_mode": "symmetric"}),
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", LAYERS)
def test_every_plan(device, name):
    dtype, x_shape, w_shape, geometry = LAYERS[name]
    check_layer(device, fma, dtype, x_shape, w_shape, (0, 0, -1, -1), **geometry)


@pytest.mark.emulator
def test_bfloat16_rounds_without_an_instruction_for_it():
    check_layer(Device("sm_75"), fma, "bfloat16", (2, 400, 4, 4), (3, 400, 3, 3), (0, 0, 0, 0))


@pytest.mark.parametrize("device", DEVICES)
def test_a_batch_split_over_launches(device, monkeypatch):
    monkeypatch.setattr(batches, "INDEX_LIMIT", 100)
    check_layer(device, fma, "float32", (7, 3, 8, 7), (4, 3, 2, 2))


@pytest.mark.parametrize("device", DEVICES)
def test_a_long_sum_is_taken_in_blocks(device):
    """One float32 sum of this many terms is off by more than the bound that is asked here."""
    x, w = normal((1, 1000, 6, 6)), normal((16, 1000, 3, 3))
    problem = describe_conv(FLOAT32, x.shape, w.shape, 1, 0, 1, 1, "zeros", "full").forward
    (y,) = run(device, problem, all_plans(fma, problem)[0], x, w)
    assert_close(y, reference.conv2d(x, w), 8e-7)
