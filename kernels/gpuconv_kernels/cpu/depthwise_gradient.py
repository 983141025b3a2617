"""The weight gradient of narrow groups: the forward pass's sweeps, with a tile of dy in registers.

Each weight has a vector of sums in scratch memory. Along rows its lanes are added up at the end.
"""

from collections.abc import Callable

from gpuconv_kernels.cpu.blocks import (
    Block,
    Part,
    block_after,
    block_at,
    corner,
    fetch,
    first_visit,
    part_of,
    sweep_at,
    tile_at,
    words,
)
from gpuconv_kernels.cpu.depthwise import with_constant_taps
from gpuconv_kernels.cpu.helpers import inline, out_of_line, unroll
from gpuconv_kernels.cpu.memory import Pointer, first_lanes, lanes_of, load, pointer_to, store
from gpuconv_kernels.cpu.sheets import clear_sheets, fill, load_sheets, store_across
from gpuconv_kernels.cpu.shuffles import sum_lanes
from gpuconv_kernels.cpu.specs.depthwise import Constants, DepthwiseGradient, DepthwiseGradientArgs
from gpuconv_kernels.cpu.specs.sheets import Tile, Tiling
from gpuconv_kernels.cpu.vector import Vector, fma, select, splat, vector_of


@inline
def _get(number: int, cells: Pointer, slide: int) -> Vector:
    return load(cells, number * slide)


@inline
def _add_to(sums: Pointer, index: int, value: Vector) -> None:
    store(sums, index, load(sums, index) + value)


@inline
def _real_lanes(tiling: Tiling, part: Part, tile: Tile, number: int, like: Pointer) -> int:
    """The lanes of a tile's vector that are outputs. The others must not meet x, which may hold NaN."""
    columns = tiling.result.width - (part.left + tile.column + number * tiling.column_slide)
    if columns <= 0 or part.top + tile.row + number * tiling.row_slide >= tiling.result.height:
        return 0
    return lanes_of(like) if tiling.result.across else min(columns, lanes_of(like))


@inline
def _write_sums(row: Pointer, totals: Pointer, constants: Constants, tiling: Tiling, block: Block) -> None:
    own = row + block.group * constants.count
    if tiling.source.across:
        store_across(totals, own, words(constants.places), constants.count, constants.count, block.groups)
    else:
        for index in range(constants.count):
            own[index] = sum_lanes(load(totals, index * lanes_of(totals)))


