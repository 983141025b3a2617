"""Counts for access patterns whose cost is well known."""

import pytest

from gpuconv.emulator import Counts
from tests.emulator.harness import run

FILL = "mad.lo.u32 %r0, %t, 16, %tile;" + "".join(
    f"st.shared.v4.b32 [%r0+{offset}], {{%t, %t, %t, %t}};" for offset in range(0, 4096, 512)
)
FOUR = "{%r4, %r5, %r6, %r7}"


@pytest.mark.parametrize(
    ("access", "lanes_per_address", "stride", "expected"),
    [
        ("ld.shared.b32 %r4, [%r1]", 1, 4, (1, 1)),
        ("ld.shared.b32 %r4, [%r1]", 1, 0, (1, 1)),
        ("ld.shared.b32 %r4, [%r1]", 1, 8, (2, 1)),
        ("ld.shared.b32 %r4, [%r1]", 1, 128, (32, 1)),
        ("ld.shared.b32 %r4, [%r1]", 1, 124, (1, 1)),
        ("@%first ld.shared.b32 %r4, [%r1]", 1, 128, (1, 1)),
        ("ld.shared.u16 %r4, [%r1]", 1, 2, (1, 1)),
        ("ld.shared.b64 %d0, [%r1]", 1, 8, (2, 2)),
        ("ld.shared.b64 %d0, [%r1]", 1, 16, (4, 2)),
        ("ld.shared.b64 %d0, [%r1]", 2, 8, (1, 1)),
        (f"ld.shared.v4.b32 {FOUR}, [%r1]", 1, 16, (4, 4)),
        (f"ld.shared.v4.b32 {FOUR}, [%r1]", 1, 0, (2, 2)),
        (f"st.shared.v4.b32 [%r1], {FOUR}", 1, 32, (8, 4)),
        ("cp.async.cg.shared.global [%r1], [%x], 16", 1, 64, (16, 4)),
        (f"ldmatrix.sync.aligned.m8n8.x4.shared.b16 {FOUR}, [%r1]", 1, 48, (4, 4)),
        (f"ldmatrix.sync.aligned.m8n8.x4.shared.b16 {FOUR}, [%r1]", 1, 128, (32, 4)),
        ("stmatrix.sync.aligned.m8n8.x2.shared.b16 [%r1], {%t, %t}", 1, 32, (4, 2)),
    ],
)
def test_wavefronts(access, lanes_per_address, stride, expected):
    address = f"div.u32 %r1, %t, {lanes_per_address}; mad.lo.u32 %r1, %r1, {stride}, %tile;"
    counts = run(f"{FILL} bar.sync 0; {address} {access};", 32, count=True).counts
    filling = 4096 // 128
    assert (counts.shared_wavefronts - filling, counts.ideal_shared_wavefronts - filling) == expected


def test_sectors():
    body = """
        ld.global.b32 %r0, [%xt]; ld.global.b32 %r0, [%xt+4]; ld.global.b32 %r0, [%x];
        st.global.b32 [%yt], %r0;"""
    counts = run(body, threads=64, grid=(3, 1, 1), count=True).counts
    assert (counts.load_sectors, counts.distinct_load_sectors) == (3 * 2 * (4 + 5 + 1), 3 * 9)
    assert (counts.store_sectors, counts.distinct_store_sectors) == (3 * 8, 3 * 8)
    assert counts.instructions["ld.global.b32"] == 3 * 2 * 3


def test_wgmma_operands_count_apart():
    body = f"""
        mad.lo.u32 %r0, %t, 16, %tile;
        st.shared.v4.b32 [%r0], {{0, 0, 0, 0}};
        fence.proxy.async; bar.sync 0;
        cvt.u64.u32 %d0, %tile; shr.u64 %d0, %d0, 4; or.b64 %d0, %d0, 0x1000080000;
        wgmma.fence.sync.aligned;
        wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {FOUR}, %d0, %d0, 0, 1, 1, 0, 0;"""
    counts = run(body, 128, count=True).counts
    assert (counts.shared_wavefronts, counts.wgmma_wavefronts) == (16, (64 + 8) * 32 // 128)
    assert (counts.tensor_instructions, counts.tensor_multiply_adds) == (4, 64 * 8 * 16)


def test_counts_add():
    once = run("ld.global.b32 %r0, [%xt];", count=True).counts
    assert Counts() + once + once == run("ld.global.b32 %r0, [%xt];", grid=(2, 1, 1), count=True).counts
