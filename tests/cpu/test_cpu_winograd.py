import functools

import numpy as np
import pytest

from gpuconv.planner.cpu.winograd.correlate import Correlating
from gpuconv.planner.cpu.winograd.layer import Layer
from gpuconv.planner.cpu.winograd.schedule import winograd
from gpuconv.planner.cpu.winograd.weight_gradient import Summing
from gpuconv.planner.plan import Unsuitable
from gpuconv_kernels.activations import ACTIVATIONS
from gpuconv_kernels.formats import FLOAT32
from gpuconv_kernels.window import PADDING_MODES
from tests import reference
from tests.checks import FAST_BOUNDS, assert_close, assert_same_bits, normal
from tests.cpu.convolutions import check_all_passes, layer, operands
from tests.cpu.plans import TARGETS, results, run

BOUND = FAST_BOUNDS["cpu"]
DIRECTIONS = ["forward", "grad_input", "grad_weight"]
# Taps, strides and tiles are compiled in, so each vector width takes one set: that keeps the compiles few.
FORMS = {64: ((3, 3), (1, 1), (7, 7)), 32: ((3, 5), (2, 1), (4, 3)), 16: ((1, 4), (1, 3), (1, 5))}
# Paddings agree modulo the strides, so that the input gradients have the same phases too.
LAYERS = {
    "ragged": ((3, 37, 17, 23), 41, {"padding": 1}),
    "wide rows": ((1, 5, 9, 150), 33, {"padding": ((1, 0), (1, 0))}),
    "groups": ((2, 57, 8, 16), 21, {"padding": ((1, 0), (1, 3)), "groups": 3}),
    "wide padding": ((2, 16, 3, 5), 64, {"padding": (11, 19)}),
    "dilated": ((2, 20, 25, 31), 35, {"padding": (3, 4), "dilation": 3}),
}


def fast(x_shape, w_shape, direction="forward", **geometry):
    return layer(FLOAT32, x_shape, w_shape, **geometry)._replace(direction=direction, fast=True)


