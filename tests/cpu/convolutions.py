"""Checks that hold for every CPU schedule of convolution."""

import numpy as np

from gpuconv.problem import Conv
from gpuconv_kernels.window import PADDING_MODES, Axis
from tests import reference
from tests.checks import BOUNDS, assert_close, normal
from tests.cpu.plans import results


def layer(format, x_shape, w_shape, groups=1, stride=1, padding=0, dilation=1, padding_mode="zeros"):
    windows = reference.Windows(x_shape[2:], w_shape[2:], stride, padding, dilation)
    parts = zip(
        x_shape[2:], windows.out, w_shape[2:], windows.stride, windows.dilation, windows.pads, strict=True
    )
    rows, cols = (Axis(*sizes, *pads) for *sizes, pads in parts)
    return Conv(
        "forward", format, *x_shape[:2], w_shape[0], groups, rows, cols, PADDING_MODES.index(padding_mode)
    )


def operands(problem):
    return [normal(each.shape, problem.format.name, seed) for seed, each in enumerate(problem.inputs)]


def check_all_passes(schedule, format, target, x_shape, w_shape, bound=None, **geometry):
    problem = layer(format, x_shape, w_shape, **geometry)._replace(bias=True)
    bound = bound or BOUNDS[format.name]
    (x, w, bias), dy = operands(problem), normal(problem.y_shape, format.name, 3)
    expected = reference.conv2d(x, w, bias, **geometry)
    for (y,) in results(schedule, problem, target, x, w, bias):
        assert_close(y, expected, bound, 1.0)
    if not problem.padding_mode:
        shift = normal(x_shape[1:2], format.name)
        expected = (
            reference.conv2d_grad_input(dy, w, x_shape, **geometry) + reference.wide(shift)[:, None, None]
        )
        for (dx,) in results(schedule, problem._replace(direction="grad_input"), target, dy, w, shift):
            assert_close(dx, expected, bound, 1.0)
    expected, scale = reference.conv2d_grad_weight(dy, x, w_shape, **geometry), np.sqrt(dy[:, 0].size)
    for dw, dbias in results(schedule, problem._replace(direction="grad_weight"), target, dy, x):
        assert_close(dw, expected, bound, scale)
        assert_close(dbias, reference.bias_gradient(dy), bound, scale)
