"""Estimates a tiling's time, and so the number of parts to cut the pixels into. It only ranks them."""

import math
from typing import NamedTuple

from gpuconv.planner.cuda.rates import ISSUE_WIDTH, LAUNCH_SECONDS, operand_bytes
from gpuconv.planner.cuda.reduce import most_parts
from gpuconv.planner.cuda.tensor.cost import (
    GEFORCE_MMA_CYCLES,
    L2_BYTES_PER_CYCLE,
    LOAD_LATENCY,
    MEMORY_LATENCY,
    MMA_CYCLES,
    WAVEFRONT_BYTES,
    overlapped,
)
from gpuconv.planner.cuda.tensor_wgrad.layer import Layer
from gpuconv.planner.cuda.tensor_wgrad.tiling import Tiling, count_chunks, count_tiles
from gpuconv.planner.plan import ceil_div
from gpuconv.planner.targets import CudaTarget
from gpuconv_kernels.cuda.specs.tensor_wgrad import Sheets

# Of one part. Each step's sum is cut toward zero or, when split, rounded into a running sum: this many
# cost about 1e-4 and 1e-6.
MOST_STEPS = 4096
WARP_CYCLES = 2.5  # for each instruction of one warp
CHUNK_INSTRUCTIONS, BUNDLE_INSTRUCTIONS = 80, 70  # of a producer, to find its cells


class Estimate(NamedTuple):
    seconds: float
    parts: int


def fewest_parts(tiling: Tiling, chunks: int) -> int:
    return ceil_div(chunks, MOST_STEPS // tiling.kernel.steps)


def estimate(layer: Layer, tiling: Tiling, target: CudaTarget) -> Estimate | None:
    """None if the working memory cannot hold enough parts."""
    kernel, problem = tiling.kernel, layer.problem
    tiles, chunks = count_tiles(layer, kernel.tile), count_chunks(layer, tiling, problem.N)
    fewest, most = fewest_parts(tiling, chunks), min(chunks, max(1, most_parts(problem)))
    busy, latency = _chunk_cycles(layer, tiling, target)
    tile_bytes = 4 * min(kernel.tile.pixels, layer.terms) * kernel.tile.channels
    streaming = operand_bytes(problem) / target.memory_bytes_per_second

    def with_parts(parts: int) -> Estimate:
        blocks, length = ceil_div(tiles * parts, target.multiprocessors), ceil_div(chunks, parts)
        turns = ceil_div(blocks, kernel.resident_blocks)
        summing = length * overlapped(blocks * busy, turns * latency)
        ends = turns * (2 * MEMORY_LATENCY + latency) + blocks * tile_bytes / L2_BYTES_PER_CYCLE
        seconds = LAUNCH_SECONDS + overlapped(summing / target.clock_hz, streaming) + ends / target.clock_hz
        if parts > 1:
            seconds += (
                LAUNCH_SECONDS + 4 * parts * math.prod(problem.w_shape) / target.memory_bytes_per_second
            )
        return Estimate(seconds, parts)

    wave = target.multiprocessors * kernel.resident_blocks / tiles
    waves = math.ceil(fewest / wave)
    choices = {
        max(fewest, min(most, int(wave * count))) for count in (0, 0.25, 0.5, waves, waves + 1, waves + 2)
    }
    return min(map(with_parts, choices)) if fewest <= most else None


def steady_cycles(layer: Layer, tiling: Tiling, target: CudaTarget) -> float:
    """For one pixel of an endless batch, on one multiprocessor."""
    kernel, (busy, latency) = tiling.kernel, _chunk_cycles(layer, tiling, target)
    return count_tiles(layer, kernel.tile) * overlapped(busy, latency / kernel.resident_blocks) / kernel.words


def _chunk_cycles(layer: Layer, tiling: Tiling, target: CudaTarget) -> tuple[float, float]:
    """Those of a multiprocessor's busiest resource, and those that a block takes even alone."""
    kernel, (warps, fragments, channels), halo = tiling.kernel, tiling.kernel.tile, tiling.halo
    products = kernel.steps * warps * fragments * (3 if kernel.split else 1)
    reads = kernel.steps * warps * (4 * fragments * halo.pitches.conflicts + 1 if halo else 4 * fragments)
    per_word = 2 * bool(halo) + (3 if kernel.format.itemsize == 4 else 0)
    consumer = kernel.steps * (fragments * (4 * per_word + 4) + 6) + 40.0
    if kernel.engine == "wgmma":
        tensor = products * max(channels, 32) / 8
        reads += products * channels / 16
    else:
        tensor = products * channels / 8 * MMA_CYCLES.get(target.arch, GEFORCE_MMA_CYCLES)
        reads += kernel.steps * warps * channels / 4 * (1 + kernel.split)
        consumer += kernel.steps * fragments * channels / 8 * (7.5 if kernel.split else 1.5)

    dy_words, x_words, producer, passes = _filling(layer, tiling)
    by_hand = dy_words * kernel.dy_sheets.by_hand * (1 + kernel.split) + x_words * kernel.paired
    shared = reads + 4 * (dy_words + x_words + by_hand) / WAVEFRONT_BYTES
    fetched = 4 * (dy_words + x_words * (1 if halo else min(8, layer.cols.stride))) / L2_BYTES_PER_CYCLE
    issue = 1.5 * (warps * consumer + 4 * producer) / ISSUE_WIDTH
    waiting = passes * MEMORY_LATENCY if by_hand else MEMORY_LATENCY / (tiling.stages - 1)
    latency = max(WARP_CYCLES * producer + waiting, WARP_CYCLES * consumer + LOAD_LATENCY)
    return overlapped(tensor + LOAD_LATENCY * (warps == 4), shared, fetched, issue), latency


def _filling(layer: Layer, tiling: Tiling) -> tuple[float, float, float, float]:
    """For an average chunk: the words of dy and of x, a producer's instructions, and its passes."""
    kernel, halo = tiling.kernel, tiling.halo

    def per_cell(cell: int, paired: bool, split: bool = False) -> int:
        return 6 + 3 * cell // 2 if paired else 4 + 5 * cell // 2 if split else 3

    def moving(sheets: Sheets) -> int:
        return sheets.cells(1) * per_cell(sheets.cell, sheets.paired, sheets.split)

    dy_words, passes = kernel.words * min(kernel.tile.channels, layer.channels), float(kernel.passes)
    instructions = CHUNK_INSTRUCTIONS * passes + moving(kernel.dy_sheets)
    if not halo:
        return dy_words, kernel.words * kernel.tile.pixels, instructions + moving(kernel.x_sheets), passes
    shape = halo.shape
    granules = kernel.words / (shape.width * layer.rows.out) * halo.panel_lines / halo.granule
    turns = granules * halo.turns
    x_words = granules * halo.granule * shape.rows.period * shape.run_cells * kernel.x_cell * halo.planes
    instructions += CHUNK_INSTRUCTIONS + turns * (
        BUNDLE_INSTRUCTIONS + kernel.bundle * per_cell(kernel.x_cell, kernel.paired)
    )
    waits = max(passes, turns / kernel.batch) if kernel.paired else passes
    return dy_words, x_words, instructions, waits
