"""Plans for the weight and bias gradients of any convolution.

The form of the tile, the blocks and the splits fix the order of the sum, so they are chosen as if for a
nominal number of threads. Only the shares of channels follow the real number.
"""

import heapq
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpuconv.planner.cpu.add_parts import add_parts
from gpuconv.planner.cpu.staging import (
    CYCLES_PER_SECOND,
    FMAS_PER_CYCLE,
    Layout,
    Scratch,
    elapsed,
    footprints,
    layouts,
    shares,
    table,
)
from gpuconv.planner.plan import Launch, Plan, ceil_div, round_up
from gpuconv.planner.targets import CpuTarget
from gpuconv.problem import Conv
from gpuconv_kernels.cpu.specs.dense import AddParts, WeightGradient, WeightGradientArgs
from gpuconv_kernels.cpu.specs.staging import Images
from gpuconv_kernels.spec import NULL, Buffer
from gpuconv_kernels.window import ZEROS, Axis

_TILE_ROWS = 6
_NOMINAL_THREADS = 4
_MOST_SPLITS = 64
_SPLIT_STEPS = 1024  # a split this long repays writing and adding its sums
_SPLIT_BYTES = 4 << 20
_MOST_SPLIT_BLOCKS = 4096  # which keeps the error of adding their sums under 1.5e-6
_MOST_SCRATCH_BYTES = 3 << 20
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


def _panel_filters(kernel: WeightGradient) -> int:
    return kernel.vectors * (1 if kernel.pixel_lanes else kernel.lanes)


def _steps(kernel: WeightGradient, layout: Layout) -> int:
    return layout.vectors if kernel.pixel_lanes else layout.pixels


