"""Softmax and its cross-entropy. NumPy's functions hand CuPy arrays on to CuPy."""

import numpy as np

from gpuconv.arrays.locate import adopt_beside, gather
from gpuconv.arrays.place import Array
from gpuconv.describe.arguments import expect_shape


def softmax(logits: Array, axis: int = -1) -> Array:
    _, _, (logits,) = gather(("logits",), logits)
    return np.exp(_log_softmax(logits, axis)).astype(logits.dtype, copy=False)


def softmax_cross_entropy(logits: Array, labels: Array) -> tuple[Array, Array]:
    """The mean loss, and its gradient with respect to the logits.

    `logits` is (N, classes) or (N, classes, H, W), and `labels` holds integer classes, without that axis.
    The loss stays on the device, so nothing waits for a GPU. There, a label out of range makes the loss
    and its gradient NaN; on the CPU it is an error.
    """
    place, _, (logits,) = gather(("logits",), logits)
    labels = adopt_beside(place, "logits", "labels", labels)
    if logits.ndim < 2 or logits.size == 0:
        raise ValueError(f"logits has shape {logits.shape}; it must be (N, classes, ...) and not empty")
    if labels.dtype.kind not in "iu":
        raise TypeError(f"labels is {labels.dtype}; it must hold integer classes: use labels.astype('int64')")
    N, classes, *plane = logits.shape
    expect_shape("labels", labels.shape, (N, *plane))
    chosen = labels[:, None] == np.arange(classes, like=logits).reshape(-1, *(1 for _ in plane))
    known = chosen.any(axis=1, keepdims=True)
    if isinstance(labels, np.ndarray) and not known.all():
        raise ValueError(f"labels holds {labels[~known[:, 0]][0]}; classes go from 0 to {classes - 1}")
    log_odds = np.where(known, _log_softmax(logits, 1), np.float32("nan"))
    loss = -np.where(chosen | ~known, log_odds, np.float32(0)).sum() / labels.size
    return loss, ((np.exp(log_odds) - chosen) / labels.size).astype(logits.dtype, copy=False)


def _log_softmax(logits: Array, axis: int) -> Array:
    """In float32 at least."""
    wide = logits.astype(np.float32) if logits.dtype.itemsize < 4 else logits
    shifted = wide - wide.max(axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))
