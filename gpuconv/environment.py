"""The hardware and versions behind a result."""

import importlib
import importlib.metadata
import platform

from gpuconv.arrays.host import host_device
from gpuconv.devices import gpu_obstacle
from gpuconv.runtime import cache
from gpuconv.runtime.cuda.probe import driver_cuda_major

VERSION = "0.1.0"
_PACKAGES = ("numpy", "numba", "numba-cuda", "cupy", "cupy-cuda12x", "cupy-cuda13x", "torch")


def environment() -> dict[str, str]:
    installed = {name: next(iter(importlib.metadata.distributions(name=name)), None) for name in _PACKAGES}
    return {
        "gpuconv": VERSION,
        "python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        "packages": ", ".join(f"{name} {found.version}" for name, found in installed.items() if found),
        "cpu": host_device().name,
        "gpu": f"not usable: {gpu_obstacle()}" if gpu_obstacle() else _gpus(),
        "cache": str(cache.directory()),
    }


def _gpus() -> str:
    runtime = importlib.import_module("cupy").cuda.runtime
    found = (runtime.getDeviceProperties(ordinal) for ordinal in range(runtime.getDeviceCount()))
    names = (f"{gpu['name'].decode()} (sm_{gpu['major']}{gpu['minor']})" for gpu in found)
    return f"{', '.join(names)}; driver for CUDA {driver_cuda_major()}"
