"""Max and average pooling, and their gradients."""

from collections.abc import Sequence
from typing import Any

from gpuconv.arrays.locate import adopt_beside, gather
from gpuconv.arrays.place import Array, Place
from gpuconv.describe.arguments import Padding, Pair, expect_shape
from gpuconv.describe.pool import PoolCall, describe_adaptive_pool, describe_avg_pool, describe_max_pool
from gpuconv.dispatch import result, run
from gpuconv_kernels.formats import INT64


def max_pool2d(
    x: Array,
    kernel_size: Pair,
    stride: Pair | None = None,
    padding: Padding = 0,
    dilation: Pair = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    strict: bool = False,
    out: Array | None = None,
) -> Any:
    """The largest value of each window of x (N, C, H, W), or NaN if it holds one.

    `stride` defaults to `kernel_size`. With `return_indices` the result is (y, indices): int64 offsets
    into the H * W plane, the first among ties.
    """
    place, format, (x, out) = gather(("x", "out"), x, out)
    index_format = INT64 if return_indices else None
    call = describe_max_pool(
        format, x.shape, kernel_size, stride, padding, dilation, ceil_mode, index_format, strict
    )
    return run_forward(place, call, x, out)


def max_pool2d_backward(
    dy: Array,
    x: Array | Sequence[int],
    kernel_size: Pair,
    stride: Pair | None = None,
    padding: Padding = 0,
    dilation: Pair = 1,
    ceil_mode: bool = False,
    *,
    indices: Array | None = None,
    out: Array | None = None,
) -> Array:
    """The gradient of `max_pool2d`. With the forward call's `indices`, x may be just its shape."""
    only_shape = isinstance(x, tuple | list)
    if only_shape and indices is None:
        raise TypeError(
            f"x is the shape {x!r} and indices is None; pass the array x, or the forward call's indices"
        )
    if only_shape:
        place, format, (dy, out) = gather(("dy", "out"), dy, out)
        x_shape, array = x, None
    else:
        place, format, (dy, array, out) = gather(("dy", "x", "out"), dy, x, out, required=2)
        x_shape = array.shape
    index_format = None if indices is None else INT64
    call = describe_max_pool(format, x_shape, kernel_size, stride, padding, dilation, ceil_mode, index_format)
    if indices is None:
        return run_backward(place, call, dy, array, out)
    indices = adopt_beside(place, "dy", "indices", indices)
    if place.formats.get(indices.dtype) != INT64:
        raise TypeError(f"indices is {indices.dtype}; it must be int64, as max_pool2d returns it")
    expect_shape("indices", indices.shape, call.y_shape)
    return run_backward(place, call, dy, indices, out, unread=array)


def avg_pool2d(
    x: Array,
    kernel_size: Pair,
    stride: Pair | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    *,
    strict: bool = False,
    out: Array | None = None,
) -> Array:
    """The mean of each window of x (N, C, H, W). `stride` defaults to `kernel_size`."""
    place, format, (x, out) = gather(("x", "out"), x, out)
    call = describe_avg_pool(
        format, x.shape, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override, strict
    )
    return run_forward(place, call, x, out)


def avg_pool2d_backward(
    dy: Array,
    input_shape: Sequence[int],
    kernel_size: Pair,
    stride: Pair | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    *,
    out: Array | None = None,
) -> Array:
    """The gradient of `avg_pool2d` with respect to an x of `input_shape`."""
    place, format, (dy, out) = gather(("dy", "out"), dy, out)
    call = describe_avg_pool(
        format, input_shape, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override
    )
    return run_backward(place, call, dy, None, out)


def adaptive_avg_pool2d(
    x: Array, output_size: int | Sequence[int | None], *, out: Array | None = None
) -> Array:
    """Averages x (N, C, H, W) over windows that give `output_size`, in which None keeps a size."""
    place, format, (x, out) = gather(("x", "out"), x, out)
    return run_forward(place, describe_adaptive_pool(format, x.shape, output_size), x, out)


def adaptive_avg_pool2d_backward(dy: Array, input_shape: Sequence[int], *, out: Array | None = None) -> Array:
    """The gradient of `adaptive_avg_pool2d` with respect to an x of `input_shape`."""
    place, format, (dy, out) = gather(("dy", "out"), dy, out)
    return run_backward(place, describe_adaptive_pool(format, input_shape, dy.shape[-2:]), dy, None, out)


def run_forward(place: Place, call: PoolCall, x: Array, out: Array | None = None) -> Any:
    """y, or (y, indices) if the call records them."""
    problem = call.forward
    y = result(place, call.y_shape, problem.format, out, (x,))
    outputs = (y, place.empty(call.y_shape, problem.indices)) if problem.indices else (y,)
    run(place, problem, (x,), outputs)
    return outputs if problem.indices else y


def run_backward(
    place: Place,
    call: PoolCall,
    dy: Array,
    choices: Array | None,
    out: Array | None = None,
    unread: Array = None,
) -> Array:
    """`choices` is x or the indices of max pooling; `unread` is an input that `out` must spare too."""
    expect_shape("dy", dy.shape, call.y_shape)
    dx = result(place, call.x_shape, call.backward.format, out, (dy, choices, unread))
    run(place, call.backward, (dy, choices), (dx,))
    return dx
