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
