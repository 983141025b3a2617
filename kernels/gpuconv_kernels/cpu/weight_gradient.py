"""The weight and bias gradients of any convolution.

A work item sums one split of the blocks for a share of one group's input and output channels. A term is one
weight of a filter: a tap of a channel. dy is staged a panel at a time, as [step][the filters of one tile].

Usually lanes run over filters, and a step is a pixel. With `pixel_lanes`, a step is a vector of pixels from
one run of outputs. A run's last step moves back to end with the run, and dy is zero where it overlaps: so no
input from between the runs, which could be a NaN that this term never meets, is multiplied even by zero.
"""

from collections.abc import Callable
from typing import NamedTuple

from gpuconv_kernels.cpu.helpers import Helper, each, inline, out_of_line, repeat, unroll
from gpuconv_kernels.cpu.memory import Pointer, first_lanes, load, load_splat, pointer_to, store
from gpuconv_kernels.cpu.shuffles import sum_lanes
from gpuconv_kernels.cpu.specs.dense import WeightGradient, WeightGradientArgs
from gpuconv_kernels.cpu.specs.staging import SCRATCH_START, Block, Images, Staging
from gpuconv_kernels.cpu.staging import (
    as_table,
    block_at,
    corner,
    element,
    look_ahead,
    make_copy_transposed,
    stage,
)
from gpuconv_kernels.cpu.tile import keep_row, load_vector, make_multiply
from gpuconv_kernels.cpu.vector import Vector, divide, select, splat


class _Share(NamedTuple):
    split: int
    channel: int  # among all channels
    c: int  # the same within its group
    channels: int
    k: int  # among all filters
    end_k: int


@inline
def _locate(args: WeightGradientArgs, item: int) -> _Share:
    item, k = divide(item, args.k_shares)
    item, c = divide(item, args.c_shares)
    split, group = divide(item, args.groups)
    c, k, end_k = c * args.c_share, group * args.K + k * args.k_share, (group + 1) * args.K
    return _Share(
        split, group * args.C + c, c, min(args.c_share, args.C - c), k, min(k + args.k_share, end_k)
    )


@inline
def _term(row: int, staged: Pointer, terms: Pointer, first: int, stride: int, last: int) -> Pointer:
    return staged + terms[min(first + row * stride, last)]


@inline
def _runs(block: Block, is_contiguous: bool) -> tuple[int, int]:
    """The number and the length of the runs of an image."""
    return (1, block.rows * block.cols) if is_contiguous else (block.rows, block.cols)


class _Form(NamedTuple):
    """What depends on whether lanes run over filters or over pixels."""

    list_steps: Helper  # writes a count, and then the steps in which a window of outputs meets the block
    stage_panel: Helper  # returns the panel's steps
    write_sums: Helper


def _filter_lanes(lanes: int, span: int) -> _Form:
    copy_transposed = make_copy_transposed(lanes)

    @out_of_line
    def list_steps(steps: Pointer, window: Pointer, staging: Staging, block: Block) -> None:
        count = 0
        for image in range(block.images):
            for row in range(max(window[0] - block.row, 0), min(window[1] - block.row, block.rows)):
                for col in range(max(window[2] - block.col, 0), min(window[3] - block.col, block.cols)):
                    steps[2 * count + 1] = image * staging.image_pitch + row * staging.pitch + col
                    steps[2 * count + 2] = ((image * block.rows + row) * block.cols + col) * span
                    count += 1
        steps[0] = count

    @inline
    def stage_panel(
        panel: Pointer, corner: Pointer, dy: Images, staging: Staging, block: Block, filters: int
    ) -> int:
        runs, run = _runs(block, block.cols == dy.width)
        for image in range(block.images):
            for row in range(runs):
                source, target = (
                    corner + element(dy, image, 0, row, 0),
                    panel + (image * runs + row) * run * span,
                )
                copy_transposed(target, span, source, dy.height * dy.width, filters, run)
        return block.images * runs * run

    @inline
    def write_sums(target: Pointer, pitch: int, sums: Pointer, terms: int, filters: int) -> None:
        copy_transposed(target, pitch, sums, span, terms, filters)

    return _Form(list_steps, stage_panel, write_sums)


