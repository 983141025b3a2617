"""Every check, with a planted fault.

`<<right|wrong>>` marks the fault: the kernel must run with the first text and fail with the second.
"""

import re

import numpy as np
import pytest

from gpuconv.emulator import EmulationError
from tests.emulator.harness import run

WRITE = "st.shared.b32 [%cell], %t;"
READ = "ld.shared.b32 %r0, [%cell];"
COPY = "cp.async.ca.shared.global [%cell], [%xt], 4;"
OTHER_WARP = "xor.b32 %r1, %cell, 128; ld.shared.b32 %r0, [%r1];"
OTHER_LANE = "xor.b32 %r1, %cell, 4; ld.shared.b32 %r0, [%r1];"
OVERWRITE = "st.shared.b32 [%cell], 999;"

ACCESSES = {
    "out-of-bounds global load .* offset 4096 of array 0": "ld.global.b32 %r0, [%x+<<4092|4096>>];",
    "out-of-bounds global store .* offset -4 of array 1": "st.global.b32 [%yt+<<0|-4>>], %t;",
    "read-only global store": "st.global.b32 [<<%yt|%xt>>], %t;",
    "misaligned global load of 16 bytes": "ld.global.v4.b32 {%r0, %r1, %r2, %r3}, [%x+<<16|8>>];",
    "out-of-bounds global load of 8 bytes at 0x0": "mov.b64 %d0, <<%x|0>>; ld.b64 %d1, [%d0];",
    "out-of-bounds shared store .* offset 8192": "@%first st.shared.b32 [%tile+<<8188|8192>>], %t;",
    "out-of-bounds shared store of 4 bytes at 0x0": "mov.b32 %r0, <<%tile|0>>; st.shared.b32 [%r0], 1;",
    "misaligned shared store": "st.shared.b32 [%cell+<<4|2>>], %t;",
    "out-of-bounds local store": ".local .align 4 .b8 own[8]; st.local.b32 [own+<<4|8>>], %t;",
    "misaligned shared load of 16 bytes": f"""
        {WRITE} bar.sync 0; ldmatrix.sync.aligned.m8n8.x1.shared.b16 {{%r0}}, [%tile+<<16|8>>];""",
    "misaligned global load of 8 bytes": "@%first cp.async.ca.shared.global [%tile], [%x+<<8|4>>], 8, 4;",
    "source size exceeds": "mov.b32 %r0, <<4|8>>; cp.async.ca.shared.global [%cell], [%xt], 4, %r0;",
    "which nothing has written": f"<<|@%low>> {WRITE} {READ}",
    "0x400 which nothing has written": "st.shared.b8 [%cell], %t; ld.shared.<<u8|u16>> %r0, [%cell];",
    "unknown instruction": "<<add.s32|add.cc.s32>> %r0, %t, 1;",
    "unknown operand %clock": "mov.u32 %r0, <<%laneid|%clock>>;",
    "does not support calls": "<<|call.uni helper;>>",
    "trapped": "setp.eq.u32 %p0, %t, <<64|63>>; @%p0 trap;",
}

RACES = {
    "read .* written by thread 32 with no barrier": f"{WRITE} <<bar.sync 0|bar.warp.sync -1>>; {OTHER_WARP}",
    "read .* written by thread 1 with no barrier": f"{WRITE} <<bar.warp.sync -1;|>> {OTHER_LANE}",
    "write .* read by thread 32 with no barrier": f"""
        {WRITE} bar.sync 0; {OTHER_WARP} <<bar.sync 0;|>> {OVERWRITE}""",
    "write .* read by warp 0 with no barrier": f"""
        {WRITE} bar.sync 0; {OTHER_LANE} {READ} <<bar.warp.sync -1;|>> {OVERWRITE}""",
    "write .* written by thread 0 with no barrier": "st.shared.b32 [%tile], <<7|%t>>;",
    "written by thread 0 with no barrier": f"""
        @!%low bra consumer; <<{WRITE}|>> bar.arrive 1, 64; <<|{WRITE}>> ret;
        consumer: bar.sync 1, 64; {OTHER_WARP}""",
    "read .* before the wait for the asynchronous copy by thread 0": f"""
        {COPY} <<cp.async.commit_group;|>> cp.async.wait_group 0; bar.sync 0; {READ}""",
    "read .* before the wait": f"""
        {COPY} cp.async.commit_group; cp.async.commit_group; cp.async.wait_group <<1|2>>; {READ}""",
    "write .* before the wait": f"{COPY} <<cp.async.wait_all;|>> {OVERWRITE}",
    "written by thread 32 with no barrier": f"""
        {COPY} bar.sync 0; cp.async.wait_all; <<bar.sync 0;|>> {OTHER_WARP}""",
}