class _Planner:
    def __init__(self, problem: Conv, target: CpuTarget) -> None:
        self.problem, self.target = problem, target
        self.C, self.K = problem.C // problem.groups, problem.K // problem.groups
        self.taps = problem.rows.taps * problem.cols.taps
        self.itemsize = problem.format.accumulator.itemsize
        self.lanes = target.vector_bytes // self.itemsize
        self.weights = math.prod(problem.w_shape)

    def orders(self) -> Iterator[_Choice]:
        problem, vectors = self.problem, (self.target.vector_registers - 2) // (_TILE_ROWS + 1)
        forms = (False, True) if 3 * self.lanes > self.K else (False,)
        kernels = [WeightGradient(problem.format, self.lanes, _TILE_ROWS, vectors, form) for form in forms]
        grid = problem.N, problem.rows.out, problem.cols.out
        for layout in layouts(*grid, [problem.rows], [problem.cols], self.lanes, 3 * self.lanes):
            for kernel in kernels:
                yield from self.with_shares(kernel, layout, _NOMINAL_THREADS)

    def _split_blocks(self, kernel: WeightGradient, layout: Layout) -> int:
        repaid = layout.blocks * layout.pixels // _SPLIT_STEPS
        wanted = ceil_div(_MOST_SPLITS, self.problem.groups)
        splits = max(1, min(wanted, repaid, _SPLIT_BYTES // (self.weights * self.itemsize)))
        return min(ceil_div(layout.blocks, 1 << splits.bit_length() - 1), _MOST_SPLIT_BLOCKS)

    def with_shares(self, kernel: WeightGradient, layout: Layout, threads: int) -> Iterator[_Choice]:
        target, panel, split_blocks = self.target, _panel_filters(kernel), self._split_blocks(kernel, layout)
        splits, groups = ceil_div(layout.blocks, split_blocks), self.problem.groups
        columns = self.K if kernel.pixel_lanes else ceil_div(self.K, self.lanes)
        panels = ceil_div(self.K, panel)
        steps = (
            layout.mean_vectors() if kernel.pixel_lanes else math.prod(layout.blocking[:3]) / layout.blocks
        )
        panel_bytes = _steps(kernel, layout) * kernel.vectors * target.vector_bytes
        if kernel.pixel_lanes:
            stage_dy = panels * layout.staging_cycles(panel) / layout.planes
        else:
            runs = layout.blocking.images * (1 if layout.blocking.col_blocks == 1 else layout.blocking.rows)
            stage_dy = 6 * columns * runs * round_up(layout.pixels // runs, self.lanes)
        # A narrow tile waits for its loads.
        step_cycles = _TILE_ROWS * (columns + 0.5 * (columns % kernel.vectors == 1)) / FMAS_PER_CYCLE
        step_cycles *= 1 + 0.05 * (panel_bytes > target.l1_bytes / 2 and kernel.pixel_lanes)
        for c_share in shares(self.C, 1):
            c_shares, tiles = ceil_div(self.C, c_share), ceil_div(c_share * self.taps + 1, _TILE_ROWS)
            staged_bytes = c_share * layout.channel_pitch * self.itemsize
            if staged_bytes > _MOST_SCRATCH_BYTES / 2 and c_share > 1:
                continue
            compute = c_shares * (tiles * (steps * step_cycles + 60 * panels) + stage_dy)
            for k_share in shares(self.K, panel):
                k_shares = ceil_div(self.K, k_share)
                sums_bytes = tiles * _TILE_ROWS * kernel.vectors * target.vector_bytes
                sums_bytes *= k_share // panel if split_blocks > 1 else 1
                if sums_bytes > _MOST_SCRATCH_BYTES / 2 and (c_share > 1 or k_share > panel):
                    continue
                spill = max(0, (2 * staged_bytes + 2 * panel_bytes + sums_bytes) / target.l2_bytes - 0.8)
                block = compute * (1 + 0.05 * spill) + k_shares * c_shares * (
                    300 + layout.staging_cycles(c_share) * (1 + spill)
                )
                cycles = groups * (layout.blocks * block + splits * columns * self.C * self.taps * 8)
                items = splits * groups * c_shares * k_shares
                yield _Choice(elapsed(cycles, items, threads), kernel, layout, split_blocks, c_share, k_share)
                if items >= 8 * threads:
                    break
            if (
                splits * groups * c_shares >= 8 * threads
                and 8 * (staged_bytes + sums_bytes) < target.l2_bytes
            ):
                break

    def _step_table(self, kernel: WeightGradient, layout: Layout, cols: int) -> bytes:
        if kernel.pixel_lanes:
            return table(np.arange(layout.vectors).repeat(2) * self.lanes)
        images, rows = np.arange(layout.blocking.images), np.arange(layout.blocking.rows)
        row_starts = np.add.outer(images * layout.image_pitch, rows * layout.pitch)
        in_x = np.add.outer(row_starts, np.arange(cols)).ravel()
        return table(np.stack([in_x, np.arange(in_x.size) * kernel.vectors * self.lanes], axis=1))

    def plan(self, choice: _Choice) -> Plan:
        problem, (cycles, kernel, layout, split_blocks, c_share, k_share) = self.problem, choice
        rows, cols, blocking, panel = problem.rows, problem.cols, layout.blocking, _panel_filters(kernel)
        x = Images(Buffer("x"), problem.C, rows.size, cols.size)
        dy = Images(Buffer("dy"), problem.K, rows.out, cols.out)
        (plain,) = footprints([Axis(1, 1, 1, 1, 1, 0, 0)])
        dy_layout = Layout(blocking, plain, plain, self.lanes)
        dy_staging = dy_layout.staging(ZEROS)._replace(
            pitch=layout.pitch,
            image_pitch=layout.image_pitch,
            plane_pitch=layout.plane_pitch,
            channel_pitch=layout.plane_pitch,
        )
        tiles, span = ceil_div(c_share * self.taps + 1, _TILE_ROWS), kernel.vectors * self.lanes
        scratch = Scratch(problem.format.accumulator)
        scratch.take(c_share * layout.channel_pitch + layout.plane_pitch)
        panel_offset = scratch.take(panel, layout.plane_pitch if kernel.pixel_lanes else layout.pixels)
        sums = scratch.take(k_share // panel if split_blocks > 1 else 1, tiles, _TILE_ROWS, span)
        terms = np.add.outer(np.arange(c_share) * layout.channel_pitch, layout.offsets(rows, cols))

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
            dy_staging,
            layout.lookahead(x, problem.format, c_share, tiles * k_share // panel, self.target),
            dy_layout.lookahead(dy, problem.format, min(panel, self.K), tiles, self.target),
            table(np.append(c_share * layout.channel_pitch, terms)),
            self._step_table(kernel, layout, blocking.cols),
            self._step_table(kernel, layout, blocking.width % blocking.cols),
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
            panel_offset,
            sums,
        )
        launch = Launch(
            kernel, args, (splits * problem.groups * args.c_shares * args.k_shares, 1, 1), scratch.nbytes
        )
        reason = (
            f"tiles of {_TILE_ROWS} weights x {panel} filters with lanes over {'pixels' if kernel.pixel_lanes else 'filters'}; "
            f"{layout}, for {c_share} channels x {k_share} filters at a time, summed in {splits} part{'s' * (splits > 1)}"
        )
        seconds = cycles * self.target.threads / CYCLES_PER_SECOND
        return Plan(
            "dense", reason, (launch, *last_launches), seconds, (kernel, blocking, split_blocks), workspace
        )
