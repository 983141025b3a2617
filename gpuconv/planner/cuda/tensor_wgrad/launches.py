"""The kernel's arguments, and the launch that adds up its parts."""

import math

from gpuconv.planner.cuda.batches import Batch, batches
from gpuconv.planner.cuda.reduce import PartialSums
from gpuconv.planner.cuda.tensor.launches import halo_axis
from gpuconv.planner.cuda.tensor_wgrad.cost import fewest_parts
from gpuconv.planner.cuda.tensor_wgrad.layer import Layer
from gpuconv.planner.cuda.tensor_wgrad.tiling import Tiling, count_chunks, count_tiles
from gpuconv.planner.plan import Launch, ceil_div
from gpuconv_kernels.cuda.specs.divisor import divisor
from gpuconv_kernels.cuda.specs.tensor import HaloAxis, Pixels
from gpuconv_kernels.cuda.specs.tensor_wgrad import GradientArgs, Lines, Planes, Stages, Sums, Work
from gpuconv_kernels.spec import NULL, Buffer

_ONE = divisor(1)
_NO_AXIS = HaloAxis(0, 0, 0, 0, 0, 0, _ONE, 0, 0, 0)
_NO_LINES = Lines(
    _NO_AXIS, _NO_AXIS, 0, _ONE, _ONE, _ONE, _ONE, _ONE, _ONE, 0, _ONE, 0, _ONE, _ONE, 0, 0, 0, 0, 0, 0
)


def indices_per_sample(layer: Layer, tiling: Tiling) -> int:
    """A bound on its pixels, its lines and its turns."""
    lines = tiling.halo.panel_lines * tiling.halo.turns if tiling.halo else 0
    return layer.strips(tiling.strip_width) * max(tiling.strip_width * layer.rows.out, lines)


def launches(layer: Layer, tiling: Tiling, parts: int) -> tuple[list[Launch], dict[str, int]]:
    """With the workspace that they need. A batch that takes several launches shares out the parts."""
    problem, shares = layer.problem, {}
    for batch in batches(problem.N, indices_per_sample(layer, tiling)):
        fewest = fewest_parts(tiling, count_chunks(layer, tiling, batch.size))
        shares[batch] = max(fewest, parts * batch.size // problem.N)
    partial = PartialSums(problem, sum(shares.values()))
    if partial.parts == 1:
        sums = Sums(Buffer("dw"), Buffer("dbias") if problem.bias else NULL, layer.terms, problem.K, final=1)
        return [_launch(layer, tiling, Batch(0, problem.N), 1, sums)], {}
    made, first = [], 0
    for batch, count in shares.items():
        sums = Sums(*partial.starting_at(first), layer.terms, problem.K, final=0)
        made.append(_launch(layer, tiling, batch, count, sums))
        first += count
    return [*made, partial.reduction], partial.workspace


def _launch(layer: Layer, tiling: Tiling, batch: Batch, parts: int, sums: Sums) -> Launch:
    problem, rows, cols, tile, width = (
        layer.problem,
        layer.rows,
        layer.cols,
        tiling.kernel.tile,
        tiling.strip_width,
    )

    def planes(name: str, shape: tuple[int, ...], area: int, row_step: int, col_step: int) -> Planes:
        start = batch.of(Buffer(name), shape[1:], problem.format)
        return Planes(
            start,
            batch.size,
            math.prod(shape[1:]) * problem.format.itemsize,
            shape[1] // problem.groups,
            area,
            row_step,
            col_step,
        )

    tiles = count_tiles(layer, tile)
    args = GradientArgs(
        work=Work(
            divisor(tiles),
            divisor(ceil_div(layer.channels, tile.channels)),
            divisor(ceil_div(layer.terms, tile.pixels)),
            *divmod(count_chunks(layer, tiling, batch.size), parts),
        ),
        pixels=Pixels(
            layer.word_samples(batch.size), *map(divisor, (layer.strips(width), rows.out * width, width))
        ),
        out_width=cols.out,
        dy=planes("dy", problem.y_shape, rows.out * cols.out, cols.out, 1),
        x=planes(
            "x", problem.x_shape, rows.size * cols.size, min(rows.stride, rows.size) * cols.size, cols.stride
        ),
        lines=_lines(layer, tiling),
        sums=sums,
        stages=Stages(tiling.first_stage, tiling.stages, tiling.kernel.steps),
    )
    return Launch(tiling.kernel, args, (tiles * parts, 1, 1), tiling.shared_bytes)


def _lines(layer: Layer, tiling: Tiling) -> Lines:
    if not (halo := tiling.halo):
        return _NO_LINES
    shape = halo.shape
    return Lines(
        rows=halo_axis(layer.rows, shape.rows, halo.row_band_slots),
        cols=halo_axis(layer.cols, shape.cols, halo.pitches.col_band),
        padding_mode=layer.problem.padding_mode,
        taps=divisor(layer.taps),
        filter_width=divisor(layer.cols.taps),
        granule=divisor(halo.granule),
        turns=divisor(halo.turns),
        bundle_units=divisor(halo.granule * shape.rows.period * shape.run_units),
        run_units=divisor(shape.run_units),
        run_cells=shape.run_cells,
        cell_bands=divisor(shape.cell_bands),
        first_cell=shape.first_cell,
        panel_lines=divisor(halo.panel_lines),
        kept=divisor(halo.kept),
        line_slots=halo.line_slots,
        plane_slots=halo.pitches.plane,
        planes=halo.planes,
        nbytes=4 * halo.kept * halo.line_slots,
        cleared_bytes=halo.nbytes * shape.cleared,
        unit_table=tiling.kernel.halo_offset + halo.nbytes,
    )
