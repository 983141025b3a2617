"""`convert`. It changes each layer's class and keeps the object, with all that refers to it."""

import functools
import warnings
from typing import Any

from torch import jit, nn
from torch.nn.utils import parametrize

from gpuconv.torch.modules import REPLACEMENTS, Convolution, Layer, checked_precision

_FORWARD_METHODS = ("forward", "_conv_forward")


class UnconvertedLayerWarning(UserWarning):
    """`convert` left convolution or pooling layers to PyTorch."""


def convert(model: nn.Module, *, precision: str | None = None) -> nn.Module:
    """Moves the convolution and pooling layers of `model` onto gpuconv, in place, and returns it.

    `precision` is "full" or "fast". None is "full", except that float32 CUDA tensors follow PyTorch's TF32
    setting for convolutions. One warning names the layers that were left alone.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model is of type {type(model).__name__}; it must be a torch.nn.Module")
    checked_precision(precision)
    left = []
    for name, module in model.named_modules():
        if not isinstance(module, Layer) and slides_a_window(module):
            if obstacle := _obstacle(module):
                left.append(f"{name or 'the model'} ({module._get_name()}: {obstacle})")
            else:
                module.__class__ = _class_for(module)
        if isinstance(module, Convolution):
            module.precision = precision
    if left:
        warnings.warn(f"gpuconv left to PyTorch: {'; '.join(left)}", UnconvertedLayerWarning, stacklevel=2)
    return model


def slides_a_window(module: nn.Module) -> bool:
    kind = getattr(nn, module.original_name, object) if isinstance(module, jit.ScriptModule) else type(module)
    homes = (base.__module__ for base in kind.__mro__)
    return any(home.startswith("torch.") and home.endswith((".conv", ".pooling")) for home in homes)


def _original(kind: type) -> type | None:
    return next((base for base in kind.__mro__ if base in REPLACEMENTS), None)


def _obstacle(module: nn.Module) -> str:
    if isinstance(module, jit.ScriptModule):
        return "it is TorchScript"
    original = _original(type(module))
    if original is None:
        return "gpuconv has no such layer"
    for method in _FORWARD_METHODS:
        if method in vars(module) or getattr(type(module), method, None) != getattr(original, method, None):
            return f"it has its own {method}"
    if any(weight.is_complex() for weight in module.parameters()):
        return "complex data is not yet supported"
    return ""


def _class_for(module: nn.Module) -> type:
    kind: Any = type(module)
    if parametrize.is_parametrized(module):
        # PyTorch makes it a class whose base is the layer's, and shares that class with deep copies.
        return type(kind.__name__, (_converted(kind.__base__),), dict(vars(kind)))
    return _converted(kind)


@functools.cache
def _converted(kind: Any) -> type:
    if kind in REPLACEMENTS:
        return REPLACEMENTS[kind]

    def reduce(module: nn.Module, protocol: int) -> tuple:
        """This class has no importable name, so a pickle names the class that it was made from."""
        return _blank, (kind,), module.__getstate__()

    members: dict[str, Any] = {"__reduce_ex__": reduce}
    if (becomes := getattr(kind, "cls_to_become", None)) and _original(becomes):  # a lazy layer
        members["cls_to_become"] = _converted(becomes)
    return type(kind.__name__, (kind, REPLACEMENTS[_original(kind)]), members)


def _blank(kind: type) -> nn.Module:
    return object.__new__(_converted(kind))
