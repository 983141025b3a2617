"""The forward pass and the input gradient of narrow groups, as sweeps over sheets."""

from collections.abc import Callable
from typing import Any

from gpuconv_kernels.activations import IDENTITY
from gpuconv_kernels.cpu.blocks import (
    Block,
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
from gpuconv_kernels.cpu.epilogue import activate
from gpuconv_kernels.cpu.helpers import Helper, each, inline, out_of_line, repeat
from gpuconv_kernels.cpu.memory import Pointer, lanes_of, load, load_splat, pointer_to, store
from gpuconv_kernels.cpu.sheets import clear_sheets, load_across, load_sheets, store_sheets
from gpuconv_kernels.cpu.specs.depthwise import Constants, Depthwise, DepthwiseArgs
from gpuconv_kernels.cpu.specs.sheets import Tiling
from gpuconv_kernels.cpu.vector import Vector, fma, vector_of


def with_constant_taps(longest: int, function: Helper) -> Helper:
    """Makes `function(taps, state, arguments)` see a constant, by one branch for each count of taps."""
    if longest == 1:
        return inline(lambda taps, state, arguments: function(1, state, arguments))
    shorter = with_constant_taps(longest - 1, function)

    def branch(taps: int, state: Any, arguments: tuple) -> Any:
        return function(longest, state, arguments) if taps == longest else shorter(taps, state, arguments)

    return inline(branch)


@inline
def _add_taps(number: int, total: Vector, taps: int, arguments: tuple) -> Vector:
    source, slide, weights, step = arguments
    for tap in range(taps):
        total = fma(load(weights, tap * step), load(source, (number + tap) * slide), total)
    return total


@inline
def _add_sweep(taps: int, totals: tuple, arguments: tuple) -> tuple:
    """Once unrolled, the vectors' equal loads merge: a sweep loads each input and each weight once."""
    return each(totals, _add_taps, taps, arguments)


@inline
def _put(number: int, total: Vector, result: Pointer, slide: int) -> None:
    store(result, number * slide, total)


@inline
def _add_stored(number: int, total: Vector, result: Pointer, slide: int) -> Vector:
    return total + load(result, number * slide)


@inline
def _load_constants(
    cells: Pointer, data: Pointer, constants: Constants, tiling: Tiling, block: Block
) -> None:
    own = data + block.group * constants.count
    if tiling.source.across:
        load_across(cells, own, words(constants.places), constants.count, constants.count, block.groups)
    else:
        for index in range(constants.count):
            store(cells, index * lanes_of(cells), load_splat(own, index))


@out_of_line
def _activate_all(cells: Pointer, count: int, activation: int) -> None:
    for index in range(0, count, lanes_of(cells)):
        store(cells, index, activate(activation, load(cells, index)))


def make_depthwise(config: Depthwise) -> Callable:
    lanes, tile_size = config.lanes, config.tile
    data, cells = pointer_to(config.format, lanes), pointer_to(config.format.accumulator, lanes)
    vector = vector_of(config.format, lanes)
    add_sweep = with_constant_taps(config.longest_sweep, _add_sweep)

    @out_of_line
    def correlate(args: DepthwiseArgs, scratch: int, next_source: Pointer, destination: Pointer) -> None:
        tiling = args.tiling
        for number in range(tiling.tile_count):
            tile = tile_at(tiling, number)
            fetch(next_source + tile.source_fetch, tiling.source.fetches)
            fetch(destination + tile.result_fetch, tiling.result.fetches)
            source = cells(scratch + tiling.source.address) + tile.source
            result = cells(scratch + tiling.result.address) + tile.result
            weights = cells(scratch + args.weights.address) + tile.channel * args.channel_weights * lanes
            bias = (
                load(cells(scratch + args.biases.address), tile.channel * lanes)
                if args.biases.data
                else vector(0)
            )
            totals = repeat(tile_size, bias)
            for index in range(tile.first, tile.last):
                sweep = sweep_at(tiling, index)
                arguments = (
                    source + sweep.source,
                    tiling.source_slide,
                    weights + sweep.code * lanes,
                    tiling.code_step * lanes,
                )
                totals = add_sweep(sweep.taps, totals, arguments)
            if args.residual:
                totals = each(totals, _add_stored, result, tiling.result_slide)
            each(totals, _put, result, tiling.result_slide)

    def body(args: DepthwiseArgs, item: int, scratch: int) -> None:
        tiling = args.tiling
        source, result = cells(scratch + tiling.source.address), cells(scratch + tiling.result.address)
        if first_visit(scratch):
            clear_sheets(source, tiling.source, vector(0))
            clear_sheets(result, tiling.result, vector(0))
        block = block_at(tiling, item)
        written, ahead = (
            part_of(tiling, tiling.result, block),
            part_of(tiling, tiling.source, block_after(tiling, block, False)),
        )
        _load_constants(
            cells(scratch + args.weights.address), data(args.weights.data), args.weights, tiling, block
        )
        if args.biases.data:
            _load_constants(
                cells(scratch + args.biases.address), data(args.biases.data), args.biases, tiling, block
            )
        load_sheets(
            source, data(args.source), tiling.source, part_of(tiling, tiling.source, block), vector(0)
        )
        if args.residual:
            load_sheets(result, data(args.residual), tiling.result, written, vector(0))
        correlate(
            args,
            scratch,
            data(args.source) + corner(tiling.source, ahead),
            data(args.result) + corner(tiling.result, written),
        )
        if args.activation != IDENTITY:
            _activate_all(result, tiling.result.planes * tiling.result.size, args.activation)
        store_sheets(result, data(args.result), tiling.result, written)

    return body
