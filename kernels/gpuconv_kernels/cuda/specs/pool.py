"""Pooling kernels. Those that take any geometry at run time give each thread one cell of the result."""

import dataclasses
from typing import Literal, NamedTuple

from gpuconv_kernels.cuda.specs.elementwise import Cells
from gpuconv_kernels.formats import Format
from gpuconv_kernels.spec import Buffer, CudaKernel
from gpuconv_kernels.window import Axis


class Windows(NamedTuple):
    rows: Axis
    cols: Axis
    count_include_pad: int
    divisor: int  # replaces the count of cells, unless 0


class GeneralPoolArgs(NamedTuple):
    source: Buffer  # x, or dy
    result: Buffer  # y, which may be NULL when only the indices are wanted, or dx
    indices: Buffer
    cells: Cells
    windows: Windows


@dataclasses.dataclass(frozen=True)
class Pooling(CudaKernel):
    format: Format
    kind: Literal["max", "avg", "adaptive"]
    backward: bool
    indices: Format | None  # INT64 holds offsets into the plane, and any other format taps


@dataclasses.dataclass(frozen=True)
class GeneralPool(Pooling):
    body = "gpuconv_kernels.cuda.pool_general:general_pool"
    Args = GeneralPoolArgs

    @property
    def resident_blocks(self) -> int:
        return 4