def _pixel_lanes(lanes: int, span: int) -> _Form:
    @out_of_line
    def list_steps(steps: Pointer, window: Pointer, staging: Staging, block: Block) -> None:
        (runs, run), count = _runs(block, staging.pitch == block.cols == window[3]), 0
        for image in range(block.images):
            for row in range(runs):
                for col in range(0, run, lanes):
                    steps[2 * count + 1] = (
                        image * staging.image_pitch + row * staging.pitch + min(col, run - lanes)
                    )
                    steps[2 * count + 2] = count * span
                    count += 1
        steps[0] = count

    @out_of_line
    def stage_panel(
        panel: Pointer, corner: Pointer, dy: Images, staging: Staging, block: Block, filters: int
    ) -> int:
        (runs, run), step = _runs(block, staging.pitch == block.cols == dy.width), 0
        whole = (run - 1) // lanes
        overlap = first_lanes((whole + 1) * lanes - run, panel)
        for k in range(filters):
            target, step = panel + k * lanes, 0
            for image in range(block.images):
                for row in range(runs):
                    source = corner + element(dy, image, k, row, 0)
                    for index in range(whole):
                        store(target, (step + index) * span, load_vector(index, source))
                    store(target, (step + whole) * span, select(overlap, 0, load(source, run - lanes)))
                    step += whole + 1
        return step

    @out_of_line
    def write_sums(target: Pointer, pitch: int, sums: Pointer, terms: int, filters: int) -> None:
        for k in range(filters):
            for term in range(terms):
                target[k * pitch + term] = sum_lanes(load(sums, term * span + k * lanes))

    return _Form(list_steps, stage_panel, write_sums)


@inline
def _add_vector(index: int, total: Vector, pointer: Pointer) -> Vector:
    return total + load_vector(index, pointer)


def make_weight_gradient(config: WeightGradient) -> Callable:
    lanes, rows, vectors, span = config.lanes, config.rows, config.vectors, config.vectors * config.lanes
    as_data, as_sums = pointer_to(config.format, lanes), pointer_to(config.format.accumulator, lanes)
    list_steps, stage_panel, write_sums = (_pixel_lanes if config.pixel_lanes else _filter_lanes)(lanes, span)
    multiply = make_multiply(rows, vectors, load if config.pixel_lanes else load_splat)
    vector_filters = config.vector_filters

    @inline
    def sum_panel(sums: Pointer, accumulate: bool, panel: Pointer, steps: int) -> None:
        totals = repeat(vectors, splat(0, load(panel, 0)))
        for step in range(steps):
            totals = each(totals, _add_vector, panel + step * span)
        keep_row(0, totals, sums, 0, accumulate)

    @inline
    def dy_corner(args: WeightGradientArgs, block: Block, k: int) -> Pointer:
        return as_data(args.dy.data) + element(args.dy, block.image, k, block.row, block.col)

    def weight_gradient(args: WeightGradientArgs, item: int, scratch: int) -> None:
        share, x, staged = _locate(args, item), as_data(args.x.data), as_sums(scratch + SCRATCH_START)
        panel, lists = as_sums(scratch + args.panel), as_table(scratch + args.step_lists)
        terms, filter_size, has_bias = (
            share.channels * args.taps,
            args.C * args.taps,
            args.dbias != 0 and share.c == 0,
        )
        first_block = share.split * args.split_blocks
        last_block = min(first_block + args.split_blocks, args.blocks) - 1
        for index in range(first_block, last_block + 1):
            block, following = (
                block_at(args.blocking, index),
                share if index < last_block else _locate(args, item + 1),
            )
            next_block = block_at(
                args.blocking, index + 1 if index < last_block else following.split * args.split_blocks
            )
            next_x, x_asked = x + corner(args.x, args.staging, next_block, following.channel), 0
            stage(staged, x, args.x, args.staging, block, share.channel, share.channels)
            for kind in range(args.kinds):
                list_steps(
                    lists + kind * args.list_pitch, as_table(args.windows) + 4 * kind, args.staging, block
                )
            sums = as_sums(scratch + args.sums)
            for k in range(share.k, share.end_k, args.panel_filters):
                filters, next_k = min(args.panel_filters, share.end_k - k), k + args.panel_filters
                panel_steps = stage_panel(
                    panel, dy_corner(args, block, k), args.dy, args.staging, block, filters
                )
                next_dy = (
                    dy_corner(args, block, next_k)
                    if next_k < share.end_k
                    else dy_corner(args, next_block, following.k)
                )
                part = share.split * args.split_pitch
                dw = as_sums(args.dw) + (part + k * filter_size + share.c * args.taps)
                width, dy_asked, dw_asked = (filters + vector_filters - 1) // vector_filters, 0, 0
                if has_bias:
                    sum_panel(sums, index > first_block, panel, panel_steps)
                for first in range(0, terms, rows * args.kinds):
                    for kind in range(args.kinds):
                        x_asked = look_ahead(args.x_lookahead, next_x, x_asked)
                        dy_asked = look_ahead(args.dy_lookahead, next_dy, dy_asked)
                        if index == last_block:
                            dw_asked = look_ahead(args.dw_lookahead, dw, dw_asked)
                        left = unroll(
                            rows, _term, staged, as_table(args.terms), first + kind, args.kinds, terms - 1
                        )
                        tile, steps = sums + (1 + first + kind) * span, lists + kind * args.list_pitch
                        multiply(
                            width,
                            tile,
                            args.kinds * span,
                            index > first_block,
                            left,
                            panel,
                            steps + 1,
                            steps[0],
                        )
                if index == last_block:
                    write_sums(as_sums(args.dbias) + (part + k), 1, sums, int(has_bias), filters)
                    write_sums(dw, filter_size, sums + span, terms, filters)
                sums += args.sums_pitch

    return weight_gradient
