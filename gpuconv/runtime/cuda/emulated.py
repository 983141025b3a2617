"""The emulator as a device: a GPU's plans, PTX and argument bytes, run on host memory."""

import functools
from collections.abc import Callable, Iterator, Sequence

from gpuconv import emulator
from gpuconv.planner.plan import Launch, Plan
from gpuconv.planner.targets import EMULATED, CudaTarget
from gpuconv.problem import Problem
from gpuconv.runtime.arguments import ArgumentBlock
from gpuconv.runtime.cuda.compiler import compile_ptx
from gpuconv.runtime.device import Device, Host, Program, lay_out
from gpuconv_kernels.spec import CudaKernel


class EmulatedDevice(Device):
    target: CudaTarget

    def __init__(self, target: CudaTarget) -> None:
        self.target = target

    @property
    def name(self) -> str:
        return f"emulated sm_{self.target.arch}"

    def load(self, problem: Problem, plan: Plan) -> Program:
        def program(addresses: Sequence[int], host: Host) -> None:
            for _, start in self.launches(problem, plan, addresses, host):
                start()

        return program

    def launches(
        self, problem: Problem, plan: Plan, addresses: Sequence[int], host: Host
    ) -> Iterator[tuple[Launch, Callable[..., emulator.Counts]]]:
        """Each launch with a function that runs it, and takes the emulator's `blocks` and `count`."""
        extents, workspace_bytes = lay_out(problem, plan)
        _held, workspace = host.allocate(workspace_bytes)
        addresses = (*addresses, workspace)
        regions = [
            emulator.Region(name, addresses[slot] + offset, nbytes, writable=slot >= len(problem.inputs))
            for name, (slot, offset, nbytes) in extents.items()
        ]
        for launch in plan.launches:
            kernel = launch.kernel
            assert isinstance(kernel, CudaKernel)
            block = ArgumentBlock(kernel, launch.args, extents)
            arguments = bytearray(block.template)
            block.write_addresses(arguments, addresses)
            geometry = launch.grid, kernel.threads, launch.scratch_bytes
            parsed = _parsed(kernel, self.target.arch)
            yield launch, functools.partial(parsed.launch, *geometry, bytes(arguments), regions)

    def time(self, program: Program, addresses: Sequence[int], host: Host) -> float:
        return 0.0  # its time says nothing of a GPU's, so all plans tie and the default stays


@functools.cache
def emulated_device(arch: str) -> EmulatedDevice:
    return EmulatedDevice(EMULATED[arch])


@functools.lru_cache(64)
def _parsed(kernel: CudaKernel, arch: int) -> emulator.Program:
    return emulator.Program(compile_ptx(kernel, arch), arch)
