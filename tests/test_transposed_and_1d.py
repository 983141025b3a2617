"""Transposed convolution and the 1-D operations against PyTorch in float64, and tensors as arguments."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import gpuconv
from tests.checks import DTYPES, assert_close, assert_same_bits, normal, whole_numbers


def through_pytorch(function, arrays, **options):
    """The output, an upstream gradient, and the gradient of each array."""
    tensors = [torch.tensor(array, dtype=torch.float64, requires_grad=True) for array in arrays]
    y = function(*tensors, **options)
    dy = normal(y.shape, seed=9)
    gradients = torch.autograd.grad(y, tensors, torch.tensor(dy, dtype=torch.float64))
    return y.detach().numpy(), dy, [gradient.numpy() for gradient in gradients]


CONVOLUTIONS = [
    ("conv_transpose2d", (2, 40, 5, 7), (40, 24, 2, 2), dict(stride=2)),
    ("conv_transpose2d", (2, 72, 5, 7), (72, 40, 3, 3), dict(stride=2, padding=1, output_padding=1)),
    ("conv_transpose2d", (1, 6, 5, 7), (6, 1, 3, 3), dict(stride=2, padding=(0, 3), groups=6)),
    (
        "conv_transpose2d",
        (4, 5, 7),
        (4, 3, 2, 3),
        dict(stride=(3, 1), dilation=3, output_padding=2, groups=2),
    ),
    ("conv_transpose1d", (2, 5, 33), (5, 4, 4), dict(stride=2, padding=1, output_padding=(1,))),
    ("conv1d", (2, 20, 700), (24, 20, 5), dict(padding=4, dilation=2)),
    ("conv1d", (6, 301), (6, 1, 3), dict(stride=[2], groups=6)),
]


@pytest.mark.parametrize(("name", "x_shape", "w_shape", "geometry"), CONVOLUTIONS)
def test_convolutions(backend, name, x_shape, w_shape, geometry):
    K = w_shape[1] * geometry.get("groups", 1) if "transpose" in name else w_shape[0]
    x, w, bias = normal(x_shape), normal(w_shape), normal((K,))
    y, dy, gradients = through_pytorch(getattr(functional, name), (x, w, bias), **geometry)
    assert_close(getattr(backend, name)(x, w, bias, **geometry), y, 3e-6)
    for found, expected in zip(
        getattr(backend, f"{name}_backward")(dy, x, w, **geometry), gradients, strict=True
    ):
        assert_close(found, expected, 3e-6)


@pytest.mark.parametrize("taps", [1, 2, 3, 5])
def test_transposed_same_padding_is_the_adjoint_of_same_padding(taps):
    x, w = normal((1, 3, 4, 5), "float64"), normal((3, 2, taps, taps), "float64")
    y = gpuconv.conv_transpose2d(x, w, stride=2, padding="same")
    assert_same_bits(y, gpuconv.conv2d_grad_input(x, w, (1, 2, 8, 10), stride=2, padding="same"))


@pytest.mark.parametrize("name", ["max_pool1d", "avg_pool1d"])
def test_pooling_of_signals(backend, name):
    x, window = normal((2, 3, 501)), dict(kernel_size=3, stride=2, padding=1)
    y, dy, (dx,) = through_pytorch(getattr(functional, name), (x,), **window)
    assert_close(getattr(backend, name)(x, **window), y, 3e-6)
    assert_close(
        getattr(backend, f"{name}_backward")(dy, x if "max" in name else x.shape, **window), dx, 3e-6
    )


def test_causal_padding_and_out_in_one_dimension():
    x, w, out = whole_numbers((1, 9)), whole_numbers((1, 1, 3)), np.empty((1, 9), "float32")
    assert gpuconv.conv1d(x, w, padding=(2, 0), out=out) is out
    np.testing.assert_array_equal(out[0], np.convolve(x[0], w[0, 0, ::-1])[:9])


@pytest.mark.parametrize("dtype", DTYPES)
def test_tensors_give_tensors(backend, dtype):
    arrays = whole_numbers((2, 10, 14, 21)), whole_numbers((10, 1, 3, 3))
    where = "cuda" if backend.name == "gpu" else "cpu"
    x, w = (torch.tensor(array).to(where, getattr(torch, dtype)) for array in arrays)
    with backend.active():
        y = gpuconv.conv2d(x.contiguous(memory_format=torch.channels_last), w, padding=1, groups=10)
    assert (y.dtype, y.device) == (x.dtype, x.device)
    assert torch.equal(y.cpu().float(), functional.conv2d(*map(torch.tensor, arrays), padding=1, groups=10))


def test_a_tracked_tensor_is_refused_and_libraries_do_not_mix():
    x, w = torch.ones(1, 1, 3, 3), torch.ones(1, 1, 3, 3, requires_grad=True)
    with pytest.raises(TypeError, match=r"w is a tensor that autograd is tracking.*gpuconv\.torch"):
        gpuconv.conv2d(x, w)
    with torch.no_grad():
        assert gpuconv.conv2d(x, w).item() == 9
        with pytest.raises(TypeError, match="x is a NumPy array on the CPU but w is a PyTorch tensor"):
            gpuconv.conv2d(x.numpy(), w)
