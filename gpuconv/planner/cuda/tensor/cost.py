"""Estimates a tiling's time from the cycles that it takes of each of a multiprocessor's resources.

The constants come from data sheets and from counting instructions, not from timing. They only rank tilings.
"""

import math

from gpuconv.planner.cuda.tensor.layer import Layer
from gpuconv.planner.cuda.tensor.tiling import Tiling
from gpuconv.planner.plan import ceil_div
from gpuconv.planner.targets import CudaTarget
from gpuconv_kernels.cuda.specs.tensor import PRODUCERS

# A multiprocessor's cycles for one mma.sync, on the chips that have full-rate TF32.
MMA_CYCLES = {80: 2.0, 90: 1.6, 100: 2.0, 103: 2.0}
GEFORCE_MMA_CYCLES = 8.0
WAVEFRONT_BYTES = 128  # of shared memory, in a cycle
L2_BYTES_PER_CYCLE = 32
MEMORY_LATENCY, STEP_LATENCY, ROUND_LATENCY, SLICE_LATENCY = 800, 40, 100, 150  # cycles
LAUNCH_SECONDS = 2e-6


def count_tiles(layer: Layer, tiling: Tiling, samples: int) -> tuple[int, int]:
    """Of pixels, and of channels over all the groups."""
    tile, layout = tiling.kernel.tile, tiling.layout
    pixels = samples * layout.strips * layout.strip_width * layer.rows.out
    channel_tiles = ceil_div(layer.correlation.out_channels, tile.channels)
    return ceil_div(pixels, tile.pixels), layer.problem.groups * channel_tiles


def estimate(layer: Layer, tiling: Tiling, target: CudaTarget) -> float:
    """In seconds."""
    kernel, problem = tiling.kernel, layer.problem
    tensor, reads = _round_cycles(tiling, target)
    rounds = layer.layers * layer.rounds
    results = kernel.tile.warps * kernel.line * len(kernel.row_taps) * kernel.tile.channels
    loaded = layer.layers * (layer.blocks * kernel.block_bytes + 4 * layer.depth * tiling.layout.fetched)
    stored = results * problem.format.itemsize * (1 + problem.residual)

    shared = rounds * reads + (2 * loaded + 8 * results + stored) / WAVEFRONT_BYTES
    busiest = max(rounds * tensor, shared, (loaded + stored) / L2_BYTES_PER_CYCLE)
    round_time = max(tensor, reads, kernel.steps * STEP_LATENCY) + ROUND_LATENCY * 4 / kernel.tile.warps
    consumer, producer = rounds * round_time + _epilogue_cycles(tiling), _producer_cycles(layer, tiling)

    tiles = ceil_div(math.prod(count_tiles(layer, tiling, problem.N)), target.multiprocessors)
    turns = ceil_div(tiles, kernel.resident_blocks)
    filling = MEMORY_LATENCY + producer * tiling.layers / layer.layers
    cycles = filling + _overlapped(tiles * busiest, turns * consumer, turns * producer)
    traffic = (math.prod(problem.x_shape) + math.prod(problem.y_shape)) * problem.format.itemsize
    return 2 * LAUNCH_SECONDS + _overlapped(
        cycles / target.clock_hz, traffic / target.memory_bytes_per_second
    )


def _overlapped(*times: float) -> float:
    """A little more than the longest: things that run at once still get in each other's way."""
    return sum(time**6 for time in times) ** (1 / 6)


def _round_cycles(tiling: Tiling, target: CudaTarget) -> tuple[float, float]:
    """Of the tensor cores and of shared memory."""
    kernel, (warps, fragments, channels) = tiling.kernel, tiling.kernel.tile
    products = warps * kernel.round_blocks * fragments * (3 if kernel.split else 1)
    halo_reads = warps * kernel.steps * (4 * fragments + 1)
    if kernel.engine == "wgmma":
        return products * max(channels, 32) / 8, halo_reads + products * channels / 16
    weight_reads = warps * kernel.round_blocks * kernel.block_bytes / WAVEFRONT_BYTES
    return products * channels / 8 * MMA_CYCLES.get(
        target.arch, GEFORCE_MMA_CYCLES
    ), halo_reads + weight_reads


def _epilogue_cycles(tiling: Tiling) -> float:
    kernel = tiling.kernel
    slices = kernel.tile.channels // kernel.staged_lines * len(kernel.row_taps)
    instructions = kernel.staged_lines * kernel.line / 32 * (3 + 10 / kernel.store)
    return slices * (SLICE_LATENCY + 2 * instructions) + 2 * SLICE_LATENCY


def _producer_cycles(layer: Layer, tiling: Tiling) -> float:
    kernel, cells = tiling.kernel, tiling.layout.cells
    planes = tiling.layers * layer.depth * 4 // kernel.slot_bytes
    units = ceil_div(planes // kernel.bundle * cells, PRODUCERS)
    if kernel.paired:
        issue = kernel.batch * (40 + kernel.bundle * (16 + 2 * kernel.cell))
        chunk = ceil_div(units, kernel.batch) * (MEMORY_LATENCY + issue)
    else:
        issue = units * (80 + 10 * kernel.bundle)
        chunk = max(issue, (issue + MEMORY_LATENCY) // (tiling.shared.stages - 1))
    return layer.layers // tiling.layers * chunk + 200 * (1 + ceil_div(cells, PRODUCERS))
