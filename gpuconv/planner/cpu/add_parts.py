"""The launch that adds partial sums, or converts an array."""

import math
from typing import NamedTuple

from gpuconv.planner.plan import Launch, ceil_div, round_up
from gpuconv.problem import Conv
from gpuconv_kernels.cpu.specs.dense import AddParts, AddPartsArgs
from gpuconv_kernels.spec import NULL, Buffer

_ITEM_ELEMENTS = 16384


def add_parts(
    kernel: AddParts, parts: Buffer, total: Buffer, count: int, part_count: int = 1, part_pitch: int = 0
) -> Launch:
    share = round_up(ceil_div(_ITEM_ELEMENTS, part_count), kernel.lanes)
    return Launch(
        kernel,
        AddPartsArgs(parts, total, count, part_count, part_pitch, share),
        (ceil_div(count, share), 1, 1),
    )


class GradientSums(NamedTuple):
    """Where the splits of a weight gradient put their sums, and what then turns those into results."""

    dw: Buffer
    dbias: Buffer
    pitch: int  # between splits
    additions: list[Launch]
    workspace: dict[str, int]


def gradient_sums(problem: Conv, splits: int, lanes: int, dw: str = "dw") -> GradientSums:
    sum_format, weights = problem.format.accumulator, math.prod(problem.w_shape)
    results = {dw: (0, weights)} | ({"dbias": (weights, problem.K)} if problem.bias else {})
    sums, pitch = {name: Buffer(name) for name in results}, round_up(weights + problem.K, lanes)
    workspace, additions = {}, []
    if splits > 1 or problem.format != sum_format:
        workspace["parts"] = splits * pitch * sum_format.itemsize
        adder = AddParts(sum_format, problem.format, lanes)
        for name, (start, count) in results.items():
            sums[name] = Buffer("parts", start * sum_format.itemsize)
            additions.append(add_parts(adder, sums[name], Buffer(name), count, splits, pitch))
    return GradientSums(sums[dw], sums.get("dbias", NULL), pitch, additions, workspace)
