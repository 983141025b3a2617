import numpy as np
import pytest

from gpuconv.planner.cpu.depthwise import depthwise
from gpuconv.planner.plan import Unsuitable
from gpuconv_kernels.activations import ACTIVATIONS
from gpuconv_kernels.formats import FLOAT32
from gpuconv_kernels.window import PADDING_MODES
from tests import reference
from tests.checks import BOUNDS, assert_close, assert_same_bits, normal, whole_numbers
from tests.cpu.convolutions import check_all_passes, layer, operands
from tests.cpu.plans import TARGETS, results, run, variant_cases

# x, w, groups and the rest of the geometry
LAYERS = [
    ((2, 19, 7, 7), (19, 1, 3, 3), 19, {"padding": 1}),
    ((1, 3, 37, 45), (3, 1, 3, 3), 3, {"padding": 1, "stride": 2}),
    ((2, 5, 16, 33), (5, 1, 7, 7), 5, {"padding": 3}),
    ((1, 2, 20, 23), (2, 1, 31, 31), 2, {"padding": 15}),
    ((1, 4, 30, 41), (8, 1, 5, 2), 4, {"padding": ((0, 3), (2, 0)), "stride": (3, 4)}),
    ((1, 3, 21, 26), (3, 1, 3, 4), 3, {"padding": 4, "dilation": (2, 3), "stride": (4, 2)}),
    ((2, 2, 1, 5003), (2, 1, 1, 9), 2, {"padding": (0, 4)}),
    ((1, 1, 1, 9001), (1, 1, 1, 6), 1, {"stride": 2}),
    ((1, 1, 19, 1300), (1, 1, 3, 3), 1, {"padding": 1}),
    ((20, 3, 9, 2), (3, 1, 3, 3), 3, {"padding": (5, 1), "dilation": (2, 1)}),
    ((2, 2, 1, 40_001), (2, 1, 1, 3), 2, {"padding": ((0, 0), (2, 0))}),
    ((1, 2, 140, 301), (2, 1, 3, 3), 2, {"padding": ((0, 1), (1, 4)), "stride": 2}),
    ((1, 2, 2, 3001), (2, 1, 2, 19), 2, {"padding": (0, 9), "stride": 17}),
    ((1, 2, 700, 1), (2, 1, 5, 1), 2, {"padding": (1, 0)}),
    ((2, 34, 3, 4), (51, 2, 2, 3), 17, {"padding": 1}),
    ((3, 17, 1, 1), (17, 1, 3, 3), 17, {"padding": 1, "stride": 2}),
    ((1, 2, 5, 6), (2, 1, 1, 1), 2, {"padding": 3, "stride": 7}),
]


def check_layer(format, target, x_shape, w_shape, groups, geometry):
    check_all_passes(depthwise, format, target, x_shape, w_shape, groups=groups, **geometry)


@pytest.mark.parametrize(("format", "width", "case"), variant_cases(LAYERS))
def test_every_plan_of_every_pass(format, width, case):
    check_layer(format, TARGETS[width], *case)


@pytest.mark.parametrize("width", [16, 64])
@pytest.mark.parametrize("mode", PADDING_MODES[1:])
def test_padding_modes(width, mode):
    for *case, geometry in LAYERS:
        check_layer(FLOAT32, TARGETS[width], *case, geometry | {"padding_mode": mode})


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize(("K", "stride"), [(36, 1), (18, 1), (18, 2)])
def test_residual_and_activation(activation, K, stride):
    problem = layer(FLOAT32, (2, 18, 9, 21), (K, 1, 3, 3), 18, stride, 1)
    problem = problem._replace(bias=True, residual=True, activation=ACTIVATIONS.index(activation))
    x, w, bias, residual = operands(problem)
    expected = reference.conv2d(x, w, bias, stride, 1, groups=18, residual=residual, activation=activation)
    for (y,) in results(depthwise, problem, TARGETS[64], x, w, bias, residual):
        assert_close(y, expected, BOUNDS["float32"])


