"""The ways to cut dw into tiles, and the pixels into chunks and stages."""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from gpuconv.planner.cuda.tensor.tiling import RESERVED_BYTES, Engine
from gpuconv.planner.cuda.tensor_wgrad.halo import Halo, Shape, bank_aligned, lay_out, shapes
from gpuconv.planner.cuda.tensor_wgrad.layer import WIDEST_CELL, Layer
from gpuconv.planner.plan import ceil_div, round_up
from gpuconv.planner.targets import CudaTarget
from gpuconv_kernels.cuda.specs.ring import MOST_STAGES
from gpuconv_kernels.cuda.specs.tensor import DENSE, STEP_BYTES, Tile
from gpuconv_kernels.cuda.specs.tensor_wgrad import SHEET_ALIGNMENT, SHEET_STEPS, TensorGradient
from gpuconv_kernels.window import ZEROS

CHUNK_STEPS = (4 * SHEET_STEPS, 2 * SHEET_STEPS, SHEET_STEPS)
MOST_UNROLLED = 400  # mma.sync instructions or gathers: more would compile slowly
USEFUL_BYTES = 160 << 10  # of stages, for a multiprocessor
L1_BYTES = 32 << 10  # that further stages leave to L1, if loads in flight wait there


class Tiling(NamedTuple):
    kernel: TensorGradient
    strip_width: int
    halo: Halo | None
    stages: int

    @property
    def first_stage(self) -> int:
        halo_bytes = self.halo.nbytes + self.halo.table_bytes if self.halo else 0
        return round_up(self.kernel.halo_offset + halo_bytes, SHEET_ALIGNMENT)

    @property
    def shared_bytes(self) -> int:
        return self.first_stage + self.stages * self.kernel.stage_bytes


def count_tiles(layer: Layer, tile: Tile) -> int:
    return layer.problem.groups * ceil_div(layer.terms, tile.pixels) * ceil_div(layer.channels, tile.channels)


def count_chunks(layer: Layer, tiling: Tiling, samples: int) -> int:
    pixels = layer.strips(tiling.strip_width) * tiling.strip_width * layer.rows.out
    return ceil_div(layer.word_samples(samples) * pixels, tiling.kernel.words)


def tilings(layer: Layer, engine: Engine, target: CudaTarget) -> Iterator[Tiling]:
    """One for each tile that leaves room for two stages."""
    choices: list[Shape | None] = [*shapes(layer)] if layer.has_halo else [None]
    for kernel in _kernels(layer, engine, target):
        fitting, again = itertools.tee(_fitting(layer, kernel, choices, target))
        flowing = next(filter(_flows, fitting), None)
        if tiling := flowing or max(again, key=lambda each: each.stages, default=None):
            yield tiling


def _flows(tiling: Tiling) -> bool:
    """Whether the stages hide the latency of memory, even that of a long line, which comes all at once."""
    queued = tiling.stages - 1 + tiling.kernel.paired  # registers are a stage, too
    return queued >= 2 and (not tiling.halo or tiling.strip_width <= queued * tiling.kernel.words)


def _fitting(
    layer: Layer, kernel: TensorGradient, choices: list[Shape | None], target: CudaTarget
) -> Iterator[Tiling]:
    """Shorter chunks come before narrower strips, which fetch more."""
    lengths = [steps for steps in CHUNK_STEPS if steps <= kernel.steps]
    for shape, steps in itertools.product(choices, lengths):
        cell = layer.dy_cell(shape.width if shape else layer.cols.out)
        fitted = dataclasses.replace(kernel, steps=steps, dy_cell=cell)
        if fitted.passes and (tiling := with_stages(layer, fitted, shape, target)):
            yield tiling


