"""The ways to cut a layer into tiles and stages."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterable
from typing import Literal, NamedTuple

from gpuconv.planner.cuda.tensor.halo import Layout, best_layout, choose_loads
from gpuconv.planner.cuda.tensor.layer import MOST_STEPS, Layer
from gpuconv.planner.plan import ceil_div, round_up
from gpuconv.planner.targets import CudaTarget
from gpuconv_kernels.cuda.specs.ring import MOST_STAGES, RING_BYTES
from gpuconv_kernels.cuda.specs.tensor import Loads, Shared, TensorConv, Tile
from gpuconv_kernels.window import ZEROS

Engine = Literal["mma", "wgmma"]
MOST_UNROLLED = 800  # mma.sync instructions: more would compile slowly and crowd the instruction cache
TAP_BYTES = 16  # of the tap table, for each step
BYTES_IN_FLIGHT = 96 << 10  # on a multiprocessor; more stages would only shrink its L1 cache
RESERVED_BYTES = 1024  # of shared memory, for each resident block


class Family(NamedTuple):
    warps: int
    fragments: tuple[int, ...]
    most_channels: int
    widths: int  # to try


# Large tiles; smaller ones whose two blocks hide each other's epilogues; and tiles for small problems.
_COMMON = (Family(8, (4, 2, 1), 256, 2), Family(4, (4, 2, 1), 256, 2), Family(4, (1,), 64, 3))
# Three warpgroups give a size in between, which may fill the last wave better.
FAMILIES = {"mma": _COMMON, "wgmma": (*_COMMON, Family(12, (2, 1), 256, 1))}


class Tiling(NamedTuple):
    kernel: TensorConv
    layout: Layout
    slabs: int  # of a chunk
    shared: Shared
    blocks: int  # that run at once

    @property
    def shared_bytes(self) -> int:
        return self.shared.halos + self.shared.stages * self.shared.halo_bytes


def count_columns(layer: Layer, tile: Tile) -> int:
    """The tiles of channels, over all the groups."""
    return layer.problem.groups * ceil_div(layer.correlation.out_channels, tile.channels)


def engines(layer: Layer, target: CudaTarget) -> tuple[Engine, ...]:
    """Best first. A narrow wgmma takes as long as one of 32 channels."""
    phases = len(layer.row_taps) * len(layer.col_taps)
    wide = layer.correlation.out_channels > 16 and (phases <= 4 or layer.taps == 1)
    short = layer.steps <= MOST_STEPS or not layer.split
    return ("wgmma", "mma") if target.arch == 90 and wide and short else ("mma",)


def tilings(layer: Layer, engine: Engine, target: CudaTarget) -> Iterable[Tiling]:
    """Of each family of tiles, the widest few that leave room for two stages, with the most pixels."""
    loads = choose_loads(layer)
    layout_for = functools.cache(functools.partial(best_layout, layer, loads))

    def largest(family: Family, channels: int) -> Tiling | None:
        for fragments in family.fragments:
            kernel = _configure(layer, engine, Tile(family.warps, fragments, channels), loads)
            if _has_registers(kernel) and (layout := layout_for(kernel.tile.pixels)):
                kernel = dataclasses.replace(kernel, store=store_width(layer, layout))
                if (tiling := _best_stages(layer, kernel, layout, target)).shared.stages >= 2:
                    return tiling
        return None

    out = layer.correlation.out_channels
    found: dict[TensorConv, Tiling] = {}
    even = {ceil_div(out, ceil_div(out, most)) for most in (256, 128, 64, 32, 16, 8)}
    widths = sorted({round_up(each, 8 if each <= 64 else 16) for each in even}, reverse=True)
    for family in FAMILIES[engine]:
        fitting = filter(None, (largest(family, each) for each in widths if each <= family.most_channels))
        found |= {tiling.kernel: tiling for tiling in itertools.islice(fitting, family.widths)}
    return found.values()


def _configure(layer: Layer, engine: Engine, tile: Tile, loads: Loads) -> TensorConv:
    problem = layer.problem
    planes = layer.depth * (1 if loads.by_hand else 4 // problem.format.itemsize)
    return TensorConv(
        format=problem.format,
        split=layer.split,
        engine=engine,
        tile=tile,
        steps=layer.steps if engine == "wgmma" or layer.phased else _mma_steps(layer, tile),
        row_taps=layer.row_taps,
        col_taps=layer.col_taps,
        loads=loads,
        bundle=max(count for count in range(1, 9) if planes % count == 0),
        folds=problem.padding_mode != ZEROS,
        store=1,
        residual=problem.residual,
        activation=problem.activation,
    )


def with_stages(
    layer: Layer, kernel: TensorConv, layout: Layout, target: CudaTarget, slabs: int, resident: bool
) -> Tiling:
    """With as many stages as are useful and fit, which may be none."""
    weight_bytes = slabs * layer.blocks * kernel.block_bytes
    halo_bytes = 4 * slabs * layer.depth * layout.plane_slots
    cells = RING_BYTES + slabs * layer.rounds * layer.steps * TAP_BYTES
    staging = round_up(cells + 8 * layout.cells, 16)
    weights = round_up(staging + kernel.tile.warps // 4 * kernel.staging_bytes, 128)
    kept = layer.slabs // slabs * weight_bytes if resident else 0
    stage_bytes = halo_bytes if resident else halo_bytes + weight_bytes

    room = (target.shared_bytes + RESERVED_BYTES) // kernel.resident_blocks - RESERVED_BYTES - weights - kept
    useful = max(4, BYTES_IN_FLIGHT // kernel.resident_blocks // stage_bytes)
    stages = min(MOST_STAGES, useful, room // stage_bytes)
    halos = weights + (kept or stages * weight_bytes)
    shared = Shared(RING_BYTES, cells, staging, weights, weight_bytes, halos, halo_bytes, stages, resident)
    blocks = target.multiprocessors * kernel.resident_blocks
    if resident:  # each block must stay in one column
        blocks -= blocks % count_columns(layer, kernel.tile)
    return Tiling(kernel, layout, slabs, shared, blocks)


def _best_stages(layer: Layer, kernel: TensorConv, layout: Layout, target: CudaTarget) -> Tiling:
    """Keeps the weights if that leaves few blocks idle, and deepens the chunks while stages are plenty."""
    blocks = target.multiprocessors * kernel.resident_blocks
    streamed = with_stages(layer, kernel, layout, target, 1, resident=False)
    kept = with_stages(layer, kernel, layout, target, 1, resident=True)
    resident = kept.blocks >= 0.96 * blocks and kept.shared.stages >= max(2, min(3, streamed.shared.stages))
    for slabs in (4, 3, 2):
        if layer.slabs % slabs == 0:
            tiling = with_stages(layer, kernel, layout, target, slabs, resident)
            if tiling.shared.stages >= 4:
                return tiling
    return kept if resident else streamed


def _mma_steps(layer: Layer, tile: Tile) -> int:
    """Its sums need no rounds. Long unrolled ones only make the assembler hoist loads, and spill."""
    most = 16 // (tile.fragments * tile.channels // 8 * (3 if layer.split else 1))
    return next((steps for steps in (4, 3, 2) if steps <= most and layer.blocks % steps == 0), 1)


def _has_registers(kernel: TensorConv) -> bool:
    (_, fragments, channels), (producer, consumer) = kernel.tile, kernel.registers
    if kernel.engine == "wgmma":
        # The assembler also holds each single instruction to the count that the block starts with.
        fits = kernel.fragment_registers <= 16 and channels // 2 + 32 <= kernel.first_registers
        return fits and kernel.sums <= 128 and producer >= (72 if kernel.loads.by_hand else 56)
    products = kernel.round_blocks * fragments * channels // 8 * (3 if kernel.split else 1)
    addresses = 32 if kernel.split else max(32, 24 + 4 * fragments)
    fits = kernel.sums + kernel.fragment_registers + addresses <= consumer
    return fits and (products <= MOST_UNROLLED or (fragments, channels) == (1, 8))


def store_width(layer: Layer, layout: Layout) -> int:
    height, width = layer.correlation.height, layer.correlation.width
    if layout.strip_width == width and not layer.phased:
        run = height * width
    else:
        run = math.gcd(width, layout.strip_width * len(layer.col_taps))
    return 4 if run % 4 == 0 else 1
