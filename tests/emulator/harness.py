"""Runs short pieces of PTX, and whole kernels, on NumPy arrays."""

import struct
from typing import NamedTuple

import numpy as np
from cuda.bindings import nvrtc
from cuda.pathfinder import find_nvidia_header_directory

from gpuconv.emulator import Counts, Program, Region

_KERNEL = """
.version 8.7
.target sm_{target}
.address_size 64
.extern .shared .align 1024 .b8 tile[];
.visible .entry sample(.param .u64 source, .param .u64 result)
{{
    .reg .pred %p<8>, %first, %low;
    .reg .b16 %h<8>;
    .reg .b32 %r<32>, %t, %warp, %tile, %cell;
    .reg .b64 %d<8>, %x, %y, %xt, %yt;
    ld.param.u64 %x, [source];
    ld.param.u64 %y, [result];
    mov.u32 %t, %tid.x;
    shr.u32 %warp, %t, 5;
    setp.eq.u32 %first, %t, 0;
    setp.eq.u32 %low, %warp, 0;
    mov.u32 %tile, tile;
    mad.lo.u32 %cell, %t, 4, %tile;
    mad.wide.u32 %xt, %t, 4, %x;
    mad.wide.u32 %yt, %t, 4, %y;
    {body}
    ret;
}}
"""


class Outcome(NamedTuple):
    y: np.ndarray
    counts: Counts


def program(body, arch=90):
    """The body starts with the thread's number in %t and its warp's in %warp; %first is true in thread 0 and
    %low in warp 0. %x, %y and %tile address the input, the output and shared memory, and %xt, %yt and %cell
    the thread's word in each.
    """
    return Program(_KERNEL.format(target=_target(arch), body=body), arch)


def aligned(array):
    """A copy that starts where a GPU's allocation would."""
    storage = np.empty(array.nbytes + 256, np.uint8)
    copy = storage[-storage.ctypes.data % 256 :][: array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def launch(kernel, arrays, threads, shared=0, grid=(1, 1, 1), extra=b"", **options):
    """The arguments are the arrays' addresses and then `extra`. Only the last array is writable."""
    copies = [aligned(array) for array in arrays]
    regions = [Region(f"array {i}", a.ctypes.data, a.nbytes, a is copies[-1]) for i, a in enumerate(copies)]
    arguments = struct.pack(f"{len(copies)}Q", *(region.address for region in regions)) + extra
    return Outcome(copies[-1], kernel.launch(grid, threads, shared, arguments, regions, **options))


def run(body, threads=64, x=None, words=None, arch=90, shared=8192, **options):
    """The input defaults to the words 0 to 1023, and the output to one zero per thread."""
    x = np.arange(1024, dtype=np.uint32) if x is None else x
    return launch(program(body, arch), [x, np.zeros(words or threads, np.uint32)], threads, shared, **options)


def evaluate(opcode, result, *columns, tail=""):
    """One instruction on arrays of operands, an element per thread. Booleans are predicates."""
    size = len(columns[0])
    table = np.zeros((size, 4), np.uint64)
    body, names = ["mad.wide.u32 %d6, %t, 32, %x;"], []
    for i, column in enumerate(columns):
        table[:, i] = column.view(f"u{column.itemsize}")
        names.append(_register(column.dtype, i))
        if column.dtype == bool:
            body.append(f"ld.global.b32 %r9, [%d6+{8 * i}]; setp.ne.b32 {names[-1]}, %r9, 0;")
        else:
            body.append(f"ld.global.b{8 * column.itemsize} {names[-1]}, [%d6+{8 * i}];")
    result = np.dtype(result)
    target = _register(result, 5)
    body.append(f"{opcode} {target}, {', '.join(names)}{tail}; mad.wide.u32 %d6, %t, {result.itemsize}, %y;")
    if result.kind == "b":
        body.append("selp.b16 %h5, 1, 0, %p5; st.global.b8 [%d6], %h5;")
    else:
        body.append(f"st.global.b{8 * result.itemsize} [%d6], {target};")
    return launch(program("\n".join(body)), [table, np.zeros(size, result)], size).y


def _register(dtype, number):
    return "%" + {1: "p", 2: "h", 4: "r", 8: "d"}[dtype.itemsize] + str(number)


def compile_cuda(source, arch, *options):
    """CUDA C++ through NVRTC, for PTX that was not written with the emulator in mind."""
    flags = [f"-arch=compute_{_target(arch)}", "-std=c++17", *options]
    flags.append(f"-I{find_nvidia_header_directory('cudart')}")
    _, handle = nvrtc.nvrtcCreateProgram(source.encode(), b"sample.cu", 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(handle, len(flags), [flag.encode() for flag in flags])

    def fetch(measure, copy):
        text = bytearray(measure(handle)[1])
        copy(handle, text)
        return text.decode().rstrip("\0")

    assert status == 0, fetch(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
    return Program(fetch(nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX), arch)


def _target(arch):
    return "90a" if arch == 90 else arch