def with_stages(
    layer: Layer, kernel: TensorGradient, shape: Shape | None, target: CudaTarget, most: int = MOST_STAGES
) -> Tiling | None:
    """With as many stages as are useful and fit; None if two do not."""
    room = (target.shared_bytes + RESERVED_BYTES) // kernel.resident_blocks - RESERVED_BYTES
    chunk_bytes = kernel.resident_blocks * kernel.steps * _step_bytes(layer, kernel.tile)
    useful = 3 if kernel.paired else max(4, USEFUL_BYTES // chunk_bytes)
    uses_l1 = kernel.dy_sheets.by_hand or min(kernel.x_cell, kernel.dy_cell) < WIDEST_CELL
    for stages in range(min(most, useful), 1, -1):
        halos: list[Halo | None] = [None]
        if shape:
            halo = lay_out(layer, shape, kernel, stages)
            halos = [bank_aligned(halo), halo]
        for each in halos:
            tiling = Tiling(kernel, shape.width if shape else layer.cols.out, each, stages)
            yields_to_l1 = uses_l1 and _flows(tiling._replace(stages=stages - 1))
            if tiling.shared_bytes <= room - yields_to_l1 * L1_BYTES // kernel.resident_blocks:
                return tiling
    return None


def _step_bytes(layer: Layer, tile: Tile) -> int:
    """Roughly the shared memory that one step's pixels take."""
    cells = min(layer.rows.stride, layer.rows.taps) * min(layer.cols.stride, layer.cols.taps)
    x = layer.planes(tile.pixels) * cells if layer.has_halo else tile.pixels
    return STEP_BYTES * (tile.channels * (1 + layer.split) + x)


def _kernels(layer: Layer, engine: Engine, target: CudaTarget) -> Iterator[TensorGradient]:
    """For each count of warps and channels, the tallest tile that wastes few rows; then small ones."""
    limits = (256, 128, 64) if engine == "wgmma" else (128, 64)  # with mma.sync, every warp reads all of dy
    even = {ceil_div(layer.channels, ceil_div(layer.channels, most)) for most in limits}
    widths = sorted({round_up(each, 8 if each <= 32 else 16) for each in even}, reverse=True)
    found: dict[Tile, TensorGradient] = {}
    for warps in (8, 12, 4):
        tallest = (_tallest(layer, engine, target, warps, width) for width in widths if width <= 32 * warps)
        found |= {kernel.tile: kernel for _, kernel in zip(range(2), filter(None, tallest), strict=False)}
    narrow = next(width for width in widths if width <= 64)
    for tile in (Tile(8, 1, narrow), Tile(4, 1, narrow)):  # the first has room for the largest halo
        if kernel := _configure(layer, engine, target, tile):
            found[tile] = kernel
    yield from found.values()


def _tallest(
    layer: Layer, engine: Engine, target: CudaTarget, warps: int, width: int
) -> TensorGradient | None:
    most = 1 if layer.split and engine == "wgmma" else 5  # with more, the assembler makes them take turns
    tiles = [Tile(warps, f, width) for f in range(1, most + 1) if f * width <= 256]
    tiles.sort(key=lambda tile: round_up(layer.terms, tile.pixels) * (1 + 0.5 / tile.fragments))
    return next(filter(None, (_configure(layer, engine, target, tile) for tile in tiles)), None)


def _configure(layer: Layer, engine: Engine, target: CudaTarget, tile: Tile) -> TensorGradient | None:
    """With the longest chunks that stay small and arrive in one pass; None if registers are short."""
    products = tile.fragments * max(8, (engine == "mma") * tile.channels // 8 * (3 if layer.split else 1))
    most_bytes = target.shared_bytes // ((4 if layer.paired else 6) * (2 if tile.warps == 4 else 1))
    ragged = layer.channels % tile.channels != 0 or (not layer.has_halo and layer.terms % tile.pixels != 0)
    for steps in CHUNK_STEPS:
        shortest = steps == SHEET_STEPS
        if shortest or (steps * _step_bytes(layer, tile) <= most_bytes and steps * products <= MOST_UNROLLED):
            kernel = TensorGradient(
                format=layer.problem.format,
                split=layer.split,
                engine=engine,
                tile=tile,
                steps=steps,
                row_taps=DENSE,
                col_taps=DENSE,
                paired=layer.paired,
                dy_cell=layer.dy_cell(layer.cols.out),
                x_cell=layer.x_cell,
                spread=layer.spread,
                bundle=_bundle(layer, tile) if layer.has_halo else 0,
                ragged=ragged,
                folds=layer.has_halo and layer.problem.padding_mode != ZEROS,
            )
            if _has_registers(kernel) and (shortest or kernel.passes == 1):
                return kernel
    return None


def _has_registers(kernel: TensorGradient) -> bool:
    held = kernel.sums + kernel.fragment_registers + kernel.spare_registers
    if kernel.split and kernel.engine == "mma":  # the assembler starts all of a step's products at once
        held += kernel.sums + kernel.tile.channels // 4
    return held <= kernel.registers.consumer <= 256 and kernel.load_registers > 0 and kernel.passes > 0


def _bundle(layer: Layer, tile: Tile) -> int:
    """Enough planes to repay locating a cell. A tile's bundles must not have more than a group does."""
    planes, most = layer.planes(tile.pixels), 16 if layer.x_cell == 1 or layer.spread else 8
    sizes = (size for size in range(1, most + 1) if round_up(planes, size) * layer.taps <= layer.terms)
    return min(sizes, key=lambda size: ceil_div(planes, size) * (size + most))
