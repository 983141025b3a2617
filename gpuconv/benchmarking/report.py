"""`benchmark`, and what it returns. PyTorch is imported only when it is called."""

import importlib.util
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from gpuconv.explanation import Explanation

OURS, PYTORCH = "gpuconv", "PyTorch"


class CheckFailed(RuntimeError):
    """gpuconv gave a wrong result, or a kernel of it failed its trial."""


class Timing(NamedTuple):
    seconds: float  # of one call; on a GPU by graph replay, without the host's share
    eager_seconds: float | None = None  # on a GPU: of one call among many made from Python
    disturbed: bool = False  # on a CPU: its threads waited for cores, so the time may be far too long


@dataclass(frozen=True, repr=False)
class Benchmark:
    """`timings` and `errors` are by library. An error is `norm(y - y64) / norm(y64)`."""

    title: str
    explanation: Explanation
    timings: dict[str, Timing]
    errors: dict[str, float]
    method: str

    @property
    def speedup(self) -> float:
        """PyTorch's time over gpuconv's."""
        return self.timings[PYTORCH].seconds / self.timings[OURS].seconds

    def __repr__(self) -> str:
        lines = [f"{self.title} on {self.explanation.steps[0].device}"]
        for name, (seconds, eager_seconds, disturbed) in self.timings.items():
            eager = f"   eager {duration(eager_seconds):>9}" if eager_seconds else ""
            error = f"   error {self.errors[name]:.1e}" if name in self.errors else ""
            doubt = "   UNRELIABLE: its threads waited for busy cores" * disturbed
            lines.append(f"  {name:<9}{duration(seconds):>9}{eager}{error}{doubt}")
        lines.append(f"  speed    {self.speedup:.2f}x PyTorch's")
        lines += [f"  schedule {step.plan.schedule}: {step.plan.reason}" for step in self.explanation.steps]
        lines.append(f"  method   {self.method}")
        return "\n".join(lines)


def duration(seconds: float) -> str:
    scale, unit = (1e6, "us") if seconds < 1e-3 else (1e3, "ms") if seconds < 1 else (1, "s")
    value = seconds * scale
    return f"{value:.{(value < 10) + (value < 100)}f} {unit}"


def benchmark(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Benchmark:
    """Checks `function(*args, **kwargs)` against PyTorch in float64, then times it beside PyTorch.

    `function` is any convolution or pooling function of gpuconv. PyTorch runs its own operator for that
    pass on the same device, with the same precision and threads; on a GPU that is cuDNN with
    `cudnn.benchmark` on. A wrong or non-finite result, or a kernel that failed its trial, raises a
    RuntimeError and is not timed.
    """
    if importlib.util.find_spec("torch") is None:
        raise ModuleNotFoundError(
            "gpuconv.benchmark compares with PyTorch, which is not installed; run `pip install torch`",
            name="torch",
        )
    from gpuconv.benchmarking.call import Call
    from gpuconv.benchmarking.compare import compare

    return compare(Call(function, *args, **kwargs))
