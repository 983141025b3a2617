"""Asks the NVIDIA driver for its CUDA version with the standard library alone.

It must work before any CUDA package is installed, since its answer says which to install.
"""

import ctypes
import os


def driver_cuda_major() -> int | None:
    """The newest major CUDA version that the driver supports; None without a driver."""
    try:
        library = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return None
    version = ctypes.c_int()
    library.cuDriverGetVersion(ctypes.byref(version))
    return version.value // 1000 or None


def matching_extra() -> str:
    """The extra of gpuconv that suits the driver; empty if there is none."""
    major = driver_cuda_major() or 0
    return f"cuda{min(major, 13)}" if major >= 12 else ""


if __name__ == "__main__":
    print(matching_extra())
