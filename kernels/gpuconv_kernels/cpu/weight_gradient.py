"""The weight and bias gradients of any convolution.

A work item sums one split of the blocks for a share of one group's input and output channels. The bias
gradient is the weight gradient of a plane of ones. dy is staged a panel at a time: the filters of one tile.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from gpuconv_kernels.cpu.helpers import Helper, each, inline, out_of_line, unroll
from gpuconv_kernels.cpu.memory import Pointer, lanes_of, load, pointer_to, store
from gpuconv_kernels.cpu.shuffles import sum_lanes
from gpuconv_kernels.cpu.specs.dense import WeightGradient, WeightGradientArgs
from gpuconv_kernels.cpu.specs.staging import SCRATCH_START, Block, Staging
from gpuconv_kernels.cpu.staging import (
    as_table,
    block_at,
    corner,
    element,
    look_ahead,
    make_copy_transposed,
    positions,
    stage,
)
from gpuconv_kernels.cpu.tile import make_multiply
from gpuconv_kernels.cpu.vector import Vector, divide, lane_numbers, select, splat


class _Share(NamedTuple):
    split: int
    group: int
    c: int  # within the group
    channels: int
    k: int  # among all filters
    filters: int


@inline
def _locate(args: WeightGradientArgs, item: int) -> _Share:
    item, k = divide(item, args.k_shares)
    item, c = divide(item, args.c_shares)
    split, group = divide(item, args.groups)
    c, k = c * args.c_share, k * args.k_share
    return _Share(
        split, group, c, min(args.c_share, args.C - c), group * args.K + k, min(args.k_share, args.K - k)
    )


@inline
def _term(row: int, staged: Pointer, terms: Pointer, last: int) -> Pointer:
    return staged + terms[min(row, last)]


@out_of_line
def _mark_outputs(ones: Pointer, staging: Staging, block: Block) -> None:
    """Ones at the positions of a block's outputs, and zeros between them."""
    numbers = lane_numbers(load(ones, 0))
    for position in range(0, positions(block, staging), lanes_of(ones)):
        store(ones, position, splat(0, numbers))
    for image in range(block.images):
        for row in range(block.rows):
            start = ones + (image * staging.image_pitch + row * staging.pitch)
            for col in range(0, block.cols, lanes_of(ones)):
                store(start, col, select(numbers < block.cols - col, splat(1, numbers), 0))


class _Form(NamedTuple):
    """What depends on whether lanes run over filters or over pixels."""

    panel_filters: int
    multiply: Helper
    stage_panel: Helper  # returns the tile's width, its right operand, its steps and their count
    write_sums: Helper


def _filter_lanes(config: WeightGradient) -> _Form:
    lanes, span = config.lanes, config.vectors * config.lanes
    copy_transposed = make_copy_transposed(lanes)

    @inline
    def stage_panel(
        args: WeightGradientArgs,
        panel: Pointer,
        ones: Pointer,
        dy: Pointer,
        block: Block,
        k: int,
        filters: int,
    ) -> Any:
        runs, run = block.rows, block.cols
        if run == args.dy.width:
            runs, run = 1, runs * run
        for image in range(block.images):
            for row in range(runs):
                source = dy + element(args.dy, block.image + image, k, block.row + row, block.col)
                target = panel + (image * runs + row) * run * span
                copy_transposed(target, span, source, args.dy.height * args.dy.width, filters, run)
        steps = args.steps if block.cols == args.blocking.cols else args.edge_steps
        return (filters + lanes - 1) // lanes, panel, as_table(steps), block.images * runs * run

    @inline
    def write_sums(target: Pointer, pitch: int, sums: Pointer, terms: int, filters: int) -> None:
        copy_transposed(target, pitch, sums, span, terms, filters)

    return _Form(span, make_multiply(config.rows, config.vectors), stage_panel, write_sums)


@inline
def _masked_term(row: int, pointer: Pointer, offset: int, mask: Vector) -> Vector:
    return select(mask, load(pointer, offset), 0)


@inline
def _masked_filter(index: int, panel: Pointer, pitch: int, mask: Vector) -> Vector:
    return select(mask, load(panel, index * pitch), 0)


