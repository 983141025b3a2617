"""Transforms filters, a panel of output channels by a chunk of input channels at a time."""

from collections.abc import Callable
from typing import NamedTuple

from gpuconv_kernels.cpu.helpers import Helper, inline, out_of_line
from gpuconv_kernels.cpu.memory import Pointer, pointer_to
from gpuconv_kernels.cpu.specs.staging import SCRATCH_START
from gpuconv_kernels.cpu.specs.winograd import PackFilters, PackFiltersArgs, Weights, Winograd
from gpuconv_kernels.cpu.staging import make_copy_transposed
from gpuconv_kernels.cpu.vector import divide
from gpuconv_kernels.cpu.winograd.tiles import clear_vectors
from gpuconv_kernels.cpu.winograd.transform import make_transform
from gpuconv_kernels.formats import FLOAT32


class Bank(NamedTuple):
    """The filters of one panel and chunk."""

    start: int  # in w
    pitch: int  # along w's first axis
    ins: int
    outs: int


def make_bank_at(config: PackFilters | Winograd) -> Helper:
    span, taps, backward = config.span, config.taps, config.backward

    @inline
    def bank_at(weights: Weights, group: int, panel: int, chunk: int) -> Bank:
        channel, out = chunk * weights.chunk, panel * span
        if backward:
            major, minor, count = group * weights.in_channels + channel, out, weights.out_channels
        else:
            major, minor, count = group * weights.out_channels + out, channel, weights.in_channels
        ins, outs = min(weights.chunk, weights.in_channels - channel), min(span, weights.out_channels - out)
        return Bank((major * count + minor) * taps, count * taps, ins, outs)

    return bank_at


def make_transform_bank(config: PackFilters | Winograd, copy_transposed: Helper) -> Helper:
    lanes, vectors, span, taps, backward = (
        config.lanes,
        config.vectors,
        config.span,
        config.taps,
        config.backward,
    )
    row_taps, row_points = len(config.across.taps[0]), config.across.points
    as_data, point_rows = pointer_to(FLOAT32, lanes), config.down.points
    transform_column, transform_row = make_transform(config.down.taps), make_transform(config.across.taps)

    @out_of_line
    def transform_bank(filters: Pointer, staged: Pointer, weights: Weights, bank: Bank) -> None:
        """Stages a vector's count of input channels at a time, as [channel][tap][output channel]."""
        source, halfway = as_data(weights.data) + bank.start, staged + lanes * taps * span
        if bank.outs < span:
            clear_vectors(staged, 0, lanes * taps * vectors)
        for first in range(0, bank.ins, lanes):
            channels = min(lanes, bank.ins - first)
            if backward:
                for channel in range(channels):
                    start = source + (first + channel) * bank.pitch
                    copy_transposed(staged + channel * taps * span, span, start, taps, bank.outs, taps)
            else:
                copy_transposed(staged, span, source + first * taps, bank.pitch, bank.outs, channels * taps)
            for channel in range(channels):
                for index in range(0, row_taps * span, lanes):
                    column = staged + (channel * taps * span + index)
                    transform_column(halfway + index, row_taps * span, column, row_taps * span, None)
                for row in range(point_rows):
                    points = filters + (row * row_points * weights.point_pitch + (first + channel) * span)
                    for out in range(0, span, lanes):
                        transform_row(
                            points + out,
                            weights.point_pitch,
                            halfway + (row * row_taps * span + out),
                            span,
                            None,
                        )

    return transform_bank


def make_pack_filters(config: PackFilters) -> Callable:
    points, as_data, bank_at = config.points, pointer_to(FLOAT32, config.lanes), make_bank_at(config)
    transform_bank = make_transform_bank(config, make_copy_transposed(config.lanes))

    def pack_filters(args: PackFiltersArgs, item: int, scratch: int) -> None:
        rest, chunk = divide(item, args.chunks)
        group, panel = divide(rest, args.panels)
        filters = as_data(args.packed) + item * points * args.weights.point_pitch
        bank = bank_at(args.weights, group, panel, chunk)
        transform_bank(filters, as_data(scratch + SCRATCH_START), args.weights, bank)

    return pack_filters
