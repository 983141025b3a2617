"""Plans for the forward pass and the input gradient of any convolution."""

import heapq
import itertools
import math
from collections.abc import Iterator

import numpy as np

from gpuconv.planner.correlation import Phase, as_correlation
from gpuconv.planner.cpu import lookahead
from gpuconv.planner.cpu.add_parts import add_parts
from gpuconv.planner.cpu.memory import Scratch, odd_vectors, table
from gpuconv.planner.cpu.staging import CYCLES_PER_SECOND, FMAS_PER_CYCLE, Layout, elapsed, layouts, shares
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
        self.phase_taps = np.array([rows.window.taps * cols.window.taps for rows, cols in self.phases])
        self.taps, self.busy = int(self.phase_taps.sum()), int(np.count_nonzero(self.phase_taps))
        # The order of the sum follows from the chunk, so the chunk depends on nothing but the layer.
        self.chunks = ceil_div(task.in_channels, max(1, _CHUNK_TERMS * self.busy // max(1, self.taps)))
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
            compute = products * (1 + 0.3 * spill) + tiles * 30 * self.chunks * self.busy
            runs = layout.blocking.images * (
                layout.blocking.rows if layout.cols.halo or len(self.phases) > 1 else 1
            )
            compute += task.out_channels * (
                3 * len(self.phases) * vectors + 4 * runs * len(task.row_phases) + 10
            )
            if weights * itemsize > target.l2_bytes / 4:
                compute += weights / kernel.lanes
            staging = 300 + self.chunks * layout.staging_cycles(self.chunk) * (1 + spill)
            for share in sizes:
                kept = share * self.busy * layout.vectors * target.vector_bytes * (self.chunks > 1)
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

    def plan(self, layout: Layout, share: int, cycles: float) -> Plan:
        problem, task, kernel, groups = self.problem, self.task, self.kernel, self.problem.groups
        source = Images(
            task.source,
            groups * task.in_channels,
            task.row_phases[0].window.size,
            task.col_phases[0].window.size,
        )
        result = Images(task.result, groups * task.out_channels, task.height, task.width)
        blocking, down, across = layout.blocking, len(task.row_phases), len(task.col_phases)
        is_busy = self.phase_taps > 0
        phase_pitch, sum_format = layout.vectors * kernel.lanes, problem.format.accumulator
        output = Output(
            result,
            task.bias,
            task.residual,
            problem.activation,
            down,
            across,
            table(np.where(is_busy, (np.cumsum(is_busy) - 1) * phase_pitch, -1)),
            odd_vectors(self.busy * phase_pitch, kernel.lanes),
        )
        panels, panel = share // kernel.rows, min(kernel.rows, task.out_channels)
        input_lines = layout.input_lines(source, problem.format, self.chunk, panels)
        rows, cols = (
            np.arange(min(blocking.rows * down, task.height)),
            range(min(blocking.cols * across, task.width)),
        )
        result_lines = lookahead.box(result, problem.format, blocking.images, panel, rows, cols)
        weight_lines = sum_lines = lookahead.NOTHING
        if math.prod(problem.w_shape) * sum_format.itemsize > self.target.l2_bytes / 8:
            (inner, count), (outer, number) = sorted(
                [(task.weight_in_stride, self.chunk), (task.weight_out_stride, panel)]
            )
            weight_lines = lookahead.runs(sum_format, np.arange(number) * outer, inner * count)
        if self.chunks > 1 and share * output.channel_pitch * sum_format.itemsize > self.target.l2_bytes / 8:
            sum_lines = lookahead.runs(sum_format, np.arange(1), panel * output.channel_pitch)
        scratch = Scratch()
        scratch.take(sum_format, self.chunk, layout.channel_pitch)
        queue = scratch.take_queue(input_lines, weight_lines, result_lines, result_lines, sum_lines)
        sums = scratch.take(sum_format, share if self.chunks > 1 else kernel.rows, output.channel_pitch)
        zeros = scratch.take(sum_format, phase_pitch + kernel.lanes)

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
            output,
            blocking,
            layout.staging(problem.padding_mode),
            input_lines,
            weight_lines,
            result_lines,
            sum_lines,
            b"".join(table(self._steps(layout, *self.phases[index])) for index in np.flatnonzero(is_busy)),
            table(self.phase_taps[is_busy]),
            self.busy,
            self.taps,
            phase_pitch,
            layout.blocks,
            task.in_channels,
            task.out_channels,
            self.chunk,
            share,
            ceil_div(task.out_channels, share),
            task.weight_group_stride,
            task.weight_out_stride,
            task.weight_in_stride,
            queue,
            sums,
            zeros,
            1 if is_busy.all() else phase_pitch + kernel.lanes,
        )
        launches.append(Launch(kernel, args, (groups * layout.blocks * args.shares, 1, 1), scratch.nbytes))
        reason = (
            f"tiles of {kernel.rows} channels x {self.span} pixels; {layout}, "
            f"for {share} output channels from {self.chunk} input channels at a time"
        )
        seconds = cycles * self.target.threads / CYCLES_PER_SECOND
        return Plan("dense", reason, tuple(launches), seconds, self.chunk, workspace)