def shapes(name, width):
    (x_shape, K, geometry), (taps, strides, _) = LAYERS[name], FORMS[width]
    dilation = tuple(geometry.get("dilation", 1) if stride == 1 else 1 for stride in strides)
    w_shape = (K, x_shape[1] // geometry.get("groups", 1), *taps)
    return x_shape, w_shape, geometry | {"stride": strides, "dilation": dilation}


def forced(problem, target, longest=16):
    """Plans whatever their speed: small items with prefetching, and large ones without."""
    tiled = Layer(problem, target, FORMS[target.vector_bytes][2])
    rows, span = min(tiled.lanes, target.vector_registers // 4), 2 * tiled.lanes
    for small in True, False:
        tiled.streams, block = small, tiled.cols.dilation * (3 if small else longest)
        if problem.direction != "grad_weight":
            yield Correlating(tiled, 2 * longest, rows, 2, block, 1 if small else 99, small).plan(1.0)
        elif small:
            yield Summing(tiled, rows, 2, block, 2, tiled.lanes, span).plan(1.0)
        else:
            yield Summing(tiled, rows, 2, block, 1, 3 * tiled.lanes, 2 * span).plan(1.0)


@pytest.mark.parametrize("direction", ["forward", "grad_input"])
@pytest.mark.parametrize(
    ("taps", "stride"), [(R, step) for R in (1, 2, 3, 4, 5, 7, 9) for step in range(1, min(R, 3) + 1)]
)
def test_schemes_convolve(direction, taps, stride):
    for before in range(3):
        geometry = {"stride": (1, stride), "padding": (0, before)}
        problem = fast((1, 1, 1, 99), (1, 1, 1, taps), direction, **geometry)
        data, w = map(reference.wide, operands(problem))
        if direction == "forward":
            expected = reference.conv2d(data, w, **geometry).ravel()
        else:
            expected = reference.conv2d_grad_input(data, w, problem.x_shape, **geometry).ravel()
        for tile in range(1, 7):
            tiled = Layer(problem, TARGETS[64], (1, tile))
            scheme = tiled.across
            first = 3 * scheme.advance + tiled.source.left + 10
            points = scheme.inputs @ np.pad(data.ravel(), 10)[first : first + scheme.reach]
            found = (points * (scheme.taps @ w.ravel())) @ scheme.outputs
            np.testing.assert_allclose(found, expected[3 * scheme.tile : 4 * scheme.tile], atol=1e-6)


@pytest.mark.parametrize("width", TARGETS)
@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("mode", PADDING_MODES)
def test_every_pass(width, name, mode):
    x_shape, w_shape, geometry = shapes(name, width)
    check_all_passes(forced, FLOAT32, TARGETS[width], x_shape, w_shape, BOUND, padding_mode=mode, **geometry)


@pytest.mark.parametrize("mode", PADDING_MODES)
@pytest.mark.parametrize(("plane", "padding"), [((37, 190), 2), ((20, 17), 0), ((4, 3), ((15, 1), (20, 9)))])
def test_folded_layers(mode, plane, padding):
    """A cell of 18 channels ends in part of a vector."""
    geometry = {"stride": (2, 3), "padding": padding, "padding_mode": mode}
    problem, target = fast((2, 3, *plane), (21, 3, 5, 7), **geometry), TARGETS[64]
    (x, w), dy = operands(problem), normal(problem.y_shape)
    for direction, inputs, expected in (
        ("forward", (x, w), reference.conv2d(x, w, **geometry)),
        ("grad_weight", (dy, x), reference.conv2d_grad_weight(dy, x, w.shape, **geometry)),
        ("grad_input", (dy, w), reference.conv2d_grad_input(dy, w, x.shape, **geometry)),
    )[: 3 if mode == "zeros" else 2]:
        tiled = Layer(problem._replace(direction=direction), target, (3, 4), folds=True)
        tiled.streams = True
        if direction == "grad_weight":
            plan = Summing(tiled, 8, 2, 5, 2, 32, 32).plan(1.0)
        else:
            plan = Correlating(tiled, 32, 8, 2, 19, 1, False).plan(1.0)
        for at_end in False, True:
            assert_close(*run(tiled.given, plan, target, inputs, at_end), expected, BOUND, 1.0)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("residual", [False, True])
@pytest.mark.parametrize(("width", "name"), [(64, "ragged"), (32, "dilated"), (16, "groups")])
def test_residual_and_activation(activation, residual, width, name):
    x_shape, w_shape, geometry = shapes(name, width)
    problem = fast(x_shape, w_shape, **geometry)._replace(
        residual=residual, activation=ACTIVATIONS.index(activation)
    )
    x, w, *added = operands(problem)
    w /= np.sqrt(w[0].size)
    expected = reference.conv2d(x, w, residual=added[0] if added else None, activation=activation, **geometry)
    for (y,) in results(forced, problem, TARGETS[width], x, w, *added):
        assert_close(y, expected, BOUND)


@pytest.mark.parametrize("mode", ["zeros", "circular"])
def test_nan_reaches_only_its_tile(mode):
    problem = fast((2, 40, 17, 23), (42, 20, 3, 3), padding=1, groups=2, padding_mode=mode)
    x, w = operands(problem)
    x[1, 19, 2, 2] = np.nan  # a wrap past the last window would show it to the far tiles
    expected = np.zeros(problem.y_shape, bool)
    expected[1, :21, :7, :7] = True
    for (y,) in results(forced, problem, TARGETS[64], x, w):
        assert not np.isnan(y[~expected]).any()
        assert np.isnan(y[1, :21, 1:4, 1:4]).all()


@pytest.mark.parametrize("width", TARGETS)
def test_bits_depend_on_neither_blocks_nor_packing(width):
    x_shape, w_shape, geometry = shapes("ragged", width)
    problem = fast(x_shape, w_shape, **geometry)
    (expected,), *others = results(forced, problem, TARGETS[width], *operands(problem))
    for (found,) in others:
        assert_same_bits(found, expected)


def test_bits_of_the_weight_gradient_do_not_depend_on_shares():
    problem = fast((3, 37, 17, 23), (41, 37, 3, 3), "grad_weight", padding=1)._replace(bias=True)
    target = TARGETS[64]
    tiled = Layer(problem, target, (7, 7))
    plans = (Summing(tiled, 8, 2, 5, 3, *shares).plan(1.0) for shares in ((16, 32), (48, 64)))
    first, second = (run(problem, plan, target, operands(problem)) for plan in plans)
    for pair in zip(first, second, strict=True):
        assert_same_bits(*pair)


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize(("N", "C", "size"), [(8, 64, 56), (1, 64, 56), (8, 256, 14), (1, 32, 500)])
def test_threads_change_the_split_but_not_the_order_of_the_sum(direction, N, C, size):
    problem = fast((N, C, size, size), (C, C, 3, 3), direction, padding=1)
    plans = [next(winograd(problem, TARGETS[64]._replace(threads=threads))) for threads in (1, 2, 7, 64)]
    assert len({plan.summation for plan in plans}) == 1
    assert max(launch.grid[0] for launch in plans[-1].launches) >= 16


@pytest.mark.parametrize(("x_shape", "K"), [((2, 1536, 14, 14), 32), ((48, 32, 56, 56), 32)])
def test_long_sums_keep_a_margin(x_shape, K):
    """With the largest tiles and chains that the planner allows."""
    schedule = functools.partial(forced, longest=32)
    check_all_passes(schedule, FLOAT32, TARGETS[64], x_shape, (K, x_shape[1], 3, 3), BOUND / 2, padding=1)


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize(
    ("N", "C", "plane"), [(1, 96, (20_000, 20_000)), (10**6, 512, (7, 7)), (1, 96, (9, 10**8))]
)
def test_memory_is_bounded(direction, N, C, plane):
    problem = fast((N, C, 9, 9), (C, C, 3, 3), direction, padding=1)
    rows, cols = (problem.rows._replace(size=size, out=size) for size in plane)
    plan = next(winograd(problem._replace(rows=rows, cols=cols), TARGETS[64]))
    assert max(launch.scratch_bytes for launch in plan.launches) < 6 << 20
    assert sum(plan.workspace.values()) < 16 << 20


@pytest.mark.parametrize(
    ("problem", "reason"),
    [
        (fast((8, 64, 28, 28), (64, 64, 3, 3))._replace(fast=False), "precision"),
        (fast((8, 64, 28, 28), (64, 64, 1, 1)), "overlap"),
        (fast((8, 64, 28, 28), (64, 64, 3, 3), stride=2, dilation=2), "dilation"),
        (fast((8, 64, 28, 28), (64, 64, 1, 21)), "taps"),
        (fast((8, 64, 28, 28), (64, 64, 15, 15)), "accurate"),
        (fast((8, 2, 28, 28), (2, 2, 3, 3)), "cost more"),
        (fast((1, 100_000, 7, 7), (64, 100_000, 3, 3)), "small enough"),
    ],
)
def test_declines(problem, reason):
    with pytest.raises(Unsuitable, match=reason):
        next(winograd(problem, TARGETS[64]))
