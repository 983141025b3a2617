"""What the tiled and the general pooling kernels must agree on."""

from gpuconv_kernels.cuda.registers import select
from gpuconv_kernels.cuda.toolchain import Value, device
from gpuconv_kernels.window import counted_taps

_counted_taps = device(counted_taps)


@device
def first_tap(start: Value, dilation: Value) -> Value:
    """The first tap inside the image of a window that begins at `start`."""
    return (max(-start, 0) + dilation - 1) // dilation


@device
def _counted(windows: Value, axis: Value, output: Value) -> Value:
    """At least 1, also for the windows beyond the edge that a patch overhangs."""
    return max(_counted_taps(axis, output, windows.count_include_pad != 0), 1)


@device
def row_divisor(windows: Value, p: Value) -> Value:
    """An average's divisor is this times `col_divisor`."""
    counted = _counted(windows, windows.rows, p)
    return select(windows.divisor != 0, windows.divisor, counted)


@device
def col_divisor(windows: Value, q: Value) -> Value:
    return select(windows.divisor != 0, 1, _counted(windows, windows.cols, q))
