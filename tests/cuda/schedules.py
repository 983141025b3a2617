"""Runs every plan of one CUDA schedule against the reference, on whole numbers, which must come out exact."""

import numpy as np
import pytest

import gpuconv
from gpuconv.arrays.locate import adopt
from gpuconv.describe.conv import describe_conv
from gpuconv.planner.targets import EMULATED
from gpuconv.selection.safety import run_plan
from gpuconv_kernels.formats import FLOATS
from tests import reference
from tests.checks import Device, whole_numbers

FORMATS = {format.name: format for format in FLOATS}
# These kernels are the same from sm_80 on.
DEVICES = [pytest.param(Device("sm_80"), id="sm_80", marks=pytest.mark.emulator)]
DEVICES += [pytest.param(Device("gpu"), id="gpu", marks=pytest.mark.gpu)] * gpuconv.gpu_available()
# Small problems get small tiles from a large GPU, and from a tiny one the tiles that large problems get.
LARGE_GPU = EMULATED["sm_75"]
TINY_GPU = LARGE_GPU._replace(multiprocessors=1, memory_bytes_per_second=2e10)


def run(device, problem, plan, *inputs):
    with device.active():
        place, _ = adopt("input", device.put(inputs[0]))
        return run_plan(place, problem, plan, inputs)


def all_plans(schedule, problem):
    plans = [plan for target in (LARGE_GPU, TINY_GPU) for plan in schedule(problem, target)]
    return list({plan.launches: plan for plan in plans}.values())


def check_plans(device, schedule, problem, inputs, expected):
    for plan in all_plans(schedule, problem):
        for found, wanted in zip(run(device, problem, plan, *inputs), expected, strict=True):
            rounded = reference.wide(wanted.astype(found.dtype))
            np.testing.assert_array_equal(reference.wide(found), rounded, err_msg=plan.reason)


def check_layer(device, schedule, dtype, x_shape, w_shape, spoil=None, **options):
    """All three passes. `spoil` is a cell of x that holds NaN."""
    geometry = {"stride": 1, "padding": 0, "dilation": 1, "groups": 1, "padding_mode": "zeros"} | options
    call = describe_conv(FORMATS[dtype], x_shape, w_shape, *geometry.values(), "full", w_shape[:1])
    shapes = (x_shape, w_shape, w_shape[:1], call.y_shape)
    x, w, bias, dy = (whole_numbers(shape, dtype, seed) for seed, shape in enumerate(shapes))
    if spoil:
        x[spoil] = np.nan
    check_plans(device, schedule, call.forward, (x, w, bias), [reference.conv2d(x, w, bias, **geometry)])
    gradients = reference.conv2d_grad_weight(dy, x, w_shape, **geometry), reference.bias_gradient(dy)
    check_plans(device, schedule, call.grad_weight_and_bias, (dy, x), gradients)
    if geometry["padding_mode"] == "zeros":
        dx = reference.conv2d_grad_input(dy, w, x_shape, **geometry)
        check_plans(device, schedule, call.grad_input, (dy, w), [dx])
