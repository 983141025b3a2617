"""Chooses the tiles of the depthwise and pooling kernels."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from gpuconv.planner.cuda.layouts import Planes, TileShape, bank_conflicts, box_shape, lay_out_tile
from gpuconv.planner.cuda.rates import ISSUE_WIDTH, LAUNCH_SECONDS
from gpuconv.planner.plan import Unsuitable, ceil_div, round_up
from gpuconv.planner.targets import CudaTarget
from gpuconv_kernels.cuda.specs.divisor import divisor
from gpuconv_kernels.cuda.specs.tiles import APART, THREADS, Layout, Tiled, Tiling
from gpuconv_kernels.spec import NULL

_TILE_PATCHES = (32, 64, 128, 256, 512, 1024)
_MEMORY_LATENCY = 1500  # clocks, from a block's start until its tile has arrived
_BLOCK_INSTRUCTIONS, _PATCH_INSTRUCTIONS = 150, 60
_HALO_COST = 0.4  # of a byte that comes from L2 rather than from memory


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


def rank_tiles(kernel: Tiled, operands: list[Planes], work: Work, target: CudaTarget) -> list[Tiles]:
    """The three best, best first. Patches read the first operand, and lie on the last."""
    _, height, width = operands[-1].shape
    rows, cols = ceil_div(height, kernel.patch.rows.patch), ceil_div(width, kernel.patch.cols.patch)
    options = []
    for plain in dict.fromkeys(_shapes(operands[0], rows, cols, work)):
        for shape in dict.fromkeys((plain, _padded(operands[0], plain, cols))):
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
    widths = {
        cols,
        round_up(cols, phase),
        *(round_up(_balanced(cols, most), 8) for most in _TILE_PATCHES if most < cols),
    }
    most_units = min(work.pinned_units, THREADS // work.jobs) if work.pinned_units else work.units
    for across in sorted(widths):
        for patches in _TILE_PATCHES:
            places = patches // work.jobs
            down = _balanced(rows, places // across)
            whole = down == rows and across >= cols
            units = max(1, min(places // (down * across), most_units)) if whole else 1
            yield TileShape(units, down, across, ceil_div(rows, down), ceil_div(cols, across))


def _padded(source: Planes, shape: TileShape, cols: int) -> TileShape:
    """With the gap between rows that gives the fewest bank conflicts, unless there are none."""

    def conflicts(shape: TileShape) -> float:
        return bank_conflicts(source, lay_out_tile([source], shape)[0][0], shape, cols)

    if conflicts(shape) == 1 or source.shape[2] * source.format.itemsize < 64:
        return shape
    return min((shape._replace(padding=padding) for padding in range(8)), key=conflicts)


def _seconds(kernel: Tiled, operands: list[Planes], work: Work, tiles: Tiles, target: CudaTarget) -> float:
    """A smooth maximum of the times that memory, the banks, issue slots and latency would each take."""
    shape, places = tiles.shape, tiles.shape.patch_rows * tiles.shape.patch_cols
    if work.pinned_units:
        rounds = ceil_div(places, sharers(shape, work))
        warp_patches = rounds * ceil_div(shape.units * work.jobs * sharers(shape, work), 32)
    else:
        patches = shape.units * work.jobs * places
        rounds, warp_patches = ceil_div(patches, THREADS), ceil_div(patches, 32)
    blocks = tiles.blocks(work.units)

    instructions, copying, passes, traffic = _PATCH_INSTRUCTIONS + work.instructions, 0.0, 0.0, 0.0
    for operand, layout in zip(operands, tiles.layouts, strict=True):
        if operand.data == NULL:
            continue
        rows, cols, itemsize = operand.patch.rows, operand.patch.cols, operand.format.itemsize
        cells = (
            rows.span
            * cols.span
            * (work.reads if operand is operands[0] else max(1, layout.planes // work.jobs))
        )
        instructions += 3 * cells // cols.vector
        box_bytes = shape.units * layout.planes * math.prod(box_shape(layout)) * itemsize
        needed = work.units * math.prod(operand.shape) * itemsize
        traffic += needed + _HALO_COST * max(0, blocks * box_bytes - needed)
        if operand.staged:
            conflicts = bank_conflicts(operand, layout, shape, tiles.tiling.plane_patch_cols)
            passes += warp_patches * cells * max(4 / cols.vector, itemsize) / 4 * conflicts + box_bytes / 128
            copying += box_bytes / 512 * (30 if layout.joined == APART else 10)

    nbytes = tiles.tile_bytes + shape.units * work.unit_bytes + 1024
    resident = min(kernel.resident_blocks, (target.shared_bytes + 1024) // nbytes)
    queue = ceil_div(blocks, target.multiprocessors)
    lifetime = _MEMORY_LATENCY + 1.5 * (rounds * instructions + _BLOCK_INSTRUCTIONS + copying / 4)
    clocks = (
        traffic / target.memory_bytes_per_second * target.clock_hz,
        queue * passes,
        queue * ((warp_patches * instructions + copying) / ISSUE_WIDTH + _BLOCK_INSTRUCTIONS),
        queue / resident * lifetime,
    )
    return LAUNCH_SECONDS + (sum(each**3 for each in clocks) ** (1 / 3) + lifetime / 2) / target.clock_hz
