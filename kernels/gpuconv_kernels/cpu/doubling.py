"""The gradients of windows at a stride of 2, row by row: the even and the odd cells of dx gather apart."""

from collections.abc import Callable
from typing import Any, NamedTuple

from gpuconv_kernels.cpu.direct import AHEAD, fetch_vectors, make_body, make_filter_loader, make_no_filter
from gpuconv_kernels.cpu.helpers import Helper, fold, inline, unroll
from gpuconv_kernels.cpu.integers import narrowed, numbered_lanes, within
from gpuconv_kernels.cpu.memory import load_masked, pointer_to, store_first
from gpuconv_kernels.cpu.rectangles import Rectangle
from gpuconv_kernels.cpu.shuffles import interleave_high, interleave_low
from gpuconv_kernels.cpu.specs.direct import DirectArgs, DirectKernel
from gpuconv_kernels.cpu.vector import INT32, Vector, fma, select, vector_of
from gpuconv_kernels.formats import INT64


class Visit(NamedTuple):
    """One tap of a vector of outputs."""

    r: int
    s: int
    output: int  # the offset of the first
    cell: int  # the offset in its plane of the first cell of dx


def _make_gather(config: DirectKernel, load_filter: Helper, add_tap: Helper) -> Callable:
    """Taps are visited last to first, which is the outputs' own order."""
    lanes, R, S, left = config.lanes, config.R, config.S, config.left
    data = pointer_to(config.format, lanes)
    mask_of_tap = inline(lambda back, columns, width: within(columns - ((S - 1 - back - left) >> 1), width))

    @inline
    def add_column(back: int, mask: Vector, sums: tuple, args: DirectArgs, weights: Any, row: Visit) -> tuple:
        s = S - 1 - back
        is_odd = (s - left) & 1
        visit = Visit(row.r, s, row.output - ((s - left) >> 1), row.cell + is_odd)
        total = add_tap(
            args,
            sums[1] if is_odd else sums[0],
            load_masked(data(args.source), visit.output, mask),
            weights,
            visit,
            mask,
        )
        return (sums[0], total) if is_odd else (total, sums[1])

    @inline
    def add_row(
        back: int, unused: Any, sums: tuple, args: DirectArgs, weights: tuple, place: tuple, masks: tuple
    ) -> tuple:
        (plane, h, w), r = place, R - 1 - back
        reach = h + args.rows.before - r
        if reach & 1 == 0 and 0 <= reach < 2 * args.rows.out:
            index = (plane * args.rows.out + (reach >> 1)) * args.cols.out + (w >> 1)
            fetch_vectors(data(args.source), index + AHEAD // 4, 1)
            sums = fold(masks, add_column, sums, args, weights[r], Visit(r, 0, index, h * args.cols.size + w))
        return sums

    @inline
    def gather(args: DirectArgs, plane: int, channel: int, area: Rectangle) -> None:
        width, (weights, bias) = args.cols.size, load_filter(args, channel)
        for h in range(area.top, area.bottom):
            dx = data(args.result) + (plane * args.rows.size + h) * width
            for w in range(area.left, area.right, 2 * lanes):
                fetch_vectors(dx, w + AHEAD, 2)
                masks = unroll(S, mask_of_tap, numbered_lanes(dx) + (w >> 1), args.cols.out)
                even, odd = fold(weights, add_row, (bias, bias), args, weights, (plane, h, w), masks)
                store_first(dx, w, interleave_low(even, odd), width - w)
                if w + lanes < width:
                    store_first(dx, w + lanes, interleave_high(even, odd), width - w - lanes)

    return make_body(gather)


def make_depthwise(config: DirectKernel) -> Callable:
    add_tap = inline(lambda args, total, dy, weights, visit, mask: fma(weights[visit.s], dy, total))
    return _make_gather(config, make_filter_loader(config), add_tap)


def make_average(config: DirectKernel) -> Callable:
    add_tap = inline(lambda args, total, dy, weights, visit, mask: total + dy / args.divisor)
    return _make_gather(config, make_no_filter(config, 0.0), add_tap)


def make_maximum(config: DirectKernel) -> Callable:
    assert config.indices is not None
    S, offsets, half = config.S, config.indices == INT64, config.lanes // 2
    indices, integers = pointer_to(config.indices, config.lanes), vector_of(INT32, config.lanes)

    @inline
    def add_if_chosen(
        args: DirectArgs, total: Vector, dy: Vector, weights: int, visit: Visit, mask: Vector
    ) -> Vector:
        if visit.s == 0:
            fetch_vectors(indices(args.indices), visit.output + AHEAD // 4, 1)
            fetch_vectors(indices(args.indices), visit.output + AHEAD // 4 + half, offsets)
        own = numbered_lanes(dy) * 2 + visit.cell if offsets else integers(visit.r * S + visit.s)
        return select(
            narrowed(load_masked(indices(args.indices), visit.output, mask)) == own, total + dy, total
        )

    return _make_gather(config, make_no_filter(config, 0.0), add_if_chosen)
