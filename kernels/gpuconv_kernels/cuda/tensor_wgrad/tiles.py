"""A block's share of the work, and the sums that it leaves."""

from typing import Any, NamedTuple

from gpuconv_kernels.cuda.conversions import unpack
from gpuconv_kernels.cuda.integers import unrolled, wide
from gpuconv_kernels.cuda.memory import load_vector, pointer, store
from gpuconv_kernels.cuda.ptx import block_x, divide, opaque, shuffle_xor
from gpuconv_kernels.cuda.registers import UINT32, registers
from gpuconv_kernels.cuda.specs.tensor_wgrad import SHEET_ROW_BYTES, SHEET_WORDS, TensorGradient
from gpuconv_kernels.cuda.toolchain import Value, device
from gpuconv_kernels.formats import FLOAT32

PIECES = SHEET_ROW_BYTES // 16


class Share(NamedTuple):
    part: Value
    first_chunk: Value
    end_chunk: Value
    group: Value
    first_channel: Value  # in the group
    term_tile: Value
    first_term: Value


def make_locate_tile(config: TensorGradient) -> Any:
    terms, channels = config.tile.pixels, config.tile.channels

    @device
    def locate_tile(work: Value) -> Value:
        part, rest = divide(
            opaque(block_x()), work.part_blocks
        )  # opaque, so that no call is kept in registers
        rest, term_tile = divide(rest, work.term_tiles)
        group, channel_tile = divide(rest, work.channel_tiles)
        first = part * work.chunks + min(part, work.longer_parts)
        end = first + work.chunks + (part < work.longer_parts)
        return Share(part, first, end, group, channel_tile * channels, term_tile, term_tile * terms)

    return locate_tile


def make_write_weights(config: TensorGradient) -> Any:
    """Eight lanes hold neighbouring terms of one filter, so the sums leave straight from their registers."""
    format, fragments, octets = config.format, config.tile.fragments, config.tile.channels // 8
    narrows = format != FLOAT32

    @device
    def write(filters: Value, sums: Value, pitch: Value, terms: Value, channels: Value) -> None:
        for j in unrolled(2 * octets):
            channel = j // 2 * 8 + j % 2
            if channel < channels:
                filter = filters + wide(pitch) * channel
                for i in unrolled(2 * fragments):
                    store(filter + 8 * i, sums[i // 2, j // 2, i % 2 * 2 + j % 2], 8 * i < terms)

    @device
    def write_weights(sums: Value, args: Value, tile: Value, warp: Value, lane: Value) -> None:
        target, channels = args.sums, args.dy.channels
        term, channel = tile.first_term + 16 * fragments * warp + lane // 4, tile.first_channel + lane % 4 * 2
        first = (wide(tile.part) * target.channels + (tile.group * channels + channel)) * target.terms + term
        if narrows and target.final:
            write(
                pointer(target.weights, format) + first,
                sums,
                target.terms,
                target.terms - term,
                channels - channel,
            )
        else:
            write(
                pointer(target.weights, FLOAT32) + first,
                sums,
                target.terms,
                target.terms - term,
                channels - channel,
            )

    return write_weights


def make_bias(config: TensorGradient) -> tuple[Any, Any, Any]:
    """Consumers add up the sheets of dy. Blocks that have the same sheets share this out, warp by warp."""
    format, channels, sheets = config.format, config.tile.channels, config.words // SHEET_WORDS
    sharers = min(PIECES, 1 << (32 * config.tile.warps // channels).bit_length() - 1)  # lanes to a channel
    sheet_bytes, count = config.dy_sheets.sheet_bytes, 16 // format.itemsize
    halvings = sharers.bit_length() - 1

    @device
    def has_bias(args: Value, tile: Value, warp: Value) -> Value:
        own = divide(warp, args.work.term_tiles)[1] == tile.term_tile
        return (args.sums.bias != 0) & own & (32 * warp < channels * sharers)

    @device
    def sum_stage(start: Value, thread: Value) -> Value:
        row, totals = start + min(thread // sharers, channels - 1) * SHEET_ROW_BYTES, registers(2, FLOAT32)
        first = row + thread % PIECES * 16  # any order will do, so long as eight lanes meet no conflict
        for i in unrolled(0, PIECES, sharers):
            for sheet in unrolled(sheets):
                values = unpack(
                    load_vector(pointer((first ^ 16 * i) + sheet * sheet_bytes, UINT32), 4), format
                )
                for j in unrolled(count):
                    totals[j % 2] += values[j]
        return totals[0] + totals[1]

    @device
    def write_bias(total: Value, args: Value, tile: Value, thread: Value) -> None:
        for i in unrolled(halvings):
            total += shuffle_xor(total, 1 << i)
        channel = tile.first_channel + thread // sharers
        index = wide(tile.part) * args.sums.channels + (tile.group * args.dy.channels + channel)
        valid = (thread % sharers == 0) & (channel < min(args.dy.channels, tile.first_channel + channels))
        store(pointer(args.sums.bias, format) + index, total, valid & (args.sums.final != 0))
        store(pointer(args.sums.bias, FLOAT32) + index, total, valid & (args.sums.final == 0))

    return has_bias, sum_stage, write_bias
