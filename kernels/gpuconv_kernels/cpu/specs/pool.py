"""Pooling and its gradients. The N * C planes are the groups of one sample."""

import dataclasses
from typing import NamedTuple

from gpuconv_kernels.cpu.specs.rectangles import Cover
from gpuconv_kernels.cpu.specs.sheets import Tiling
from gpuconv_kernels.formats import Format
from gpuconv_kernels.spec import Buffer, CpuKernel
from gpuconv_kernels.window import Axis

POOL_TILE = 4  # vectors
SHORT_WINDOW = 64  # vectors; such windows are averaged in as many planes at once as there are lanes


class Windows(NamedTuple):
    rows: Axis
    cols: Axis
    adaptive: int
    include_padding: int
    divisor: int  # 0 where it differs between windows


class TiledPoolArgs(NamedTuple):
    """An item is a block. A sweep is one tap, and its code is what an index of that tap would hold."""

    source: Buffer
    result: Buffer
    indices: Buffer
    index_address: int  # of their sheet, which is laid out like y's
    backward: int
    windows: Windows
    tiling: Tiling


class WindowPoolArgs(NamedTuple):
    source: Buffer
    result: Buffer
    indices: Buffer
    windows: Windows
    cover: Cover  # of the result


@dataclasses.dataclass(frozen=True)
class PoolKernel(CpuKernel):
    format: Format
    lanes: int
    indices: Format | None = None


class TiledAverage(PoolKernel):
    """Either direction."""

    body = "gpuconv_kernels.cpu.pool_tiles:make_average"
    Args = TiledPoolArgs


class TiledMaximum(PoolKernel):
    body = "gpuconv_kernels.cpu.pool_tiles:make_maximum"
    Args = TiledPoolArgs


class WindowAverage(PoolKernel):
    body = "gpuconv_kernels.cpu.pool_windows:make_average"
    Args = WindowPoolArgs


class WindowAverageGradient(PoolKernel):
    body = "gpuconv_kernels.cpu.pool_windows:make_average_gradient"
    Args = WindowPoolArgs


class WindowMaximum(PoolKernel):
    body = "gpuconv_kernels.cpu.pool_windows:make_maximum"
    Args = WindowPoolArgs


class WindowMaximumGradient(PoolKernel):
    body = "gpuconv_kernels.cpu.pool_scatter:make_maximum_gradient"
    Args = WindowPoolArgs
