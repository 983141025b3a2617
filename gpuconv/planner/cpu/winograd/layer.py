"""The ways to cover a layer with tiles, with their rounding errors and the cycles of their parts."""

import functools
import heapq
import itertools
import math
from typing import NamedTuple

from gpuconv.planner.correlation import Correlation, Phase, as_correlation
from gpuconv.planner.cpu.memory import Scratch
from gpuconv.planner.cpu.staging import FMAS_PER_CYCLE
from gpuconv.planner.cpu.winograd.schemes import amplification, scheme
from gpuconv.planner.plan import Unsuitable, ceil_div, round_up
from gpuconv.planner.targets import CpuTarget
from gpuconv.problem import Conv
from gpuconv_kernels.cpu.specs.staging import LINE_BYTES, QUEUE_HEADER, QUEUE_LANES, Images
from gpuconv_kernels.cpu.specs.winograd import Matrix, Padded, Scheme, Tiling
from gpuconv_kernels.formats import FLOAT32, INT64
from gpuconv_kernels.spec import Buffer
from gpuconv_kernels.window import ZEROS, extent

MOST_SCRATCH_BYTES = 5 << 20
_MOST_ERROR = 1.2e-5  # expected, by norm; 3e-5 is promised
_TYPICAL_CHAIN = 32
_LARGEST_TILE = 8
_MOST_POINTS = 16  # along an axis, as a line of them is transformed in registers
_STREAMING_CACHES = 16  # arrays this many times the second cache are taken to miss the third
_LAYERS_TRIED = 5
# Cycles for a vector, as measured on one recent core.
_TRANSPOSE_CYCLES, _POINT_CYCLES = 5.0, 1.5
_STRIP_ROW_CYCLES, _CALL_CYCLES = 25, 13


class Cover(NamedTuple):
    """One axis of a layer, in tiles."""

    scheme: Scheme
    dilation: int
    tiles: int
    start: int  # the first input that a window reads, and the one past the last
    end: int


def cover(phases: tuple[Phase, ...], tile: int) -> Cover:
    windows = [phase.window for phase in phases]
    dilation = windows[0].dilation
    start = -max(window.before for window in windows)
    end = max((each.out - 1) * each.stride + extent(each.taps, dilation) - each.before for each in windows)
    return Cover(
        scheme(phases, tile), dilation, ceil_div(windows[0].out, tile * dilation) * dilation, start, end
    )


def _covers(phases: tuple[Phase, ...]) -> list[Cover]:
    """Those that take fewer products than any with smaller tiles."""
    covers, fewest = [], math.inf
    for each in (cover(phases, tile) for tile in range(1, _LARGEST_TILE + 1)):
        if each.scheme.points <= _MOST_POINTS and each.tiles * each.scheme.points < fewest:
            covers.append(each)
            fewest = each.tiles * each.scheme.points
    return covers


@functools.lru_cache(maxsize=256)
def _line_cycles(matrix: Matrix) -> float:
    """To transform one line either way."""
    operations = 0.55 * sum(value != 0 for row in matrix for value in row)
    return max(operations / FMAS_PER_CYCLE, len(matrix))


def _grid_cycles(down: Matrix, across: Matrix, columns: int) -> float:
    return columns * _line_cycles(down) + len(down) * (_line_cycles(across) + _POINT_CYCLES * len(across))


def tile_cycles(rows: int, vectors: int, steps: float) -> float:
    """Of one call of the register tile. A step waits for arithmetic, for loads or for the step before."""
    step = max(rows * vectors / FMAS_PER_CYCLE, (rows + vectors + 2) / 2, 4.5)
    return max(steps * step + _CALL_CYCLES, 3.3 * rows * vectors)


def task_of(problem: Conv) -> Correlation:
    """The weight gradient is tiled as the forward pass is, with dy in the place of y."""
    if problem.direction != "grad_weight":
        return as_correlation(problem)
    return as_correlation(problem._replace(direction="forward"))._replace(result=Buffer("dy"))


