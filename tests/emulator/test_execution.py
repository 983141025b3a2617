"""Control flow, state spaces and launches."""

import math

import numpy as np
import pytest

from gpuconv.emulator import EmulationError, Program
from tests.emulator.harness import compile_cuda, launch, program, run

pytestmark = pytest.mark.emulator

THREADS = np.arange(64)


def cuda(body, x, y, prelude="", arch=80):
    """Runs CUDA C++ with a thread `t` for each element of `x`."""
    names = {"float32": "float", "float64": "double", "int32": "int"}
    signature = f"const {names[x.dtype.name]}* x, {names[y.dtype.name]}* y"
    source = f'{prelude} extern "C" __global__ void sample({signature}) {{ int t = threadIdx.x; {body} }}'
    return launch(compile_cuda(source, arch), [x, y], len(x))


@pytest.mark.parametrize("arch", [75, 120])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_library_functions(dtype, arch):
    x = np.concatenate([np.linspace(-30, 30, 251), [0, 1e-9, -2000, math.inf, math.nan]]).astype(dtype)
    body = "y[t] = exp(x[t]); y[t + 256] = tanh(x[t]); y[t + 512] = 1 / (1 + x[t] * x[t]);"
    y, _ = cuda(body, x, np.zeros((3, 256), dtype), arch=arch)
    x = x.astype(np.float64)
    expected = np.array([np.exp(x), np.tanh(x), 1 / (1 + x * x)])
    np.testing.assert_allclose(y, expected, rtol=3 * np.finfo(dtype).eps)


def test_nested_divergent_loops_reconverge():
    body = """
        int total = 0;
        for (int round = 0; round < x[3]; round++) {
            for (int n = x[t] + round + 1; n != 1; total++) {
                if (n % 2) { n = 3 * n + 1; continue; }
                n /= 2;
                if (total > 150) break;
            }
            total += __shfl_xor_sync(~0, total, 1) & 1;
        }
        y[t] = total;"""
    expected = np.zeros(64, int)
    for round in range(3):
        for t in range(64):
            n = t + round + 1
            while n != 1 and (n % 2 or expected[t] <= 150):
                n, expected[t] = 3 * n + 1 if n % 2 else n // 2, expected[t] + 1
        expected += expected[THREADS ^ 1] & 1
    y, counts = cuda(body, THREADS.astype("i4"), np.zeros(64, "i4"))
    np.testing.assert_array_equal(y, expected)
    assert counts.instructions["st.global.u32"] + counts.instructions["st.global.b32"] == 2


def test_local_constant_shared_and_generic_memory():
    body = """
        __shared__ int common[64];
        int own[9];
        for (int i = 0; i < 9; i++) own[i] = t * i;
        common[t] = -t;
        __syncthreads();
        const int* volatile places[] = {own, common, x, primes};
        y[t] = places[t % 4][x[t] % 5];"""
    y, _ = cuda(
        body, THREADS.astype("i4"), np.zeros(64, "i4"), "__constant__ int primes[] = {2, 3, 5, 7, -11};"
    )
    assert y.tolist() == [[t * (t % 5), -(t % 5), t % 5, [2, 3, 5, 7, -11][t % 5]][t % 4] for t in range(64)]


def test_warp_exchanges():
    body = """
        y[t] = __shfl_up_sync(~0, t, 3, 16);
        y[t + 64] = __shfl_down_sync(~0, t, 3);
        y[t + 128] = __shfl_sync(~0, t, 2, 8);
        y[t + 192] = __ballot_sync(~0, t % 32 == 4) + __any_sync(~0, t == 40) + 2 * __all_sync(~0, t != 40);
        if (t % 32 < 16) y[t + 256] = __shfl_xor_sync(0xFFFF, t, 8);"""
    t = THREADS
    expected = [
        np.where(t % 16 < 3, t, t - 3),
        np.where(t % 32 > 28, t, t + 3),
        t // 8 * 8 + 2,
        np.where(t < 32, 18, 17),
        np.where(t % 32 < 16, t ^ 8, 0),
    ]
    np.testing.assert_array_equal(cuda(body, t.astype("i4"), np.zeros((5, 64), "i4")).y, expected)


def test_branch_table():
    body = """
        table: .branchtargets ten, twenty, done;
        rem.u32 %r0, %t, 3;
        brx.idx %r0, table;
        ten: add.u32 %r0, %r0, 10;
        twenty: add.u32 %r0, %r0, 20;
        done: st.global.u32 [%yt], %r0;"""
    assert run(body, threads=5).y.tolist() == [30, 21, 2, 30, 21]


def test_scopes_have_their_own_registers_and_labels():
    loop = "{ .reg .pred more; again: add.u32 %r0, %r0, 3; setp.lt.u32 more, %r0, %t; @more bra again; }"
    body = f"mov.u32 %r0, 0; {loop} {loop} {{ .reg .b32 %r0; mov.u32 %r0, 99; }} st.global.u32 [%yt], %r0;"
    assert run(body, threads=8).y.tolist() == [6, 6, 6, 6, 9, 9, 9, 12]


