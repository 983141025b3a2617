"""Lists of the cache lines that a kernel should prefetch."""

import math

import numpy as np

from gpuconv.planner.cpu.memory import table
from gpuconv.planner.plan import ceil_div
from gpuconv_kernels.cpu.specs.staging import LINE_BYTES, Images, Lookahead
from gpuconv_kernels.formats import Format

NOTHING = Lookahead(b"", 0, 0)
_MOST_LINES = 1 << 15  # no cache would keep more until they are used


def runs(format: Format, starts: np.ndarray, length: int, turns: int = 1) -> Lookahead:
    """The lines that hold runs of elements, at any alignment."""
    starts, length = np.ravel(starts) * format.itemsize, length * format.itemsize
    if not starts.size or starts.size * (length // LINE_BYTES + 1) > 2 * _MOST_LINES:
        return NOTHING
    offsets = np.add.outer(starts, np.append(np.arange(0, length - 1, LINE_BYTES), length - 2)).ravel()
    # The end of a run may lie in a line of its own, unless the next run follows closely.
    lines = offsets // LINE_BYTES
    is_new, ends_run = np.diff(lines, prepend=lines[0] - 1) != 0, np.diff(lines, append=lines[-1] + 2) > 1
    offsets = offsets[is_new | ends_run]
    return Lookahead(table(offsets), offsets.size, ceil_div(offsets.size, turns))


def box(
    array: Images, format: Format, images: int, channels: int, rows: np.ndarray, cols: range, turns: int = 1
) -> Lookahead:
    """The lines that hold some rows and a range of columns, in the first images and channels of an array."""
    if math.prod((images, channels, len(rows))) > 8 * _MOST_LINES:
        return NOTHING
    planes = np.add.outer(np.arange(images) * array.channels, np.arange(channels)) * array.height
    if len(cols) >= array.width and len(rows) and len(rows) > rows[-1] - rows[0]:
        return runs(format, (planes + rows[0]) * array.width, len(rows) * array.width, turns)
    return runs(format, np.add.outer(planes, rows) * array.width + cols.start, max(len(cols), 1), turns)
