"""Plans for the forward pass and the input gradient of any convolution."""

import heapq
import itertools
import math
from collections.abc import Iterator

import numpy as np

from gpuconv.planner.correlation import Phase, as_correlation
from gpuconv.planner.cpu.add_parts import add_parts
from gpuconv.planner.cpu.staging import (
    CYCLES_PER_SECOND,
    FMAS_PER_CYCLE,
    Layout,
    Scratch,
    elapsed,
    layouts,
    shares,
    table,
)
from gpuconv.planner.plan import Launch, Plan, ceil_div, round_up
from gpuconv.planner.targets import CpuTarget
from gpuconv.problem import Conv
from gpuconv_kernels.cpu.specs.dense import AddParts, Correlate, CorrelateArgs, Output
from gpuconv_kernels.cpu.specs.staging import Images
from gpuconv_kernels.spec import Buffer

_CHUNK_TERMS = 320  # enough to hide a tile's loads and stores, and few enough for large blocks
_KEPT_SUMS_BYTES = 2 << 20
_CANDIDATES = 4


def correlate(problem: Conv, target: CpuTarget) -> Iterator[Plan]:
    planner = _Planner(problem, target)
    for cycles, layout, share in heapq.nsmallest(
        _CANDIDATES, planner.choices(), key=lambda choice: choice[0]
    ):
        yield planner.plan(layout, share, cycles)