BARRIERS = {
    "deadlock.*thread 0: .*bar.sync 1.*thread 32: .*bar.sync 2": "@%low bar.sync 1; @!%low bar.sync <<1|2>>;",
    "diverged warp": "@<<%low|%first>> bar.sync 1, 32;",
    "different thread counts": "@%low bar.arrive 1, 64; @!%low bar.sync 1, <<64|32>>;",
    "more threads arrive": "bar.sync 1, <<64|32>>;",
    "arrives again": "@%low bar.arrive 1, 64; @%low bar.arrive <<2|1>>, 64;",
    "multiples of 32": "bar.sync 1, <<64|48>>;",
    "diverged warp.*thread 0: ldmatrix": f"""
        {WRITE} bar.sync 0; @<<%low|%first>> bra done;
        ldmatrix.sync.aligned.m8n8.x1.shared.b16 {{%r0}}, [%tile]; done:""",
    "names threads that are elsewhere": "@%first shfl.sync.idx.b32 %r0, %t, 0, 31, <<1|-1>>;",
    "leaves out this thread": "bar.warp.sync <<-1|0xFFFF>>;",
}


def mbarrier(count, sync="bar.sync 0;"):
    return f"@%first mbarrier.init.shared.b64 [%tile+4096], {count}; {sync}"


def await_phase(parity):
    return f"{{ spin: mbarrier.try_wait.parity.shared.b64 %p0, [%tile+4096], {parity}; @!%p0 bra spin; }}"


ARRIVE = "mbarrier.arrive.shared.b64 _, [%tile+4096];"
BULK = """
    @%first mbarrier.arrive.expect_tx.shared.b64 _, [%tile+4096], {};
    @%first cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes
        [%tile], [%x], {}, [%tile+4096];"""

MBARRIERS = {
    "no mbarrier has been initialised": f"<<{mbarrier(64)}|>> {ARRIVE}",
    "use of shared address .* no barrier": f"{mbarrier(64, '<<bar.sync 0;|>>')} {ARRIVE}",
    "more arrivals": f"{mbarrier('<<64|63>>')} {ARRIVE}",
    "deadlock.*try_wait": f"{mbarrier('<<64|65>>')} {ARRIVE} {await_phase(0)}",
    "written by thread 32": f"{mbarrier(64)} {WRITE} {ARRIVE} <<{await_phase(0)}|>> {OTHER_WARP}",
    "before the wait for the asynchronous copy by way of an mbarrier": f"""
        {mbarrier(1)} {BULK.format(256, 256)} <<{await_phase(0)}|bar.sync 0;>> {READ}""",
    "deadlock": f"{mbarrier(1)} {BULK.format('<<256|512>>', 256)} {await_phase(0)}",
    "multiple of 16": f"{mbarrier(1)} mov.b32 %r2, <<256|200>>; {BULK.format('%r2', '%r2')}",
    "before the wait for the asynchronous copy by thread 32": f"""
        {mbarrier(64)} {COPY} <<cp.async.mbarrier.arrive.shared.b64 [%tile+4096];|>>
        {ARRIVE} {await_phase(0)} {OTHER_WARP}""",
}

PROXY_FENCE = "fence.proxy.async; bar.sync 0;"
FENCE = "wgmma.fence.sync.aligned;"
SUMS = "{%r4, %r5, %r6, %r7}"
PRODUCT = f"wgmma.mma_async.sync.aligned.m64n8k8.f32.tf32.tf32 {SUMS}, {{%r8, %r8, %r8, %r8}}, %d0, 0, 1, 1;"
COMMIT = "wgmma.commit_group.sync.aligned;"
WAIT = "wgmma.wait_group.sync.aligned 0;"
DESCRIBE = "cvt.u64.u32 %d0, %tile; shr.u64 %d0, %d0, 4; or.b64 %d0, %d0, 0x80000; mov.b32 %r8, 0;"
READY = f"{DESCRIBE} {WRITE} {PROXY_FENCE}"
STARTED = f"{READY} {FENCE} {PRODUCT} {COMMIT}"

WGMMA = {
    "no fence.proxy.async": f"{DESCRIBE} {WRITE} <<{PROXY_FENCE}|bar.sync 0;>> {FENCE} {PRODUCT}",
    "written by thread 0 with no fence.proxy.async": f"""
        {DESCRIBE} <<{WRITE}|>> fence.proxy.async; <<|{WRITE}>> bar.sync 0; {FENCE} {PRODUCT}""",
    "which nothing has written": f"{DESCRIBE} <<|@%low>> {WRITE} {PROXY_FENCE} {FENCE} {PRODUCT}",
    "no wgmma.fence precedes": f"{READY} <<{FENCE}|>> {PRODUCT}",
    "%r8 was written after the last wgmma.fence": f"{READY} {FENCE} not.b32 %r8, %t; <<{FENCE}|>> {PRODUCT}",
    "%r5 is touched before the wait": f"{STARTED} <<{WAIT}|>> st.global.b32 [%yt], %r5;",
    "%r9 is touched before the wait": f"{STARTED} mov.b32 %r9, %r5; <<{WAIT}|>> st.global.b32 [%yt], %r9;",
    "%r6 is touched before the wait": f"{READY} {FENCE} {PRODUCT} <<{COMMIT}|>> {WAIT} not.b32 %r6, %t;",
    "%r8 was overwritten before the wait": f"{STARTED} <<{WAIT}|>> not.b32 %r8, %t; {FENCE} {PRODUCT}",
    "while an asynchronous read": f"{STARTED} <<{WAIT}|>> bar.sync 0; {OVERWRITE}",
    "asynchronous read by warp 0 is in flight": f"""
        {STARTED} {PRODUCT} {COMMIT} wgmma.wait_group.sync.aligned <<0|1>>; bar.sync 0; {OVERWRITE}""",
    "read by warp 1 with no barrier": f"{STARTED} {WAIT} <<bar.sync 0;|>> {OVERWRITE}",
    "diverged warpgroup": f"<<|@%low>> {FENCE}",
    "descriptor differs": f"{READY} <<|@%first>> add.u64 %d0, %d0, 1; {FENCE} {PRODUCT}",
    "base offset": f"{READY} or.b64 %d0, %d0, <<0|{1 << 49}>>; {FENCE} {PRODUCT}",
}


