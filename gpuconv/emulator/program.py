"""A parsed kernel, and launches of it."""

import math
import re
from collections.abc import Sequence

import numpy as np

from gpuconv.emulator.counts import Counts
from gpuconv.emulator.errors import EmulationError
from gpuconv.emulator.flow import assign_slots, basic_blocks
from gpuconv.emulator.instructions import Decoder
from gpuconv.emulator.machine import Launch, Machine
from gpuconv.emulator.memory import Region
from gpuconv.emulator.scheduler import Code, Scheduler
from gpuconv.emulator.syntax import SHARED_START, Kernel, parse

# From the table of compute capabilities in the CUDA programming guide.
MAX_SHARED_KIB = {75: 64, 80: 163, 86: 99, 89: 99, 90: 227, 100: 227, 120: 99}
MAX_GRID = (2**31 - 1, 65535, 65535)
MAX_THREADS = 1024

# Enough lanes to hide the interpreter's cost per instruction, and few enough to stay in the host's cache.
_BATCH_LANES = 8192
_BATCH_SHADOW_BYTES = 64 << 20

_NARROW_ACCESS = re.compile(r"(?:ld|st)\.(?!.*(?:global|param|local|const)).*?(?:\.v(\d))?\.[a-z]+(8|16)$")


class Program:
    """The one kernel of a PTX module, ready to run as on architecture `arch` (80 for sm_80)."""

    def __init__(self, ptx: str, arch: int) -> None:
        if arch not in MAX_SHARED_KIB:
            raise ValueError(f"arch must be one of {sorted(MAX_SHARED_KIB)}, not {arch!r}")
        self.arch = arch
        self._kernel = parse(ptx)
        self.name = self._kernel.name
        target = re.search(r"^\s*\.target\s+sm_(\d+)(a?)", ptx, re.MULTILINE)
        if target and (int(target[1]) > arch or (target[2] and int(target[1]) != arch)):
            raise EmulationError(f"{self.name}: PTX for sm_{target[1]}{target[2]} does not load on sm_{arch}")
        blocks, decoder = basic_blocks(self._kernel), Decoder(self._kernel, arch)
        self._slot_bits = assign_slots(blocks, decoder.watched)
        self._code = Code(blocks, decoder)
        opcodes = {op.opcode for op in self._kernel.code}
        narrow = [int(m[1] or 1) * int(m[2]) // 8 for m in map(_NARROW_ACCESS.match, opcodes) if m]
        self._cell_bytes = min([4, *narrow])
        self._uses_mbarriers = any("mbarrier" in opcode for opcode in opcodes)

    def launch(
        self,
        grid: tuple[int, int, int],
        threads: int,
        shared_bytes: int,
        arguments: bytes,
        regions: Sequence[Region],
        *,
        blocks: Sequence[int] | None = None,
        count: bool = False,
    ) -> Counts:
        """Runs the grid, or only the `blocks` with these linear numbers (x varies fastest).

        `arguments` is the parameter buffer, and `regions` is all the global memory that the kernel may touch.
        Sectors and wavefronts are counted only with `count`.
        """
        kernel = self._kernel
        if problem := _launch_problem(kernel, self.arch, grid, threads, shared_bytes, len(arguments)):
            raise EmulationError(f"{self.name}: {problem}")
        if blocks is None:
            blocks = range(math.prod(grid))
        elif not all(0 <= block < math.prod(grid) for block in blocks):
            raise ValueError(f"blocks must lie within the grid of {math.prod(grid)}")
        if kernel.constants:
            constants = np.frombuffer(kernel.constants, np.uint8)
            regions = [
                *regions,
                Region("the module's constants", constants.ctypes.data, constants.size, False),
            ]
        launch = Launch(
            kernel,
            grid,
            threads,
            shared_bytes,
            np.frombuffer(arguments, np.uint8).copy(),
            regions,
            count,
            self._slot_bits,
            self._cell_bytes,
            self._uses_mbarriers,
        )
        shadow_bytes = launch.shared_end // self._cell_bytes * (8 + 4 * launch.warps)
        batch = max(1, min(_BATCH_LANES // (32 * launch.warps), _BATCH_SHADOW_BYTES // shadow_bytes))
        counts = Counts()
        with np.errstate(all="ignore"):
            for start in range(0, len(blocks), batch):
                machine = Machine(launch, np.array(blocks[start : start + batch], np.int64))
                Scheduler(self._code, machine).run()
                counts += machine.totals()
        return counts


def _launch_problem(
    kernel: Kernel,
    arch: int,
    grid: tuple[int, int, int],
    threads: int,
    shared_bytes: int,
    argument_bytes: int,
) -> str | None:
    if not all(1 <= size <= limit for size, limit in zip(grid, MAX_GRID, strict=True)):
        return f"the grid {grid} is outside the limits of (1, 1, 1) to {MAX_GRID}"
    most = min(MAX_THREADS, kernel.max_threads or MAX_THREADS)
    if not 1 <= threads <= most:
        return f"{threads} threads in a block is outside the limits of 1 to {most}"
    if kernel.required_threads not in (None, threads):
        return f"the kernel requires {kernel.required_threads} threads in a block, not {threads}"
    shared = kernel.ends["shared"] - SHARED_START + shared_bytes
    if shared_bytes < 0 or shared > MAX_SHARED_KIB[arch] * 1024:
        return f"{shared} bytes of shared memory is outside sm_{arch}'s limit of {MAX_SHARED_KIB[arch]} KiB"
    if argument_bytes != kernel.ends["param"]:
        return f"the kernel takes {kernel.ends['param']} bytes of arguments, not {argument_bytes}"
    return None
