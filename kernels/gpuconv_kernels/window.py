"""Sliding-window arithmetic, for convolution and pooling on every target.

The functions are plain Python on integers and call nothing, so that the planner can call them and
either target can compile them. They divide only numbers that are not negative.
"""

from typing import NamedTuple

PADDING_MODES = ("zeros", "reflect", "replicate", "circular", "symmetric")
ZEROS, REFLECT, REPLICATE, CIRCULAR, SYMMETRIC = range(len(PADDING_MODES))


class Axis(NamedTuple):
    """One spatial axis: tap `t` of output `o` reads input `o * stride + t * dilation - before`."""

    size: int  # H or W
    out: int  # P or Q
    taps: int  # R or S
    stride: int
    dilation: int
    before: int  # negative in some phases of an input gradient
    after: int  # only pooling's divisor and the fold of a padded gradient depend on it


def extent(taps: int, dilation: int) -> int:
    """The inputs that one window spans."""
    return (taps - 1) * dilation + 1


def source_index(index: int, size: int, mode: int) -> int:
    """The input that a padded position shows, however far outside it lies; -1 for a zero."""
    if 0 <= index < size:
        return index
    if mode == ZEROS:
        return -1
    if mode == REPLICATE or size == 1:
        return 0 if index < 0 else size - 1
    if mode == CIRCULAR:
        return size - 1 - (-1 - index) % size if index < 0 else index % size
    repeats_edge = 1 if mode == SYMMETRIC else 0
    period = 2 * (size - 1 + repeats_edge)
    folded = (-index - repeats_edge if index < 0 else index) % period
    return folded if folded < size else period - folded - repeats_edge


def counted_taps(axis: Axis, output: int, include_padding: bool) -> int:
    """This axis's factor of an average's divisor. Cells past the padding never count."""
    start = output * axis.stride - axis.before
    if include_padding:
        return min(start + axis.taps, axis.size + axis.after) - start
    return min(start + axis.taps, axis.size) - max(start, 0)


def adaptive_window(output: int, size: int, out: int) -> tuple[int, int]:
    """The first input of an adaptive window and the one past its last.

    With `size` and `out` exchanged, it gives the outputs whose windows hold an input.
    """
    return output * size // out, ((output + 1) * size + out - 1) // out
