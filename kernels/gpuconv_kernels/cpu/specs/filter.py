"""Image filters."""

import dataclasses
from typing import NamedTuple

from gpuconv_kernels.formats import Format
from gpuconv_kernels.images import Side, Steps
from gpuconv_kernels.spec import Buffer, CpuKernel, Table

TILE = 8  # the vectors that are summed at once
LONGEST_SWEEP = 5


class Pass(NamedTuple):
    """Sweeps from some lines of scratch memory into others. Places are in elements from the first line."""

    result: int
    halo: int  # the elements that it computes past a panel's own
    first: int  # of its sweeps
    last: int


class FilterArgs(NamedTuple):
    x: Buffer
    y: Buffer
    weights: Buffer
    x_steps: Steps
    y_steps: Steps
    rows: Side
    cols: Side
    cval: float
    inner: int
    channels: int
    bundle: int  # the channels of an item
    bundles: int
    band: int  # its rows
    bands: int
    panel: int  # its columns
    panels: int
    strip: int  # the rows that are filtered at once: TILE, or 1 with the tile lying along the row
    pitch: int
    lines: int  # in bytes from the start of scratch memory: the staged rows, then each pass's results
    cells: int  # in all the lines; the weights follow, as a vector each
    weight_count: int
    sources: int  # likewise: for each staged column, the column that it shows
    pass_count: int
    passes: Table
    sweeps: Table  # a first input, a first weight and a count of taps, which run down the lines


@dataclasses.dataclass(frozen=True)
class ImageFilter(CpuKernel):
    body = "gpuconv_kernels.cpu.filter:make_filter"
    Args = FilterArgs

    source: Format
    result: Format
    sums: Format
    lanes: int
