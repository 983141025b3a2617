"""The shape of a thread's patch. It follows a plane's alignment, not its size, so that variants are few."""

from gpuconv.planner.plan import Unsuitable
from gpuconv_kernels.cuda.specs.tiles import Patch, Slide
from gpuconv_kernels.formats import Format
from gpuconv_kernels.window import Axis

_WIDEST_ROW_BYTES = 320  # of inputs in a thread's registers


def patches(format: Format, rows: Axis, cols: Axis, transposed: bool, most_results: int) -> list[Patch]:
    """The patches of at most so many results, tallest first. The last is one step tall, whatever its size."""
    stride, most = cols.stride, 16 // format.itemsize
    large, small = next(
        (vector, max(1, vector // stride))
        for vector in (8, 4, 2, 1)
        if vector == 1
        or (
            vector <= most
            and vector % stride == cols.size % vector == cols.out % (vector // stride or 1) == 0
        )
    )
    # Threads side by side take a wide vector each. Narrow vectors come in sevens: an odd number keeps
    # the threads in different banks, and this one divides the sizes of small maps.
    direct = large >= min(4, most)
    across = small if direct or small * stride > 2 else 7 * small
    slide = _slide(cols, across, small if transposed else large, transposed)
    if slide.span * format.accumulator.itemsize > _WIDEST_ROW_BYTES:
        raise Unsuitable("its windows are too wide for a thread's registers")

    heights = () if rows.out == 1 else (7, 4, 2) if direct else (7, 2)
    options = [
        Patch(_slide(rows, down, 1, transposed), slide, large if transposed else small, direct)
        for down in (*heights, 1)
    ]
    return [patch for patch in options[:-1] if patch.rows.patch * slide.patch <= most_results] + options[-1:]


def _slide(axis: Axis, windows: int, vector: int, transposed: bool) -> Slide:
    patch = windows * axis.stride if transposed else windows
    return Slide(
        patch, vector, axis.taps, axis.stride, axis.dilation if axis.taps > 1 else 1, axis.before, transposed
    )
