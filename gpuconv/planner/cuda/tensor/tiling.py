"""The ways to cut a layer into tiles and stages."""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

from gpuconv.planner.cuda.tensor.halo import Layout, best_layout, choose_loads
from gpuconv.planner.cuda.tensor.layer import MOST_STEPS, Layer
from gpuconv.planner.plan import ceil_div, round_up
from gpuconv.planner.targets import CudaTarget
from gpuconv_kernels.cuda.specs.ring import MOST_STAGES, RING_BYTES
from gpuconv_kernels.cuda.specs.tensor import Shared, TensorConv, Tile
from gpuconv_kernels.window import ZEROS

Engine = Literal["mma", "wgmma"]
MOST_UNROLLED = 800  # mma.sync instructions: more would compile slowly and crowd the instruction cache
TAP_BYTES = 16  # of the tap table, for each step
RESERVED_BYTES = 1024  # of shared memory, for each resident block


class Tiling(NamedTuple):
    kernel: TensorConv
    layout: Layout
    layers: int  # of a chunk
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


def tilings(layer: Layer, engine: Engine, target: CudaTarget) -> Iterator[Tiling]:
    """Those that leave room for two stages."""
    loads = choose_loads(layer)
    planes = layer.depth * (1 if loads.by_hand else 4 // layer.problem.format.itemsize)
    layout_for = functools.cache(functools.partial(best_layout, layer, loads))

    def configure(tile: Tile, store: int = 1) -> TensorConv:
        return TensorConv(
            format=layer.problem.format,
            split=layer.split,
            engine=engine,
            tile=tile,
            steps=layer.steps if engine == "wgmma" or layer.phased else _mma_steps(layer, tile),
            row_taps=layer.row_taps,
            col_taps=layer.col_taps,
            loads=loads,
            bundle=max(count for count in range(1, 9) if planes % count == 0),
            folds=layer.problem.padding_mode != ZEROS,
            store=store,
            residual=layer.problem.residual,
            activation=layer.problem.activation,
        )

    def fit(tile: Tile) -> Tiling | None:
        if _has_registers(configure(tile)) and (layout := layout_for(tile.pixels)):
            tiling = _best_stages(layer, configure(tile, store_width(layer, layout)), layout, target)
            return tiling if tiling.shared.stages >= 2 else None
        return None

    out, found = layer.correlation.out_channels, {}
    even = {ceil_div(out, ceil_div(out, most)) for most in (256, 128, 64, 32, 16, 8)}
    widths = sorted({round_up(each, 8 if each <= 64 else 16) for each in even}, reverse=True)
    families = [(8, (4, 2, 1), 2), (12, (2, 1), int(engine == "wgmma")), (4, (4, 2, 1), 2), (4, (1,), 3)]
    for warps, fragments, count in families:  # of each, the widest few, each with the most pixels that fit
        allowed = widths if len(fragments) > 1 else [channels for channels in widths if channels <= 64]
        largest = (
            next(filter(None, (fit(Tile(warps, f, channels)) for f in fragments)), None)
            for channels in allowed
        )
        found |= {tiling.kernel: tiling for tiling in itertools.islice(filter(None, largest), count)}
    return iter(found.values())


def with_stages(
    layer: Layer, kernel: TensorConv, layout: Layout, target: CudaTarget, layers: int, resident: bool
) -> Tiling:
    """With as many stages as are useful and fit, which may be none."""
    weight_bytes = layers * layer.blocks * kernel.block_bytes
    halo_bytes = 4 * layers * layer.depth * layout.plane_slots
    cell_table = RING_BYTES + layers * layer.rounds * layer.steps * TAP_BYTES
    staging = round_up(cell_table + 8 * layout.cells, 16)
    weights = round_up(staging + kernel.tile.warps // 4 * kernel.staging_bytes, 128)
    kept, stage_bytes = (
        (layer.layers // layers * weight_bytes, halo_bytes) if resident else (0, halo_bytes + weight_bytes)
    )
    room = (target.shared_bytes + RESERVED_BYTES) // kernel.resident_blocks - RESERVED_BYTES - weights - kept
    useful = min(
        MOST_STAGES, max(4, (96 << 10) // kernel.resident_blocks // stage_bytes)
    )  # the rest serves as L1
    stages = min(useful, room // stage_bytes)
    halos = weights + (kept or stages * weight_bytes)
    shared = Shared(
        RING_BYTES, cell_table, staging, weights, weight_bytes, halos, halo_bytes, stages, resident
    )
    blocks = target.multiprocessors * kernel.resident_blocks
    return Tiling(
        kernel, layout, layers, shared, blocks - resident * (blocks % count_columns(layer, kernel.tile))
    )


def _best_stages(layer: Layer, kernel: TensorConv, layout: Layout, target: CudaTarget) -> Tiling:
    """Keeps the weights if that leaves few blocks idle, and deepens the chunks while stages are plenty."""
    blocks = target.multiprocessors * kernel.resident_blocks
    streamed = with_stages(layer, kernel, layout, target, 1, resident=False)
    kept = with_stages(layer, kernel, layout, target, 1, resident=True)
    resident = kept.blocks >= 0.96 * blocks and kept.shared.stages >= max(2, min(3, streamed.shared.stages))
    for layers in (4, 3, 2):
        if layer.layers % layers == 0:
            tiling = with_stages(layer, kernel, layout, target, layers, resident)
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
    fits = kernel.sums + kernel.fragment_registers + 32 <= consumer
    return fits and (products <= MOST_UNROLLED or (fragments, channels) == (1, 8))


def store_width(layer: Layer, layout: Layout) -> int:
    height, width = layer.correlation.height, layer.correlation.width
    if layout.strip_width == width and not layer.phased:
        run = height * width
    else:
        run = math.gcd(width, layout.strip_width * len(layer.col_taps))
    return 4 if run % 4 == 0 else 1
