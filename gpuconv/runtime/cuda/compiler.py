"""Kernel to PTX to machine code, with no need of a driver. A cache hit does not import Numba."""

import dataclasses
import functools
import importlib.metadata
import json
import re
from typing import Any, NamedTuple

from gpuconv.runtime import cache
from gpuconv.runtime.arguments import field_types, is_record
from gpuconv_kernels.spec import Buffer, CudaKernel, Float32, Int64, UInt32


class Binary(NamedTuple):
    cubin: bytes
    entry: str
    registers: int
    spill_bytes: int
    stack_bytes: int
    log: str


def entry_name(kernel: CudaKernel) -> str:
    """Such as `Reduce_float32`: the class, then the values of its configuration."""
    values = " ".join(str(getattr(kernel, field.name)) for field in dataclasses.fields(kernel))
    return "_".join([type(kernel).__name__, *re.findall(r"[A-Za-z0-9]+", re.sub(r"\w+=", "", values))])


def compile_ptx(kernel: CudaKernel, arch: int) -> str:
    return cache.cached(_key(kernel, arch, "ptx"), lambda: _generate(kernel, arch).encode()).decode()


def assemble(kernel: CudaKernel, arch: int) -> Binary:
    header, _, cubin = cache.cached(_key(kernel, arch, "cubin"), lambda: _link(kernel, arch)).partition(b"\n")
    log = json.loads(header)

    def count(pattern: str) -> int:
        return max(map(int, re.findall(pattern, log)))

    used, spilled, stack = r"Used (\d+) registers", r"(\d+) bytes spill stores", r"(\d+) bytes stack frame"
    return Binary(cubin, entry_name(kernel), count(used), count(spilled), count(stack), log)


def _target(arch: int) -> tuple:
    """Hopper's own instructions need the "a" target."""
    return (9, 0, "a") if arch == 90 else divmod(arch, 10)


def _key(kernel: CudaKernel, arch: int, stage: str) -> str:
    return cache.kernel_key(kernel, f"{stage} sm_{arch} {toolchain()}")


@functools.cache
def toolchain() -> str:
    from cuda.bindings import nvjitlink

    return f"numba-cuda {importlib.metadata.version('numba-cuda')} CUDA {nvjitlink.version()}"


def _generate(kernel: CudaKernel, arch: int) -> str:
    from gpuconv_kernels.cuda.integers import INT, LONG, WORD
    from gpuconv_kernels.cuda.toolchain import compile_kernel, types

    leaves = {Buffer: LONG, Int64: LONG, int: INT, UInt32: WORD, float: types.float64, Float32: types.float32}

    def numba_type(annotation: Any) -> Any:
        if is_record(annotation):
            return types.BaseTuple.from_types(list(map(numba_type, field_types(annotation))), annotation)
        return leaves[annotation]

    bounds = (kernel.threads, kernel.resident_blocks)
    return compile_kernel(kernel.build(), numba_type(kernel.Args), entry_name(kernel), bounds, _target(arch))


def _link(kernel: CudaKernel, arch: int) -> bytes:
    """The assembler's log, as a line of JSON, and then the cubin."""
    from cuda.core import Linker, LinkerOptions, ObjectCode

    options = LinkerOptions(arch="sm_" + "".join(map(str, _target(arch))), verbose=True, no_cache=True)
    linker = Linker(ObjectCode.from_ptx(compile_ptx(kernel, arch).encode()), options=options)
    cubin = bytes(linker.link("cubin").code)
    return json.dumps(linker.get_info_log()).encode() + b"\n" + cubin
