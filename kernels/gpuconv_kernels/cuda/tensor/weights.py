"""Packs the weights as the tensor cores read them, so that a stage's share is one contiguous copy:

    [column][layer][block][octet of channels][high, low part][half of the step][channel][4 words]

Weights past the last channel or tap are zeros.
"""

from collections.abc import Callable

from gpuconv_kernels.cuda.matrix import round_to_tf32, split_tf32
from gpuconv_kernels.cuda.memory import load, pointer, store
from gpuconv_kernels.cuda.ptx import bits_float, block_x, divide, thread_index
from gpuconv_kernels.cuda.registers import UINT16, UINT32
from gpuconv_kernels.cuda.specs.tensor import STEP_WORDS, PackWeights
from gpuconv_kernels.cuda.toolchain import Value
from gpuconv_kernels.formats import FLOAT32

OCTET_WORDS = 8 * STEP_WORDS


def pack_weights(config: PackWeights) -> Callable:
    threads, split, halves = config.threads, config.split, config.format.itemsize == 2
    per_word, parts = 1 + halves, 1 + split

    def kernel(args: Value) -> None:
        index = block_x() * threads + thread_index()
        if index >= args.words:
            return
        # Neighbouring threads take all the taps of the same channels, which lie together in w.
        within = index % OCTET_WORDS
        rest, block = divide(index // OCTET_WORDS, args.blocks)
        rest, octet = divide(rest, args.octets)
        column, layer = divide(rest, args.layers)
        group, channel_tile = divide(args.first_column + column, args.channel_tiles)
        tap, word = divide(block * STEP_WORDS + within // 32 * 4 + within % 4, args.depth)

        out_channel = (channel_tile * args.octets.value + octet) * 8 + within // 4 % 8
        in_channel = (layer * args.depth.value + word) * per_word
        valid = (tap < args.taps) & (out_channel < args.out_channels) & (in_channel < args.in_channels)
        source = group * args.group_stride + out_channel * args.out_stride + in_channel * args.in_stride
        source += args.first_tap + tap * args.tap_step
        position = (rest * args.blocks.value + block) * args.octets.value + octet
        target = pointer(args.packed, UINT32) + position * OCTET_WORDS * parts + within

        if halves:
            first = pointer(args.w, UINT16) + source
            second = load(first + args.in_stride, valid & (in_channel + 1 < args.in_channels))
            store(target, load(first, valid) | second << 16)
        elif split:
            high, low = split_tf32(load(pointer(args.w, FLOAT32) + source, valid))
            store(target, high)
            store(target + OCTET_WORDS, round_to_tf32(bits_float(low)))
        else:
            store(target, round_to_tf32(load(pointer(args.w, FLOAT32) + source, valid)))

    return kernel
