"""Where the consumers find their operands: A in the halo, and B in the packed weights.

Pixels are the rows of the product. A lane may read any slot, so no row is spent on padding.
"""

from typing import Any

from gpuconv_kernels.cuda.integers import as_int, unrolled
from gpuconv_kernels.cuda.matrix import descriptor, load_matrices
from gpuconv_kernels.cuda.memory import pointer
from gpuconv_kernels.cuda.products import Operands, make_multiply
from gpuconv_kernels.cuda.registers import UINT32
from gpuconv_kernels.cuda.specs.tensor import STEP_BYTES, TensorConv
from gpuconv_kernels.cuda.tensor.geometry import locate_pixel, slot_of
from gpuconv_kernels.cuda.toolchain import Value, device

MATRIX_BYTES = 128


def make_find_rows(config: TensorConv) -> Any:
    fragments, halves = config.tile.fragments, config.slot_bytes == 2

    @device
    def find_rows(rows: Value, halo: Value, pixels: Value, first: Value, warp: Value, lane: Value) -> None:
        """The offsets in a halo from which this lane reads the two halves of each fragment."""
        origin = locate_pixel(pixels, first)
        for f in unrolled(fragments):
            pixel = 16 * (warp * fragments + f)
            if halves:
                rows[f, 0] = 2 * (pixel + (lane & 8) + (lane % 8 + lane // 16 * 8) * halo.plane_slots)
            else:
                for half in unrolled(2):
                    place = locate_pixel(pixels, first + pixel + 8 * half + lane // 4)
                    rows[f, half] = 4 * slot_of(halo, place, origin)

    return find_rows


def make_multiply_halo(config: TensorConv) -> Any:
    """`multiply(sums, rows, round, weights, lane)`

    `round` is the halo's address, a plane's slots, this lane's tap table, the round's first step, and the
    steps of a slab.
    """
    fragments, halves, block_bytes = config.tile.fragments, config.slot_bytes == 2, config.block_bytes
    octet_bytes, load_transposed = 8 * block_bytes // config.tile.channels, load_matrices(4, transposed=True)

    @device
    def load_words(words: Value, rows: Value, round: Value, step: Value) -> None:
        start, plane_slots, taps, first_step, _ = round
        if halves:
            channels = start + (first_step + step) * STEP_BYTES * plane_slots
            for f in unrolled(fragments):
                words[f] = load_transposed(channels + rows[f, 0])
            return
        both = taps[4 * (first_step + step)]
        terms = as_int(both & 0xFFFF), as_int(both >> 16)
        for f in unrolled(fragments):
            for i in unrolled(4):
                words[f, i] = pointer(start + rows[f, i % 2], UINT32)[terms[i // 2]]

    @device
    def matrix_row(weights: Value, lane: Value, block: Value, octet: Value) -> Value:
        return weights + 16 * lane + block * block_bytes + octet * octet_bytes

    @device
    def describe(weights: Value) -> Value:
        return descriptor(weights, MATRIX_BYTES, octet_bytes)

    @device
    def offset_of(block: Value, part: Value) -> Value:
        return block * block_bytes + part * 2 * MATRIX_BYTES

    return make_multiply(config, Operands(load_words, matrix_row, describe, offset_of))
