"""A kernel that does nothing but multiply-adds, to measure how many a CPU can do."""

import dataclasses
from typing import NamedTuple

from gpuconv_kernels.formats import Format
from gpuconv_kernels.spec import Buffer, CpuKernel


class PeakArgs(NamedTuple):
    starts: Buffer  # a vector for each chain
    ends: Buffer  # the same, for each item
    steps: int


@dataclasses.dataclass(frozen=True)
class Peak(CpuKernel):
    body = "gpuconv_kernels.cpu.peak:make_peak"
    Args = PeakArgs

    format: Format
    lanes: int
    chains: int  # independent sums, which hide the latency
