"""Plans for the weight and bias gradients of any convolution.

The form of the tile, the blocks and the splits fix the order of the sum, so they are chosen as if for a
nominal number of threads. Only the shares of channels follow the real number.
"""

import heapq
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpuconv.planner.cpu import lookahead
from gpuconv.planner.cpu.add_parts import add_parts
from gpuconv.planner.cpu.memory import Scratch, table
from gpuconv.planner.cpu.staging import (
    CYCLES_PER_SECOND,
    FMAS_PER_CYCLE,
    Layout,
    elapsed,
    layouts,
    shares,
    tap_offsets,
)
from gpuconv.planner.plan import Launch, Plan, ceil_div, round_up
from gpuconv.planner.targets import CpuTarget
from gpuconv.problem import Conv
from gpuconv_kernels.cpu.specs.dense import AddParts, WeightGradient, WeightGradientArgs
from gpuconv_kernels.cpu.specs.staging import Images
from gpuconv_kernels.formats import INT32
from gpuconv_kernels.spec import NULL, Buffer
from gpuconv_kernels.window import ZEROS, Axis

_NOMINAL_THREADS = 4
_MOST_SPLITS = 64
_SPLIT_PIXELS = 1024  # a split this long repays writing and adding its sums
_SPLIT_BYTES = 4 << 20
_MOST_SPLIT_BLOCKS = 4096  # which keeps the error of adding their sums under 1.5e-6
_MOST_SCRATCH_BYTES = 3 << 20
_MOST_KINDS = 64
_CANDIDATES = 3


class _Choice(NamedTuple):
    cycles: float
    kernel: WeightGradient
    layout: Layout
    split_blocks: int
    c_share: int
    k_share: int


def weight_gradient(problem: Conv, target: CpuTarget) -> Iterator[Plan]:
    planner = _Planner(problem, target)
    order = min(planner.orders(), key=lambda choice: choice.cycles)
    choices = planner.with_shares(order.kernel, order.layout, target.threads)
    for choice in heapq.nsmallest(_CANDIDATES, choices, key=lambda choice: choice.cycles):
        yield planner.plan(choice)


def _inside(axis: Axis) -> list[tuple[int, int]]:
    """For each tap, the first output at which it reads the image, and the end of those."""
    return [
        (
            min(max(ceil_div(-offset, axis.stride), 0), axis.out),
            min(max(ceil_div(axis.size - offset, axis.stride), 0), axis.out),
        )
        for offset in tap_offsets(axis)
    ]