def _tile(problem: Conv, out_channels: int, target: CpuTarget) -> Correlate:
    """The tallest tile of those that waste the fewest rows."""
    heights = (8, 4, 3) if target.vector_registers >= 32 else (4, 3)
    rows = min(heights, key=lambda rows: round_up(out_channels, rows) * (1 + 0.6 / rows))
    lanes = target.vector_bytes // problem.format.accumulator.itemsize
    return Correlate(problem.format, lanes, rows, (target.vector_registers - 1) // (rows + 1))


class _Planner:
    def __init__(self, problem: Conv, target: CpuTarget) -> None:
        self.problem, self.target = problem, target
        self.task = task = as_correlation(problem)
        self.kernel = _tile(problem, task.out_channels, target)
        self.span = self.kernel.vectors * self.kernel.lanes
        self.phases = list(itertools.product(task.row_phases, task.col_phases))
        self.phase_taps = [rows.window.taps * cols.window.taps for rows, cols in self.phases]
        self.taps, self.busy = sum(self.phase_taps), np.count_nonzero(self.phase_taps)
        self.slots = min(int(self.busy) + 1, len(self.phases))  # the phases that meet no tap share one
        # The order of the sum follows from the chunk, so the chunk depends on nothing but the layer.
        self.chunks = ceil_div(task.in_channels, max(1, _CHUNK_TERMS * int(self.busy) // max(1, self.taps)))
        self.chunk = ceil_div(task.in_channels, self.chunks)

    def choices(self) -> Iterator[tuple[float, Layout, int]]:
        task, kernel, target = self.task, self.kernel, self.target
        itemsize = kernel.format.accumulator.itemsize
        windows = ([phase.window for phase in phases] for phases in (task.row_phases, task.col_phases))
        grid = self.problem.N, task.row_phases[0].window.out, task.col_phases[0].window.out
        sizes, panels = shares(task.out_channels, kernel.rows), ceil_div(task.out_channels, kernel.rows)
        weights = task.out_channels * task.in_channels * self.taps
        for layout in layouts(*grid, *windows, kernel.lanes, self.span):
            vectors = layout.mean_vectors()
            tiles = panels * (vectors / kernel.vectors + 0.5)
            spill = max(0, self.chunk * layout.channel_pitch * itemsize / target.l2_bytes - 0.35)
            products = panels * kernel.rows * task.in_channels * self.taps * (vectors + 0.1) / FMAS_PER_CYCLE
            compute = products * (1 + 0.3 * spill) + tiles * 40 * (self.chunks * self.busy + len(self.phases))
            compute += (
                2
                * task.out_channels
                * len(self.phases)
                * (vectors + (layout.cols.halo > 0) * layout.blocking.rows)
            )
            if weights * itemsize > target.l2_bytes / 4:
                compute += weights / kernel.lanes
            staging = 300 + self.chunks * layout.staging_cycles(self.chunk) * (1 + spill)
            for share in sizes:
                kept = share * self.slots * layout.vectors * target.vector_bytes * (self.chunks > 1)
                if kept <= _KEPT_SUMS_BYTES or share == kernel.rows:
                    count, blocks = ceil_div(task.out_channels, share), self.problem.groups * layout.blocks
                    cycles = blocks * (compute + count * staging)
                    yield elapsed(cycles, blocks * count, target.threads), layout, share
                    if blocks * count >= 16 * target.threads:
                        break

    def _steps(self, layout: Layout, rows: Phase, cols: Phase) -> np.ndarray:
        row_taps, col_taps = (
            phase.first_tap + np.arange(phase.window.taps) * phase.tap_step for phase in (rows, cols)
        )
        in_filter = np.add.outer(row_taps * self.problem.cols.taps, col_taps).ravel()
        taps = np.stack([in_filter, layout.offsets(rows.window, cols.window)], axis=1)
        channels = np.outer(np.arange(self.chunk), (self.task.weight_in_stride, layout.channel_pitch))
        return (channels[:, None] + taps).reshape(-1, 2)

    def _tables(self, layout: Layout) -> tuple[bytes, bytes]:
        taps = np.array(self.phase_taps)
        steps = b"".join(table(self._steps(layout, *self.phases[index])) for index in np.flatnonzero(taps))
        slots = np.where(taps > 0, np.cumsum(taps > 0) - 1, self.busy)
        return steps, table(np.stack([(np.cumsum(taps) - taps) * self.chunk, taps, slots], axis=1))

    def plan(self, layout: Layout, share: int, cycles: float) -> Plan:
        problem, task, kernel, groups = self.problem, self.task, self.kernel, self.problem.groups
        source = Images(
            task.source,
            groups * task.in_channels,
            task.row_phases[0].window.size,
            task.col_phases[0].window.size,
        )
        result = Images(task.result, groups * task.out_channels, task.height, task.width)
        tiles, tile_size = (
            share // kernel.rows * ceil_div(layout.vectors, kernel.vectors),
            kernel.rows * self.span,
        )
        tile_pitch, sum_format = self.slots * tile_size * (self.chunks > 1), problem.format.accumulator
        scratch = Scratch(sum_format)
        scratch.take(self.chunk, layout.channel_pitch)
        sums = scratch.take((tiles - 1) * tile_pitch + self.slots * tile_size + kernel.lanes)
        interleaved = scratch.take(len(task.col_phases) * tile_size + kernel.lanes)
        phase_counts = len(task.row_phases), len(task.col_phases)

        weights, launches, workspace = Buffer("w"), [], {}
        if problem.format != sum_format:
            weights, count = Buffer("wide_w"), math.prod(problem.w_shape)
            launches.append(
                add_parts(AddParts(problem.format, sum_format, kernel.lanes), Buffer("w"), weights, count)
            )
            workspace[weights.name] = count * sum_format.itemsize
        args = CorrelateArgs(
            source,
            weights,
            Output(result, task.bias, task.residual, problem.activation, *phase_counts, interleaved),
            layout.blocking,
            layout.staging(problem.padding_mode),
            layout.lookahead(source, problem.format, self.chunk, tiles, self.target),
            *self._tables(layout),
            layout.blocks,
            task.in_channels,
            task.out_channels,
            self.chunk,
            share,
            ceil_div(task.out_channels, share),
            task.weight_group_stride,
            task.weight_out_stride,
            task.weight_in_stride,
            sums,
            tile_pitch,
        )
        launches.append(Launch(kernel, args, (groups * layout.blocks * args.shares, 1, 1), scratch.nbytes))
        reason = (
            f"tiles of {kernel.rows} channels x {self.span} pixels; {layout}, "
            f"for {share} output channels from {self.chunk} input channels at a time"
        )
        seconds = cycles * self.target.threads / CYCLES_PER_SECOND
        return Plan("dense", reason, tuple(launches), seconds, self.chunk, workspace)
