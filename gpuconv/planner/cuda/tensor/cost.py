"""Estimates a tiling's time from the cycles that it takes of each of a multiprocessor's resources.

The constants come from data sheets and from counting instructions, not from timing. They only rank tilings.
"""

from gpuconv.planner.cuda.rates import LAUNCH_SECONDS, operand_bytes
from gpuconv.planner.cuda.tensor.layer import Layer
from gpuconv.planner.cuda.tensor.tiling import Tiling, count_columns
from gpuconv.planner.plan import ceil_div
from gpuconv.planner.targets import CudaTarget
from gpuconv_kernels.cuda.specs.tensor import PRODUCERS, WARPGROUP, TensorConv

# A multiprocessor's cycles for one mma.sync, on the chips that have full-rate TF32.
MMA_CYCLES = {80: 2.0, 90: 1.6, 100: 2.0, 103: 2.0}
GEFORCE_MMA_CYCLES = 8.0
WAVEFRONT_BYTES = 128  # of shared memory, in a cycle
L2_BYTES_PER_CYCLE = 32
MEMORY_LATENCY, LOAD_LATENCY, SLICE_LATENCY = 800, 100, 150  # cycles


def count_pixel_tiles(layer: Layer, tiling: Tiling, samples: int) -> int:
    pixels = samples * tiling.layout.strips * tiling.layout.strip_width * layer.rows.out
    return ceil_div(pixels, tiling.kernel.tile.pixels)


def estimate(layer: Layer, tiling: Tiling, target: CudaTarget) -> float:
    """In seconds."""
    kernel, problem = tiling.kernel, layer.problem
    rounds = layer.slabs * layer.rounds * layer.steps // kernel.steps
    tiles = count_pixel_tiles(layer, tiling, problem.N) * count_columns(layer, kernel.tile)
    turns, own_tiles = ceil_div(tiles, tiling.blocks), ceil_div(tiles * kernel.resident_blocks, tiling.blocks)

    results = kernel.tile.pixels * len(kernel.row_taps) * len(kernel.col_taps) * kernel.tile.channels
    weights = layer.slabs * layer.blocks * kernel.block_bytes / (turns if tiling.shared.resident else 1)
    moved = weights + 4 * layer.slabs * layer.depth * tiling.layout.fetched
    moved += results * problem.format.itemsize * (1 + problem.residual)
    tensor, reads = _round_cycles(kernel, target)
    shared = rounds * reads + (moved + 8 * results) / WAVEFRONT_BYTES

    if kernel.engine == "wgmma":
        bursts = ceil_div(kernel.steps, kernel.burst)
        round_time = max(tensor, reads, bursts * LOAD_LATENCY) + LOAD_LATENCY * 4 / kernel.tile.warps
    else:  # a warp waits for its loads, while another on its scheduler multiplies
        waits = LOAD_LATENCY * (kernel.steps if layer.phased else 1)
        round_time = max(tensor, reads, waits + tensor * 4 / kernel.tile.warps)
    consumer, producer = rounds * round_time + _epilogue_cycles(kernel), _producer_cycles(layer, tiling)
    filling = MEMORY_LATENCY + producer * tiling.slabs / layer.slabs
    memory = operand_bytes(problem) / target.memory_bytes_per_second * target.clock_hz
    busy = (own_tiles * each for each in (rounds * tensor, shared, moved / L2_BYTES_PER_CYCLE))
    cycles = filling + overlapped(memory, turns * consumer, turns * producer, *busy)
    return 2 * LAUNCH_SECONDS + cycles / target.clock_hz


def overlapped(*times: float) -> float:
    """A little more than the longest: things that run at once still get in each other's way."""
    return sum(time**5 for time in times) ** (1 / 5)


def _round_cycles(kernel: TensorConv, target: CudaTarget) -> tuple[float, float]:
    """Of the tensor cores and of shared memory."""
    warps, fragments, channels = kernel.tile
    products = warps * kernel.round_blocks * fragments * (3 if kernel.split else 1)
    halo_reads = warps * kernel.steps * (4 * fragments + 1)
    if kernel.engine == "wgmma":
        return products * max(channels, 32) / 8, halo_reads + products * channels / 16
    weight_reads = warps * kernel.round_blocks * kernel.block_bytes / WAVEFRONT_BYTES
    cycles = MMA_CYCLES.get(target.arch, GEFORCE_MMA_CYCLES)
    return products * channels / 8 * cycles, halo_reads + weight_reads


def _epilogue_cycles(kernel: TensorConv) -> float:
    slices = kernel.tile.channels // kernel.staged_lines * len(kernel.row_taps)
    instructions = kernel.staged_lines * kernel.line / WARPGROUP * (3 + 6 / kernel.store)
    return slices * (SLICE_LATENCY + 2 * instructions) + 2 * SLICE_LATENCY


def _producer_cycles(layer: Layer, tiling: Tiling) -> float:
    kernel, cells = tiling.kernel, tiling.layout.cells
    planes = tiling.slabs * layer.depth * 4 // kernel.slot_bytes
    units = ceil_div(planes // kernel.bundle * cells, PRODUCERS)
    if kernel.loads.by_hand:
        issue = units * (40 + kernel.bundle * (14 + 3 * kernel.loads.cell))
        chunk = issue + ceil_div(units, kernel.batch) * MEMORY_LATENCY
    else:
        issue = units * (60 + 10 * kernel.bundle)
        chunk = max(issue, (issue + MEMORY_LATENCY) // (tiling.shared.stages - 1))
    return layer.slabs // tiling.slabs * chunk + 300 * (1 + ceil_div(cells, 2 * PRODUCERS))
