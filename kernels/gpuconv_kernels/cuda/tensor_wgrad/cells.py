"""Moves a cell, which is 1, 2 or 4 words of one channel, from an array to shared memory.

Asynchronous copies can neither pair halves nor split numbers. Such cells are fetched into registers first,
so that all of a producer's loads are in flight before it waits for any.
"""

from typing import Any, NamedTuple

from gpuconv_kernels.cuda.integers import unrolled, wide
from gpuconv_kernels.cuda.matrix import split_tf32
from gpuconv_kernels.cuda.memory import load, load_vector, pointer
from gpuconv_kernels.cuda.pipeline import copy_async
from gpuconv_kernels.cuda.ptx import bits_float, permute_bytes
from gpuconv_kernels.cuda.registers import UINT16, UINT32, registers, select
from gpuconv_kernels.cuda.tensor.halo import HIGH_HALVES, LOW_HALVES
from gpuconv_kernels.cuda.toolchain import Value, device


class Mover(NamedTuple):
    shape: tuple[int, int]  # of the registers that hold a cell
    find: Any  # (planes, sample or pair, first channel, offset in a plane, channels that exist) -> a source
    fetch: Any  # (held, source, channel)
    put: Any  # (shared address, held, source, channel)


def make_mover(cell: int, paired: bool, low_offset: int = 0) -> Mover:
    """With a `low_offset`, the low parts of split numbers go so many bytes further on."""
    samples, unit, split = 1 + paired, UINT16 if paired else UINT32, low_offset > 0
    words, single, by_hand = max(1, cell // samples), paired and cell == 1, paired or split
    copy = copy_async(4 * cell)

    @device
    def find(planes: Value, sample: Value, channel: Value, offset: Value, channels: Value) -> Value:
        sample *= samples
        start = pointer(planes.start, unit) + (
            sample * planes.sample_size + wide(channel) * planes.area + offset
        )
        counts = (
            select(sample < planes.samples, channels, 0),
            select(sample + 1 < planes.samples, channels, 0),
        )
        return (start, start + planes.sample_size), counts, planes.area

    @device
    def fetch(held: Value, source: Value, channel: Value) -> None:
        starts, counts, area = source
        if by_hand:
            for i in unrolled(samples):
                start = starts[i] + wide(area) * channel
                if single:
                    held[i] = load(start, channel < counts[i])
                else:
                    held[i] = load_vector(pointer(start, UINT32), words, channel < counts[i])

    @device
    def put(target: Value, held: Value, source: Value, channel: Value) -> None:
        made = registers(cell, UINT32)
        if paired:
            for i in unrolled(cell):
                halves = select(i % 2 == 0, LOW_HALVES, HIGH_HALVES)
                made[i] = permute_bytes(held[0, i // 2], held[1, i // 2], halves)
            pointer(target, UINT32)[0] = made
        elif split:
            for i in unrolled(cell):
                made[i] = split_tf32(bits_float(held[0, i]))[1]
            pointer(target, UINT32)[0] = held[0]  # the tensor cores truncate it to the high part
            pointer(target + low_offset, UINT32)[0] = made
        else:
            starts, counts, area = source
            copy(target, starts[0] + wide(area) * channel, channel < counts[0])

    return Mover((samples, words), find, fetch, put)
