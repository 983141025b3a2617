"""Chains of multiply-adds that stay in registers."""

from collections.abc import Callable
from typing import Any

from gpuconv_kernels.cpu.helpers import each, inline, unroll
from gpuconv_kernels.cpu.memory import lanes_of, load, load_splat, pointer_to, store
from gpuconv_kernels.cpu.specs.peak import Peak, PeakArgs
from gpuconv_kernels.cpu.vector import fma


@inline
def _start(chain: int, starts: Any) -> Any:
    return load(starts, chain * lanes_of(starts))


@inline
def _advance(chain: int, total: Any, factor: Any) -> Any:
    return fma(total, factor, factor)


@inline
def _end(chain: int, total: Any, ends: Any) -> int:
    store(ends, chain * lanes_of(ends), total)
    return 0


def make_peak(config: Peak) -> Callable:
    data, chains, size = pointer_to(config.format, config.lanes), config.chains, config.chains * config.lanes

    def peak(args: PeakArgs, item: int, scratch: int) -> None:
        totals, factor = unroll(chains, _start, data(args.starts)), load_splat(data(args.starts), 0)
        for _ in range(args.steps):
            totals = each(totals, _advance, factor)
        each(totals, _end, data(args.ends) + item * size)

    return peak
