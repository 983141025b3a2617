"""The forward pass and the input gradient of any convolution.

A work item is a block of outputs in a share of one group's output channels. Lanes run over the block's
positions and weights are broadcast from where they lie, so neither weights nor results are transposed.
"""

from collections.abc import Callable
from typing import Any

from gpuconv_kernels.cpu.helpers import inline, unroll
from gpuconv_kernels.cpu.memory import Pointer, pointer_to, store
from gpuconv_kernels.cpu.results import make_write
from gpuconv_kernels.cpu.specs.dense import Correlate, CorrelateArgs
from gpuconv_kernels.cpu.specs.staging import SCRATCH_START, Block
from gpuconv_kernels.cpu.staging import as_table, block_at, corner, element, look_ahead, positions, stage
from gpuconv_kernels.cpu.tile import make_multiply
from gpuconv_kernels.cpu.vector import divide, vector_of


@inline
def _locate(args: CorrelateArgs, item: int) -> tuple[int, Block, int]:
    """An item's group, block and first output channel."""
    item, share = divide(item, args.shares)
    group, block = divide(item, args.blocks)
    return group, block_at(args.blocking, block), share * args.share


@inline
def _filter(row: int, weights: Pointer, stride: int, last: int) -> Pointer:
    return weights + min(row, last) * stride


def make_correlate(config: Correlate) -> Callable:
    lanes, rows, span = config.lanes, config.rows, config.vectors * config.lanes
    as_data, as_sums = pointer_to(config.format, lanes), pointer_to(config.format.accumulator, lanes)
    as_vector = vector_of(config.format, lanes)
    multiply, write = make_multiply(rows, config.vectors), make_write(config.format, lanes)

    @inline
    def multiply_phases(
        args: CorrelateArgs,
        width: int,
        sums: Pointer,
        accumulate: bool,
        filters: Any,
        staged: Pointer,
        channels: int,
    ) -> None:
        steps, pitch = as_table(args.steps), args.output.channel_pitch
        for phase in range(args.phases):
            taps = as_table(args.phase_taps)[phase]
            multiply(
                width,
                sums + phase * args.phase_pitch,
                pitch,
                accumulate,
                filters,
                staged,
                steps,
                channels * taps,
            )
            steps += 2 * args.chunk * taps

    def correlate(args: CorrelateArgs, item: int, scratch: int) -> None:
        (group, block, first), (next_group, next_block, _) = _locate(args, item), _locate(args, item + 1)
        source, staged, zeros = (
            as_data(args.source.data),
            as_sums(scratch + SCRATCH_START),
            as_sums(scratch + args.zeros),
        )
        output, end, stride = args.output, positions(block, args.staging), args.weight_out_stride
        for position in range(0, args.zero_count, lanes):
            store(zeros, position, as_vector(0))
        for channel in range(0, args.in_channels, args.chunk):
            channels, source_channel = (
                min(args.chunk, args.in_channels - channel),
                group * args.in_channels + channel,
            )
            is_last = channel + channels == args.in_channels
            stage(staged, source, args.source, args.staging, block, source_channel, channels)
            if is_last:
                next_input = source + corner(
                    args.source, args.staging, next_block, next_group * args.in_channels
                )
            else:
                next_input = source + corner(args.source, args.staging, block, source_channel + channels)
            weights = as_sums(args.weights) + (
                group * args.weight_group_stride + channel * args.weight_in_stride
            )
            sums, inputs_asked = as_sums(scratch + args.sums), 0
            for out in range(first, min(first + args.share, args.out_channels), rows):
                outs, result_channel = min(rows, args.out_channels - out), group * args.out_channels + out
                filters = unroll(rows, _filter, weights + out * stride, stride, outs - 1)
                row, col, results_asked = block.row * output.row_phases, block.col * output.col_phases, 0
                results = as_data(output.images.data) + element(
                    output.images, block.image, result_channel, row, col
                )
                for start in range(0, end, span):
                    inputs_asked = look_ahead(args.lookahead, next_input, inputs_asked)
                    if is_last:
                        results_asked = look_ahead(output.lookahead, results, results_asked)
                    width = (end - start + lanes - 1) // lanes
                    multiply_phases(args, width, sums + start, channel > 0, filters, staged + start, channels)
                if is_last:
                    write(output, args.staging, block, sums, zeros, result_channel, outs)
                if args.chunk < args.in_channels:
                    sums += rows * output.channel_pitch

    return correlate
