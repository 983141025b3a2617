"""Fills the kernel cache for a list of cases, in parallel."""

import multiprocessing
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import TypeVar

from tqdm import tqdm

from bench.cases import Case
from gpuconv.planner.choose import default_plan
from gpuconv.planner.targets import CudaTarget, Target
from gpuconv.runtime.cpu.loader import entry_address
from gpuconv.runtime.cuda.compiler import assemble
from gpuconv_kernels.spec import CpuKernel, CudaKernel, Kernel

Item = TypeVar("Item")
Result = TypeVar("Result")


def in_parallel(function: Callable[[Item], Result], items: Iterable[Item], jobs: int) -> Iterator[Result]:
    """In fresh processes, since a CUDA context does not survive a fork."""
    if jobs == 1:
        yield from map(function, items)
        return
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
        yield from pool.map(function, items)


def precompile(cases: Sequence[Case], target: Target, jobs: int) -> list[str]:
    """Returns what failed. Those cases fail again, alone, when they run."""
    planned = list(in_parallel(partial(_kernels, target), cases, jobs))
    kernels = dict.fromkeys(kernel for found, _ in planned for kernel in found)
    outcomes = in_parallel(partial(_compile, target), kernels, jobs)
    compiled = tqdm(outcomes, "compiling", len(kernels), leave=False, disable=None)
    return [failure for failure in (*(failure for _, failure in planned), *compiled) if failure]


def _kernels(target: Target, case: Case) -> tuple[list[Kernel], str]:
    try:
        return [launch.kernel for launch in default_plan(case.problem, target).launches], ""
    except Exception as error:
        return [], f"{case}: {error!r}"


def _compile(target: Target, kernel: Kernel) -> str:
    try:
        if isinstance(target, CudaTarget):
            assert isinstance(kernel, CudaKernel)
            assemble(kernel, target.arch)
        else:
            assert isinstance(kernel, CpuKernel)
            entry_address(kernel)
    except Exception as error:
        return f"{kernel}: {error!r}"
    return ""
