"""The launch that ends a weight gradient."""

from gpuconv.planner.plan import Launch, ceil_div
from gpuconv_kernels.cuda.specs.reduce import Reduce, ReduceArgs, Sums
from gpuconv_kernels.formats import Format
from gpuconv_kernels.spec import NULL

NO_SUMS = Sums(NULL, NULL, 0, 0)


def reduce_partials(format: Format, parts: int, weights: Sums, bias: Sums = NO_SUMS) -> Launch:
    kernel = Reduce(format)
    # Threads share a sum when it has many parts; a block still reads whole sectors of each part.
    sharers_log2 = min(5, (ceil_div(parts, 8) - 1).bit_length())
    weight_blocks, bias_blocks = (
        ceil_div(sums.count, kernel.threads >> sharers_log2) for sums in (weights, bias)
    )
    args = ReduceArgs(weights, bias, parts, weight_blocks, sharers_log2)
    return Launch(
        kernel, args, (weight_blocks + bias_blocks, 1, 1), kernel.threads * format.accumulator.itemsize
    )
