"""A sliding window, or its gradient, as a walk along one axis that gathers from a source into a result."""

import math
from typing import NamedTuple

from gpuconv.planner.plan import ceil_div
from gpuconv_kernels.window import Axis


class Tap(NamedTuple):
    number: int
    reach: int


class Walk(NamedTuple):
    """At step `m`, result `m * result_step + phase` reads source `m * source_step + reach` for its taps."""

    source_size: int
    result_size: int
    source_step: int
    result_step: int
    phases: tuple[tuple[Tap, ...], ...]  # each by rising reach
    low: int  # the least reach, or 0 if that is less
    high: int
    tap_step: int  # between the numbers of taps whose reaches differ by `source_step`

    @property
    def steps(self) -> int:
        return ceil_div(self.result_size, self.result_step)

    def source_extent(self, steps: int) -> int:
        return (steps - 1) * self.source_step + self.high - self.low + 1

    def chains(self, phase: int, longest: int) -> list[tuple[Tap, ...]]:
        """A phase's taps, in runs of even lengths in which one step leads from each tap to the next."""
        ends: dict[int, list[Tap]] = {}
        for tap in self.phases[phase]:
            ends[tap.reach] = [*ends.pop(tap.reach - self.source_step, ()), tap]
        pieces = []
        for chain in ends.values():
            count = ceil_div(len(chain), longest)
            pieces += [
                tuple(chain[i * len(chain) // count : (i + 1) * len(chain) // count]) for i in range(count)
            ]
        return sorted(pieces, key=lambda piece: piece[0].reach)


def walk_of(axis: Axis, backward: bool) -> Walk:
    size, out, stride = axis.size, axis.out, axis.stride
    shifts = [(tap, tap * axis.dilation - axis.before) for tap in range(axis.taps)]
    tap_step = stride // math.gcd(stride, axis.dilation)
    if not backward:
        taps = tuple(Tap(*shift) for shift in shifts)
        return Walk(
            size, out, stride if out > 1 else 1, 1, (taps,), *_reaches([taps]), tap_step if out > 1 else 1
        )
    phases: list[list[Tap]] = [[] for _ in range(min(stride, size))]
    for tap, shift in reversed(shifts):
        if shift % stride < size:
            phases[shift % stride].append(Tap(tap, -(shift // stride)))
    frozen = [tuple(taps) for taps in phases]
    return Walk(out, size, 1, len(phases), tuple(frozen), *_reaches(frozen), -tap_step)


def _reaches(phases: list[tuple[Tap, ...]]) -> tuple[int, int]:
    reaches = [0, *(tap.reach for taps in phases for tap in taps)]
    return min(reaches), max(reaches)
