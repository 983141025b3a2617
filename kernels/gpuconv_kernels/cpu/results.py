"""Turns a block's sums into results: drops the halo, interleaves the phases and applies the epilogue."""

from typing import NamedTuple

from gpuconv_kernels.activations import IDENTITY, RELU
from gpuconv_kernels.cpu.epilogue import finish
from gpuconv_kernels.cpu.helpers import Helper, inline, out_of_line
from gpuconv_kernels.cpu.memory import Pointer, lanes_of, load, pointer_to, store_first
from gpuconv_kernels.cpu.shuffles import interleave_high, interleave_low
from gpuconv_kernels.cpu.specs.dense import Output
from gpuconv_kernels.cpu.specs.staging import Block, Staging
from gpuconv_kernels.cpu.staging import as_table, element
from gpuconv_kernels.cpu.vector import divide
from gpuconv_kernels.formats import Format


class _Rows(NamedTuple):
    """The rows of one channel, image and row phase of a block."""

    start: int  # in the result
    stride: int
    rows: int
    width: int
    pitch: int  # in the sums


@inline
def _write_rows(
    result: Pointer, sums: Pointer, run: _Rows, bias: float, residual: Pointer, activation: int
) -> None:
    for row in range(run.rows):
        start, col = run.start + row * run.stride, 0
        while col < run.width:
            count = run.width - col
            value = finish(load(sums, row * run.pitch + col), bias, residual, start + col, count, activation)
            store_first(result, start + col, value, count)
            col += lanes_of(sums)


@inline
def _write_pairs(result: Pointer, even: Pointer, odd: Pointer, run: _Rows, bias: float) -> None:
    lanes = lanes_of(even)
    for row in range(run.rows):
        target, index, count = result + (run.start + row * run.stride), row * run.pitch, run.width
        while count > 0:
            first, second = load(even, index) + bias, load(odd, index) + bias
            store_first(target, 0, interleave_low(first, second), count)
            if count > lanes:
                store_first(target, lanes, interleave_high(first, second), count - lanes)
            target, index, count = target + 2 * lanes, index + lanes, count - 2 * lanes


@inline
def _write_phase(result: Pointer, sums: Pointer, run: _Rows, bias: float, phase: int, phases: int) -> None:
    count = divide(run.width - phase + phases - 1, phases)[0]
    for row in range(run.rows):
        target = result + (run.start + row * run.stride + phase)
        for index in range(count):
            target[index * phases] = sums[row * run.pitch + index] + bias


@inline
def _phase_sums(output: Output, phase: int, sums: Pointer, zeros: Pointer) -> Pointer:
    slot = as_table(output.slots)[phase]
    return sums + slot if slot >= 0 else zeros


def make_write(format: Format, lanes: int) -> Helper:
    as_data = pointer_to(format, lanes)

    @out_of_line
    def write_fused(output: Output, sums: Pointer, run: _Rows, bias: float) -> None:
        _write_rows(as_data(output.images.data), sums, run, bias, as_data(output.residual), output.activation)

    @inline
    def write_run(output: Output, sums: Pointer, zeros: Pointer, run: _Rows, bias: float, phase: int) -> None:
        result, first = as_data(output.images.data), _phase_sums(output, phase, sums, zeros)
        if output.activation == RELU:
            _write_rows(result, first, run, bias, as_data(output.residual), RELU)
        elif output.residual or output.activation != IDENTITY:
            write_fused(output, first, run, bias)
        elif output.col_phases == 1:
            _write_rows(result, first, run, bias, as_data(0), IDENTITY)
        elif output.col_phases == 2:
            _write_pairs(result, first, _phase_sums(output, phase + 1, sums, zeros), run, bias)
        else:
            for col in range(output.col_phases):
                source = _phase_sums(output, phase + col, sums, zeros)
                _write_phase(result, source, run, bias, col, output.col_phases)

    @out_of_line
    def write(
        output: Output,
        staging: Staging,
        block: Block,
        sums: Pointer,
        zeros: Pointer,
        first: int,
        channels: int,
    ) -> None:
        """Writes channels from `first` on. Only a single phase can have a residual or an activation."""
        images, down, across = output.images, output.row_phases, output.col_phases
        top, left = block.row * down, block.col * across
        whole_rows, spare_rows = divide(min(block.rows * down, images.height - top), down)
        width = min(block.cols * across, images.width - left)
        if down == across == 1 and staging.pitch == images.width == width:
            whole_rows, width = 1, whole_rows * width
        for channel in range(channels):
            bias = as_data(output.bias)[first + channel] if output.bias else zeros[0]
            for image in range(block.images):
                start = element(images, block.image + image, first + channel, top, left)
                source = sums + (channel * output.channel_pitch + image * staging.image_pitch)
                for phase in range(down):
                    rows = whole_rows + (phase < spare_rows)
                    run = _Rows(start + phase * images.width, down * images.width, rows, width, staging.pitch)
                    write_run(output, source, zeros, run, bias, phase * across)

    return write
