"""Times the candidates of a problem and keeps the winner on disk."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from gpuconv.arrays.place import Place
from gpuconv.planner.choose import candidates
from gpuconv.planner.plan import Plan
from gpuconv.problem import Problem
from gpuconv.runtime import cache
from gpuconv.runtime.device import Device

MOST_CANDIDATES = 12
CLEAR_WIN = 0.97  # a candidate must beat the default by more than timing noise

open_blocks: list[None] = []


@contextlib.contextmanager
def tune() -> Iterator[None]:
    """Within the block, in every thread, a problem that has not been tuned times its candidate kernels.

    The winner is kept on disk and used from then on, outside the block and by other processes too. At
    full precision only candidates that give the default's bits compete.
    """
    open_blocks.append(None)
    try:
        yield
    finally:
        open_blocks.pop()


def stored_winner(device: Device, problem: Problem, default: Plan) -> Plan | None:
    winner = cache.read(_key(device, problem))
    if winner is None:
        return None
    plans = _rivals(problem, default, candidates(problem, device.target))
    return next((plan for plan in plans if _identity(plan) == winner), None)


def find_winner(
    place: Place, problem: Problem, default: Plan, others: Iterable[Plan], addresses: Sequence[int]
) -> Plan:
    from tqdm.auto import tqdm

    device = place.device()
    device.require_eager(place)
    plans = [default, *islice(_rivals(problem, default, others), MOST_CANDIDATES - 1)]
    winner = default
    if len(plans) > 1:
        label = f"tuning {' x '.join(str(operand.shape) for operand in problem.inputs[:2])}"
        programs = (device.load(problem, plan) for plan in tqdm(plans, label, leave=False))
        seconds = [device.time(program, addresses, place) for program in programs]
        seconds[0] *= CLEAR_WIN
        winner = plans[seconds.index(min(seconds))]
    cache.write(_key(device, problem), _identity(winner))
    return winner


def _rivals(problem: Problem, default: Plan, plans: Iterable[Plan]) -> Iterator[Plan]:
    any_order = getattr(problem, "fast", False)
    for plan in plans:
        if any_order or (plan.schedule, plan.summation) == (default.schedule, default.summation):
            yield plan


def _key(device: Device, problem: Problem) -> str:
    return f"winner {device.name} {device.target} {problem}"


def _identity(plan: Plan) -> bytes:
    return repr(plan.launches).encode()
