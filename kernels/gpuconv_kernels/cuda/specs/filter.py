"""Image filters."""

import dataclasses
from typing import NamedTuple

from gpuconv_kernels.cuda.specs.divisor import Divisor
from gpuconv_kernels.formats import Format
from gpuconv_kernels.images import Side, Steps
from gpuconv_kernels.spec import Buffer, CudaKernel, Float32

THREADS = 512
STRIP = 8  # the results of a thread


class FilterArgs(NamedTuple):
    x: Buffer
    y: Buffer
    weights: Buffer
    x_steps: Steps
    y_steps: Steps
    rows: Side
    cols: Side
    cval: float
    single_cval: Float32
    terms: int
    keeps_zeros: int
    inner: Divisor
    channels: int
    bundle: Divisor  # the channels of a tile
    bundles: Divisor
    band: int  # its rows: whole strips, or one row along which the strips lie
    bands: Divisor
    panel: int  # its columns
    panels: Divisor
    lanes: Divisor  # the threads side by side
    part_rows: int  # the taps that are staged for at once
    part_cols: int
    width: Divisor  # the elements of a staged line


@dataclasses.dataclass(frozen=True)
class ImageFilter(CudaKernel):
    body = "gpuconv_kernels.cuda.filter:image_filter"
    Args = FilterArgs

    source: Format
    result: Format
    sums: Format
    pitch: int  # of the lines in shared memory, which makes their offsets constants; 0 for their width

    @property
    def threads(self) -> int:
        return THREADS

    @property
    def resident_blocks(self) -> int:
        return 8 // self.sums.itemsize
