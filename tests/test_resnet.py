"""Layers of a pretrained ResNet-18 on the activations of a real photograph, against float64."""

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from skimage import data

import gpuconv
from tests import reference
from tests.checks import assert_close, normal

MEAN, DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])  # of ImageNet


@pytest.fixture(scope="module")
def layers():
    """The input, weights, bias and geometry of each layer, with its batch normalisation folded in."""
    tensors = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    found = {}

    def conv(x, name, norm, **geometry):
        scale = tensors[f"{norm}.weight"] / np.sqrt(tensors[f"{norm}.running_var"] + np.float32(1e-5))
        w = tensors[f"{name}.weight"] * scale[:, None, None, None]
        bias = tensors[f"{norm}.bias"] - tensors[f"{norm}.running_mean"] * scale
        found[name] = x.astype(np.float32), w, bias, geometry
        return reference.conv2d(x, w, bias, **geometry)

    photo = (data.astronaut()[32:480:2, 32:480:2] / 255 - MEAN) / DEVIATION
    x = conv(photo.transpose(2, 0, 1)[None], "conv1", "bn1", stride=2, padding=3).clip(0)
    found["maxpool"] = x.astype(np.float32)
    x, _ = reference.max_pool2d(x, 3, 2, 1)
    for block in "layer1.0", "layer1.1":
        inner = conv(x, f"{block}.conv1", f"{block}.bn1", padding=1).clip(0)
        x = (conv(inner, f"{block}.conv2", f"{block}.bn2", padding=1) + x).clip(0)
    conv(x, "layer2.0.conv1", "layer2.0.bn1", stride=2, padding=1)
    conv(x, "layer2.0.downsample.0", "layer2.0.downsample.1", stride=2)
    return found


@pytest.mark.parametrize("name", ["conv1", "layer1.0.conv1", "layer2.0.conv1", "layer2.0.downsample.0"])
def test_convolution(backend, layers, name):
    x, w, bias, geometry = layers[name]
    expected = reference.conv2d(x, w, bias, **geometry)
    dy = normal(expected.shape) * (expected > 0)
    assert_close(backend.conv2d(x, w, bias, **geometry), expected, 3e-6)
    dx, dw, dbias = backend.conv2d_backward(dy, x, w, **geometry)
    assert_close(dx, reference.conv2d_grad_input(dy, w, x.shape, **geometry), 3e-6)
    assert_close(dw, reference.conv2d_grad_weight(dy, x, w.shape, **geometry), 3e-6)
    assert_close(dbias, reference.bias_gradient(dy), 3e-6)
    if backend.emulated:
        steps = backend.explain(gpuconv.conv2d, x, w, bias, **geometry).steps
        steps += backend.explain(gpuconv.conv2d_backward, dy, x, w, **geometry).steps
        assert all(any(launch.kernel.tensor_cores for launch in step.plan.launches) for step in steps)


def test_max_pooling(backend, layers):
    x = layers["maxpool"]
    expected, indices = reference.max_pool2d(x, 3, 2, 1)
    np.testing.assert_array_equal(backend.max_pool2d(x, 3, 2, 1), expected)
    dy = normal(expected.shape)
    dx = backend.max_pool2d_backward(dy, x, 3, 2, 1)
    assert_close(dx, reference.max_pool2d_backward(dy, indices, x.shape), 3e-6)
