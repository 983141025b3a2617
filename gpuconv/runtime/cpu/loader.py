"""Finds a CPU kernel's machine code in the cache, or compiles it, and maps it into the process."""

import functools
import hashlib
import importlib.metadata
import os
import threading
from pathlib import Path

import llvmlite
import llvmlite.binding as llvm

from gpuconv.runtime import cache
from gpuconv.runtime.cpu.host import host_processor
from gpuconv_kernels.spec import CpuKernel

_ENTRY = "kernel"

# Neither LLVM nor Numba survives a fork from the middle of another thread's compile.
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)

_entries: dict[CpuKernel, int] = {}


def entry_address(kernel: CpuKernel) -> int:
    """The address of `void kernel(arguments, item, scratch)`, valid until the process ends."""
    with _lock:
        if kernel not in _entries:
            code = cache.cached(cache.kernel_key(kernel, _toolchain()), lambda: _compile(kernel))
            _entries[kernel] = _link(code)
        return _entries[kernel]


def _compile(kernel: CpuKernel) -> bytes:
    from gpuconv.runtime.cpu.compile import object_code  # slow to import, and a cache hit does without

    return object_code(kernel, host_processor(), _ENTRY)


def _link(code: bytes) -> int:
    builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process().export_symbol(_ENTRY)
    library = builder.link(_linker(), os.urandom(8).hex())
    address = library[_ENTRY]
    library.detach()  # never unmapped: a worker may still be running while the interpreter exits
    return address


@functools.cache
def _linker() -> llvm.LLJIT:
    """JITLink keeps a kernel's code and constants together, as the small code model needs."""
    return llvm.create_lljit_compiler(host_processor().machine(), use_jit_link=True)


@functools.cache
def _toolchain() -> str:
    sources = (Path(__file__).with_name(name).read_bytes() for name in ("compile.py", "host.py"))
    compiler = hashlib.sha256(b"".join(sources)).hexdigest()
    versions = f"numba {importlib.metadata.version('numba')} llvmlite {llvmlite.__version__}"
    return f"{versions} {compiler} {host_processor()}"
