"""Blurs an image in chunks with Dask, which needs only a few of them in memory at once."""

import argparse
import functools
from typing import Any

import dask.array
import numpy as np

from gpuconv import filters


def blur_in_chunks(image: Any, sigma: float) -> Any:
    """A lazy Gaussian blur of a Dask array whose first two axes are its rows and columns.

    Each chunk borrows the filter's radius from its neighbours. At the image's own border it borrows nothing,
    and the filter's mode applies. (For mode="wrap", pass boundary="periodic".)
    """
    radius = int(4 * sigma + 0.5)
    blur = functools.partial(
        filters.gaussian_filter, sigma=sigma, radius=radius, output=np.float32, axes=(0, 1)
    )
    return image.map_overlap(blur, depth={0: radius, 1: radius}, boundary="none", dtype=np.float32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=16384, help="the side of a square image of noise")
    size = parser.parse_args().size
    # A real image would come from dask.array.from_zarr, and the result go to to_zarr.
    image = dask.array.random.default_rng(0).integers(256, size=(size, size), dtype=np.uint8, chunks=2048)
    before, after = dask.compute(image.std(), blur_in_chunks(image, 3).std())
    print(f"{image.npartitions} chunks; the noise's deviation falls from {before:.1f} to {after:.1f}")


if __name__ == "__main__":
    main()