@pytest.mark.parametrize("width", [16, 64])
@pytest.mark.parametrize(("stride", "padding"), [(1, 0), (1, 1), (2, 1)])
def test_nan_reaches_only_its_own_sums(width, stride, padding):
    geometry = {"stride": stride, "groups": 6, "padding": padding}
    problem = layer(FLOAT32, (1, 6, 12, 22), (6, 1, 3, 3), **geometry)
    x, w, dy = normal(problem.x_shape), normal(problem.w_shape), normal(problem.y_shape)
    x[0, 0, -1, -1] = x[0, 1, -1, 5] = x[0, 2, 4, -1] = x[0, 3, 0, 0] = np.nan
    for (y,) in results(depthwise, problem, TARGETS[width], x, w):
        np.testing.assert_array_equal(np.isnan(y), np.isnan(reference.conv2d(x, w, **geometry)))
    expected = np.isnan(reference.conv2d_grad_weight(dy, x, w.shape, **geometry))
    for (dw,) in results(depthwise, problem._replace(direction="grad_weight"), TARGETS[width], dy, x):
        np.testing.assert_array_equal(np.isnan(dw), expected)


@pytest.mark.parametrize("direction", ["forward", "grad_input", "grad_weight"])
def test_bits_depend_on_neither_threads_nor_batch(direction):
    problem = layer(FLOAT32, (9, 40, 28, 28), (40, 1, 5, 5), 40, padding=2)._replace(direction=direction)
    inputs = operands(problem)

    def default(problem, threads, inputs):
        target = TARGETS[64]._replace(threads=threads)
        return run(problem, next(depthwise(problem, target)), target, inputs)[0]

    alone = default(problem, 1, inputs)
    assert_same_bits(default(problem, 5, inputs), alone)
    if direction != "grad_weight":
        assert_same_bits(default(problem._replace(N=1), 5, [inputs[0][-1:], inputs[1]]), alone[-1:])


def test_a_long_weight_gradient_of_one_sign_keeps_its_precision():
    problem = layer(FLOAT32, (6, 1, 700, 700), (1, 1, 3, 3), 1)._replace(direction="grad_weight", bias=True)
    dy, x = np.full(problem.y_shape, 0.1, np.float32), whole_numbers(problem.x_shape) + 4
    expected = reference.conv2d_grad_weight(dy, x, problem.w_shape)
    for dw, dbias in results(depthwise, problem, TARGETS[16], dy, x):
        assert_close(dw, expected, BOUNDS["float32"])
        assert_close(dbias, reference.bias_gradient(dy), BOUNDS["float32"])


@pytest.mark.parametrize("direction", ["forward", "grad_input", "grad_weight"])
@pytest.mark.parametrize("plane", [(20_000, 20_000), (1, 10**9), (10**8, 3)])
def test_working_memory_is_bounded(direction, plane):
    problem = layer(FLOAT32, (1, 32, 9, 9), (32, 1, 7, 7), 32, padding=3)
    rows, cols = (problem.rows._replace(size=size, out=size) for size in plane)
    plan = next(depthwise(problem._replace(direction=direction, N=10**4, rows=rows, cols=cols), TARGETS[64]))
    assert max(launch.scratch_bytes for launch in plan.launches) + sum(plan.workspace.values()) < 4 << 20


def test_heavy_planes_are_split_into_bands_for_many_threads():
    target, geometry = TARGETS[64]._replace(threads=64), {"groups": 16, "padding": 15}
    problem = layer(FLOAT32, (1, 16, 29, 28), (16, 1, 31, 31), **geometry)
    shared, alone = (next(depthwise(problem, each)) for each in (target, target._replace(threads=1)))
    assert shared.launches[0].grid[0] > alone.launches[0].grid[0] == 1
    assert_same_bits(*(run(problem, plan, target, operands(problem))[0] for plan in (shared, alone)))
    check_all_passes(depthwise, FLOAT32, target, problem.x_shape, problem.w_shape, **geometry)


def test_wide_groups_are_left_to_the_dense_schedule():
    with pytest.raises(Unsuitable, match="32 input and 32 output channels"):
        next(depthwise(layer(FLOAT32, (1, 64, 9, 9), (64, 32, 3, 3), 2), TARGETS[64]))
