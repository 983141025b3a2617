"""Layers with explicit forward and backward passes, on NumPy or CuPy arrays. There is no autograd."""

from gpuconv.nn.convolution import Conv2d, ConvTranspose2d, Linear, Subsample2d
from gpuconv.nn.elementwise import Dropout, Flatten, ReLU, Sigmoid, Tanh
from gpuconv.nn.layer import Layer
from gpuconv.nn.loss import softmax, softmax_cross_entropy
from gpuconv.nn.parameter import Parameter, manual_seed
from gpuconv.nn.pooling import AdaptiveAvgPool2d, AvgPool2d, MaxPool2d
from gpuconv.nn.sequential import Sequential
from gpuconv.nn.sgd import SGD

__all__ = [
    "SGD",
    "AdaptiveAvgPool2d",
    "AvgPool2d",
    "Conv2d",
    "ConvTranspose2d",
    "Dropout",
    "Flatten",
    "Layer",
    "Linear",
    "MaxPool2d",
    "Parameter",
    "ReLU",
    "Sequential",
    "Sigmoid",
    "Subsample2d",
    "Tanh",
    "manual_seed",
    "softmax",
    "softmax_cross_entropy",
]
