"""Benchmarks and kernel inspection. They run from a checkout, whether or not gpuconv is installed."""

import os
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SOURCES = (str(ROOT), str(ROOT / "kernels"))

sys.path[:0] = [folder for folder in SOURCES if folder not in sys.path]


def source_environment(**variables: str) -> dict[str, str]:
    """For a process that must find this checkout's packages."""
    path = os.pathsep.join(filter(None, (*SOURCES, os.environ.get("PYTHONPATH"))))
    return os.environ | {"PYTHONPATH": path} | variables
