"""The forward pass and the input gradient of any convolution.

A work item is a block of outputs in a share of one group's output channels. Lanes run over the block's
positions and weights are broadcast from where they lie, so neither weights nor results are transposed.
"""

from collections.abc import Callable
from typing import NamedTuple

from gpuconv_kernels.cpu.epilogue import finish
from gpuconv_kernels.cpu.helpers import Helper, inline, out_of_line, unroll
from gpuconv_kernels.cpu.memory import Pointer, load, pointer_to, prefetch, store, store_first
from gpuconv_kernels.cpu.shuffles import interleave_high, interleave_low
from gpuconv_kernels.cpu.specs.dense import Correlate, CorrelateArgs, Output
from gpuconv_kernels.cpu.specs.staging import SCRATCH_START, Block, Staging
from gpuconv_kernels.cpu.staging import as_table, block_at, corner, element, look_ahead, positions, stage
from gpuconv_kernels.cpu.tile import make_multiply
from gpuconv_kernels.cpu.vector import divide
from gpuconv_kernels.formats import INT64

_as_header = pointer_to(INT64)


class _Place(NamedTuple):
    """Where a block's positions go in the result, once the column phases are interleaved."""

    start: int
    image_stride: int
    row_stride: int
    image_pitch: int
    pitch: int
    height: int  # the rows of the result from the block's first to its last
    width: int


@inline
def _locate(args: CorrelateArgs, item: int) -> tuple[int, Block, int]:
    """An item's group, block and first output channel."""
    item, share = divide(item, args.shares)
    group, block = divide(item, args.blocks)
    return group, block_at(args.blocking, block), share * args.share


@inline
def _place(output: Output, staging: Staging, block: Block) -> _Place:
    result, down, across = output.images, output.row_phases, output.col_phases
    height = min(block.rows * down, result.height - block.row * down)
    width = min(block.cols * across, result.width - block.col * across)
    image_pitch, pitch = staging.image_pitch * across, staging.pitch * across
    if down == 1 and pitch == width == result.width:
        pitch, height, width = image_pitch, 1, height * width
    start = element(result, block.image, 0, block.row * down, block.col * across)
    return _Place(start, element(result, 1, 0, 0, 0), down * result.width, image_pitch, pitch, height, width)


@inline
def _filter(row: int, weights: Pointer, stride: int, last: int) -> Pointer:
    return weights + min(row, last) * stride


def _make_interleave(config: Correlate) -> Helper:
    lanes, size = config.lanes, config.rows * config.vectors * config.lanes

    @inline
    def interleave(target: Pointer, sums: Pointer, phases: Pointer, count: int) -> None:
        if count == 2:
            even, odd = sums + phases[2] * size, sums + phases[5] * size
            for index in range(0, size, lanes):
                first, second = load(even, index), load(odd, index)
                store(target, 2 * index, interleave_low(first, second))
                store(target, 2 * index + lanes, interleave_high(first, second))
        else:
            for phase in range(count):
                tile = sums + phases[3 * phase + 2] * size
                for index in range(size):
                    target[index * count + phase] = tile[index]

    return interleave


def _make_write(config: Correlate) -> Helper:
    lanes, rows, span = config.lanes, config.rows, config.vectors * config.lanes
    as_data = pointer_to(config.format, lanes)

    @inline
    def write_run(output: Output, sums: Pointer, start: int, count: int, channel: int, channels: int) -> None:
        result, residual, bias = as_data(output.images.data), as_data(output.residual), as_data(output.bias)
        plane, pitch = output.images.height * output.images.width, span * output.col_phases
        for done in range(0, count, lanes):
            for row in range(channels):
                index, shift = (
                    start + (channel + row) * plane + done,
                    bias[channel + row] if output.bias else 0,
                )
                total = load(sums, row * pitch + done)
                value = finish(total, shift, residual, index, count - done, output.activation)
                store_first(result, index, value, count - done)
                prefetch(result, index + rows * plane, 2)

    @out_of_line
    def write(
        output: Output,
        place: _Place,
        sums: Pointer,
        first: int,
        end: int,
        phase: int,
        channel: int,
        channels: int,
    ) -> None:
        """Finishes the positions from `first` to `end` of one row phase."""
        first, end = first * output.col_phases, end * output.col_phases
        position = first
        while position < end:
            image, within = divide(position, place.image_pitch)
            row, col = divide(within, place.pitch)
            if row * output.row_phases + phase < place.height:
                start = place.start + image * place.image_stride + row * place.row_stride
                start += phase * output.images.width + col
                count = min(end - position, place.width - col)
                write_run(output, sums + (position - first), start, count, channel, channels)
            position += place.pitch - col

    return write


def make_correlate(config: Correlate) -> Callable:
    lanes, rows, span = config.lanes, config.rows, config.vectors * config.lanes
    as_data, as_sums = pointer_to(config.format, lanes), pointer_to(config.format.accumulator, lanes)
    multiply, interleave, write = (
        make_multiply(rows, config.vectors),
        _make_interleave(config),
        _make_write(config),
    )

    def correlate(args: CorrelateArgs, item: int, scratch: int) -> None:
        group, block, first = _locate(args, item)
        source, staged, output = as_data(args.source.data), as_sums(scratch + SCRATCH_START), args.output
        place, end = _place(output, args.staging, block), positions(block, args.staging)
        next_group, next_block, next_first = _locate(args, item + 1)
        for channel in range(0, args.in_channels, args.chunk):
            channels, source_channel = (
                min(args.chunk, args.in_channels - channel),
                group * args.in_channels + channel,
            )
            is_last = channel + channels == args.in_channels
            here = corner(args.source, args.staging, block, source_channel)
            stage(staged, source, args.source, args.staging, block, source_channel, channels)
            if is_last:
                upcoming = corner(args.source, args.staging, next_block, next_group * args.in_channels)
            else:
                upcoming = here + element(args.source, 0, channels, 0, 0)
            weights = as_sums(args.weights) + (
                group * args.weight_group_stride + channel * args.weight_in_stride
            )
            sums, asked = as_sums(scratch + args.sums), 0
            for out in range(first, min(first + args.share, args.out_channels), rows):
                outs = min(rows, args.out_channels - out)
                filters = unroll(
                    rows, _filter, weights + out * args.weight_out_stride, args.weight_out_stride, outs - 1
                )
                for start in range(0, end, span):
                    asked = look_ahead(args.lookahead, source + upcoming, asked)
                    width = (end - start + lanes - 1) // lanes
                    for row_phase in range(output.row_phases):
                        phases = as_table(args.phases) + 3 * row_phase * output.col_phases
                        for phase in range(output.col_phases):
                            steps, taps = as_table(args.steps) + 2 * phases[3 * phase], phases[3 * phase + 1]
                            if taps or is_last:
                                tile = sums + phases[3 * phase + 2] * rows * span
                                multiply(
                                    width,
                                    tile,
                                    channel * taps > 0,
                                    filters,
                                    staged + start,
                                    steps,
                                    channels * taps,
                                )
                        if is_last:
                            tile = sums + phases[2] * rows * span
                            if output.col_phases > 1:
                                tile = as_sums(scratch + output.interleaved)
                                interleave(tile, sums, phases, output.col_phases)
                            stop = min(start + span, end)
                            write(
                                output,
                                place,
                                tile,
                                start,
                                stop,
                                row_phase,
                                group * args.out_channels + out,
                                outs,
                            )
                    sums += args.tile_pitch

    return correlate
