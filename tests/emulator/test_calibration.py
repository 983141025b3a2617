"""Matrix products compiled by Triton and CuTe, which are proven on hardware, must come out exact."""

import importlib.metadata
import struct
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from gpuconv.emulator import Program
from tests.emulator.harness import compile_cuda, launch

pytestmark = pytest.mark.emulator

DTYPES = {"fp16": np.float16, "bf16": ml_dtypes.bfloat16, "fp32": np.float32}


@triton.jit
def triton_product(a, b, c, N: tl.constexpr, K_MAJOR: tl.constexpr, A_IN_REGISTERS: tl.constexpr):
    i, j, k = tl.arange(0, 64)[:, None], tl.arange(0, N)[None, :], tl.arange(0, 32)
    total = tl.zeros((64, N), tl.float32)
    for start in range(0, 128, 32):
        across, down = start + k[None, :], start + k[:, None]
        x = tl.load(a + (i * 128 + across if K_MAJOR else i + across * 64))
        y = tl.load(b + (j * 128 + down if K_MAJOR else j + down * N))
        total = tl.dot((x + x) * 0.5 if A_IN_REGISTERS else x, y, total)
    tl.store(c + i * N + j, total)


def whole_numbers(*shape):
    return np.random.default_rng(shape).integers(-2, 2, shape).astype(np.float32)


def ran(counts, opcode):
    return any(opcode in name for name in counts.instructions)


@pytest.mark.parametrize(
    ("arch", "dtype", "result", "columns", "k_major", "a_in_registers", "opcodes"),
    [
        (80, "fp16", "fp32", 64, True, False, ["m16n8k16.row.col.f32.f16", "x4.shared", "cp.async.cg"]),
        (80, "bf16", "fp32", 64, False, True, ["m16n8k16.row.col.f32.bf16", "x4.trans"]),
        (80, "fp32", "fp32", 32, True, False, ["m16n8k8.row.col.f32.tf32", "ldmatrix"]),
        (80, "fp32", "fp32", 16, False, False, ["m16n8k8.row.col.f32.tf32"]),
        (90, "fp16", "fp16", 64, True, False, ["m64n64k16.f32.f16"]),
        (90, "fp16", "fp32", 256, False, True, ["m64n256k16.f32.f16"]),
        (90, "bf16", "bf16", 128, False, False, ["m64n128k16.f32.bf16"]),
        (90, "bf16", "fp32", 16, True, True, ["m64n16k16.f32.bf16"]),
        (90, "fp32", "fp32", 64, True, False, ["m64n64k8.f32.tf32"]),
        (90, "fp32", "fp32", 32, False, True, ["m64n32k8.f32.tf32"]),
    ],
)
def test_triton(arch, dtype, result, columns, k_major, a_in_registers, opcodes):
    constants = {"N": columns, "K_MAJOR": k_major, "A_IN_REGISTERS": a_in_registers}
    signature = {"a": f"*{dtype}", "b": f"*{dtype}", "c": f"*{result}"} | dict.fromkeys(
        constants, "constexpr"
    )
    alignments = {(i,): [["tt.divisibility", 16]] for i in range(3)}
    source = ASTSource(triton_product, signature, constants, alignments)
    compiled = triton.compile(source, target=GPUTarget("cuda", arch, 32))
    a, b = whole_numbers(64, 128), whole_numbers(2, columns, 128)[0]
    arrays = [(m if k_major else m.T).astype(DTYPES[dtype]) for m in (a, b)]
    arrays.append(np.zeros((64, columns), DTYPES[result]))
    scratch_pointers = bytes(16)

    kernel = Program(compiled.asm["ptx"], arch)
    c, counts = launch(kernel, arrays, 128, compiled.metadata.shared, extra=scratch_pointers)

    np.testing.assert_array_equal(c.astype(np.float32), a @ b.T)
    assert [opcode for opcode in opcodes if not ran(counts, opcode)] == []
    assert counts.tensor_multiply_adds == 64 * columns * 128


def installed(package, path):
    return importlib.metadata.distribution(package).locate_file(path)


@pytest.fixture(scope="module")
def cute_kernel(tmp_path_factory):
    # CuTe does not build against CUDA 13's C++ library, so it gets CUDA 12's, under the name it expects.
    library = tmp_path_factory.mktemp("include") / "cccl"
    library.symlink_to(installed("nvidia-cuda-cccl-cu12", "nvidia/cuda_cccl/include"))
    headers = installed("nvidia-cutlass", "cutlass_library/source/include")
    source = Path(__file__).with_name("cute_products.cu").read_text()
    includes = [f"-I{path}" for path in (headers, library.parent, library)]
    return compile_cuda(source, 90, *includes, "-default-device", "-DNDEBUG")


UNSWIZZLED = ["k16.f32.f16", "k16.f32.f16", "k16.f32.bf16", "k16.f32.bf16", "k8.f32.tf32"]
OTHERS = [
    *["wgmma.mma_async"] * 3,
    "stmatrix.sync.aligned.x2.m8n8",
    "stmatrix.sync.aligned.x2.trans",
    "m16n8k4.row.col.f32.tf32",
    "cp.async.bulk",
]


@pytest.mark.parametrize(
    ("variant", "opcode", "skew"),
    [(variant, opcode, skew) for variant, opcode in enumerate(UNSWIZZLED) for skew in (0, 48)]
    + [(variant, opcode, 0) for variant, opcode in enumerate(OTHERS, len(UNSWIZZLED))],
)
def test_cute(cute_kernel, variant, opcode, skew):
    a, b = whole_numbers(2, 64, 64)
    arrays = [a, b, np.zeros((64, 64), np.float32)]
    c, counts = launch(cute_kernel, arrays, 128, 40 << 10, extra=struct.pack("2i", variant, skew))
    np.testing.assert_array_equal(c, a @ b.T)
    assert ran(counts, opcode)