class Layer:
    """A problem, with a scheme for each axis."""

    def __init__(self, problem: Conv, target: CpuTarget, rows: Cover, cols: Cover) -> None:
        self.problem, self.target, self.rows, self.cols = problem, target, rows, cols
        self.task = task = task_of(problem)
        self.down, self.across = down, across = rows.scheme, cols.scheme
        self.lanes = target.vector_bytes // FLOAT32.itemsize
        self.points, self.taps = down.points * across.points, problem.rows.taps * problem.cols.taps
        self.tiles = problem.N * rows.tiles * cols.tiles
        self.in_vectors = ceil_div(task.in_channels, self.lanes)
        self.out_vectors = ceil_div(task.out_channels, self.lanes)
        array_bytes = (math.prod(problem.x_shape) + math.prod(problem.y_shape)) * FLOAT32.itemsize
        self.streams = array_bytes > _STREAMING_CACHES * target.l2_bytes

        self.patch_rows, widest = max(down.reach, down.points), max(across.advance, across.tile)
        columns = target.l1_bytes * 3 // 4 // (self.patch_rows * target.vector_bytes)
        self.strip = min(cols.tiles, max(1, columns // (widest * cols.dilation)) * cols.dilation)
        self.patch_cols = self.strip * widest + max(0, across.reach - across.advance) * cols.dilation | 1

        # For one vector of a tile or of a filter.
        self.input_cycles = self._pixel_cycles(down.inputs, across.inputs, across.advance)
        self.output_cycles = self._pixel_cycles(down.outputs, across.outputs, across.tile)
        self.filter_cycles = (
            _grid_cycles(down.taps, across.taps, problem.cols.taps) + _TRANSPOSE_CYCLES * self.taps
        )

    def __str__(self) -> str:
        down, across = self.down, self.across
        return f"tiles of {down.tile}x{across.tile} pixels through {down.points}x{across.points} points"

    def _pixel_cycles(self, down: Matrix, across: Matrix, advance: int) -> float:
        row = round_up(self.strip * advance, self.lanes) * _TRANSPOSE_CYCLES + _STRIP_ROW_CYCLES
        return _grid_cycles(down, across, advance) + len(down[0]) * row / self.strip

    def is_accurate(self, terms: int) -> bool:
        """Whether a point's sum can take a chain of terms; nested chains count as their total length."""
        growth = amplification(self.down) * amplification(self.across)
        return growth * math.sqrt(2 + terms / 10) / 2**24 <= _MOST_ERROR

    def least_cycles(self) -> float:
        """For a group, if nothing is transformed twice."""
        filters = self.task.in_channels * self.out_vectors
        transforms = self.in_vectors * self.input_cycles + self.out_vectors * self.output_cycles
        return (
            self.tiles * (filters * self.points / FMAS_PER_CYCLE + transforms) + filters * self.filter_cycles
        )

    def tiling(self, block: int) -> Tiling:
        rows, cols, pitch = self.rows, self.cols, self.patch_cols * self.lanes
        return Tiling(
            self.tiles, rows.tiles, cols.tiles, rows.dilation, cols.dilation, block, self.strip, pitch
        )

    def scratch(self, vectors: int) -> Scratch:
        """It starts with room for a patch, or for staged filters and some that are half transformed."""
        scratch, halfway = Scratch(), self.down.points * self.problem.cols.taps
        filters = (self.lanes * self.taps + halfway) * vectors
        scratch.take(FLOAT32, max(self.patch_rows * self.patch_cols, filters), self.lanes)
        return scratch

    def take_queue(self, scratch: Scratch, block: int, channels: int) -> int:
        """Room for the lines under a block, in some channels of either array."""
        strips = min(block, block // self.strip + block // self.cols.tiles + 3)
        lines = channels * self.patch_rows * strips * (self.patch_cols * FLOAT32.itemsize // LINE_BYTES + 2)
        return scratch.take(INT64, QUEUE_HEADER + lines * self.streams + QUEUE_LANES)

    @property
    def source(self) -> Padded:
        task, rows, cols = self.task, self.rows, self.cols
        height, width = task.row_phases[0].window.size, task.col_phases[0].window.size
        images = Images(task.source, self.problem.groups * task.in_channels, height, width)
        return Padded(images, rows.start, cols.start, rows.end, cols.end, self.problem.padding_mode)

    @property
    def result(self) -> Padded:
        task = self.task
        images = Images(task.result, self.problem.groups * task.out_channels, task.height, task.width)
        return Padded(images, 0, 0, task.height, task.width, ZEROS)


def layers(problem: Conv, target: CpuTarget) -> list[Layer]:
    """The most promising."""
    for axis in problem.rows, problem.cols:
        if axis.stride > 1 and (axis.dilation > 1 or axis.stride > min(axis.taps, axis.size)):
            raise Unsuitable("its stride comes with a dilation, or is longer than the filter or the image")
        if axis.taps >= _MOST_POINTS:
            raise Unsuitable(f"it takes fewer than {_MOST_POINTS} taps along an axis")
    task = task_of(problem)
    pairs = itertools.product(_covers(task.row_phases), _covers(task.col_phases))
    accurate = (each for pair in pairs if (each := Layer(problem, target, *pair)).is_accurate(_TYPICAL_CHAIN))
    return heapq.nsmallest(_LAYERS_TRIED, accurate, key=Layer.least_cycles)
