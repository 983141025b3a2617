"""Long sums. Short blocks are added in the type of the data, and the blocks' totals in float64."""

from collections.abc import Callable

from gpuconv_kernels.cpu.helpers import inline
from gpuconv_kernels.cpu.memory import (
    Pointer,
    first_lanes,
    lanes_of,
    load,
    load_masked,
    pointer_to,
)
from gpuconv_kernels.cpu.shuffles import sum_lanes
from gpuconv_kernels.cpu.specs.elementwise import PlaneSums, PlaneSumsArgs
from gpuconv_kernels.cpu.vector import Vector, splat
from gpuconv_kernels.formats import FLOAT64

BLOCK_VECTORS = 256


@inline
def _sum_block(data: Pointer, rows: int, pitch: int, count: int, zero: Vector) -> float:
    lanes = lanes_of(data)
    pairs, whole = count & -(2 * lanes), count & -lanes
    even, odd, tail = zero, zero, first_lanes(count - whole, data)
    for row in range(rows):
        start = data + row * pitch
        for index in range(0, pairs, 2 * lanes):
            even, odd = even + load(start, index), odd + load(start, index + lanes)
        if pairs < whole:
            even += load(start, pairs)
        if whole < count:
            odd += load_masked(start, whole, tail)
    return sum_lanes(even + odd)


@inline
def sum_rectangle(data: Pointer, rows: int, pitch: int, count: int) -> float:
    """The sum of the first `count` elements of some rows."""
    lanes = lanes_of(data)
    zero, block = splat(0, load_masked(data, 0, first_lanes(0, data))), BLOCK_VECTORS * lanes
    if rows * (count + lanes) <= block:
        return _sum_block(data, rows, pitch, count, zero)
    total, step = 0.0, max(1, block // (count + lanes))
    for row in range(0, rows, step):
        for first in range(0, count, block):
            total += _sum_block(
                data + row * pitch + first, min(step, rows - row), pitch, min(block, count - first), zero
            )
    return total


def make_plane_sums(config: PlaneSums) -> Callable:
    data, wide = pointer_to(config.format, config.lanes), pointer_to(FLOAT64)
    partials = pointer_to(config.format.accumulator)

    def body(args: PlaneSumsArgs, item: int, scratch: int) -> None:
        share, run = divmod(item, -(-args.K // args.item_channels))
        first = run * args.item_channels
        channels, totals = min(args.item_channels, args.K - first), wide(scratch)
        for channel in range(channels):
            totals[channel] = 0.0
        for piece in range(share * args.share_pieces, min((share + 1) * args.share_pieces, args.pieces)):
            sample, within = divmod(piece, -(-args.plane // args.piece))
            start = data(args.dy) + (sample * args.K + first) * args.plane + within * args.piece
            count = min(args.piece, args.plane - within * args.piece)
            for channel in range(channels):
                totals[channel] += sum_rectangle(start + channel * args.plane, 1, 0, count)
        for channel in range(channels):
            partials(args.partials)[share * args.K + first + channel] = totals[channel]

    return body
