"""Executes PTX on the CPU, checking every access and counting what a profiler would."""

from gpuconv.emulator.counts import Counts
from gpuconv.emulator.errors import EmulationError
from gpuconv.emulator.memory import Region
from gpuconv.emulator.program import Program

__all__ = ["Counts", "EmulationError", "Program", "Region"]
