"""What all layers share."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

import numpy as np

from gpuconv.arrays.locate import adopt
from gpuconv.arrays.place import Array, Shape
from gpuconv.describe.arguments import expect_shape
from gpuconv.devices import to_device
from gpuconv.dispatch import rehearsal
from gpuconv.nn.parameter import Parameter
from gpuconv.nn.weights_file import read_weights, write_weights

# Takes dy and whether dx is wanted, adds to the parameters' gradients, and returns dx.
Backward = Callable[[Array, bool], Array]


class Layer(ABC):
    training = True
    _pending: tuple[Backward, Shape] | None = None

    @abstractmethod
    def forward(self, x: Array) -> tuple[Array, Backward]:
        """The output, and the backward pass of this very call."""

    def __call__(self, x: Array) -> Array:
        if hasattr(x, "requires_grad"):
            raise TypeError(
                "x is a PyTorch tensor; gpuconv.nn takes NumPy and CuPy arrays: see gpuconv.torch"
            )
        y, backward = self.forward(adopt("x", x)[1])
        if rehearsal.get() is None:
            self._pending = backward, y.shape
        return y

    def backward(self, dy: Array, *, needs_input: bool = True) -> Array | None:
        """The gradient of the last call's input, unless it is not needed. Adds to each parameter's `grad`.

        That call's input and output must not have been changed since.
        """
        if self._pending is None:
            raise RuntimeError("backward has no forward pass to go with; call the layer on an input first")
        backward, y_shape = self._pending
        dy = adopt("dy", dy)[1]
        expect_shape("dy", dy.shape, y_shape)
        dx = backward(dy, needs_input)
        return dx if needs_input else None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_pending": None}

    def children(self) -> Mapping[str, "Layer"]:
        return {}

    def named_parameters(self) -> Iterator[tuple[str, Parameter]]:
        """Under PyTorch's names."""
        yield from ((name, value) for name, value in vars(self).items() if isinstance(value, Parameter))
        for prefix, child in self.children().items():
            yield from ((f"{prefix}.{name}", parameter) for name, parameter in child.named_parameters())

    def parameters(self) -> list[Parameter]:
        return list(dict.fromkeys(parameter for _, parameter in self.named_parameters()))

    def train(self, mode: bool = True) -> Self:
        self.training = mode
        for child in self.children().values():
            child.train(mode)
        return self

    def eval(self) -> Self:
        return self.train(False)

    def to(self, device: str = "auto") -> Self:
        """Moves the parameters to "cuda" (CuPy), "cpu" (NumPy), or the GPU if there is one."""
        for parameter in self.parameters():
            parameter.data = to_device(parameter.data, device)
            parameter.grad = None if parameter.grad is None else to_device(parameter.grad, device)
        return self

    def state_dict(self) -> dict[str, np.ndarray]:
        """NumPy copies of the parameters."""
        return {name: to_device(each.data, "cpu").copy() for name, each in self.named_parameters()}

    def load_state_dict(self, state: Mapping[str, Array]) -> Self:
        """Takes all the parameters, or raises and takes none. Types may widen but never narrow."""
        parameters = dict(self.named_parameters())
        faults = [f"{name!r} is missing" for name in parameters if name not in state]
        faults += [f"{name!r} is not a parameter of this model" for name in state if name not in parameters]
        loaded = {}
        for name in sorted(parameters.keys() & state.keys()):
            (place, current), (source, given) = adopt(name, parameters[name].data), adopt(name, state[name])
            values = source.to_numpy(given)
            if values.shape != current.shape:
                faults.append(f"{name!r} has shape {values.shape}, not the model's {current.shape}")
            elif not np.can_cast(values.dtype, current.dtype):
                faults.append(f"{name!r} is {values.dtype}, which the model's {current.dtype} cannot hold")
            else:
                loaded[name] = place.from_numpy(values.astype(current.dtype, order="C"))
        if faults:
            raise ValueError(f"the weights do not fit, so the model is unchanged: {'; '.join(faults)}")
        for name, data in loaded.items():
            parameters[name].data, parameters[name].grad = data, None
        return self

    def save(self, path: str | os.PathLike) -> None:
        """Writes the parameters as a safetensors file, which appears whole or not at all."""
        write_weights(path, self.state_dict())

    def load(self, path: str | os.PathLike) -> Self:
        return self.load_state_dict(read_weights(path))
