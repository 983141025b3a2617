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
from gpuconv_kernels.cpu.lookahead import as_queue, ask, clear, pace, to_write
from gpuconv_kernels.cpu.memory import Pointer, first_lanes, load, load_splat, pointer_to, store
from gpuconv_kernels.cpu.shuffles import sum_lanes
from gpuconv_kernels.cpu.specs.dense import WeightGradient, WeightGradientArgs
from gpuconv_kernels.cpu.specs.staging import SCRATCH_START, Block, Images, Staging
from gpuconv_kernels.cpu.staging import (
    as_table,
    block_at,
    clear_runs,
    corner,
    element,
    make_copy_transposed,
    stage,
)
from gpuconv_kernels.cpu.tile import keep_row, load_vector, make_multiply, next_width
from gpuconv_kernels.cpu.vector import Vector, divide, select, splat


class _Part(NamedTuple):
    """One block of a work item."""

    split: int
    block: Block
    is_first: bool
    is_last: bool
    channel: int  # among all channels
    c: int  # the same within its group
    channels: int
    k: int  # among all filters
    end_k: int


class _Panel(NamedTuple):
    number: int
    k: int
    filters: int
    width: int  # in vectors
    sums: Pointer  # the bias's, and then each term's


@inline
def _part_at(args: WeightGradientArgs, item: int, turn: int) -> _Part:
    item, k = divide(item, args.k_shares)
    item, c = divide(item, args.c_shares)
    split, group = divide(item, args.groups)
    index, c, k = split * args.split_blocks + turn, c * args.c_share, group * args.K + k * args.k_share
    is_last = turn + 1 == args.split_blocks or index + 1 == args.blocks
    channels, end_k = min(args.c_share, args.C - c), min(k + args.k_share, (group + 1) * args.K)
    block = block_at(args.blocking, index)
    return _Part(split, block, turn == 0, is_last, group * args.C + c, c, channels, k, end_k)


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
        count, col_pitch = 0, 1 if staging.planes else staging.col_stride
        for image in range(block.images):
            for row in range(max(window[0] - block.row, 0), min(window[1] - block.row, block.rows)):
                for col in range(max(window[2] - block.col, 0), min(window[3] - block.col, block.cols)):
                    steps[2 * count + 1] = image * staging.image_pitch + row * staging.pitch + col * col_pitch
                    steps[2 * count + 2] = ((image * block.rows + row) * block.cols + col) * span
                    count += 1
        steps[0] = count

    @inline
    def stage_panel(
        panel: Pointer, corner: Pointer, dy: Images, staging: Staging, block: Block, filters: int
    ) -> int:
        runs, run = _runs(block, block.cols == dy.width)
        steps, spare = block.images * runs * run, filters % lanes
        if spare:  # stale lanes could hold subnormal numbers, which are slow
            clear_runs(panel + (filters - spare), steps, span, 1)
        for image in range(block.images):
            for row in range(runs):
                target = panel + (image * runs + row) * run * span
                source = corner + element(dy, image, 0, row, 0)
                copy_transposed(target, span, source, dy.height * dy.width, filters, run)
        return steps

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
                start = image * staging.image_pitch + row * staging.pitch
                for col in range(0, run, lanes):
                    steps[2 * count + 1] = start + min(col, run - lanes)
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

    @inline
    def dw_corner(args: WeightGradientArgs, part: _Part, k: int) -> Pointer:
        return as_sums(args.dw) + (part.split * args.split_pitch + (k * args.C + part.c) * args.taps)

    @inline
    def look_ahead(
        args: WeightGradientArgs, queue: Pointer, part: _Part, following: _Part, panel: _Panel
    ) -> None:
        """Queues what is needed after this panel's products."""
        clear(queue)
        if part.is_last:
            ask(queue, args.dw_lines, to_write(dw_corner(args, part, panel.k)), 0)
        x = as_data(args.x.data) + corner(args.x, args.staging, following.block, following.channel)
        ask(queue, args.x_lines, x, panel.number)
        if panel.k + panel.filters < part.end_k:
            ask(queue, args.dy_lines, dy_corner(args, part.block, panel.k + panel.filters), 0)
        else:
            ask(queue, args.dy_lines, dy_corner(args, following.block, following.k), 0)

    @inline
    def multiply_panel(
        args: WeightGradientArgs, scratch: int, x: Pointer, dy: Pointer, part: _Part, panel: _Panel
    ) -> None:
        queue, lists = as_queue(scratch + args.queue), as_table(scratch + args.step_lists)
        terms, kinds, accumulate = part.channels * args.taps, args.kinds, not part.is_first
        pace(queue, (terms + rows - 1) // rows * lists[0])
        for first in range(0, terms, rows * kinds):
            for kind in range(kinds):
                left = unroll(rows, _term, x, as_table(args.terms), first + kind, kinds, terms - kinds + kind)
                sums, steps = panel.sums + (1 + first + kind) * span, lists + kind * args.list_pitch
                multiply(panel.width, sums, kinds * span, accumulate, left, dy, steps + 1, steps[0], queue)

    @inline
    def write_panel(args: WeightGradientArgs, part: _Part, panel: _Panel, has_bias: bool) -> None:
        dbias = as_sums(args.dbias) + (part.split * args.split_pitch + panel.k)
        write_sums(dbias, 1, panel.sums, int(has_bias), panel.filters)
        dw, terms = dw_corner(args, part, panel.k), part.channels * args.taps
        write_sums(dw, args.C * args.taps, panel.sums + span, terms, panel.filters)

    def weight_gradient(args: WeightGradientArgs, item: int, scratch: int) -> None:
        staged, dy = as_sums(scratch + SCRATCH_START), as_sums(scratch + args.panel)
        following = _part_at(args, item, 0)
        has_bias = args.dbias != 0 and following.c == 0
        for turn in range(min(args.split_blocks, args.blocks - following.split * args.split_blocks)):
            part = following
            following = _part_at(args, item + 1, 0) if part.is_last else _part_at(args, item, turn + 1)
            block, k, number = part.block, part.k, 0
            x = stage(staged, as_data(args.x.data), args.x, args.staging, block, part.channel, part.channels)
            for kind in range(args.kinds):
                steps = as_table(scratch + args.step_lists) + kind * args.list_pitch
                list_steps(steps, as_table(args.windows) + 4 * kind, args.staging, block)
            while k < part.end_k:
                width = next_width((part.end_k - k + vector_filters - 1) // vector_filters, vectors)
                filters = min(width * vector_filters, part.end_k - k)
                sums = as_sums(scratch + args.sums) + number * args.sums_pitch
                panel, source = _Panel(number, k, filters, width, sums), dy_corner(args, block, k)
                panel_steps = stage_panel(dy, source, args.dy, args.staging, block, filters)
                if has_bias:
                    sum_panel(panel.sums, turn > 0, dy, panel_steps)
                look_ahead(args, as_queue(scratch + args.queue), part, following, panel)
                multiply_panel(args, scratch, x, dy, part, panel)
                if part.is_last:
                    write_panel(args, part, panel, has_bias)
                k, number = k + filters, number + 1

    return weight_gradient
