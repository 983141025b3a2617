"""Rounding to the floating-point formats, in every direction."""

from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from gpuconv.emulator import native
from gpuconv.emulator.decode import TYPES

TO_WHOLE: dict[str, Callable[..., Any]] = {"rn": np.rint, "rz": np.trunc, "rm": np.floor, "rp": np.ceil}


def round_to(exact: Any, kind: str, mode: str) -> Any:
    """Rounds float64 values once, to a narrower format."""
    dtype = TYPES[kind]
    if mode == "rn" and kind != "bf16":  # ml_dtypes would round twice, by way of float32
        return exact.astype(dtype)
    info = ml_dtypes.finfo(dtype)
    quantum = np.maximum(np.frexp(exact)[1] - 1, info.minexp) - info.nmant
    rounded = np.ldexp(TO_WHOLE[mode](np.ldexp(exact, -quantum)), quantum)
    low = -float(info.max) if mode in ("rz", "rp") else -np.inf
    high = float(info.max) if mode in ("rz", "rm") else np.inf
    return np.where(np.isinf(exact), exact, np.clip(rounded, low, high)).astype(dtype)


def sticky_sum(a: Any, b: Any, mode: str) -> Any:
    """a + b in float64, made odd if inexact, so that rounding it again to a narrower format is correct."""
    if mode == "rm":  # only this mode gives x - x the negative sign
        return -sticky_sum(-a, -b, "rp")
    total = a + b
    part = total - a
    error = (a - (total - part)) + (b - part)
    nudge = np.isfinite(total) & (error != 0) & (total.view(np.uint64) & 1 == 0)
    return np.where(nudge, np.nextafter(total, np.copysign(np.inf, error)), total)


def flush(value: Any) -> Any:
    """Subnormal numbers become zeros of the same sign."""
    return np.where(
        abs(value) < ml_dtypes.finfo(value.dtype).smallest_normal, np.copysign(0, value), value
    ).astype(value.dtype)


def saturate(value: Any) -> Any:
    return np.where(value > 0, np.minimum(value, 1), 0).astype(value.dtype)


def canonical(value: Any) -> Any:
    """A freshly computed result, with the NaN that a GPU gives in formats narrower than float64."""
    if value.itemsize == 2:
        return np.where(np.isnan(value), np.uint16(0x7FFF), value.view(np.uint16)).view(value.dtype)
    if value.itemsize == 4 and value.ndim:
        native.canonicalize_nans(value)
    return value
