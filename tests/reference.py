"""The operations in float64 NumPy, one tap at a time. Shares no code with the product."""

import numpy as np

NUMPY_MODES = {
    "zeros": "constant",
    "reflect": "reflect",
    "replicate": "edge",
    "circular": "wrap",
    "symmetric": "symmetric",
}
ACTIVATIONS = {
    None: lambda v: v,
    "relu": lambda v: np.maximum(v, 0),
    "sigmoid": lambda v: 1 / (1 + np.exp(-v)),
    "tanh": np.tanh,
    "silu": lambda v: v / (1 + np.exp(-v)),
}
SLOPES = {
    None: np.ones_like,
    "relu": lambda y: y > 0,
    "sigmoid": lambda y: y * (1 - y),
    "tanh": lambda y: 1 - y * y,
}


def both(value):
    return tuple(value) if isinstance(value, tuple | list) else (value, value)


def wide(array):
    return np.asarray(array).astype(np.float64)


class Windows:
    """Where each tap of each output lies in the padded plane."""

    def __init__(self, plane, taps, stride, padding, dilation, ceil_mode=False):
        self.plane, self.taps, self.stride, self.dilation = plane, both(taps), both(stride), both(dilation)
        self.pads, self.out, self.overhang = [], [], []
        for size, k, s, d, p in zip(plane, self.taps, self.stride, self.dilation, both(padding), strict=True):
            span = d * (k - 1) + 1
            if p == "same":
                total = max((size - 1) // s * s + span - size, 0)
                p = (total // 2, (total + 1) // 2)
            before, after = (0, 0) if p == "valid" else both(p)
            starts = list(range(0, before + size + after - span + (s if ceil_mode else 1), s))
            if ceil_mode and starts and starts[-1] >= before + size:
                starts.pop()
            self.pads.append((before, after))
            self.out.append(len(starts))
            self.overhang.append((0, max(starts[-1] + span - before - size - after, 0) if starts else 0))

    def pad(self, x, mode="constant", **options):
        return np.pad(x, [(0, 0)] * (x.ndim - 2) + self.pads, mode, **options)

    def extend(self, padded, value):
        return np.pad(padded, [(0, 0)] * (padded.ndim - 2) + self.overhang, constant_values=value)

    def __iter__(self):
        for tap in np.ndindex(*self.taps):
            parts = zip(tap, self.dilation, self.stride, self.out, strict=True)
            yield tap, (..., *(slice(t * d, t * d + (o - 1) * s + 1, s) for t, d, s, o in parts))

    def cells(self):
        return np.arange(np.prod(self.plane)).reshape(self.plane)

    def unpad(self, gradient, mode="constant"):
        """The adjoint of `pad`."""
        shown = self.pad(self.cells() + 1, mode)
        sums = np.zeros((*gradient.shape[:-2], np.prod(self.plane) + 1))
        np.add.at(sums, (..., shown), gradient[..., : shown.shape[0], : shown.shape[1]])
        return sums[..., 1:].reshape(*gradient.shape[:-2], *self.plane)


def _grouped(array, groups):
    """(N, C, H, W) as (N, groups, C / groups, H * W)."""
    return array.reshape(len(array), groups, array.shape[1] // groups, array.shape[2] * array.shape[3])


def conv2d(
    x,
    w,
    bias=None,
    stride=1,
    padding=0,
    dilation=1,
    groups=1,
    padding_mode="zeros",
    residual=None,
    activation=None,
):
    x, w = wide(x), wide(w)
    windows = Windows(x.shape[2:], w.shape[2:], stride, padding, dilation)
    padded = windows.pad(x, NUMPY_MODES[padding_mode])
    filters = w.reshape(groups, len(w) // groups, *w.shape[1:])
    y = sum(filters[..., r, s] @ _grouped(padded[at], groups) for (r, s), at in windows)
    y = y.reshape(len(x), len(w), *windows.out)
    if bias is not None:
        y = y + wide(bias)[:, None, None]
    return ACTIVATIONS[activation](y if residual is None else y + wide(residual))


def conv2d_grad_input(dy, w, input_shape, stride=1, padding=0, dilation=1, groups=1, padding_mode="zeros"):
    dy, w = wide(dy), wide(w)
    windows = Windows(input_shape[2:], w.shape[2:], stride, padding, dilation)
    padded = windows.pad(np.zeros(input_shape))
    filters = w.reshape(groups, len(w) // groups, *w.shape[1:])
    for (r, s), at in windows:
        padded[at] += (filters[..., r, s].mT @ _grouped(dy, groups)).reshape(padded[at].shape)
    return windows.unpad(padded, NUMPY_MODES[padding_mode])


def conv2d_grad_weight(dy, x, weight_shape, stride=1, padding=0, dilation=1, groups=1, padding_mode="zeros"):
    dy, x, dw = wide(dy), wide(x), np.zeros(weight_shape)
    windows = Windows(x.shape[2:], weight_shape[2:], stride, padding, dilation)
    padded = windows.pad(x, NUMPY_MODES[padding_mode])
    for (r, s), at in windows:
        dw[..., r, s] = (_grouped(dy, groups) @ _grouped(padded[at], groups).mT).sum(0).reshape(dw.shape[:2])
    return dw


def bias_gradient(dy):
    return wide(dy).sum((0, 2, 3))


def activation_backward(dy, y, activation):
    return wide(dy) * SLOPES[activation](wide(y))


def max_pool2d(x, kernel_size, stride=None, padding=0, dilation=1, ceil_mode=False):
    """(y, indices). A window that holds no cell gets the index -1."""
    x = wide(x)
    windows = Windows(x.shape[2:], kernel_size, stride or kernel_size, padding, dilation, ceil_mode)
    padded, cells = windows.extend(windows.pad(x), 0), windows.extend(windows.pad(windows.cells() + 1), 0) - 1
    y, indices = np.zeros((*x.shape[:2], *windows.out)), np.full((*x.shape[:2], *windows.out), -1)
    for _, at in windows:
        wins = (cells[at] >= 0) & ((indices < 0) | (padded[at] > y) | np.isnan(padded[at]))
        y, indices = np.where(wins, padded[at], y), np.where(wins, cells[at], indices)
    return y, indices


def max_pool2d_backward(dy, indices, input_shape):
    N, C, H, W = input_shape
    dx = np.zeros((N, C, H * W))
    np.add.at(dx, (np.arange(N)[:, None, None, None], np.arange(C)[:, None, None], indices), wide(dy))
    return dx.reshape(input_shape)


def _averaging(
    plane, kernel_size, stride=None, padding=0, ceil_mode=False, count_include_pad=True, divisor_override=None
):
    windows = Windows(plane, kernel_size, stride or kernel_size, padding, 1, ceil_mode)
    counted = windows.extend(windows.pad(np.ones(plane), constant_values=int(count_include_pad)), 0)
    return windows, divisor_override or sum(counted[at] for _, at in windows)


def avg_pool2d(x, *args, **options):
    windows, divisors = _averaging(x.shape[2:], *args, **options)
    padded = windows.extend(windows.pad(wide(x)), 0)
    return sum(padded[at] for _, at in windows) / divisors


def avg_pool2d_backward(dy, input_shape, *args, **options):
    windows, divisors = _averaging(input_shape[2:], *args, **options)
    padded = windows.extend(windows.pad(np.zeros(input_shape)), 0)
    for _, at in windows:
        padded[at] += wide(dy) / divisors
    return windows.unpad(padded)


def _adaptive_means(size, out):
    """The (out, size) matrix whose rows average the cells that each output's share of the axis touches."""
    cell, output = np.arange(size), np.arange(out)[:, None]
    touched = ((cell + 1) * out > output * size) & (cell * out < (output + 1) * size)
    return touched / touched.sum(1, keepdims=True)


def adaptive_avg_pool2d(x, output_size):
    rows, cols = map(_adaptive_means, x.shape[2:], both(output_size))
    return rows @ wide(x) @ cols.T


def adaptive_avg_pool2d_backward(dy, input_shape):
    rows, cols = map(_adaptive_means, input_shape[2:], dy.shape[2:])
    return rows.T @ wide(dy) @ cols
