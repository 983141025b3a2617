"""Image filters with the arguments and border modes of `scipy.ndimage`, over one or two axes.

Above two dimensions, `axes` says which to filter. Integer images give float32 results, or float64 from 32
bits up. `output` is a type or an array, which may be the input; integers round and saturate.
"""

from collections.abc import Sequence
from typing import Any

from gpuconv.arrays.place import Array
from gpuconv.filters import arguments
from gpuconv.filters.job import ROUNDING, Job

Ints = int | Sequence[int]
Floats = float | Sequence[float]
Modes = str | Sequence[str]

__all__ = [
    "convolve", "correlate", "correlate1d", "gaussian_filter", "gaussian_laplace", "laplace", "sobel",
    "uniform_filter",
]  # fmt: skip


def correlate(
    input: Array,
    weights: Array,
    output: Any = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    origin: Ints = 0,
    *,
    axes: Ints | None = None,
) -> Array:
    """The sum of each pixel's neighbours times `weights`, which has a dimension for each filtered axis.

    Weights in host memory that are a column times a row run as a separable filter.
    """
    return _correlate(Job(input, output), weights, mode, cval, origin, axes, False)


def convolve(
    input: Array,
    weights: Array,
    output: Any = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    origin: Ints = 0,
    *,
    axes: Ints | None = None,
) -> Array:
    """`correlate` with the weights mirrored."""
    return _correlate(Job(input, output), weights, mode, cval, origin, axes, True)


def correlate1d(
    input: Array,
    weights: Array,
    axis: int | None = None,
    output: Any = None,
    mode: str = "reflect",
    cval: float = 0.0,
    origin: int = 0,
) -> Array:
    """`correlate` along one axis: by default the last, but above two dimensions it must be named."""
    job = Job(input, output)
    if axis is None and job.ndim > 2:
        raise ValueError(
            f"input has {job.ndim} dimensions, so say which to filter: along a row, that is axis=-1 for "
            "channels first, as in (C, H, W), or axis=-2 for channels last, as in (H, W, C)"
        )
    along = -1 if axis is None else axis
    return job.run(arguments.correlation_1d(job.ndim, *job.take_weights(weights), along, mode, cval, origin))


def uniform_filter(
    input: Array,
    size: Ints = 3,
    output: Any = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    origin: Ints = 0,
    *,
    axes: Ints | None = None,
) -> Array:
    """The mean of a box around each pixel. A NaN spoils only the boxes that hold it."""
    job = Job(input, output)
    return job.run(arguments.uniform(job.ndim, size, mode, cval, origin, axes))


def gaussian_filter(
    input: Array,
    sigma: Floats,
    order: Ints = 0,
    output: Any = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    truncate: float = 4.0,
    *,
    radius: Ints | None = None,
    axes: Ints | None = None,
) -> Array:
    """A Gaussian blur, or its derivative of some `order`, out to `radius` pixels or `truncate` sigmas."""
    job = Job(input, output)
    return job.run(arguments.blur(job.ndim, sigma, order, mode, cval, truncate, radius, axes))


def laplace(
    input: Array, output: Any = None, mode: Modes = "reflect", cval: float = 0.0, *, axes: Ints | None = None
) -> Array:
    """The sum of the second differences, [1, -2, 1], along the axes."""
    job = Job(input, output)
    return job.run(arguments.laplacian(job.ndim, mode, cval, axes))


def gaussian_laplace(
    input: Array,
    sigma: Floats,
    output: Any = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    *,
    axes: Ints | None = None,
    truncate: float = 4.0,
    radius: Ints | None = None,
) -> Array:
    """The sum of the second derivatives of a Gaussian blur along the axes."""
    job = Job(input, output)
    return job.run(arguments.blurred_laplacian(job.ndim, sigma, mode, cval, truncate, radius, axes))


def sobel(
    input: Array,
    axis: int = -1,
    output: Any = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    *,
    axes: Ints | None = None,
) -> Array:
    """The difference [-1, 0, 1] along `axis`, smoothed by [1, 2, 1] along the other of `axes`."""
    job = Job(input, output)
    return job.run(arguments.edges(job.ndim, axis, mode, cval, axes))


def _correlate(job: Job, weights: Array, *settings: Any) -> Array:
    return job.run(arguments.correlation(job.ndim, *job.take_weights(weights), ROUNDING[job.sums], *settings))