def _lane_products(width: int) -> Helper:
    @inline
    def operands(left: Any, right: Any, i: int, j: int) -> Any:
        """Both are zero between outputs, where a NaN in either must not count."""
        panel, pitch, ones = right
        mask = load(ones, j) != 0
        return each(left, _masked_term, j, mask), unroll(width, _masked_filter, panel + j, pitch, mask)

    return operands


def _pixel_lanes(config: WeightGradient) -> _Form:
    lanes, vectors = config.lanes, config.vectors

    @inline
    def stage_panel(
        args: WeightGradientArgs,
        panel: Pointer,
        ones: Pointer,
        dy: Pointer,
        block: Block,
        k: int,
        filters: int,
    ) -> Any:
        stage(panel, dy, args.dy, args.dy_staging, block, k, filters)
        count = (positions(block, args.staging) + lanes - 1) // lanes
        return filters, (panel, args.dy_staging.channel_pitch, ones), as_table(args.steps), count

    @out_of_line
    def write_sums(target: Pointer, pitch: int, sums: Pointer, terms: int, filters: int) -> None:
        for k in range(filters):
            for term in range(terms):
                target[k * pitch + term] = sum_lanes(load(sums, (term * vectors + k) * lanes))

    return _Form(vectors, make_multiply(config.rows, vectors, _lane_products), stage_panel, write_sums)


def make_weight_gradient(config: WeightGradient) -> Callable:
    lanes, rows, span = config.lanes, config.rows, config.vectors * config.lanes
    as_data, as_sums = pointer_to(config.format, lanes), pointer_to(config.format.accumulator, lanes)
    panel_filters, multiply, stage_panel, write_sums = (
        _pixel_lanes if config.pixel_lanes else _filter_lanes
    )(config)

    def weight_gradient(args: WeightGradientArgs, item: int, scratch: int) -> None:
        share, x, dy = _locate(args, item), as_data(args.x.data), as_data(args.dy.data)
        staged, panel = as_sums(scratch + SCRATCH_START), as_sums(scratch + args.panel)
        ones = staged + as_table(args.terms)[0]
        has_bias = 1 if args.dbias != 0 and share.c == 0 else 0
        terms, term_count = as_table(args.terms) + (1 - has_bias), has_bias + share.channels * args.taps
        first_block, last_k = share.split * args.split_blocks, share.k + share.filters
        end_block = min(first_block + args.split_blocks, args.blocks)
        for index in range(first_block, end_block):
            block, following = block_at(args.blocking, index), share
            if index + 1 < end_block:
                next_block = block_at(args.blocking, index + 1)
            else:
                following = _locate(args, item + 1)
                next_block = block_at(args.blocking, following.split * args.split_blocks)
            next_x = x + corner(args.x, args.staging, next_block, following.group * args.C + following.c)
            stage(staged, x, args.x, args.staging, block, share.group * args.C + share.c, share.channels)
            _mark_outputs(ones, args.staging, block)
            sums, x_asked = as_sums(scratch + args.sums), 0
            for k in range(share.k, last_k, panel_filters):
                width, right, steps, count = stage_panel(
                    args, panel, ones, dy, block, k, min(panel_filters, last_k - k)
                )
                if k + panel_filters < last_k:
                    next_dy = dy + corner(args.dy, args.dy_staging, block, k + panel_filters)
                else:
                    next_dy = dy + corner(args.dy, args.dy_staging, next_block, following.k)
                dy_asked = 0
                for term in range(0, term_count, rows):
                    x_asked = look_ahead(args.x_lookahead, next_x, x_asked)
                    dy_asked = look_ahead(args.dy_lookahead, next_dy, dy_asked)
                    left = unroll(rows, _term, staged, terms + term, term_count - term - 1)
                    multiply(width, sums + term * span, index > first_block, left, right, steps, count)
                if index + 1 == end_block:
                    filters, pitch, part = (
                        min(panel_filters, last_k - k),
                        args.C * args.taps,
                        share.split * args.split_pitch,
                    )
                    dw = as_sums(args.dw) + (part + k * pitch + share.c * args.taps)
                    write_sums(dw, pitch, sums + has_bias * span, term_count - has_bias, filters)
                    write_sums(as_sums(args.dbias) + (part + k), 1, sums, has_bias, filters)
                if args.split_blocks > 1:
                    sums += (term_count + rows - 1) // rows * rows * span

    return weight_gradient
