"""Deblurs a photograph with a convolution and its adjoint: on CuPy if there is a GPU, and otherwise NumPy."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from skimage import data, io

import gpuconv

TAPS = 15
GEOMETRY: dict[str, Any] = dict(padding="same", padding_mode="symmetric", groups=3)
NOISE, DAMPING, ITERATIONS = 0.002, 1e-3, 40


def camera_shake() -> np.ndarray:
    """A curved streak, the same in each colour."""
    streak, cols = np.zeros((TAPS, TAPS), np.float32), np.arange(TAPS)
    streak[4 + cols**2 // (2 * TAPS), cols] = 1 / TAPS
    return np.tile(streak, (3, 1, 1, 1))


def deblur(blurred: Any, w: Any) -> Any:
    """Minimises |conv(x) - blurred|^2 + DAMPING |x - blurred|^2 by conjugate gradients."""

    def blur(x: Any) -> Any:
        return gpuconv.conv2d(x, w, **GEOMETRY)

    def adjoint(y: Any) -> Any:
        return gpuconv.conv2d_grad_input(y, w, blurred.shape, **GEOMETRY)

    x = blurred
    direction = residual = adjoint(blurred - blur(x))
    for _ in range(ITERATIONS):
        curved, energy = adjoint(blur(direction)) + DAMPING * direction, (residual**2).sum()
        step = energy / (direction * curved).sum()
        x, residual = x + step * direction, residual - step * curved
        direction = residual + (residual**2).sum() / energy * direction
    return x


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("out/deblurred.png"), help="the picture to save")
    path = parser.parse_args().out

    photo = np.ascontiguousarray(data.astronaut().transpose(2, 0, 1) / 255, np.float32)
    noise = NOISE * np.random.default_rng(0).standard_normal(photo.shape, np.float32)
    w = gpuconv.to_device(camera_shake())
    blurred = gpuconv.conv2d(gpuconv.to_device(photo), w, **GEOMETRY) + gpuconv.to_device(noise)

    images = [gpuconv.to_device(image, "cpu").clip(0, 1) for image in (blurred, deblur(blurred, w))]
    for name, image in zip(("blurred", "deblurred"), images, strict=True):
        print(f"{name:9} {-10 * np.log10(np.mean((image - photo) ** 2)):.1f} dB")
    path.parent.mkdir(parents=True, exist_ok=True)
    io.imsave(path, (255 * np.concatenate(images, 2)).round().astype(np.uint8).transpose(1, 2, 0))
    print(f"picture   {path}")


if __name__ == "__main__":
    main()
