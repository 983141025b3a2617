"""The ways to cut a layer into tiles and stages."""

import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

from gpuconv.planner.cuda.tensor.halo import Layout, best_layout, choose_loads
from gpuconv.planner.cuda.tensor.layer import MOST_STEPS, Layer
from gpuconv.planner.plan import ceil_div, round_up
from gpuconv.planner.targets import CudaTarget
from gpuconv_kernels.cuda.specs.ring import MOST_STAGES, RING_BYTES
from gpuconv_kernels.cuda.specs.tensor import STEP_BYTES, Shared, TensorConv, Tile
from gpuconv_kernels.window import ZEROS

Engine = Literal["mma", "wgmma"]
MOST_UNROLLED = 800  # mma.sync instructions: more would compile slowly and crowd the instruction cache
RESERVED_BYTES = 1024  # of shared memory, for each resident block


class Tiling(NamedTuple):
    kernel: TensorConv
    layout: Layout
    layers: int  # of a chunk
    shared: Shared

    @property
    def shared_bytes(self) -> int:
        return self.shared.first_stage + self.shared.stages * self.shared.stage_bytes


def engines(layer: Layer, target: CudaTarget) -> tuple[Engine, ...]:
    """Best first. A narrow wgmma takes as long as one of 32 channels."""
    wide = layer.correlation.out_channels > 16 and layer.live_phases <= 4
    short = not layer.phased or layer.blocks <= MOST_STEPS * layer.live_phases
    return ("wgmma", "mma") if target.arch == 90 and wide and short else ("mma",)


def tilings(layer: Layer, engine: Engine, target: CudaTarget) -> Iterator[Tiling]:
    """Those that leave room for two stages."""
    loads, layouts = choose_loads(layer), {}
    planes = layer.depth * (1 if loads.paired else 4 // layer.problem.format.itemsize)
    for tile in _tiles(layer, engine):
        if tile.pixels not in layouts:
            layouts[tile.pixels] = best_layout(layer, loads.cell, tile.pixels)
        if layout := layouts[tile.pixels]:
            kernel = TensorConv(
                format=layer.problem.format,
                split=layer.split,
                engine=engine,
                tile=tile,
                steps=layer.steps,
                row_taps=layer.row_taps,
                col_taps=layer.col_taps,
                paired=loads.paired,
                cell=loads.cell,
                bundle=max(count for count in range(1, 9) if planes % count == 0),
                folds=layer.problem.padding_mode != ZEROS,
                store=_store_width(layer, layout),
                residual=layer.problem.residual,
                activation=layer.problem.activation,
            )
            tiling = _deepest_chunks(layer, kernel, layout, target)
            if tiling.shared.stages >= 2:
                yield tiling


def with_stages(layer: Layer, kernel: TensorConv, layout: Layout, layers: int, target: CudaTarget) -> Tiling:
    """With as many stages as are useful and fit, which may be none."""
    weight_bytes = layers * layer.blocks * kernel.block_bytes
    stage_bytes = round_up(weight_bytes + 4 * layers * layer.depth * layout.plane_slots, 128)
    cell_table = RING_BYTES + layers * layer.rounds * layer.steps * STEP_BYTES
    staging = round_up(cell_table + 8 * layout.cells, 16)
    first_stage = round_up(staging + kernel.tile.warps * kernel.staging_bytes, 128)
    room = (target.shared_bytes + RESERVED_BYTES) // kernel.resident_blocks - RESERVED_BYTES - first_stage
    useful = min(MOST_STAGES, max(4, (64 << 10) // stage_bytes))  # what is left serves as L1
    stages = min(useful, room // stage_bytes)
    shared = Shared(RING_BYTES, cell_table, staging, first_stage, stage_bytes, weight_bytes, stages)
    return Tiling(kernel, layout, layers, shared)


def _deepest_chunks(layer: Layer, kernel: TensorConv, layout: Layout, target: CudaTarget) -> Tiling:
    for layers in (4, 3, 2):
        if layer.layers % layers == 0:
            tiling = with_stages(layer, kernel, layout, layers, target)
            if tiling.shared.stages >= 4:
                return tiling
    return with_stages(layer, kernel, layout, 1, target)


def _tiles(layer: Layer, engine: Engine) -> Iterator[Tile]:
    """For each count of warps and channels, the most pixels that the registers hold, and one small tile."""
    out = layer.correlation.out_channels
    even = {ceil_div(out, ceil_div(out, most)) for most in (256, 128, 64, 32, 16, 8)}
    widths = sorted({round_up(each, 8 if each <= 64 else 16) for each in even}, reverse=True)
    found = []
    for warps in (8, 4):
        fitting = [
            next((tile for f in (4, 2, 1) if _fits(layer, engine, tile := Tile(warps, f, channels))), None)
            for channels in widths
        ]
        found += [tile for tile in fitting if tile][:3]
    if found:
        small = [Tile(4, 1, channels) for channels in widths if channels <= 64 and channels != 8] + [
            Tile(4, 1, 8)
        ]
        found += [tile for tile in small if _fits(layer, engine, tile)][:3]
    yield from dict.fromkeys(found)


def _fits(layer: Layer, engine: Engine, tile: Tile) -> bool:
    sums = layer.live_phases * tile.fragments * tile.channels // 2
    if engine == "wgmma":
        operands = 8 * tile.fragments * (1 + layer.split)
        return sums * (1 + layer.split) <= 128 and operands <= 32
    products = layer.blocks // layer.rounds * tile.fragments * tile.channels // 8 * (3 if layer.split else 1)
    return sums <= 16 * tile.warps and (products <= MOST_UNROLLED or tile == (4, 1, 8))


def _store_width(layer: Layer, layout: Layout) -> int:
    height, width = layer.correlation.height, layer.correlation.width
    if layout.strips == 1 and not layer.phased:
        run = height * width
    else:
        run = math.gcd(width, layout.strip_width * len(layer.col_taps))
    return 4 if run % 4 == 0 else 1
