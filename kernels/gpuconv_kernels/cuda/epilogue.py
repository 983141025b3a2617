"""What every convolution does with a finished sum: add the bias and the residual, and activate."""

import functools
from typing import Any

from gpuconv_kernels.activations import make_activate
from gpuconv_kernels.cuda.memory import load, pointer
from gpuconv_kernels.cuda.ptx import exp, tanh
from gpuconv_kernels.cuda.registers import convert, select
from gpuconv_kernels.cuda.toolchain import Value, device
from gpuconv_kernels.formats import Format

_activate = device(make_activate(select, exp, tanh))


@device
def load_bias_as(format: Value, bias: Value, channel: Value, valid: Value) -> Value:
    """From a Buffer field, which may be NULL: a bias costs no variant of a kernel."""
    return load(pointer(bias, format) + channel, valid & (bias != 0))


@device
def finish_as(format: Value, activation: Value, total: Value, bias: Value, residual: Value) -> Value:
    total += bias
    if residual is not None:
        total += residual
    return _activate(activation, total, convert(1, format))


@functools.cache
def make_epilogue(format: Format, activation: int) -> tuple[Any, Any]:
    """The two functions above, for a format and an activation that are constants of a kernel."""

    @device
    def load_bias(bias: Value, channel: Value, valid: Value) -> Value:
        return load_bias_as(format, bias, channel, valid)

    @device
    def finish(total: Value, bias: Value, residual: Value = None) -> Value:
        if residual is None:
            return finish_as(format, activation, total, bias, None)
        return finish_as(format, activation, total, bias, residual)

    return load_bias, finish
