"""What the tiled and the general pooling kernels must agree on."""

import functools
from collections.abc import Callable

from gpuconv_kernels.cuda.reals import QUOTIENT, reciprocal
from gpuconv_kernels.cuda.registers import convert
from gpuconv_kernels.cuda.toolchain import Value, device
from gpuconv_kernels.formats import Format
from gpuconv_kernels.window import counted_taps

_counted_taps = device(counted_taps)


@device
def first_tap(start: Value, dilation: Value) -> Value:
    """The first tap inside the image of a window that begins at `start`."""
    return (max(-start, 0) + dilation - 1) // dilation


@device
def counted(windows: Value, axis: Value, output: Value) -> Value:
    """A factor of an average's divisor. It is 1 for the windows beyond the edge that a patch overhangs."""
    return max(_counted_taps(axis, output, windows.count_include_pad != 0), 1)


@functools.cache
def make_share(format: Format) -> Callable:
    quotient = QUOTIENT[format.accumulator]

    @device
    def share(total: Value, windows: Value, uniform: Value, down: Value, across: Value) -> Value:
        """Over the divisor that all windows have if they are `uniform`, and else over `down * across`."""
        if uniform:
            return quotient(total, convert(windows.divisor, format), windows.reciprocal)
        rows, cols = convert(down, format), convert(across, format)
        return quotient(total, rows * cols, reciprocal(down) * reciprocal(across))

    return share
