"""Trains a small PyTorch denoiser on a photograph. One line moves it onto gpuconv."""

import argparse

import torch
from skimage import data
from torch import nn

import gpuconv.torch

NOISE, PATCH, BATCH = 0.1, 32, 16


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=300)
    steps = parser.parse_args().steps
    device = "cuda" if torch.cuda.is_available() and gpuconv.gpu_available() else "cpu"
    torch.manual_seed(0)

    model = nn.Sequential(
        nn.Conv2d(3, 32, 3, padding=1, padding_mode="reflect"),
        nn.ReLU(),
        nn.Conv2d(32, 32, 3, padding=1, padding_mode="reflect"),
        nn.ReLU(),
        nn.Conv2d(32, 3, 3, padding=1, padding_mode="reflect"),
    ).to(device)
    gpuconv.torch.convert(model)

    photo, unseen = (
        torch.from_numpy(image).to(device).permute(2, 0, 1) / 255 - 0.5
        for image in (data.astronaut(), data.chelsea())
    )
    patches = photo.unfold(1, PATCH, PATCH).unfold(2, PATCH, PATCH).flatten(1, 2).transpose(0, 1)
    print(gpuconv.torch.explain(model, patches[:BATCH].contiguous()), end="\n\n")

    optimiser = torch.optim.Adam(model.parameters(), 3e-3)
    for _ in range(steps):
        clean = patches[torch.randint(len(patches), (BATCH,))]
        noisy = clean + NOISE * torch.randn_like(clean)
        optimiser.zero_grad()
        nn.functional.mse_loss(noisy - model(noisy), clean).backward()
        optimiser.step()

    noisy = unseen + NOISE * torch.randn_like(unseen)
    with torch.no_grad():
        for name, image in ("noisy", noisy), ("denoised", noisy - model(noisy)):
            print(f"{name:9} {-10 * nn.functional.mse_loss(image, unseen).log10():.1f} dB")


if __name__ == "__main__":
    main()
