"""Tables for adaptive averages across planes. No two windows need be alike, so a tile is a single cell."""

import itertools

from gpuconv.planner.cpu.blocking import Blocking, Work
from gpuconv.planner.cpu.memory import Scratch
from gpuconv.planner.cpu.tiling import tiling_with
from gpuconv.planner.cpu.walks import Tap, Walk
from gpuconv.planner.targets import CpuTarget
from gpuconv.problem import Pool
from gpuconv_kernels.cpu.specs.sheets import Sweep, Tile, Tiling
from gpuconv_kernels.window import adaptive_window

MOST_CELLS = 80 * 80  # in either plane


def adaptive_blockings(problem: Pool, target: CpuTarget, planes: int) -> list[Blocking]:
    """None, or one: that of a walk which only has the right planes, and the work of a mean window."""
    (H, W), (P, Q) = problem.x_shape[2:], problem.y_shape[2:]
    if max(H * W, P * Q) > MOST_CELLS:
        return []
    sizes = ((P, H), (Q, W)) if problem.backward else ((H, P), (W, Q))
    rows, cols = (Walk(old, new, 1, 1, ((Tap(0, 0),),), 0, 0, 1) for old, new in sizes)
    taps = (rows.source_size / rows.result_size + 1) * (cols.source_size / cols.result_size + 1)
    work = Work(problem.format, rows, cols, planes, tap_cycles=2 * taps)
    return [Blocking(work, target, True, False, 1, rows.result_size, cols.result_size)]


def adaptive_tiling(blocking: Blocking, scratch: Scratch) -> Tiling:
    """The gradient's windows are those of the forward pass with the sizes exchanged."""
    lanes, pitch = blocking.lanes, blocking.source.pitch
    windows = (
        enumerate(
            [adaptive_window(cell, walk.source_size, walk.result_size) for cell in range(walk.result_size)]
        )
        for walk in (blocking.work.rows, blocking.work.cols)
    )
    sweeps: list[Sweep] = []
    tiles, firsts = [], {}
    for (row, (top, bottom)), (column, (left, right)) in itertools.product(*windows):
        height, width = shape = bottom - top, right - left
        if shape not in firsts:
            firsts[shape] = len(sweeps)
            sweeps += [Sweep(r * pitch + s * lanes, 0, 1) for r in range(height) for s in range(width)]
        places = top * pitch + left * lanes, row * blocking.result.pitch + column * lanes
        tiles.append(Tile(*places, firsts[shape], firsts[shape] + height * width, 0, row, column, 0, 0))
    return tiling_with(blocking, scratch, sweeps, tiles)._replace(source_slide=0, result_slide=0)
