"""The tiled pooling kernels against the reference and the general kernel, and the global average."""

import numpy as np
import pytest

from gpuconv.describe.pool import describe_avg_pool, describe_max_pool
from gpuconv.planner.cuda.pool import general, tiled_plans
from gpuconv_kernels.formats import INT64
from tests import reference
from tests.checks import assert_close, assert_same_bits, normal, whole_numbers
from tests.cuda.schedules import DEVICES, FORMATS, all_plans, check_plans, run

pytestmark = pytest.mark.parametrize("device", DEVICES)


def check_same_as_general(device, problem, *inputs):
    (expected,) = run(device, problem, all_plans(general, problem)[0], *inputs)
    for plan in all_plans(tiled_plans, problem):
        assert_same_bits(run(device, problem, plan, *inputs)[0], expected)
    return expected


def check_max(device, dtype, shape, *window):
    x = whole_numbers(shape, dtype)
    x[0, 0], x[-1, -1, -1, -3:] = -np.inf, np.nan
    y, indices = reference.max_pool2d(x, *window)
    dy = whole_numbers(y.shape, dtype, 1)
    dx = reference.max_pool2d_backward(dy, indices, shape)
    plain, indexed = (describe_max_pool(FORMATS[dtype], shape, *window, kind) for kind in (None, INT64))
    check_plans(device, tiled_plans, plain.forward, [x], [y])
    check_plans(device, tiled_plans, plain.backward, [dy, x], [dx])
    check_plans(device, tiled_plans, indexed.forward, [x], [y, indices])
    check_plans(device, tiled_plans, indexed.backward, [dy, indices], [dx])


def check_average(device, dtype, shape, *window):
    call, x = describe_avg_pool(FORMATS[dtype], shape, *window), normal(shape, dtype)
    y = check_same_as_general(device, call.forward, x)
    assert_close(y, reference.avg_pool2d(x, *window), device.bound(dtype))
    dx = check_same_as_general(device, call.backward, y)
    assert_close(dx, reference.avg_pool2d_backward(y, shape, *window), device.bound(dtype))
