"""The last step of a sum that was split among work items."""

from collections.abc import Callable

from gpuconv_kernels.cpu.memory import load_first, pointer_to, store_first
from gpuconv_kernels.cpu.specs.dense import AddParts, AddPartsArgs


def make_add_parts(config: AddParts) -> Callable:
    lanes = config.lanes
    as_parts, as_total = pointer_to(config.parts, lanes), pointer_to(config.total, lanes)

    def add_parts(args: AddPartsArgs, item: int, scratch: int) -> None:
        parts, end = as_parts(args.parts), min(args.size, (item + 1) * args.share)
        for index in range(item * args.share, end, lanes):
            total = load_first(parts, index, end - index)
            for part in range(1, args.part_count):
                total += load_first(parts, part * args.part_pitch + index, end - index)
            store_first(as_total(args.total), index, total, end - index)

    return add_parts
