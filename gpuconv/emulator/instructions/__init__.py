"""The instruction set. Importing a module of it registers its opcodes."""

import numpy as np

from gpuconv.emulator.decode import Step, decode, reader
from gpuconv.emulator.instructions import (  # noqa: F401
    convert,
    copies,
    floating,
    integer,
    matrix,
    movement,
    synchronize,
    warp,
    wgmma,
)
from gpuconv.emulator.machine import Active, Machine
from gpuconv.emulator.syntax import Instruction, Kernel


class Decoder:
    """Turns one kernel's instructions into steps."""

    def __init__(self, kernel: Kernel, arch: int) -> None:
        self._arch = arch
        self.watched = wgmma.watched_registers(kernel.code)

    def __call__(self, op: Instruction) -> Step:
        step = decode(op, self._arch)
        if self.watched and not op.opcode.startswith("wgmma"):
            step = wgmma.watch(op, step, self.watched)
        return _guarded(op, step) if op.guard else step


def _guarded(op: Instruction, step: Step) -> Step:
    guard = reader(op.guard, "pred")

    def run(m: Machine) -> None:
        outer = m.active
        mask = outer.mask & guard(m)
        count = np.count_nonzero(mask)
        if count == outer.lanes.size:
            step(m)
        elif count:
            m.active = Active(mask, partial=True)
            step(m)
            m.active = outer

    return run