class _Planner:
    def __init__(self, problem: Conv, target: CpuTarget) -> None:
        self.problem, self.target = problem, target
        self.C, self.K = problem.C // problem.groups, problem.K // problem.groups
        self.taps = problem.rows.taps * problem.cols.taps
        self.itemsize = problem.format.accumulator.itemsize
        self.lanes = target.vector_bytes // self.itemsize
        self.weights = math.prod(problem.w_shape)
        self.spans = _inside(problem.rows), _inside(problem.cols)
        inside = math.prod(sum(end - first for first, end in axis) for axis in self.spans)
        self.inside = inside / (self.taps * problem.rows.out * problem.cols.out)

    def _kernel(self, pixel_lanes: bool) -> WeightGradient:
        registers = self.target.vector_registers
        rows = 4 if registers < 32 else 6 if pixel_lanes else 8
        return WeightGradient(
            self.problem.format, self.lanes, rows, (registers - 1) // (rows + 1), pixel_lanes
        )

    def orders(self) -> Iterator[_Choice]:
        problem, by_filters, by_pixels = self.problem, self._kernel(False), self._kernel(True)
        grid = problem.N, problem.rows.out, problem.cols.out
        for layout in layouts(*grid, [problem.rows], [problem.cols], self.lanes, 3 * self.lanes):
            yield from self.with_shares(by_filters, layout, _NOMINAL_THREADS)
            if 3 * self.lanes > self.K and _shortest_run(layout) >= self.lanes:
                yield from self.with_shares(by_pixels, layout, _NOMINAL_THREADS)

    def _split_blocks(self, layout: Layout) -> int:
        repaid = layout.blocks * layout.pixels // _SPLIT_PIXELS
        wanted = ceil_div(_MOST_SPLITS, self.problem.groups)
        splits = max(1, min(wanted, repaid, _SPLIT_BYTES // (self.weights * self.itemsize)))
        return min(ceil_div(layout.blocks, 1 << splits.bit_length() - 1), _MOST_SPLIT_BLOCKS)

    def _kinds(self, kernel: WeightGradient) -> int:
        """Tiles of one tap each can skip the zero padding, if there are channels enough to fill them."""
        can_skip = self.problem.padding_mode == ZEROS and not kernel.pixel_lanes and self.taps <= _MOST_KINDS
        work = round_up(self.C, kernel.rows) / self.C * self.inside + 32 / (self.C * self.K)
        return self.taps if can_skip and work < 0.98 else 1

    def _tiles(self, kernel: WeightGradient, channels: int) -> int:
        kinds = self._kinds(kernel)
        return ceil_div(channels * self.taps, kernel.rows * kinds) * kinds

    def _panel(self, kernel: WeightGradient) -> int:
        """The filters of a panel, such that the last is not left with a single vector."""
        columns = ceil_div(self.K, kernel.vector_filters)
        return (
            ceil_div(columns, ceil_div(columns, kernel.vectors)) * kernel.vector_filters
            if columns < 6
            else kernel.vectors * kernel.vector_filters
        )

    def with_shares(self, kernel: WeightGradient, layout: Layout, threads: int) -> Iterator[_Choice]:
        target, panel, split_blocks = self.target, self._panel(kernel), self._split_blocks(layout)
        splits, groups, kinds = (
            ceil_div(layout.blocks, split_blocks),
            self.problem.groups,
            self._kinds(kernel),
        )
        columns, panels = ceil_div(self.K, kernel.vector_filters), ceil_div(self.K, panel)
        filled = math.prod(layout.blocking[:3]) / (layout.blocks * layout.pixels)
        runs, run = _runs(kernel, layout)
        steps = _steps(kernel, layout) * filled * (self.inside if kinds > 1 else 1)
        panel_bytes = _steps(kernel, layout) * kernel.vectors * target.vector_bytes
        stage_dy = (
            columns
            * runs
            * filled
            * (3 * ceil_div(run, self.lanes) + 3 if kernel.pixel_lanes else 6 * round_up(run, self.lanes))
        )
        # A narrow tile waits for its loads.
        step_cycles = kernel.rows * (columns + 0.3 * (columns % kernel.vectors == 1)) / FMAS_PER_CYCLE
        step_cycles *= 1 + 0.1 * (panel_bytes > target.l1_bytes / 2 and kernel.pixel_lanes)
        for c_share in shares(
            self.C, kernel.rows if kinds > 1 or (4 * kernel.rows < self.C and self.taps <= _MOST_KINDS) else 1
        ):
            c_share = min(c_share, self.C)
            c_shares, tiles = ceil_div(self.C, c_share), self._tiles(kernel, c_share)
            staged_bytes = c_share * layout.channel_pitch * self.itemsize
            compute = c_shares * (tiles * (steps * step_cycles + 60 * panels) + stage_dy)
            for k_share in shares(self.K, kernel.vector_filters):
                if k_share < min(panel, self.K):
                    break
                k_shares = ceil_div(self.K, k_share)
                sums_bytes = tiles * kernel.rows * kernel.vectors * target.vector_bytes
                sums_bytes *= ceil_div(k_share, panel) if split_blocks > 1 else 1
                spill = max(0, (2 * staged_bytes + 2 * panel_bytes + sums_bytes) / target.l2_bytes - 0.8)
                staging = 300 + steps * kinds + layout.staging_cycles(c_share) * (1 + spill)
                block = compute * (1 + 0.05 * spill) + k_shares * c_shares * staging
                cycles = groups * (layout.blocks * block + splits * columns * self.C * self.taps * 8)
                cycles *= max(1, (staged_bytes + panel_bytes + sums_bytes) / _MOST_SCRATCH_BYTES) ** 2
                items = splits * groups * c_shares * k_shares
                yield _Choice(elapsed(cycles, items, threads), kernel, layout, split_blocks, c_share, k_share)
                if items >= 8 * threads and not spill:
                    break
            if (
                splits * groups * c_shares >= 8 * threads
                and 8 * (staged_bytes + sums_bytes) < target.l2_bytes
            ):
                break

    def plan(self, choice: _Choice) -> Plan:
        problem, (cycles, kernel, layout, split_blocks, c_share, k_share) = self.problem, choice
        rows, cols, blocking, panel = problem.rows, problem.cols, layout.blocking, self._panel(kernel)
        x = Images(Buffer("x"), problem.C, rows.size, cols.size)
        dy = Images(Buffer("dy"), problem.K, rows.out, cols.out)
        kinds, tiles, span = self._kinds(kernel), self._tiles(kernel, c_share), kernel.vectors * self.lanes
        windows = list(itertools.product(*self.spans)) if kinds > 1 else [(0, rows.out, 0, cols.out)]
        steps, panels, sums_pitch = (
            _steps(kernel, layout),
            ceil_div(k_share, panel),
            (1 + tiles * kernel.rows) * span,
        )
        sum_format, filters = problem.format.accumulator, min(panel, self.K)
        lines = (
            layout.input_lines(x, problem.format, c_share, panels),
            lookahead.box(
                dy, problem.format, blocking.images, filters, np.arange(blocking.rows), range(blocking.cols)
            ),
            lookahead.runs(sum_format, np.arange(filters) * self.C * self.taps, c_share * self.taps),
            lookahead.runs(
                sum_format,
                np.arange(
                    int(split_blocks > 1 and panels * sums_pitch * self.itemsize > self.target.l2_bytes / 4)
                ),
                sums_pitch,
            ),
        )
        scratch = Scratch()
        scratch.take(sum_format, c_share, layout.channel_pitch)
        queue = scratch.take_queue(*lines)
        panel_offset, step_lists = (
            scratch.take(sum_format, steps, span),
            scratch.take(INT32, kinds, 1 + 2 * steps),
        )
        sums = scratch.take(sum_format, panels if split_blocks > 1 else 1, sums_pitch)

        splits = ceil_div(layout.blocks, split_blocks)
        results = {"dw": (0, self.weights)} | ({"dbias": (self.weights, problem.K)} if problem.bias else {})
        split_pitch, workspace, last_launches = round_up(self.weights + problem.K, self.lanes), {}, []
        sums_of = {name: Buffer(name) for name in results}
        if splits > 1 or problem.format != problem.format.accumulator:
            workspace["parts"] = splits * split_pitch * self.itemsize
            adder = AddParts(problem.format.accumulator, problem.format, self.lanes)
            for name, (start, count) in results.items():
                sums_of[name] = Buffer("parts", start * self.itemsize)
                last_launches.append(
                    add_parts(adder, sums_of[name], Buffer(name), count, splits, split_pitch)
                )
        args = WeightGradientArgs(
            x,
            dy,
            sums_of["dw"],
            sums_of.get("dbias", NULL),
            split_pitch,
            blocking,
            layout.staging(problem.padding_mode),
            *lines,
            table(np.add.outer(np.arange(c_share) * layout.channel_pitch, layout.offsets(rows, cols))),
            kinds,
            table(windows),
            layout.blocks,
            split_blocks,
            problem.groups,
            self.C,
            self.K,
            self.taps,
            c_share,
            ceil_div(self.C, c_share),
            k_share,
            ceil_div(self.K, k_share),
            panel,
            queue,
            panel_offset,
            step_lists,
            1 + 2 * steps,
            sums,
            sums_pitch * (split_blocks > 1),
        )
        launch = Launch(
            kernel, args, (splits * problem.groups * args.c_shares * args.k_shares, 1, 1), scratch.nbytes
        )
        reason = (
            f"tiles of {kernel.rows} weights x {panel} filters with lanes over {'pixels' if kernel.pixel_lanes else 'filters'}; "
            f"{layout}, for {c_share} channels x {k_share} filters at a time, summed in {splits} part{'s' * (splits > 1)}"
        )
        seconds = cycles * self.target.threads / CYCLES_PER_SECOND
        return Plan(
            "dense", reason, (launch, *last_launches), seconds, (kernel, blocking, split_blocks), workspace
        )


def _runs(kernel: WeightGradient, layout: Layout) -> tuple[int, int]:
    """The number and the length of the runs in which a block's dy is staged."""
    images, rows, cols = layout.blocking[3:6]
    is_contiguous = (layout.pitch if kernel.pixel_lanes else cols) == cols == layout.blocking.width
    return (images, rows * cols) if is_contiguous else (images * rows, cols)


def _steps(kernel: WeightGradient, layout: Layout) -> int:
    runs, run = _runs(kernel, layout)
    return runs * ceil_div(run, kernel.lanes if kernel.pixel_lanes else 1)


def _shortest_run(layout: Layout) -> int:
    """With lanes over pixels, in the last block."""
    blocking = layout.blocking
    rows, cols = (blocking.height - 1) % blocking.rows + 1, (blocking.width - 1) % blocking.cols + 1
    return rows * cols if layout.pitch == blocking.cols == blocking.width else cols
