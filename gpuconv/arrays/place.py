"""A place: one array library on one device."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

from gpuconv.runtime.device import WORKSPACE_ALIGNMENT, Device
from gpuconv_kernels.formats import UINT8, Format

Array = Any  # of NumPy, CuPy or PyTorch
Shape = tuple[int, ...]

GPU_ALIGNMENT = 16


class Place(ABC):
    name: str  # such as "a CuPy array on GPU 0"
    formats: Mapping[Any, Format]  # by the library's dtype
    cast_spelling = "{name}.astype('{type}')"

    @abstractmethod
    def device(self) -> Device: ...

    @abstractmethod
    def empty(self, shape: Shape, format: Format) -> Array: ...

    @abstractmethod
    def address(self, array: Array) -> int: ...

    @abstractmethod
    def is_dense(self, array: Array) -> bool:
        """Whether a kernel can use the array as it lies."""

    @abstractmethod
    def from_numpy(self, array: np.ndarray) -> Array: ...

    @abstractmethod
    def to_numpy(self, array: Array) -> np.ndarray: ...

    def byte_strides(self, array: Array) -> Shape:
        return array.strides

    def is_plain(self, array: Array) -> bool:
        """Whether a kernel that follows strides can use the array as it lies."""
        return True

    def permuted(self, array: Array, axes: Shape) -> Array:
        return array.transpose(axes)

    def is_writable(self, array: Array) -> bool:
        return True

    def assign(self, target: Array, value: Array | float) -> None:
        target[...] = value

    def add(self, target: Array, value: Array) -> None:
        target += value

    def written(self, array: Array) -> None:  # noqa: B027
        """Tells the library that a kernel changed one of the user's arrays."""

    def stream(self) -> int:
        return 0

    def team(self) -> int:
        return 0

    def allocate(self, nbytes: int) -> tuple[Array, int]:
        memory = self.empty((nbytes + WORKSPACE_ALIGNMENT,), UINT8)
        address = self.address(memory)
        return memory, address + -address % WORKSPACE_ALIGNMENT

    def zeros(self, shape: Shape, format: Format) -> Array:
        array = self.empty(shape, format)
        self.assign(array, 0)
        return array

    def copy(self, array: Array) -> Array:
        """A dense copy."""
        copy = self.empty(array.shape, self.formats[array.dtype])
        self.assign(copy, array)
        return copy

    def overlap(self, first: Array, second: Array) -> bool:
        """Whether two arrays share an element. Interleaved slices of one buffer do not."""
        if self.is_dense(first) and self.is_dense(second):
            gap = self.address(second) - self.address(first)
            return max(gap, 0) < min(first.nbytes, gap + second.nbytes)
        return np.shares_memory(self._outline(first), self._outline(second))

    def _outline(self, array: Array) -> np.ndarray:
        """A NumPy array on the same addresses, which may be a GPU's: it must never be read."""
        interface = {
            "version": 3,
            "shape": tuple(array.shape),
            "strides": self.byte_strides(array),
            "typestr": f"|V{array.dtype.itemsize}",
            "data": (self.address(array) or 1, True),  # NumPy refuses the null address of an empty array
        }
        return np.asarray(SimpleNamespace(__array_interface__=interface))