def make_gradient(config: DepthwiseGradient) -> Callable:
    lanes, tile_size, longest = config.lanes, config.tile, config.longest_sweep
    data, cells = pointer_to(config.format, lanes), pointer_to(config.format.accumulator, lanes)
    vector = vector_of(config.format, lanes)

    @inline
    def tap_sum(tap: int, taps: int, dy: tuple, x: Pointer, slide: int) -> Vector:
        total = splat(0, dy[0])
        if tap < taps:
            total = dy[0] * load(x, tap * slide)
            for number in range(1, tile_size):
                total = fma(dy[number], load(x, (number + tap) * slide), total)
        return total

    @inline
    def add_constant_sweep(taps: int, dy: tuple, arguments: tuple) -> None:
        x, slide, sums, step, real = arguments
        products = unroll(longest, tap_sum, taps, dy, x, slide)  # all before any store, so that loads merge
        for tap in range(taps):
            _add_to(sums, tap * step, select(real, products[tap], 0))

    add_sweep = with_constant_taps(longest, add_constant_sweep)

    @inline
    def add_ragged_tile(
        tiling: Tiling, part: Part, tile: Tile, x: Pointer, dy: Pointer, sums: Pointer
    ) -> None:
        vectors = tile_size
        while _real_lanes(tiling, part, tile, vectors - 1, dy) == 0:
            vectors -= 1
        real = first_lanes(_real_lanes(tiling, part, tile, 0, dy), dy)
        real_in_last = first_lanes(_real_lanes(tiling, part, tile, vectors - 1, dy), dy)
        for index in range(tile.first, tile.last):
            sweep = sweep_at(tiling, index)
            for tap in range(sweep.taps):
                inputs, total = x + sweep.source + tap * tiling.source_slide, vector(0)
                for number in range(vectors - 1):
                    total = fma(
                        _get(number, dy, tiling.result_slide),
                        _get(number, inputs, tiling.source_slide),
                        total,
                    )
                last = _get(vectors - 1, dy, tiling.result_slide) * _get(
                    vectors - 1, inputs, tiling.source_slide
                )
                _add_to(
                    sums,
                    (sweep.code + tap * tiling.code_step) * lanes,
                    select(real, total, 0) + select(real_in_last, last, 0),
                )

    @out_of_line
    def add_block(
        args: DepthwiseGradientArgs, scratch: int, part: Part, next_x: Pointer, next_dy: Pointer
    ) -> None:
        tiling = args.tiling
        for number in range(tiling.tile_count):
            tile = tile_at(tiling, number)
            fetch(next_x + tile.source_fetch, tiling.source.fetches)
            fetch(next_dy + tile.result_fetch, tiling.result.fetches)
            x = cells(scratch + tiling.source.address) + tile.source
            dy = cells(scratch + tiling.result.address) + tile.result
            sums = cells(scratch + args.weights.address) + tile.channel * args.channel_weights * lanes
            count = _real_lanes(tiling, part, tile, 0, dy)
            if count == 0:
                continue
            gradients, real = unroll(tile_size, _get, dy, tiling.result_slide), first_lanes(count, dy)
            if args.biases.data:
                total = gradients[0]
                for other in range(1, tile_size):
                    total += gradients[other]
                _add_to(cells(scratch + args.biases.address), tile.channel * lanes, total)
            if count != _real_lanes(tiling, part, tile, tile_size - 1, dy):
                add_ragged_tile(tiling, part, tile, x, dy, sums)
                continue
            for index in range(tile.first, tile.last):
                sweep = sweep_at(tiling, index)
                arguments = (
                    x + sweep.source,
                    tiling.source_slide,
                    sums + sweep.code * lanes,
                    tiling.code_step * lanes,
                    real,
                )
                add_sweep(sweep.taps, gradients, arguments)

    def body(args: DepthwiseGradientArgs, item: int, scratch: int) -> None:
        tiling = args.tiling
        x, dy = cells(scratch + tiling.source.address), cells(scratch + tiling.result.address)
        if first_visit(scratch):
            clear_sheets(x, tiling.source, vector(0))
            clear_sheets(dy, tiling.result, vector(0))
        sums = cells(scratch + args.weights.address)
        fill(sums, 2 * args.sums, vector(0))

        share, bundle = divmod(item, tiling.bundles)
        sample, within = divmod(share * args.share_blocks, tiling.bands * tiling.panels)
        block = block_at(tiling, (sample * tiling.bundles + bundle) * tiling.bands * tiling.panels + within)
        blocks = min(args.share_blocks, args.blocks - share * args.share_blocks)
        for done in range(1, blocks + 1):
            part, following = part_of(tiling, tiling.result, block), block_after(tiling, block, True)
            if done == blocks:  # the next item starts where this one did, one bundle on
                following = block_at(
                    tiling, (sample * tiling.bundles + bundle + 1) * tiling.bands * tiling.panels + within
                )
            load_sheets(x, data(args.x), tiling.source, part_of(tiling, tiling.source, block), vector(0))
            load_sheets(dy, data(args.dy), tiling.result, part, vector(0))
            next_x = data(args.x) + corner(tiling.source, part_of(tiling, tiling.source, following))
            next_dy = data(args.dy) + corner(tiling.result, part_of(tiling, tiling.result, following))
            add_block(args, scratch, part, next_x, next_dy)
            if done == blocks or done % args.flush_blocks == 0:
                for index in range(0, args.sums, lanes):
                    _add_to(sums, args.sums + index, load(sums, index))
                    store(sums, index, vector(0))
            if done < blocks:
                block = following

        for constants in args.weights, args.biases:
            if constants.data:
                row = cells(constants.data) + share * tiling.groups * constants.count
                _write_sums(row, cells(scratch + constants.address) + args.sums, constants, tiling, block)

    return body
