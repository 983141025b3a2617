"""Times gpuconv.filters against scipy.ndimage and OpenCV, or on a GPU against cupyx.scipy.ndimage."""

import argparse
import functools
import importlib
import itertools
import statistics
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage

import gpuconv
from bench import records
from bench.records import Record
from gpuconv import filters
from gpuconv.benchmarking.cpu_timing import QUICK, THOROUGH, Effort, timings_in_turns

SIZES, COLOURS = (512, 4096), {"grey": (), "colour": (3,)}
TYPES = {
    "uint8": ("uint8", "uint8"),
    "uint8-float32": ("uint8", "float32"),
    "float32": ("float32", "float32"),
}
WEIGHTS = np.random.default_rng(0).dirichlet(np.ones(25)).reshape(5, 5).astype(np.float32)
FILTERS: dict[str, tuple[str, dict[str, Any]]] = {
    "gaussian-1": ("gaussian_filter", dict(sigma=1)),
    "gaussian-4": ("gaussian_filter", dict(sigma=4)),
    "box-5": ("uniform_filter", dict(size=5)),
    "box-15": ("uniform_filter", dict(size=15)),
    "sobel": ("sobel", dict(axis=1)),
    "laplace": ("laplace", {}),
    "dense-5x5": ("correlate", dict(weights=WEIGHTS)),
}
SIGNED = ("sobel", "laplace")  # no one wants these in uint8
GPU_CALLS = 20

Case = tuple[str, int, str, str]  # a filter, a size, a colour and types


def cases(sizes: Sequence[int] = SIZES, names: Sequence[str] = tuple(FILTERS)) -> list[Case]:
    every = itertools.product(names, sizes, COLOURS, TYPES)
    return [case for case in every if not (case[0] in SIGNED and case[3] == "uint8")]


def with_ndimage(library: Any, name: str, x: Any, output: str, weights: Any) -> Any:
    function, options = FILTERS[name]
    if name == "sobel" and x.ndim == 3:  # the library's own would smooth across the colours
        return library.correlate1d(library.correlate1d(x, weights[0], 1, output), weights[1], 0, output)
    if name == "dense-5x5":
        return library.correlate(x, weights, output)
    if name == "laplace" and x.ndim == 3:
        return library.laplace(x, output, axes=(0, 1))
    widths = {key: (value, value, 0)[: x.ndim] for key, value in options.items() if key != "axis"}
    return getattr(library, function)(x, output=output, **(options | widths))


def with_opencv(name: str, x: np.ndarray, output: str) -> Callable[[], np.ndarray]:
    import cv2

    cv2.setNumThreads(gpuconv.get_num_threads())
    depth, (function, options) = {"uint8": cv2.CV_8U, "float32": cv2.CV_32F}[output], FILTERS[name]

    def call(operation: Callable[..., np.ndarray], *settings: Any) -> Callable[[], np.ndarray]:
        return functools.partial(operation, x, *settings, borderType=cv2.BORDER_REFLECT)

    if function == "gaussian_filter":
        sigma, taps = options["sigma"], 8 * options["sigma"] + 1
        if x.dtype == output:
            return call(cv2.GaussianBlur, (taps, taps), sigma)
        return call(cv2.sepFilter2D, depth, *[cv2.getGaussianKernel(taps, sigma, cv2.CV_32F)] * 2)
    if function == "uniform_filter":
        return call(cv2.boxFilter, depth, (options["size"],) * 2)
    if function == "sobel":
        return call(cv2.Sobel, depth, 1, 0)
    return call(cv2.Laplacian, depth) if function == "laplace" else call(cv2.filter2D, depth, WEIGHTS)


