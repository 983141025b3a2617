"""Benchmarks and kernel inspection. They run from a checkout, whether or not gpuconv is installed."""

import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SOURCES = (str(ROOT), str(ROOT / "kernels"))

sys.path[:0] = [folder for folder in SOURCES if folder not in sys.path]
