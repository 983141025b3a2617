"""The gradient of max pooling with any window: vectors check the indices, and scalars add dy at them."""

from collections.abc import Callable

from gpuconv_kernels.cpu.helpers import inline
from gpuconv_kernels.cpu.integers import narrowed, numbered_lanes, split, within
from gpuconv_kernels.cpu.memory import (
    Pointer,
    address_of,
    first_lanes,
    load_first,
    pointer_to,
    store,
    store_first,
)
from gpuconv_kernels.cpu.pool_windows import outputs_over
from gpuconv_kernels.cpu.rectangles import Rectangle, copy_out, extent_of, rectangle_at
from gpuconv_kernels.cpu.specs.pool import PoolKernel, WindowPoolArgs
from gpuconv_kernels.cpu.vector import INT32, Vector, select, vector_of
from gpuconv_kernels.formats import INT64
from gpuconv_kernels.window import Axis


@inline
def _is_tap(reach: Vector, axis: Axis) -> Vector:
    inside = within(reach, (axis.taps - 1) * axis.dilation + 1)
    return inside if axis.dilation == 1 else inside & (split(select(inside, reach, 0), axis.dilation)[1] == 0)


def make_maximum_gradient(config: PoolKernel) -> Callable:
    assert config.indices is not None
    lanes, offsets, in_place = (
        config.lanes,
        config.indices == INT64,
        config.format == config.format.accumulator,
    )
    data, cells = pointer_to(config.format, lanes), pointer_to(config.format.accumulator, lanes)
    indices, integers = pointer_to(config.indices, lanes), pointer_to(INT32, lanes)
    vector = vector_of(config.format, lanes)

    @inline
    def place_of(
        chosen: Vector, outputs: Vector, rows: Axis, cols: Axis, area: Rectangle
    ) -> tuple[Vector, Vector]:
        """Where indices point among an item's cells, and whether they point there and into their windows."""
        line, q = split(outputs, cols.out)
        plane, p = split(line, rows.out)
        tops, lefts = p * rows.stride - rows.before, q * cols.stride - cols.before
        h, w = split(select(chosen < 0, 0, chosen), cols.size if offsets else cols.taps)
        if not offsets:
            h, w = h * rows.dilation + tops, w * cols.dilation + lefts
        valid = (chosen >= 0) & _is_tap(h - tops, rows) & _is_tap(w - lefts, cols)
        h, w = h - area.top, w - area.left
        owned = within(h, area.bottom - area.top) & within(w, area.right - area.left)
        return (plane * rows.size + h) * cols.size + w, valid & owned

    @inline
    def scatter(
        args: WindowPoolArgs, scratch: int, sums: Pointer, base: int, first: int, end: int, area: Rectangle
    ) -> None:
        """For the outputs from `base + first` to `base + end`, where `base` is the item's first plane."""
        terms, places = cells(scratch), integers(address_of(cells(scratch) + 2 * lanes))
        for number in range((end - first + lanes - 1) // lanes + 1):
            output, ours, theirs = first + number * lanes, (number & 1) * lanes, (~number & 1) * lanes
            chosen = narrowed(load_first(indices(args.indices), base + output, end - output))
            place, counts = place_of(
                chosen, numbered_lanes(chosen) + output, args.windows.rows, args.windows.cols, area
            )
            counts &= first_lanes(end - output, chosen)
            dy = load_first(data(args.source), base + output, end - output)
            store(places, ours, select(counts, place, 0))
            store(terms, ours, select(counts, dy, 0))
            if number:  # a vector behind, so that the two halves of the work overlap
                for index in range(lanes):
                    sums[places[theirs + index]] += terms[theirs + index]

    def body(args: WindowPoolArgs, item: int, scratch: int) -> None:
        windows, rows, cols = args.windows, args.windows.rows, args.windows.cols
        first, end, area = rectangle_at(args.cover, item)
        start, count = extent_of(args.cover, first, end, area)
        sums = cells(args.result) + start if in_place else cells(scratch) + 4 * lanes
        for index in range(0, count, lanes):
            store_first(sums, index, vector(0), count - index)
        top, bottom = outputs_over(rows, area.top, area.bottom, windows)
        left, right = outputs_over(cols, area.left, area.right, windows)
        base = first * rows.out * cols.out
        runs, length = bottom - top, right - left
        if args.cover.panels == 1:
            runs, length = 1, ((end - first - 1) * rows.out + bottom - top) * cols.out
        for p in range(top, top + runs):
            scatter(args, scratch, sums, base, p * cols.out + left, p * cols.out + left + length, area)
        if not in_place:
            copy_out(sums, data(args.result), args.cover, first, end, area)

    return body
