"""The kernels without windows, at the edges of their blocks and parts."""

import numpy as np
import pytest

from gpuconv.planner.cuda.elementwise import activation_gradient, bias_gradient
from gpuconv.problem import ActivationGradient, BiasGradient
from gpuconv_kernels.activations import RELU
from tests.checks import whole_numbers
from tests.cuda.schedules import DEVICES, FORMATS, check_plans

pytestmark = pytest.mark.parametrize("device", DEVICES)


@pytest.mark.parametrize(("dtype", "size"), [("float32", 4096), ("float32", 4095), ("bfloat16", 16385)])
def test_slope(device, dtype, size):
    dy, y = whole_numbers((size,), dtype), whole_numbers((size,), dtype, 1)
    problem = ActivationGradient(FORMATS[dtype], (size,), RELU)
    check_plans(device, activation_gradient, problem, (dy, y), [np.where(y > 0, dy, 0)])


@pytest.mark.parametrize("shape", [(1, 3, 1), (2500, 3, 1), (45, 5, 49), (3, 2, 1031), (3, 2, 8200)])
def test_bias_gradient(device, shape):
    dy = whole_numbers(shape)
    check_plans(device, bias_gradient, BiasGradient(FORMATS["float32"], *shape), [dy], [dy.sum((0, 2))])
