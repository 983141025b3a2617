"""The launches of a tiling: pack the weights, then convolve."""

import math
from collections.abc import Iterator

from gpuconv.planner.cuda.tensor.cost import count_tiles
from gpuconv.planner.cuda.tensor.halo import Bands
from gpuconv.planner.cuda.tensor.layer import Layer
from gpuconv.planner.cuda.tensor.tiling import Tiling
from gpuconv.planner.plan import Launch, ceil_div
from gpuconv.problem import SIZE_LIMIT
from gpuconv_kernels.cuda.specs.divisor import divisor
from gpuconv_kernels.cuda.specs.tensor import (
    STEP_WORDS,
    Halo,
    HaloAxis,
    PackArgs,
    PackWeights,
    Pixels,
    Reduction,
    Results,
    TensorArgs,
    Work,
)
from gpuconv_kernels.spec import NULL, Buffer
from gpuconv_kernels.window import Axis

PACKED = Buffer("packed")
MOST_PACKED_BYTES = 60 << 20  # larger filter banks are packed and used a part at a time


def workspace(layer: Layer, tiling: Tiling) -> dict[str, int]:
    return {PACKED.name: len(_column_parts(layer, tiling)[0]) * _column_bytes(layer, tiling)}


def launches(layer: Layer, tiling: Tiling, multiprocessors: int) -> Iterator[Launch]:
    N, sample_tiles = layer.problem.N, count_tiles(layer, tiling, 1)[0]
    for columns in _column_parts(layer, tiling):
        yield _pack(layer, tiling, columns)
        most = max(1, SIZE_LIMIT // (sample_tiles * max(tiling.kernel.tile.pixels, len(columns))))
        for first in range(0, N, most):
            args = _arguments(layer, tiling, columns, range(first, min(first + most, N)))
            blocks = min(args.work.tiles, multiprocessors * tiling.kernel.resident_blocks)
            yield Launch(tiling.kernel, args, (blocks, 1, 1), tiling.shared_bytes)


def sample_sizes(layer: Layer) -> tuple[int, int]:
    """The elements of one sample of the source and of the result."""
    x, y = math.prod(layer.problem.x_shape[1:]), math.prod(layer.problem.y_shape[1:])
    return (x, y) if layer.problem.direction == "forward" else (y, x)


def _column_bytes(layer: Layer, tiling: Tiling) -> int:
    return layer.layers * layer.blocks * tiling.kernel.block_bytes


def _column_parts(layer: Layer, tiling: Tiling) -> list[range]:
    columns, most = (
        count_tiles(layer, tiling, 1)[1],
        max(1, MOST_PACKED_BYTES // _column_bytes(layer, tiling)),
    )
    return [range(first, min(first + most, columns)) for first in range(0, columns, most)]


def _pack(layer: Layer, tiling: Tiling, columns: range) -> Launch:
    correlation, channels = layer.correlation, tiling.kernel.tile.channels
    kernel = PackWeights(layer.problem.format, layer.split)
    flipped = layer.problem.direction == "grad_input" and not layer.phased
    args = PackArgs(
        w=Buffer("w"),
        packed=PACKED,
        words=len(columns) * layer.layers * layer.blocks * channels * STEP_WORDS,
        first_column=columns.start,
        channel_tiles=divisor(ceil_div(correlation.out_channels, channels)),
        octets=divisor(channels // 8),
        layers=divisor(layer.layers),
        blocks=divisor(layer.blocks),
        depth=divisor(layer.depth),
        taps=layer.taps,
        first_tap=layer.taps - 1 if flipped else 0,
        tap_step=-1 if flipped else 1,
        in_channels=correlation.in_channels,
        out_channels=correlation.out_channels,
        group_stride=correlation.weight_group_stride,
        out_stride=correlation.weight_out_stride,
        in_stride=correlation.weight_in_stride,
    )
    return Launch(kernel, args, (ceil_div(args.words, kernel.threads), 1, 1))


def _arguments(layer: Layer, tiling: Tiling, columns: range, samples: range) -> TensorArgs:
    correlation, layout, kernel = layer.correlation, tiling.layout, tiling.kernel
    source_size, result_size = sample_sizes(layer)

    def part(buffer: Buffer, sample_size: int) -> Buffer:
        skipped = 0 if buffer == NULL else samples.start * sample_size * kernel.format.itemsize
        return buffer._replace(offset=skipped)

    work = Work(
        tiles=count_tiles(layer, tiling, len(samples))[0] * len(columns),
        columns=divisor(len(columns)),
        first_column=columns.start,
        channel_tiles=divisor(ceil_div(correlation.out_channels, kernel.tile.channels)),
        chunks=layer.layers // tiling.layers,
        rounds=tiling.layers * layer.rounds,
    )
    pixels = Pixels(
        len(samples), *map(divisor, (layout.strips, layout.strip_width * layer.rows.out, layout.strip_width))
    )
    halo = Halo(
        source=part(correlation.source, source_size),
        channels=correlation.in_channels,
        sample_size=source_size,
        rows=_halo_axis(layer.rows, layout.rows, 0),
        cols=_halo_axis(layer.cols, layout.cols, layout.lead),
        padding_mode=layer.problem.padding_mode,
        lead=layout.lead,
        row_cells=divisor(layout.row_cells),
        panel_cells=divisor(layout.row_cells * (layer.rows.out + layout.rows.reach)),
        band_cells=divisor(layout.band_cells),
        cells=divisor(layout.cells),
        row_slots=layout.row_slots,
        panel_slots=layout.panel_slots,
        band_slots=layout.band_slots,
        plane_slots=layout.plane_slots,
        planes=tiling.layers * layer.depth * 4 // kernel.slot_bytes,
    )
    reduction = Reduction(
        depth=divisor(layer.depth),
        filter_width=divisor(layer.cols.taps),
        words=layer.depth * layer.rows.taps * layer.cols.taps,
        steps=divisor(layer.rounds * layer.steps),
    )
    results = Results(
        result=part(correlation.result, result_size),
        bias=correlation.bias,
        residual=part(correlation.residual, result_size),
        channels=correlation.out_channels,
        sample_size=result_size,
        height=correlation.height,
        width=correlation.width,
    )
    return TensorArgs(PACKED, work, pixels, halo, reduction, results, tiling.shared)


def _halo_axis(axis: Axis, bands: Bands, lead: int) -> HaloAxis:
    return HaloAxis(
        axis.size,
        axis.stride,
        axis.dilation,
        axis.before + lead,
        divisor(bands.copies),
        bands.shift,
        bands.reach,
    )
