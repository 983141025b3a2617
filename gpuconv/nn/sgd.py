"""Stochastic gradient descent."""

from collections.abc import Iterable

import numpy as np

from gpuconv.arrays.place import Array
from gpuconv.devices import to_device
from gpuconv.nn.parameter import Parameter


class SGD:
    """PyTorch's update rule. `lr` may be changed between steps."""

    def __init__(
        self,
        params: Iterable[Parameter],
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
    ) -> None:
        for name, value in dict(lr=lr, momentum=momentum, weight_decay=weight_decay).items():
            if not value >= 0:
                raise ValueError(f"{name} is {value!r}; it must be 0 or more")
        if nesterov and (dampening or not momentum):
            raise ValueError("nesterov is True, which needs a momentum above 0 and a dampening of 0")
        self.params = list(dict.fromkeys(params))
        if not self.params:
            raise ValueError("params is empty; pass model.parameters()")
        self.lr, self.momentum, self.dampening = lr, momentum, dampening
        self.weight_decay, self.nesterov = weight_decay, nesterov
        self._velocities: dict[Parameter, Array] = {}

    def step(self) -> None:
        """Updates the parameters in place and uses up their gradients, so `zero_grad` is optional."""
        for parameter in self.params:
            if parameter.grad is not None:
                parameter.data -= self._change(parameter, parameter.grad).astype(
                    parameter.data.dtype, copy=False
                )
        self.zero_grad()

    def zero_grad(self) -> None:
        for parameter in self.params:
            parameter.grad = None

    def _change(self, parameter: Parameter, direction: Array) -> Array:
        if self.weight_decay:
            direction = direction + float(self.weight_decay) * parameter.data
        if self.momentum:
            velocity = self._velocities.get(parameter)
            if velocity is None:
                velocity = direction.copy()
            else:
                # The model may have moved since the last step.
                velocity = to_device(velocity, "cpu" if isinstance(direction, np.ndarray) else "cuda")
                velocity *= float(self.momentum)
                velocity += float(1 - self.dampening) * direction if self.dampening else direction
            self._velocities[parameter] = velocity
            direction = direction + float(self.momentum) * velocity if self.nesterov else velocity
        return float(self.lr) * direction
