"""The schedule for image filters."""

from collections.abc import Iterator

import numpy as np

from gpuconv.planner.cuda.rates import streaming_plan
from gpuconv.planner.plan import Launch, Plan, ceil_div
from gpuconv.planner.targets import CudaTarget
from gpuconv.problem import Filter
from gpuconv_kernels.cuda.specs.divisor import divisor
from gpuconv_kernels.cuda.specs.filter import STRIP, THREADS, FilterArgs, ImageFilter
from gpuconv_kernels.spec import Buffer

MOST_BUNDLED = 16
STRIPS = 4  # in a tile of a large image
SHARED_BYTES = 96 << 10


def image_filter(problem: Filter, target: CudaTarget) -> Iterator[Plan]:
    rows, cols, bundle = problem.rows, problem.cols, min(problem.channels, MOST_BUNDLED)
    room = min(SHARED_BYTES, target.shared_bytes) // problem.sums.itemsize
    if rows.taps == 1 and rows.size < STRIP // 2:
        band, lanes = 1, min(THREADS // bundle, ceil_div(cols.size, STRIP)) * bundle
        panel = STRIP * lanes // bundle
    else:
        strips = min(STRIPS, ceil_div(rows.size, STRIP))
        widest = min(THREADS // strips, room // (4 * STRIP * strips))
        band, panel = STRIP * strips, min(cols.size, widest // bundle)
        lanes = panel * bundle

    def cells(R: int, S: int) -> int:
        return (band + R - 1 + band * bool(problem.terms)) * (panel + S - 1) * bundle

    R, S = rows.taps, cols.taps
    while cells(R, S) > room:
        R, S = min((ceil_div(R, 2), S), (R, ceil_div(S, 2)), key=lambda part: cells(*part))
    bundles, bands, panels = (
        ceil_div(problem.channels, bundle),
        ceil_div(rows.size, band),
        ceil_div(cols.size, panel),
    )
    with np.errstate(over="ignore"):
        single_cval = float(np.float32(problem.cval))
    args = FilterArgs(
        Buffer("x"), Buffer("y"), Buffer("weights"), problem.x_steps, problem.y_steps, rows, cols,
        problem.cval, single_cval, problem.terms, problem.zeros is None, divisor(problem.inner),
        problem.channels, divisor(bundle), divisor(bundles), band, divisor(bands), panel, divisor(panels),
        divisor(lanes), R, S, divisor((panel + S - 1) * bundle),
    )  # fmt: skip
    grid = problem.outer * problem.inner * bundles * bands * panels, 1, 1
    kernel = ImageFilter(problem.source, problem.result, problem.sums)
    launch = Launch(kernel, args, grid, cells(R, S) * problem.sums.itemsize)
    reason = f"tiles of {band} x {panel} pixels in shared memory, for {R} x {S} taps at a time"
    yield streaming_plan(
        f"{'separable' if problem.terms else 'dense'} filter", reason, problem, target, [launch]
    )
