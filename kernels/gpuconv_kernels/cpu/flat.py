"""Depthwise convolution at stride 1, over a plane taken as one long row, so that no width wastes lanes.

A step loads one vector for each row of the filter, and makes a sum for each of its columns. Delaying
column s by S - 1 - s lanes lines the sums up. Masks drop what would wrap from one row into the next.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from gpuconv_kernels.cpu.direct import AHEAD, make_body, make_epilogue, make_filter_loader, make_gradient_body
from gpuconv_kernels.cpu.helpers import each, fold, inline, repeat, unroll
from gpuconv_kernels.cpu.integers import numbered_lanes, split, within
from gpuconv_kernels.cpu.memory import (
    Pointer,
    load,
    load_masked,
    pointer_to,
    prefetch,
    store,
    store_masked,
)
from gpuconv_kernels.cpu.rectangles import Rectangle
from gpuconv_kernels.cpu.shuffles import skew
from gpuconv_kernels.cpu.specs.direct import DirectArgs, DirectGradientArgs, DirectKernel
from gpuconv_kernels.cpu.vector import Vector, fma, select, vector_of
from gpuconv_kernels.window import Axis


class Plane(NamedTuple):
    """A plane of x, as the rows of the filter see it."""

    size: int
    first: int  # the offset of the first row of taps from an output
    pitch: int  # and from one such row to the next


@inline
def _plane(rows: Axis, cols: Axis) -> Plane:
    return Plane(rows.size * cols.size, -rows.before * cols.size, rows.dilation * cols.size)


@inline
def _load_row(r: int, x: Pointer, plane: Plane, position: int) -> Vector:
    return load(x, position + plane.first + r * plane.pitch)


@inline
def _load_edge_row(r: int, x: Pointer, plane: Plane, position: int) -> Vector:
    offset = plane.first + r * plane.pitch
    return load_masked(x, position + offset, within(numbered_lanes(x) + offset + position, plane.size))


@inline
def _advance(columns: Vector, step: int, width: int) -> Vector:
    """The columns of the next vector."""
    unwrapped, wrapped = columns + step, columns + (step - width)
    return select(within(wrapped, unwrapped), wrapped, unwrapped)  # one instruction, which the loop waits for


@inline
def _stays_in_row(shift: int, columns: Vector, width: int) -> Vector:
    """Whether inputs have an output `shift` columns to their left."""
    if shift == 0:
        return columns == columns
    return columns >= shift if shift > 0 else columns < width + shift


@inline
def _multiply(s: int, weight: Vector, row: Vector) -> Vector:
    return weight * row


@inline
def _add_product(s: int, total: Vector, weights: tuple, row: Vector) -> Vector:
    return fma(weights[s], row, total)


@inline
def _add_row(r: int, weights: tuple, sums: tuple, rows: tuple) -> tuple:
    return each(sums, _add_product, weights, rows[r]) if r else each(weights, _multiply, rows[0])


@inline
def _add(s: int, value: Vector, total: Vector) -> Vector:
    return total + value


def make_correlation(config: DirectKernel) -> Callable:
    lanes, R, S, left, lag = config.lanes, config.R, config.S, config.left, config.S - 1 - config.left
    data, vector = pointer_to(config.format, lanes), vector_of(config.format, lanes)
    load_filter, finish = make_filter_loader(config), make_epilogue(config)
    keep = inline(lambda s, total, columns, width: select(_stays_in_row(s - left, columns, width), total, 0))

    @inline
    def correlate(args: DirectArgs, number: int, channel: int, area: Rectangle) -> None:
        plane, width, outputs = _plane(args.rows, args.cols), args.cols.size, args.rows.out * args.cols.size
        x, y = data(args.source) + number * plane.size, data(args.result)
        weights, bias = load_filter(args, channel)
        start, owned = (
            max(area.left - lanes, 0),
            max(area.left, lag),
        )  # a step before the area fills the delays
        inner_start = max(owned, -plane.first)
        inner_end = min(outputs + lag, plane.size - plane.first - (R - 1) * plane.pitch) - lanes
        columns, earlier = split(numbered_lanes(x) + start, width)[1], repeat(S, vector(0))
        step = lanes % width
        for position in range(start, area.right, lanes):
            is_inner, index = inner_start <= position <= inner_end, number * outputs + position - lag
            prefetch(x, position + AHEAD, 1)
            prefetch(y, index + AHEAD, 1)
            rows = (
                unroll(R, _load_row, x, plane, position)
                if is_inner
                else unroll(R, _load_edge_row, x, plane, position)
            )
            sums = each(fold(weights, _add_row, earlier, rows), keep, columns, width)
            total = fold(skew(earlier, sums), _add, bias)
            stored = within(numbered_lanes(x) - owned + position, outputs + lag - owned)
            if is_inner:
                store(y, index, finish(args, total, index, stored))
            else:
                store_masked(y, index, finish(args, total, index, stored), stored)
            columns, earlier = _advance(columns, step, width), sums

    return make_body(correlate)


@inline
def _add_tap(s: int, total: Vector, row: Vector, gradients: tuple) -> Vector:
    dy, real = gradients[s]
    return select(real, fma(dy, row, total), total)  # an x with no output must not add its NaN


@inline
def _add_taps(r: int, sums: tuple, rows: tuple, gradients: tuple) -> tuple:
    return each(sums, _add_tap, rows[r], gradients)


def make_weight_gradient(config: DirectKernel) -> Callable:
    lanes, R, S, left = config.lanes, config.R, config.S, config.left
    data = pointer_to(config.format, lanes)

    @inline
    def load_gradient(s: int, dy: Pointer, columns: Vector, width: int, inside: Vector) -> tuple:
        real = _stays_in_row(s - left, columns, width) & inside
        return load_masked(dy, left - s, real), real

    @inline
    def add_rectangle(
        args: DirectGradientArgs, number: int, area: Rectangle, sums: tuple, bias_sum: Vector
    ) -> Any:
        plane, width, outputs = _plane(args.rows, args.cols), args.cols.size, args.rows.out * args.cols.size
        x, dy = data(args.x) + number * plane.size, data(args.dy) + number * outputs
        inner_end = min(outputs, plane.size - plane.first - (R - 1) * plane.pitch) - lanes
        columns = split(numbered_lanes(x), width)[1]
        if area.left:
            columns = split(numbered_lanes(x) + area.left, width)[1]
        step = lanes % width
        for position in range(area.left, area.right, lanes):
            prefetch(x, position + AHEAD, 1)
            prefetch(dy, position + AHEAD, 1)
            if -plane.first <= position <= inner_end:
                rows = unroll(R, _load_row, x, plane, position)
                gradients = unroll(S, load_gradient, dy + position, columns, width, columns == columns)
                sums = each(sums, _add_taps, rows, gradients)
            else:
                rows = unroll(R, _load_edge_row, x, plane, position)
                gradients = unroll(
                    S, load_gradient, dy + position, columns, width, numbered_lanes(x) + position < outputs
                )
                sums = each(sums, _add_taps, rows, gradients)
            columns, bias_sum = _advance(columns, step, width), bias_sum + gradients[left][0]
        return sums, bias_sum

    return make_gradient_body(config, add_rectangle)
