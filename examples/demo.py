"""A photograph through convolution, ReLU and max pooling and back, on the GPU if there is one."""

import argparse
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.lib.stride_tricks import sliding_window_view
from skimage import data

import gpuconv

FILTERS, TAPS = 16, 7
GEOMETRY: dict[str, Any] = dict(stride=2, padding=3, activation="relu")
WINDOW: dict[str, Any] = dict(kernel_size=3, stride=2, padding=1)


def edge_filters() -> np.ndarray:
    """Derivatives of a Gaussian, turned through a full circle."""
    row, col = np.mgrid[:TAPS, :TAPS] - TAPS // 2
    angle = np.linspace(0, 2 * np.pi, FILTERS, endpoint=False)[:, None, None, None]
    grey = (row * np.sin(angle) + col * np.cos(angle)) * np.exp(-(row**2 + col**2) / 4) / 20
    return grey.repeat(3, axis=1).astype(np.float32)


def in_float64(x: np.ndarray, w: np.ndarray) -> np.ndarray:
    def windows(planes: np.ndarray, taps: int) -> np.ndarray:
        padded = np.pad(planes, [(0, 0), (0, 0)] + [(taps // 2, taps // 2)] * 2)
        return sliding_window_view(padded, (taps, taps), axis=(2, 3))[:, :, ::2, ::2]

    sums = np.einsum("ncpqrs,kcrs->nkpq", windows(x.astype(np.float64), TAPS), w, optimize=True)
    return windows(np.maximum(sums, 0), 3).max(axis=(4, 5))


def milliseconds(step: Callable[[], Any]) -> float:
    def finished() -> None:
        gpuconv.to_device(step()[0, 0, 0, :1], "cpu")  # fetching one value waits for a GPU

    return 1e3 * min(timeit.repeat(finished, number=1, repeat=20))


def save_picture(path: Path, photo: np.ndarray, maps: np.ndarray, dx: np.ndarray) -> None:
    panels = {"photograph": photo, "gradient at the input": np.abs(dx).sum(0)}
    panels |= {f"edges at {360 * k / FILTERS:g}°": plane for k, plane in enumerate(maps)}
    figure = Figure(figsize=(12, 6.6), layout="constrained")
    for axes, (title, panel) in zip(figure.subplots(3, 6).flat, panels.items(), strict=True):
        axes.imshow(panel, cmap="magma")
        axes.set_title(title, fontsize=10)
        axes.set_axis_off()
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("out/feature_maps.png"), help="the picture to save")
    path = parser.parse_args().out

    photo = data.astronaut()
    host_x, host_w = np.ascontiguousarray(photo.transpose(2, 0, 1)[None] / 255, np.float32), edge_filters()
    x, w = gpuconv.to_device(host_x), gpuconv.to_device(host_w)

    def forward() -> Any:
        return gpuconv.max_pool2d(gpuconv.conv2d(x, w, **GEOMETRY), **WINDOW)

    def backward() -> Any:
        """The gradient of half the sum of the squared maps."""
        dy = gpuconv.max_pool2d_backward(maps, y, **WINDOW)
        return gpuconv.conv2d_backward(dy, x, w, y=y, **GEOMETRY)[0]

    print("device ", "GPU" if gpuconv.gpu_available() else "CPU (`python -m gpuconv info` says why no GPU)")
    print(f"\n{gpuconv.explain(forward)}\n\nThe first run compiles the kernels, which takes some seconds.\n")
    y, maps = gpuconv.conv2d(x, w, **GEOMETRY), forward()
    host_maps, host_dx = gpuconv.to_device(maps, "cpu"), gpuconv.to_device(backward(), "cpu")

    expected = in_float64(host_x, host_w)
    # The layers are homogeneous in x, so x . dx must equal the sum of the squared maps.
    balance = np.vdot(host_x.astype(np.float64), host_dx) / np.vdot(expected, expected)
    print(f"error    forward {np.linalg.norm(host_maps - expected) / np.linalg.norm(expected):.1e}", end="")
    print(f", gradient along x {abs(balance - 1):.1e}, both relative to float64")
    print(f"time     forward {milliseconds(forward):.2f} ms, backward {milliseconds(backward):.2f} ms")
    save_picture(path, photo, host_maps[0], host_dx[0])
    print(f"picture  {path}")


if __name__ == "__main__":
    main()