def measure(case: Case, device: str, effort: Effort, peers: Sequence[str] = ("scipy", "opencv")) -> Record:
    """Raises unless every library agrees with SciPy in float64 on a corner of the image."""
    name, size, colour, types = case
    source, output = TYPES[types]
    image = (
        np.random.default_rng(0)
        .integers(256, size=(size, size, *COLOURS[colour]), dtype=np.uint8)
        .astype(source)
    )
    weights = (
        np.array([[-1.0, 0, 1], [1, 2, 1]])
        if name == "sobel"
        else WEIGHTS.reshape(5, 5, *(1,) * (image.ndim - 2))
    )
    x, (function, options) = gpuconv.to_device(image, device), FILTERS[name]
    ours = functools.partial(getattr(filters, function), x, output=output, axes=(0, 1), **options)
    runs: dict[str, Callable[[], Any]] = {"gpuconv": ours}
    if device != "cpu":
        library = importlib.import_module("cupyx.scipy.ndimage")
        runs["cupyx"] = functools.partial(
            with_ndimage, library, name, x, output, gpuconv.to_device(weights, device)
        )
    else:
        known: dict[str, Callable[[], Any]] = {
            "scipy": functools.partial(with_ndimage, ndimage, name, x, output, weights),
            "opencv": with_opencv(name, x, output),
        }
        runs |= {peer: known[peer] for peer in peers}
    exact = with_ndimage(ndimage, name, image[:96, :96].astype(np.float64), "float64", weights)[:64, :64]
    for library_name, run in runs.items():
        # The others truncate or round to uint8 between their passes.
        allowed = 1e-3 + (0 if output != "uint8" else 0.5 if run is ours else 2)
        corner = gpuconv.to_device(run()[:64, :64], "cpu")
        np.testing.assert_allclose(corner, exact, rtol=0, atol=allowed, err_msg=library_name)
    record: Record = {"kind": "filter", "filter": name, "size": size, "colour": colour, "types": types}
    if device != "cpu":
        from gpuconv.benchmarking.gpu_timing import loop_seconds

        return record | {
            "seconds": {
                key: loop_seconds(run, GPU_CALLS, effort.rounds, wait=True) for key, run in runs.items()
            }
        }
    slow = {"scipy": runs.pop("scipy")} if size > 1024 and "scipy" in runs else {}  # a second or so a call
    timings = timings_in_turns(slow, Effort(1, 0)) | timings_in_turns(runs, effort)
    disturbed = any(timing.disturbed for timing in timings.values())
    return record | {
        "seconds": {key: timing.seconds for key, timing in timings.items()},
        "disturbed": disturbed,
    }


def speedups(record: Record) -> dict[str, float]:
    seconds = record["seconds"]
    return {peer: value / seconds["gpuconv"] for peer, value in seconds.items() if peer != "gpuconv"}


def markdown(results: Sequence[Record]) -> str:
    """The geometric mean of the speed-ups for each filter and for all, with the worst in brackets."""
    peers, names = list(speedups(results[0])), dict.fromkeys(record["filter"] for record in results)
    lines = [f"| filter | against {' | against '.join(peers)} |", "|---" * (1 + len(peers)) + "|"]
    for name in *names, "all":
        chosen = [speedups(record) for record in results if name in (record["filter"], "all")]
        columns = ([each[peer] for each in chosen] for peer in peers)
        cells = (f"{statistics.geometric_mean(column):.2f}x ({min(column):.2f}x)" for column in columns)
        lines.append(f"| {name} | {' | '.join(cells)} |")
    return "\n".join(lines)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=SIZES)
    parser.add_argument("--filters", nargs="+", choices=FILTERS, default=tuple(FILTERS))
    parser.add_argument("--peers", nargs="+", choices=("scipy", "opencv"), default=("scipy", "opencv"))
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--quick", action="store_true", help="fewer and shorter rounds")
    parser.add_argument("--out", type=Path, help="a JSON Lines file to add the results to")
    options, results = parser.parse_args(arguments), []
    for case in cases(options.sizes, options.filters):
        results.append(
            record := measure(case, options.device, QUICK if options.quick else THOROUGH, options.peers)
        )
        ratios = "  ".join(f"{ratio:6.2f}x {peer}" for peer, ratio in speedups(record).items())
        label, note = (
            "{:<11} {:<5} {:<7} {:<14}".format(*case),
            "  DISTURBED" * record.get("disturbed", False),
        )
        print(f"{label}{1e3 * record['seconds']['gpuconv']:8.3f} ms  {ratios}{note}", flush=True)
    print("\n" + markdown(results))
    for record in [records.machine_record(), *results] if options.out else ():
        records.append(options.out, record)


if __name__ == "__main__":
    main()
