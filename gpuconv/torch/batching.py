"""Hides the dimension that `torch.vmap` adds in the samples or in the channels, and brings it back."""

from gpuconv.torch.registration import Tensor

CHANNELS = -3


def leading(tensor: Tensor, dim: int | None, size: int) -> Tensor:
    """With the mapped dimension first. A tensor that lacks it is repeated."""
    return tensor.expand(size, *tensor.shape) if dim is None else tensor.movedim(dim, 0)


def into_samples(images: Tensor | None) -> Tensor | None:
    return None if images is None else images.flatten(0, CHANNELS - 1)


def out_of_samples(images: Tensor, like: Tensor) -> Tensor:
    return images.unflatten(0, like.shape[:CHANNELS])


def into_channels(images: Tensor | None) -> Tensor | None:
    return None if images is None else images.movedim(0, CHANNELS - 1).flatten(CHANNELS - 1, CHANNELS)


def out_of_channels(images: Tensor, size: int) -> Tensor:
    return images.unflatten(CHANNELS, (size, -1)).movedim(CHANNELS - 1, 0)
