"""Convolution and pooling for batched NCHW arrays, on CUDA GPUs and CPUs."""

from gpuconv.arrays.host import emulate
from gpuconv.benchmarking.report import benchmark
from gpuconv.conv import activation_backward, conv2d, conv2d_backward, conv2d_grad_input, conv2d_grad_weight
from gpuconv.conv_transpose import conv_transpose2d, conv_transpose2d_backward
from gpuconv.devices import gpu_available, to_device
from gpuconv.environment import VERSION
from gpuconv.explanation import explain
from gpuconv.pool import (
    adaptive_avg_pool2d,
    adaptive_avg_pool2d_backward,
    avg_pool2d,
    avg_pool2d_backward,
    max_pool2d,
    max_pool2d_backward,
)
from gpuconv.runtime.cpu.threads import get_num_threads, set_num_threads
from gpuconv.selection.safety import KernelFallbackWarning
from gpuconv.selection.tuning import tune
from gpuconv.signals import (
    avg_pool1d,
    avg_pool1d_backward,
    conv1d,
    conv1d_backward,
    conv1d_grad_input,
    conv1d_grad_weight,
    conv_transpose1d,
    conv_transpose1d_backward,
    max_pool1d,
    max_pool1d_backward,
)

__version__ = VERSION

__all__ = [
    "KernelFallbackWarning",
    "activation_backward",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool2d_backward",
    "avg_pool1d",
    "avg_pool1d_backward",
    "avg_pool2d",
    "avg_pool2d_backward",
    "benchmark",
    "conv1d",
    "conv1d_backward",
    "conv1d_grad_input",
    "conv1d_grad_weight",
    "conv2d",
    "conv2d_backward",
    "conv2d_grad_input",
    "conv2d_grad_weight",
    "conv_transpose1d",
    "conv_transpose1d_backward",
    "conv_transpose2d",
    "conv_transpose2d_backward",
    "emulate",
    "explain",
    "get_num_threads",
    "gpu_available",
    "max_pool1d",
    "max_pool1d_backward",
    "max_pool2d",
    "max_pool2d_backward",
    "set_num_threads",
    "to_device",
    "tune",
]