def test_narrow_loads_extend_and_narrow_stores_truncate():
    body = """
        ld.global.s8 %r0, [%x]; ld.global.u16 %r1, [%x];
        st.global.v2.b32 [%y], {%r0, %r1}; st.global.u8 [%y+9], %r1;"""
    assert run(body, 1, np.array([0x1234_F6F8], "u4"), words=3).y.tolist() == [2**32 - 8, 0xF6F8, 0xF800]


def test_unwritten_registers_are_poisoned_but_no_fault():
    assert run("@%first ld.global.u32 %r0, [%xt]; st.global.u32 [%yt], %r0;", 2).y.tolist() == [0, 2**32 - 1]


def test_atomics_give_each_thread_its_own_ticket():
    body = "atom.global.add.u32 %r0, [%y], 1; mad.wide.u32 %d0, %r0, 4, %y; red.global.add.u32 [%d0+4], 7;"
    assert run(body, threads=40, words=121, grid=(3, 1, 1)).y.tolist() == [120] + [7] * 120


def test_async_copy_fills_with_zeros_and_reads_no_further():
    body = """
        mad.lo.u32 %r0, %t, 16, %tile;
        mul.lo.u32 %r1, %t, 6;
        cp.async.cg.shared.global [%r0], [%x], 16, %r1;
        cp.async.wait_all;
        ld.shared.v4.b32 {%r4, %r5, %r6, %r7}, [%r0];
        mad.wide.u32 %d0, %t, 16, %y;
        st.global.v4.b32 [%d0], {%r4, %r5, %r6, %r7};"""
    y = run(body, threads=3, x=np.full(12, 9, np.uint8), words=12).y
    assert y.view(np.uint8).reshape(3, 16).tolist() == [[9] * n + [0] * (16 - n) for n in (0, 6, 12)]


def test_transposed_store_of_matrices():
    body = """
        ld.global.b32 %r0, [%xt];
        mad.lo.u32 %r1, %t, 16, %tile;
        stmatrix.sync.aligned.m8n8.x1.trans.shared.b16 [%r1], {%r0};
        bar.warp.sync -1;
        ld.shared.b32 %r0, [%cell]; st.global.b32 [%yt], %r0;"""
    x = np.arange(64, dtype=np.uint16).reshape(8, 8)
    np.testing.assert_array_equal(run(body, 32, x).y.view(np.uint16).reshape(8, 8), x.T)


def test_chosen_blocks_of_a_huge_grid():
    body = """
        mov.u32 %r0, %ctaid.x; mov.u32 %r1, %ctaid.y; mov.u32 %r2, %ctaid.z; mov.u32 %r3, %nctaid.y;
        mad.wide.u32 %d0, %r2, 16, %y;
        st.global.v4.b32 [%d0], {%r0, %r1, %r2, %r3};"""
    width = 2**31 - 1
    y, counts = run(body, 1, words=8, grid=(width, 60000, 2), blocks=[width + 5, width * 120000 - 1])
    assert y.tolist() == [5, 1, 0, 60000, width - 1, 59999, 1, 60000]
    assert counts.blocks == 2


def test_blocks_beyond_one_batch():
    body = "mov.u32 %r0, %ctaid.x; mad.wide.u32 %d0, %r0, 4, %y; @%first st.global.u32 [%d0], %r0;"
    assert run(body, 1000, words=20, grid=(20, 1, 1)).y.tolist() == list(range(20))


@pytest.mark.parametrize(
    ("arch", "options", "message"),
    [
        (80, {"threads": 1025}, "1025 threads"),
        (80, {"threads": 0}, "0 threads"),
        (80, {"grid": (1, 65536, 1)}, "grid"),
        (80, {"grid": (0, 1, 1)}, "grid"),
        (86, {"shared": 99 * 1024 + 1}, "sm_86's limit of 99 KiB"),
        (80, {"extra": bytes(4)}, "takes 16 bytes of arguments, not 20"),
    ],
)
def test_launch_limits(arch, options, message):
    run("", threads=1024, arch=arch, shared=99 * 1024)
    with pytest.raises(EmulationError, match=f"sample: .*{message}"):
        run("", arch=arch, **options)


@pytest.mark.parametrize(("directive", "message"), [("maxntid", "1 to 64"), ("reqntid", "requires 64")])
def test_declared_block_size(directive, message):
    kernel = Program(f".visible .entry bounded() .{directive} 64, 1, 1 {{ ret; }}", 80)
    kernel.launch((1, 1, 1), 64, 0, b"", [])
    with pytest.raises(EmulationError, match=message):
        kernel.launch((1, 1, 1), 96, 0, b"", [])


def test_bad_programs():
    with pytest.raises(EmulationError, match="sm_90a does not load on sm_120"):
        Program(".target sm_90a\n.visible .entry hopper() { ret; }", 120)
    with pytest.raises(EmulationError, match=r"one \.entry"):
        Program("", 80)
    with pytest.raises(EmulationError, match=r"cannot parse `mov\.u32 %r0, 12q`"):
        program("mov.u32 %r0, 12q;")
    with pytest.raises(ValueError, match="arch must be"):
        program("", arch=70)
    with pytest.raises(ValueError, match="within the grid"):
        run("", blocks=[1])
