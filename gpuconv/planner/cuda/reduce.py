"""The partial sums of a weight gradient, and the launch that adds them up."""

import math
from typing import NamedTuple

from gpuconv.planner.cuda.batches import advanced
from gpuconv.planner.cuda.rates import operand_bytes
from gpuconv.planner.plan import Launch, ceil_div
from gpuconv.problem import Conv
from gpuconv_kernels.cuda.specs.reduce import Reduce, ReduceArgs, Sums
from gpuconv_kernels.formats import Format
from gpuconv_kernels.spec import NULL, Buffer

NO_SUMS = Sums(NULL, NULL, 0, 0)


def reduce_partials(format: Format, parts: int, weights: Sums, bias: Sums = NO_SUMS) -> Launch:
    kernel = Reduce(format)
    # Threads share a sum when it has many parts; a block still reads whole sectors of each part.
    sharers_log2 = min(5, (ceil_div(parts, 8) - 1).bit_length())
    weight_blocks, bias_blocks = (
        ceil_div(sums.length, kernel.threads >> sharers_log2) for sums in (weights, bias)
    )
    args = ReduceArgs(weights, bias, parts, weight_blocks, sharers_log2)
    return Launch(
        kernel, args, (weight_blocks + bias_blocks, 1, 1), kernel.threads * format.accumulator.itemsize
    )


class PartialSums(NamedTuple):
    """Workspaces of shape (parts, *w_shape) and (parts, K), in the accumulator's format."""

    problem: Conv
    parts: int

    @property
    def _counts(self) -> dict[str, int]:
        return {f"partial_{name}": math.prod(shape) for name, shape, _ in self.problem.outputs}

    @property
    def workspace(self) -> dict[str, int]:
        itemsize = self.problem.format.accumulator.itemsize
        return {name: self.parts * count * itemsize for name, count in self._counts.items()}

    def starting_at(self, part: int) -> tuple[Buffer, Buffer]:
        """Where a part's dw and dbias go; the second is NULL if there is no bias."""
        format = self.problem.format.accumulator
        dw, *dbias = (advanced(Buffer(name), part * count, format) for name, count in self._counts.items())
        return dw, dbias[0] if dbias else NULL

    @property
    def reduction(self) -> Launch:
        sums = (
            Sums(Buffer(name), Buffer(name.removeprefix("partial_")), count, count)
            for name, count in self._counts.items()
        )
        return reduce_partials(self.problem.format, self.parts, *sums)


def most_parts(problem: Conv) -> int:
    """The parts whose sums fit the working memory: 64 MB or a quarter of the operands. It may be 0."""
    return max(63_000_000, operand_bytes(problem) // 4 - 1024) // sum(
        PartialSums(problem, 1).workspace.values()
    )
