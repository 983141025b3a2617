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


@functools.cache
def make_epilogue(format: Format, activation: int) -> tuple[Any, Any]:
    @device
    def load_bias(bias: Value, channel: Value, valid: Value) -> Value:
        """From a Buffer field, which may be NULL: a bias costs no variant of a kernel."""
        return load(pointer(bias, format) + channel, valid & (bias != 0))

    @device
    def finish(total: Value, bias: Value, residual: Value = None) -> Value:
        total += bias
        if residual is not None:
            total += residual
        return _activate(activation, total, convert(1, format))

    return load_bias, finish
