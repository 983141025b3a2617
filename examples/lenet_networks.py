"""The networks of lenet.py. `layers` may also be a namespace of PyTorch's layers."""

from typing import Any

from gpuconv import nn


def classic(classes: int, layers: Any = nn) -> Any:
    """In the style of LeNet-4 (LeCun et al., 1998), whose exact connections were not published."""
    return layers.Sequential(
        *(layers.Conv2d(1, 4, 5, padding=2), layers.Tanh(), layers.Subsample2d(4), layers.Tanh()),
        *(layers.Conv2d(4, 16, 5), layers.Tanh(), layers.Subsample2d(16), layers.Tanh()),
        *(layers.Flatten(), layers.Linear(16 * 5 * 5, 120), layers.Tanh(), layers.Linear(120, classes)),
    )


def modern(classes: int, layers: Any = nn) -> Any:
    return layers.Sequential(
        *(layers.Conv2d(1, 32, 5, padding=2), layers.ReLU(), layers.MaxPool2d(2)),
        *(layers.Conv2d(32, 64, 3, padding=1), layers.ReLU(), layers.MaxPool2d(2)),
        *(layers.Flatten(), layers.Linear(64 * 7 * 7, 128), layers.ReLU()),
        *(layers.Dropout(0.5), layers.Linear(128, classes)),
    )


NETWORKS = {"classic": classic, "modern": modern}
