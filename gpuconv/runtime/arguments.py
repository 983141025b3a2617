"""Packs a kernel's argument record as a C struct of its leaves, in order and naturally aligned."""

import functools
import struct
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, get_type_hints

import numpy as np

from gpuconv.runtime.device import Extent
from gpuconv_kernels.spec import NULL, Buffer, CudaKernel, Float32, Int64, Kernel, Table, UInt32

_CODES: dict[Any, str] = {Buffer: "Q", Table: "Q", Int64: "q", UInt32: "I", float: "d", Float32: "f"}
_write_address = struct.Struct("Q").pack_into


@functools.cache
def field_types(record: type) -> tuple[Any, ...]:
    return tuple(get_type_hints(record, include_extras=True).values())


def is_record(annotation: Any) -> bool:
    return annotation is not Buffer and hasattr(annotation, "_fields")


def _leaves(annotation: Any, value: Any) -> Iterator[tuple[Any, Any]]:
    if is_record(annotation):
        for inner, item in zip(field_types(annotation), value, strict=True):
            yield from _leaves(inner, item)
    else:
        yield annotation, value


class ArgumentBlock:
    """The bytes of one launch's arguments, complete but for the addresses."""

    def __init__(self, kernel: Kernel, args: tuple, extents: Mapping[str, Extent]) -> None:
        codes = _CODES | {int: "i" if isinstance(kernel, CudaKernel) else "q"}
        template = bytearray()
        self.positions: list[int] = []  # of every leaf
        self.addresses: list[tuple[int, int, int]] = []  # position in the block, slot, offset
        for annotation, value in _leaves(kernel.Args, args):
            code = codes[annotation]
            template += bytes(-len(template) % struct.calcsize(code))
            self.positions.append(len(template))
            if annotation is Buffer:
                if value != NULL:
                    extent = extents[value.name]
                    self.addresses.append((len(template), extent.slot, extent.offset + value.offset))
                value = 0
            elif annotation is Table:
                value = np.frombuffer(value, np.uint8).ctypes.data
            template += struct.pack(code, value)
        self.template = bytes(template)

    def write_addresses(self, block: Any, addresses: Sequence[int]) -> None:
        """Completes a writable copy of the template."""
        for position, slot, offset in self.addresses:
            _write_address(block, position, addresses[slot] + offset)
