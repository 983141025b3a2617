"""Chooses the tiles of the depthwise and pooling kernels."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from gpuconv.planner.cuda.layouts import Planes, TileShape, box_shape, lay_out_tile
from gpuconv.planner.cuda.rates import ISSUE_WIDTH, LAUNCH_SECONDS
from gpuconv.planner.plan import Unsuitable, ceil_div, round_up
from gpuconv.planner.targets import CudaTarget
from gpuconv_kernels.cuda.specs.divisor import divisor
from gpuconv_kernels.cuda.specs.tiles import APART, THREADS, Layout, Tiled, Tiling
from gpuconv_kernels.spec import NULL

_TILE_PATCHES = (32, 64, 128, 256, 512, 1024, 2048)
_MEMORY_LATENCY = 1500  # clocks, from a block's start until its tile begins to arrive
_ARRIVING_BYTES = 32  # in one clock, at one multiprocessor
_BLOCK_INSTRUCTIONS, _PATCH_INSTRUCTIONS = 150, 60
_HALO_COST = 0.4  # of a byte that comes from L2 rather than from memory
_WASTE_COST = 0.1  # conflicts and halos delay loads even where they are not the limit


class Work(NamedTuple):
    """What a kernel does at each place of a unit."""

    units: int
    instructions: int  # for one job, beside loading and storing
    jobs: int = 1
    reads: int = 1  # of the first operand's patch, by one job
    unit_bytes: int = 0  # of further shared memory
    # If not 0, each thread keeps one job, and a tile holds at most this many units.
    pinned_units: int = 0


class Tiles(NamedTuple):
    shape: TileShape
    tiling: Tiling
    layouts: list[Layout]
    tile_bytes: int
    seconds: float

    @property
    def unit_tiles(self) -> int:
        return self.shape.row_tiles * self.shape.col_tiles

    def blocks(self, units: int) -> int:
        return ceil_div(units, self.shape.units) * self.unit_tiles

    def __str__(self) -> str:
        rows, cols = box_shape(self.layouts[0])
        return f"tiles of {self.shape.units * self.layouts[0].planes} x {rows} x {cols} inputs"


def sharers(shape: TileShape, work: Work) -> int:
    """The threads of a pinned job: a power of two, with no more than it has patches for."""
    available, patches = THREADS // (shape.units * work.jobs), shape.patch_rows * shape.patch_cols
    return 1 << min(available.bit_length() - 1, (patches - 1).bit_length())


def resident_blocks(kernel: Tiled, shared_bytes: int, target: CudaTarget) -> int:
    return min(kernel.resident_blocks, (target.shared_bytes + 1024) // (shared_bytes + 1024))


def rank_tiles(kernel: Tiled, operands: list[Planes], work: Work, target: CudaTarget) -> list[Tiles]:
    """The three best, best first. Patches read the first operand, and lie on the last."""
    _, height, width = operands[-1].shape
    rows, cols = ceil_div(height, kernel.patch.rows.patch), ceil_div(width, kernel.patch.cols.patch)
    options = []
    for plain in dict.fromkeys(_shapes(operands[0], rows, cols, work)):
        for shape in dict.fromkeys((plain, _padded(operands[0], plain, cols, work))):
            layouts, nbytes = lay_out_tile(operands, shape)
            if nbytes + shape.units * work.unit_bytes <= target.shared_bytes:
                tiles = map(divisor, (shape.row_tiles, shape.col_tiles, shape.patch_rows, shape.patch_cols))
                tiling = Tiling._make((work.units, shape.units, *tiles, rows, cols))
                option = Tiles(shape, tiling, layouts, nbytes, 0.0)
                options.append(option._replace(seconds=_seconds(kernel, operands, work, option, target)))
    if not options:
        raise Unsuitable("not even its smallest tile fits in shared memory")
    return sorted(options, key=lambda option: option.seconds)[:3]


def _balanced(count: int, most: int) -> int:
    return ceil_div(count, ceil_div(count, max(1, most)))


def _shapes(source: Planes, rows: int, cols: int, work: Work) -> Iterator[TileShape]:
    # Idle threads at the end of each row can keep the others out of each other's banks.
    phase = 128 // max(4, source.patch.cols.vector * source.format.itemsize)
    narrower = (round_up(_balanced(cols, most), 8) for most in _TILE_PATCHES if most < cols)
    for across in sorted({cols, round_up(cols, phase), *narrower}):
        for patches in _TILE_PATCHES:
            places = patches // work.jobs
            down, units = _balanced(rows, places // across), 1
            if down == rows and across >= cols:
                units = max(1, min(places // (down * across), work.pinned_units or work.units))
            if work.pinned_units:  # as many units as leave each job a power of two of threads
                team = 1 << (ceil_div(THREADS // work.jobs, units) - 1).bit_length()
                units = max(1, THREADS // work.jobs // team)
            yield TileShape(units, down, across, ceil_div(rows, down), ceil_div(cols, across))


def _bank_conflicts(operand: Planes, layout: Layout, shape: TileShape, cols: int, work: Work) -> float:
    """The passes through the banks that the first round of patches takes, over the fewest possible."""
    patch, itemsize, places = operand.patch, operand.format.itemsize, shape.patch_rows * shape.patch_cols
    access = min(16, max(4, patch.cols.vector * itemsize))
    lanes, team = 128 // access, sharers(shape, work) if work.pinned_units else places
    phases = defaultdict(set)
    for thread in range(min(THREADS, shape.units * work.jobs * team)):
        job, place = divmod(thread, team)
        row, col = divmod(place, shape.patch_cols)
        if place < places and col < cols:
            start = (
                job // work.jobs * layout.planes * layout.plane_pitch + row * patch.rows.step * layout.pitch
            )
            phases[thread // lanes].add((start + col * patch.cols.step) * itemsize // access)
    return statistics.fmean(
        max(Counter(word % lanes for word in words).values()) for words in phases.values()
    )


def _padded(source: Planes, shape: TileShape, cols: int, work: Work) -> TileShape:
    """With the gap between rows that gives the fewest bank conflicts, unless there are none."""

    def conflicts(shape: TileShape) -> float:
        return _bank_conflicts(source, lay_out_tile([source], shape)[0][0], shape, cols, work)

    if conflicts(shape) == 1 or source.shape[2] * source.format.itemsize < 64:
        return shape
    return min((shape._replace(padding=padding) for padding in range(8)), key=conflicts)


class _Cost(NamedTuple):
    """What one operand adds to a block."""

    instructions: float  # for each patch
    passes: float  # through the banks, for a warp's patches
    conflicts: float
    copying: float  # warp instructions
    staged_bytes: int
    needed_bytes: float  # the block's share of the array
    halo_bytes: float


def _cost(operand: Planes, layout: Layout, visits: int, work: Work, tiles: Tiles) -> _Cost:
    rows, cols, itemsize = operand.patch.rows, operand.patch.cols, operand.format.itemsize
    accesses = visits * rows.span * cols.span // cols.vector
    box_bytes = tiles.shape.units * layout.planes * math.prod(box_shape(layout)) * itemsize
    needed = work.units * math.prod(operand.shape) * itemsize / tiles.blocks(work.units)
    if not operand.staged:
        return _Cost(3 * accesses, 0, 1, 0, 0, needed, 0)
    conflicts = _bank_conflicts(operand, layout, tiles.shape, tiles.tiling.plane_patch_cols, work)
    passes = accesses * max(1, cols.vector * itemsize / 4) * conflicts
    copying = box_bytes / 512 * (30 if layout.joined == APART else 10)
    return _Cost(3 * accesses, passes, conflicts, copying, box_bytes, needed, max(0, box_bytes - needed))


def _seconds(kernel: Tiled, operands: list[Planes], work: Work, tiles: Tiles, target: CudaTarget) -> float:
    """A smooth maximum of the times that memory, the banks, issue slots and latency would each take."""
    shape, places = tiles.shape, tiles.shape.patch_rows * tiles.shape.patch_cols
    if work.pinned_units:
        rounds = ceil_div(places, sharers(shape, work))
        warp_patches = rounds * ceil_div(shape.units * work.jobs * sharers(shape, work), 32)
    else:
        patches = shape.units * work.jobs * places
        rounds, warp_patches = ceil_div(patches, THREADS), ceil_div(patches, 32)
    visits = [work.reads, *(max(1, operand.shape[0] // work.jobs) for operand in operands[1:])]
    costs = [
        _cost(operand, layout, count, work, tiles)
        for operand, layout, count in zip(operands, tiles.layouts, visits, strict=True)
        if operand.data != NULL
    ]
    total = _Cost._make(map(sum, zip(*costs, strict=True)))
    instructions = _PATCH_INSTRUCTIONS + work.instructions + total.instructions
    arrival = _MEMORY_LATENCY + total.staged_bytes / _ARRIVING_BYTES
    lifetime = arrival + 1.5 * (rounds * instructions + _BLOCK_INSTRUCTIONS + total.copying / 4)

    blocks = tiles.blocks(work.units)
    queue = ceil_div(blocks, target.multiprocessors)
    traffic = blocks * (total.needed_bytes + _HALO_COST * total.halo_bytes)
    clocks = (
        traffic / target.memory_bytes_per_second * target.clock_hz,
        queue * (warp_patches * total.passes + total.staged_bytes / 128),
        queue * ((warp_patches * instructions + total.copying) / ISSUE_WIDTH + _BLOCK_INSTRUCTIONS),
        queue / resident_blocks(kernel, tiles.tile_bytes + shape.units * work.unit_bytes, target) * lifetime,
    )
    waste = costs[0].conflicts - 1 + total.halo_bytes / total.needed_bytes
    duration = (sum(each**3 for each in clocks) ** (1 / 3) + lifetime / 2) * (1 + _WASTE_COST * waste)
    return LAUNCH_SECONDS + duration / target.clock_hz
