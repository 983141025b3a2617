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
FIXED_PITCH = 192  # a full tile's line, and a halo of half as much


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

    def lines(R: int) -> int:
        return band + R - 1 + band * bool(problem.terms)

    def cells(R: int, S: int) -> int:
        return lines(R) * (panel + S - 1) * bundle

    R, S = rows.taps, cols.taps
    while cells(R, S) > room:
        R, S = min((ceil_div(R, 2), S), (R, ceil_div(S, 2)), key=lambda part: cells(*part))
    width = (panel + S - 1) * bundle
    fits = band > 1 and FIXED_PITCH // 2 < width <= FIXED_PITCH and lines(R) * FIXED_PITCH <= room
    pitch = FIXED_PITCH if fits else 0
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
        divisor(lanes), R, S, divisor(width),
    )  # fmt: skip
    grid = problem.outer * problem.inner * bundles * bands * panels, 1, 1
    kernel = ImageFilter(problem.source, problem.result, problem.sums, pitch)
    launch = Launch(kernel, args, grid, lines(R) * (pitch or width) * problem.sums.itemsize)
    reason = f"tiles of {band} x {panel} pixels in shared memory, for {R} x {S} taps at a time"
    yield streaming_plan(
        f"{'separable' if problem.terms else 'dense'} filter", reason, problem, target, [launch]
    )
