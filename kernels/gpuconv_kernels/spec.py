"""How a kernel is described to the planner and the runtime, without importing Numba.

A kernel has a frozen configuration, which is fixed when it is compiled and is its cache key, and one
argument: a NamedTuple, which may nest others, of what it learns at run time. A field's annotation
gives its machine type:

    Buffer    a 64-bit address
    int       32 bits on a GPU, 64 on a CPU; signed
    Int64     64 bits, signed
    UInt32    32 bits, unsigned
    float     64 bits
    Float32   32 bits
    Table     the 64-bit address of these bytes; only on a CPU
"""

import dataclasses
import pkgutil
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, NamedTuple

Int64 = Annotated[int, "int64"]
UInt32 = Annotated[int, "uint32"]
Float32 = Annotated[float, "float32"]
Table = Annotated[bytes, "table"]


class Buffer(NamedTuple):
    """An address that is known only at launch: an operand or a workspace, plus an offset in bytes."""

    name: str
    offset: int = 0


NULL = Buffer("")


@dataclasses.dataclass(frozen=True)
class Kernel:
    body: ClassVar[str]  # "module:factory"; the factory takes this configuration
    Args: ClassVar[type]

    def build(self) -> Callable[..., Any]:
        """The Python function for Numba to compile."""
        return pkgutil.resolve_name(self.body)(self)


@dataclasses.dataclass(frozen=True)
class CpuKernel(Kernel):
    """Its function is `(args, item, scratch)`: it does one work item, with a thread's scratch memory."""


@dataclasses.dataclass(frozen=True)
class CudaKernel(Kernel):
    """Its function is `(args)`, launched in one-dimensional blocks."""

    tensor_cores: ClassVar[bool] = False

    @property
    def threads(self) -> int:
        return 256

    @property
    def resident_blocks(self) -> int:
        """The blocks that must fit on one multiprocessor, which caps the registers of a thread."""
        return 1
