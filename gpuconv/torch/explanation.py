"""`explain`: the kernels that each layer of a model runs."""

import contextlib
import functools
import textwrap
from dataclasses import dataclass
from typing import Any

import torch

import gpuconv
from gpuconv.explanation import Choice
from gpuconv.torch.conversion import slides_a_window
from gpuconv.torch.modules import Layer


@dataclass(frozen=True)
class LayerCall:
    name: str
    layer: str
    steps: tuple[Choice, ...] | None  # None for a layer that runs on PyTorch's kernels

    def __str__(self) -> str:
        body = "runs on PyTorch's own kernels" if self.steps is None else "\n".join(map(str, self.steps))
        return f"{self.name or 'the model'}: {self.layer}\n{textwrap.indent(body, '  ')}"


@dataclass(frozen=True, repr=False)
class ModelExplanation:
    calls: tuple[LayerCall, ...]

    def __repr__(self) -> str:
        return "\n".join(map(str, self.calls)) or "no convolution or pooling layer runs"


def explain(model: torch.nn.Module, *args: Any, **kwargs: Any) -> ModelExplanation:
    """The kernels and precision of each layer in `model(x)`, with those of its gradients if they are on.

    The model runs forward once; its parameters, buffers and the random state stay as they were.
    """
    calls = []

    def note(name: str, module: torch.nn.Module, args: tuple, kwargs: dict) -> None:
        steps = (
            gpuconv.explain(_both_passes, module, args, kwargs).steps if isinstance(module, Layer) else None
        )
        calls.append(LayerCall(name, f"{module._get_name()}({module.extra_repr()})", steps))

    state = {
        name: each.detach().requires_grad_(each.requires_grad) for name, each in model.named_parameters()
    }
    state |= {name: each.clone() for name, each in model.named_buffers()}
    gpus = {each.device.index for each in (*state.values(), *args) if getattr(each, "is_cuda", False)}
    with contextlib.ExitStack() as cleanup:
        for name, module in model.named_modules():
            if slides_a_window(module):
                hook = module.register_forward_pre_hook(functools.partial(note, name), with_kwargs=True)
                cleanup.enter_context(hook)
        cleanup.enter_context(torch.random.fork_rng(sorted(gpus)))
        # A GPU's backward pass would run on another thread, which does not know that this is a rehearsal.
        cleanup.enter_context(torch.autograd.set_multithreading_enabled(False))
        torch.func.functional_call(model, state, args, kwargs)
    return ModelExplanation(tuple(calls))


def _both_passes(module: torch.nn.Module, args: tuple, kwargs: dict) -> None:
    def apart(value: Any) -> Any:
        return value.detach().requires_grad_(value.requires_grad) if torch.is_tensor(value) else value

    args, kwargs = tuple(map(apart, args)), {name: apart(value) for name, value in kwargs.items()}
    result = module.forward(*args, **kwargs)
    y = result[0] if isinstance(result, tuple) else result
    if y.requires_grad:
        inputs = (*args, *kwargs.values(), *module.parameters())
        tracked = [each for each in inputs if getattr(each, "requires_grad", False)]
        torch.autograd.grad(y, tracked, torch.empty_like(y), retain_graph=True, allow_unused=True)
