"""Moving values between lanes."""

from collections.abc import Callable, Sequence
from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gpuconv_kernels.cpu.vector import LANE_INDEX, VectorType, emit_shuffle


def shuffle_by(pattern: Callable[[int], Sequence[int]]) -> Any:
    """A function of two vectors that picks the lanes `pattern(lanes)` from the first and then the second."""

    @intrinsic
    def shuffle(typing: Any, first: Any, second: Any) -> Any:
        picked = pattern(first.lanes)

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return emit_shuffle(builder, values[0], values[1], picked)

        return VectorType(first.element, len(picked))(first, first), emit

    return shuffle


even_lanes = shuffle_by(lambda lanes: range(0, 2 * lanes, 2))
odd_lanes = shuffle_by(lambda lanes: range(1, 2 * lanes, 2))
interleave_low = shuffle_by(lambda lanes: [i // 2 + i % 2 * lanes for i in range(lanes)])
interleave_high = shuffle_by(lambda lanes: [(lanes + i) // 2 + i % 2 * lanes for i in range(lanes)])


@intrinsic
def transpose(typing: Any, rows: Any) -> Any:
    """The columns of a square, which is a tuple of as many vectors as each has lanes."""
    lanes = rows.dtype.lanes

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        square = list(cgutils.unpack_tuple(builder, values[0]))
        for step in (1 << power for power in range(lanes.bit_length() - 1)):
            upper = [lanes + i - step if i & step else i for i in range(lanes)]
            lower = [lanes + i if i & step else i + step for i in range(lanes)]
            for row in (row for row in range(lanes) if not row & step):
                pair = square[row], square[row + step]
                square[row] = emit_shuffle(builder, *pair, upper)
                square[row + step] = emit_shuffle(builder, *pair, lower)
        return context.make_tuple(builder, rows, square)

    return rows(types.UniTuple(rows.dtype, lanes)), emit


@intrinsic
def sum_lanes(typing: Any, vector: Any) -> Any:
    """The sum of a vector of floats, added by halves."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        total = values[0]
        while half := total.type.count // 2:
            total = builder.fadd(
                *(emit_shuffle(builder, total, total, range(i, i + half)) for i in (0, half))
            )
        return builder.extract_element(total, LANE_INDEX(0))

    return vector.element(vector), emit


@intrinsic
def largest_lane(typing: Any, vector: Any) -> Any:
    """The largest of a vector of integers, or of floats among which is no NaN."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        best, compare = values[0], builder.fcmp_ordered if vector.is_float else builder.icmp_signed
        while half := best.type.count // 2:
            low, high = (emit_shuffle(builder, best, best, range(i, i + half)) for i in (0, half))
            best = builder.select(compare(">", low, high), low, high)
        return builder.extract_element(best, LANE_INDEX(0))

    return vector.element(vector), emit


@intrinsic
def skew(typing: Any, earlier: Any, later: Any) -> Any:
    """Delays a tuple of streams of vectors: the last by no lane, the one before it by one, and so on."""
    lanes, last = later.dtype.lanes, len(later) - 1

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = enumerate(zip(*(cgutils.unpack_tuple(builder, value) for value in values), strict=True))
        delayed = [
            emit_shuffle(builder, a, b, range(lanes - last + i, 2 * lanes - last + i)) for i, (a, b) in pairs
        ]
        return context.make_tuple(builder, later, delayed)

    return later(later, later), emit


@intrinsic
def sum_each(typing: Any, square: Any) -> Any:
    """The vector of the sums of a square's rows, each added by neighbouring pairs."""
    lanes = square.dtype.lanes

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        rows = list(cgutils.unpack_tuple(builder, values[0]))
        while len(rows) > 1:
            rows = [
                builder.fadd(*(emit_shuffle(builder, *pair, range(i, 2 * lanes, 2)) for i in (0, 1)))
                for pair in zip(rows[::2], rows[1::2], strict=True)
            ]
        return rows[0]

    return square.dtype(square), emit
