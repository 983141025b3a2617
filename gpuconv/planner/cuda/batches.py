"""Kernels number their work with 32 bits, so a very large batch takes several launches."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from gpuconv_kernels.formats import Format
from gpuconv_kernels.spec import NULL, Buffer

INDEX_LIMIT = 2**30


class Batch(NamedTuple):
    first: int
    size: int

    def of(self, buffer: Buffer, shape: tuple[int, ...], format: Format) -> Buffer:
        """The part of a buffer that starts at this batch, given the shape of one of its samples."""
        return advanced(buffer, self.first * math.prod(shape), format)


def advanced(buffer: Buffer, elements: int, format: Format) -> Buffer:
    return buffer if buffer == NULL else Buffer(buffer.name, buffer.offset + elements * format.itemsize)


def batches(samples: int, indices_per_sample: int) -> Iterator[Batch]:
    """Where a launch can take 16 samples, each batch starts on a 16-byte boundary."""
    step = max(1, INDEX_LIMIT // indices_per_sample)
    step -= step % 16 if step > 16 else 0
    return (Batch(first, min(step, samples - first)) for first in range(0, samples, step))
