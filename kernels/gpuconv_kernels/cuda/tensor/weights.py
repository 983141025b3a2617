"""Packs the weights as the tensor cores read them, so that a stage's share is one contiguous copy:

    [column][slab][block][octet of channels][high, low part][half of the step][channel][4 words]

Weights past the last channel or tap are zeros.
"""

from collections.abc import Callable

from gpuconv_kernels.cuda.integers import unrolled
from gpuconv_kernels.cuda.matrix import round_to_tf32, split_tf32
from gpuconv_kernels.cuda.memory import load, pointer, shared_memory, store
from gpuconv_kernels.cuda.ptx import barrier, bits_float, block_x, divide, thread_index
from gpuconv_kernels.cuda.registers import UINT16, UINT32, registers, select
from gpuconv_kernels.cuda.specs.packing import PackWeights
from gpuconv_kernels.cuda.specs.tensor import STEP_WORDS
from gpuconv_kernels.cuda.tensor.geometry import locate_term
from gpuconv_kernels.cuda.toolchain import Value, device

OCTET_WORDS = 8 * STEP_WORDS
IN_FLIGHT = 9


def pack_weights(config: PackWeights) -> Callable:
    threads, split, halves = config.threads, config.split, config.format.itemsize == 2
    per_word, parts, bits = 1 + halves, 1 + split, UINT16 if halves else UINT32

    @device
    def gather(staged: Value, args: Value, group: Value, first_out: Value, first_in: Value) -> None:
        """Copies the block's weights in the order in which they lie in w."""
        plan, outs, ins = args.gather, (first_out, args.out_channels), (first_in, args.in_channels)
        (first_outer, outers), (first_inner, inners) = (ins, outs) if plan.inner_is_out else (outs, ins)
        start = group * plan.group_stride + first_outer * plan.run_stride + first_inner * plan.taps.value
        count, length = plan.runs * plan.run.value, (inners - first_inner) * plan.taps.value
        for first in range(thread_index(), count, threads * IN_FLIGHT):
            values = registers(IN_FLIGHT, UINT32)
            for i in unrolled(IN_FLIGHT):
                run, offset = divide(first + i * threads, plan.run)
                valid = (run < min(plan.runs, outers - first_outer)) & (offset < length)
                values[i] = load(pointer(args.w, bits) + (start + run * plan.run_stride + offset), valid)
            for i in unrolled(IN_FLIGHT):
                run, offset = divide(first + i * threads, plan.run)
                store(staged + run * plan.pitch + offset, values[i], run < plan.runs)

    @device
    def word_at(staged: Value, args: Value, channel: Value, index: Value) -> Value:
        plan, (plane, r, s) = args.gather, locate_term(args.order, index)
        tap, taps, pitch = r * args.filter_width + s, plan.taps.value, plan.pitch
        out_stride, in_stride = (taps, pitch) if plan.inner_is_out else (pitch, taps)
        source = staged + channel * out_stride + plane * per_word * in_stride
        source += select(args.flipped != 0, taps - 1 - tap, tap)
        word = source[0] | source[in_stride] << 16 if halves else source[0]
        return select(index < args.order.words, word, 0)

    def kernel(args: Value) -> None:
        rest, octet = divide(block_x(), args.octets)
        column, slab = divide(rest, args.slabs)
        group, channel_tile = divide(args.first_column + column, args.channel_tiles)
        staged, first_out = shared_memory(bits), (channel_tile * args.octets.value + octet) * 8
        gather(staged, args, group, first_out, slab * args.depth * per_word)
        barrier()

        within = thread_index() % OCTET_WORDS
        for block in range(thread_index() // OCTET_WORDS, args.blocks, threads // OCTET_WORDS):
            word = word_at(staged, args, within // 4 % 8, block * STEP_WORDS + within // 32 * 4 + within % 4)
            position = (rest * args.blocks + block) * args.octets.value + octet
            target = pointer(args.packed, UINT32) + position * OCTET_WORDS * parts + within
            if halves:
                store(target, word)
            elif split:
                high, low = split_tf32(bits_float(word))
                store(target, high)
                store(target + OCTET_WORDS, round_to_tf32(bits_float(low)))
            else:
                store(target, round_to_tf32(bits_float(word)))

    return kernel
