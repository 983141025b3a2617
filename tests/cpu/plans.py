"""Runs every plan of a CPU schedule at a chosen vector width, on arrays that end at an unreadable page."""

import ctypes
import math
import mmap

import numpy as np
import pytest

from gpuconv.arrays.dtypes import DTYPES
from gpuconv.arrays.host import NUMPY
from gpuconv.planner.targets import CpuTarget
from gpuconv.runtime.cpu.device import CpuDevice
from gpuconv_kernels.formats import BFLOAT16, FLOAT16, FLOAT32, FLOAT64

TARGETS = {
    16: CpuTarget(16, 32, 4 << 10, 64 << 10, 3),  # caches so small that most planes take several blocks
    32: CpuTarget(32, 16, 32 << 10, 512 << 10, 3),
    64: CpuTarget(64, 32, 48 << 10, 1 << 20, 3),
}
# Every width in float32, and every other format at one width.
VARIANTS = [(FLOAT32, 16), (FLOAT32, 32), (FLOAT32, 64), (FLOAT64, 32), (FLOAT16, 64), (BFLOAT16, 16)]


def variant_cases(cases):
    """Every case with the narrowest and the widest vectors, and a few in other variants: compiles add up."""
    counts = {(FLOAT32, 16): None, (FLOAT32, 64): None, (FLOAT32, 32): 2, (FLOAT64, 32): 1, (FLOAT16, 64): 1}
    return [
        pytest.param(format, width, case, id=f"{format}-{width}-{case}")
        for (format, width), count in counts.items()
        for case in cases[:count]
    ]


_protect = ctypes.CDLL(None).mprotect
_protect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def guarded(shape, dtype, at_end):
    """An array of set bits that touches one of the two guard pages around it."""
    page, nbytes = mmap.PAGESIZE, math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.frombuffer(mmap.mmap(-1, nbytes + -nbytes % page + 2 * page), np.uint8)
    memory[:] = 0xFF
    for guard in memory[:page], memory[-page:]:
        assert _protect(guard.ctypes.data, page, 0) == 0
    start = len(memory) - page - nbytes if at_end else page
    return memory[start : start + nbytes].view(dtype).reshape(shape)


def run(problem, plan, target, inputs, at_end=True):
    operands = problem.inputs + problem.outputs
    arrays = [guarded(operand.shape, DTYPES[operand.format], at_end) for operand in operands]
    for array, values in zip(arrays[: len(problem.inputs)], inputs, strict=True):
        array[...] = values
    CpuDevice(target).load(problem, plan)([array.ctypes.data for array in arrays], NUMPY)
    return [array.copy() for array in arrays[len(inputs) :]]


def results(schedule, problem, target, *inputs):
    """The outputs of each of a schedule's plans, with the arrays against either guard."""
    plans = list(schedule(problem, target))
    assert plans
    return [run(problem, plan, target, inputs, at_end) for plan in plans for at_end in (False, True)]
