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
def row_divisor(windows: Value, p: Value) -> Value:
    """An average's divisor is this times `col_divisor`."""
    counted = _counted_taps(windows.rows, p, windows.count_include_pad != 0)
    return select(windows.divisor != 0, windows.divisor, counted)


@device
def col_divisor(windows: Value, q: Value) -> Value:
    return select(windows.divisor != 0, 1, _counted_taps(windows.cols, q, windows.count_include_pad != 0))
