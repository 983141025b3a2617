"""Whole-number inputs for a small convolution, with the exact results, computed by NumPy."""

import math
from collections.abc import Iterator
from typing import Any

import ml_dtypes
import numpy as np

from gpuconv.arrays.dtypes import DTYPES
from gpuconv.problem import Conv
from gpuconv_kernels.activations import IDENTITY, RELU, make_activate
from gpuconv_kernels.formats import FLOAT32
from gpuconv_kernels.window import Axis, source_index

SMALL, LARGE = 2, 2**13  # LARGE does not fit TF32's 11 bits, so it needs the low parts of split products
MOST_TERMS = 512  # keeps every partial sum under 2^24, where float32 is exact

Arrays = list[np.ndarray]


def known_answers(problem: Conv) -> Iterator[tuple[Arrays, Arrays]]:
    """Pairs of the problem's inputs and its outputs."""
    generator = np.random.default_rng(0)
    terms = problem.multiply_adds / math.prod(problem.outputs[0].shape)
    split = problem.format == FLOAT32 and not problem.fast
    for bounds in ((LARGE, SMALL), (SMALL, LARGE)) if split else ((SMALL, SMALL),):
        inputs = [
            generator.integers(-bound, bound, operand.shape, endpoint=True).astype(np.float64)
            for operand, bound in zip(problem.inputs, (*bounds, SMALL, SMALL), strict=False)
        ]
        inputs[0] *= generator.random(inputs[0].shape) < MOST_TERMS / terms
        if not _is_exact(problem):  # a power of two keeps the sums exact, and out of saturation
            inputs[0] /= 2 ** round(math.log2(math.prod(bounds) * math.sqrt(min(terms, MOST_TERMS)) / 2))
        dtype = DTYPES[problem.format]
        yield (
            [array.astype(dtype) for array in inputs],
            [array.astype(dtype) for array in _solve(problem, inputs)],
        )


def mismatch(problem: Conv, outputs: Arrays, expected: Arrays) -> str:
    """Describes the wrong elements; empty if there are none."""
    slack = 0 if _is_exact(problem) else max(float(ml_dtypes.finfo(DTYPES[problem.format]).eps), 1e-5)
    for operand, found, right in zip(problem.outputs, outputs, expected, strict=True):
        wrong = ~np.isclose(found.astype(np.float64), right.astype(np.float64), rtol=slack, atol=slack)
        if wrong.any():
            first = tuple(map(int, np.argwhere(wrong)[0]))
            return (
                f"{wrong.sum()} of {wrong.size} elements of {operand.name} were wrong, "
                f"the first at {first} with {found[first]} for {right[first]}"
            )
    return ""


def _is_exact(problem: Conv) -> bool:
    return problem.activation in (IDENTITY, RELU)


def _solve(problem: Conv, inputs: Arrays) -> Arrays:
    given = {operand.name: array for operand, array in zip(problem.inputs, inputs, strict=True)}
    N, G, (_, C, R, S) = problem.N, problem.groups, problem.w_shape
    K, (H, W), (P, Q) = problem.K // G, problem.x_shape[2:], problem.y_shape[2:]
    # The windows are gathered from planes with one more row and column, of zeros, which index -1 reads.
    rows, cols = (_sources(axis, problem.padding_mode) for axis in (problem.rows, problem.cols))
    windows: Any = (..., rows[:, None, :, None], cols[None, :, None, :])
    planes = np.zeros((N, G, C, H + 1, W + 1))
    w = given["w"].reshape(G, K, C * R * S) if "w" in given else np.empty(0)
    dy = given["dy"].reshape(N, G, K, P * Q) if "dy" in given else np.empty(0)
    if problem.direction == "grad_input":
        np.add.at(planes, windows, (w.mT @ dy).reshape(N, G, C, R, S, P, Q))
        result = planes[..., :H, :W].reshape(problem.x_shape)
    else:
        planes[..., :H, :W] = given["x"].reshape(N, G, C, H, W)
        columns = planes[windows].reshape(N, G, C * R * S, P * Q)
        if problem.direction == "grad_weight":
            dw = (dy @ columns.mT).sum(0).reshape(problem.w_shape)
            return [dw, given["dy"].sum((0, 2, 3))][: len(problem.outputs)]
        result = (w @ columns).reshape(problem.y_shape)
    result = result + np.reshape(given.get("bias", 0), (-1, 1, 1)) + given.get("residual", 0)
    return [make_activate(np.where, np.exp, np.tanh)(problem.activation, result, 1.0)]


def _sources(axis: Axis, mode: int) -> np.ndarray:
    """The input that each tap of each output reads."""
    positions = (
        np.arange(axis.taps)[:, None] * axis.dilation + np.arange(axis.out) * axis.stride - axis.before
    )
    return np.vectorize(source_index)(positions, axis.size, mode)