def cases(table, threads):
    return [pytest.param(body, message, threads, id=message) for message, body in table.items()]


@pytest.mark.parametrize(
    ("body", "message", "threads"),
    [case for table in (ACCESSES, RACES, BARRIERS, MBARRIERS) for case in cases(table, 64)]
    + cases(WGMMA, 128),
)
def test_planted_fault(body, message, threads):
    right, wrong = (re.sub(r"<<(.*?)\|(.*?)>>", choice, body) for choice in (r"\1", r"\2"))
    run(right, threads)
    with pytest.raises(EmulationError, match=f"(?s){message}"):
        run(wrong, threads)


def test_error_names_kernel_block_thread_and_instruction():
    body = "mov.u32 %r0, %ctaid.y; mad.wide.u32 %d0, %r0, 108, %yt;  st.global.u32 [%d0], 1;"
    with pytest.raises(EmulationError) as error:
        run(body, words=64, grid=(1, 2, 1))
    assert str(error.value).startswith("sample: out-of-bounds")
    assert str(error.value).endswith("block (0, 1, 0), thread 37: st.global.u32 [%d0], 1")


@pytest.mark.parametrize(("arch", "body"), [(75, COPY), (89, FENCE), (120, FENCE)])
def test_instruction_missing_from_the_architecture(arch, body):
    run(body, 128)
    with pytest.raises(EmulationError, match=f"sm_{arch} does not have"):
        run(body, 128, arch=arch)


@pytest.mark.parametrize(
    "body",
    [
        f"{WRITE} @!%low ret; bar.sync 0; {OTHER_WARP}",
        f"@%first bra leave; {WRITE} bar.sync 0; {READ} ret; leave: st.global.b32 [%yt], %t;",
        "mad.lo.u32 %r0, %t, 2, %tile; st.shared.u16 [%r0], %t; ld.shared.u16 %r1, [%r0];",
        f"""{mbarrier(32)} @!%low bra late; @!%first bra join; {await_phase(0)}
            join: bar.warp.sync -1; ret; late: {ARRIVE}""",
    ],
    ids=["exited warp", "exited thread", "halves of one word", "one lane waits"],
)
def test_no_false_alarm(body):
    assert run(body).counts.blocks == 1


def ring(release):
    """Warp 0 passes eight rows through two stages to warp 1, which adds them up."""
    wait = "{{ spin: mbarrier.test_wait.parity.shared.b64 %p0, [%r2+{}], {}; @!%p0 bra spin; }}".format
    turn = """
        and.b32 %r1, %r0, 1; bfe.u32 %r4, %r0, 1, 1;
        mad.lo.u32 %r2, %r1, 8, %tile; mad.lo.u32 %r3, %r1, 128, %cell;"""
    again = "add.u32 %r0, %r0, 1; setp.lt.u32 %p1, %r0, 8; @%p1 bra"
    return f"""
        setp.lt.u32 %p0, %t, 4; mad.lo.u32 %r0, %t, 8, %tile;
        @%p0 mbarrier.init.shared.b64 [%r0+1024], 32;
        bar.sync 0; mov.u32 %r0, 0; mov.u32 %r5, 0; @!%low bra consume;
    produce:
        {turn} xor.b32 %r4, %r4, 1; {wait(1040, "%r4")}
        mad.wide.u32 %d0, %r0, 128, %xt;
        cp.async.ca.shared.global [%r3], [%d0], 4;
        cp.async.mbarrier.arrive.noinc.shared.b64 [%r2+1024];
        {again} produce; ret;
    consume:
        {turn} {wait(1024, "%r4")}
        {release.format("ld.shared.b32 %r6, [%r3+-128];", "mbarrier.arrive.shared.b64 %d1, [%r2+1040];")}
        add.u32 %r5, %r5, %r6;
        {again} consume; st.global.b32 [%yt+-128], %r5;"""


def test_producer_and_consumer_warps():
    y = run(ring("{0} {1}"), words=32, arch=80, grid=(3, 1, 1)).y
    np.testing.assert_array_equal(y, np.arange(256).reshape(8, 32).sum(axis=0))
    with pytest.raises(EmulationError, match="read by thread 32 with no barrier"):
        run(ring("{1} {0}"), words=32, arch=80)
