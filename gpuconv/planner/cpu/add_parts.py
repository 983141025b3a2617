"""The launch that adds partial sums, or converts an array."""

from gpuconv.planner.plan import Launch, ceil_div, round_up
from gpuconv_kernels.cpu.specs.dense import AddParts, AddPartsArgs
from gpuconv_kernels.spec import Buffer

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
