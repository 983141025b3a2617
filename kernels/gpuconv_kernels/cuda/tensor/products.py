"""The consumers' main loop: one round of steps, each a fragment of the halo times blocks of weights.

Pixels are the rows of the product and reach both engines through registers. So a lane may read any slot,
and no row is spent on padding. `sums` is (row phase, column phase, fragment, octet of channels, 4).
"""

from typing import Any

from gpuconv_kernels.cuda.integers import unrolled
from gpuconv_kernels.cuda.matrix import (
    descriptor,
    load_matrices,
    mma,
    pin,
    round_to_tf32,
    split_tf32,
    wgmma,
    wgmma_commit,
    wgmma_fence,
    wgmma_wait,
)
from gpuconv_kernels.cuda.memory import load_vector, pointer
from gpuconv_kernels.cuda.ptx import bits_float
from gpuconv_kernels.cuda.registers import INT32, UINT32, registers, select
from gpuconv_kernels.cuda.specs.tensor import NO_TAP, STEP_BYTES, STEP_WORDS, TensorConv
from gpuconv_kernels.cuda.tensor.geometry import locate_pixel, slot_of
from gpuconv_kernels.cuda.toolchain import Value, device
from gpuconv_kernels.formats import FLOAT32

HIGH, LOW = 0, 1
MATRIX_BYTES = 128


def make_find_rows(config: TensorConv) -> Any:
    fragments, halves = config.tile.fragments, config.slot_bytes == 2

    @device
    def find_rows(rows: Value, halo: Value, pixels: Value, first: Value, warp: Value, lane: Value) -> None:
        """The offsets in a halo from which this lane reads the two halves of each fragment."""
        origin = locate_pixel(pixels, first)
        for f in unrolled(fragments):
            pixel = 16 * (warp * fragments + f)
            if halves:
                rows[f, 0] = 2 * (pixel + (lane & 8) + (lane % 8 + lane // 16 * 8) * halo.plane_slots)
            else:
                for half in unrolled(2):
                    place = locate_pixel(pixels, first + pixel + 8 * half + lane // 4)
                    rows[f, half] = 4 * slot_of(halo, place, origin)

    return find_rows


def make_multiply(config: TensorConv) -> Any:
    """`multiply(sums, rows, round, weights, lane)`, where `round` is as `load_fragments` describes it."""
    return _make_wgmma(config) if config.engine == "wgmma" else _make_mma(config)


def _make_load_fragments(config: TensorConv) -> Any:
    fragments, halves = config.tile.fragments, config.slot_bytes == 2
    split, rounds = config.split, config.format == FLOAT32 and not config.split
    load_transposed = load_matrices(4, transposed=True)

    @device
    def load_fragments(a: Value, rows: Value, round: Value, step: Value) -> None:
        """`round` is the halo's address, a plane's slots, the round's first step and this lane's taps."""
        start, plane_slots, first_step, taps = round
        if halves:
            for f in unrolled(fragments):
                a[f, HIGH] = load_transposed(
                    start + rows[f, 0] + (first_step + step) * STEP_BYTES * plane_slots
                )
            return
        terms = load_vector(taps + (first_step + step) * STEP_WORDS, 2)
        for f in unrolled(fragments):
            for i in unrolled(4):
                word = pointer(start + rows[f, i % 2] + terms[i // 2], UINT32)[0]
                if split:
                    a[f, HIGH, i], a[f, LOW, i] = split_tf32(bits_float(word))
                elif rounds:
                    a[f, HIGH, i] = round_to_tf32(bits_float(word))
                else:
                    a[f, HIGH, i] = word

    return load_fragments


def _make_block_of(config: TensorConv) -> Any:
    row_taps, col_taps = sum(config.row_taps, ()), sum(config.col_taps, ())
    height, width = len(config.row_taps[0]), len(config.col_taps[0])
    filter_width, per_position = config.filter_shape[1], config.steps // config.positions

    @device
    def block_of(step: Value, row_phase: Value, col_phase: Value) -> Value:
        """The round's block of weights by which a step adds to a phase, or NO_TAP. It folds to a constant."""
        position = step // per_position
        r, s = (
            row_taps[row_phase * height + position // width],
            col_taps[col_phase * width + position % width],
        )
        block = step % per_position + (r * filter_width + s) * per_position
        return select((r != NO_TAP) & (s != NO_TAP), block, NO_TAP)

    return block_of


def _make_mma(config: TensorConv) -> Any:
    steps, fragments, split, block_bytes = (
        config.steps,
        config.tile.fragments,
        config.split,
        config.block_bytes,
    )
    row_phases, col_phases, octets = len(config.row_taps), len(config.col_taps), config.tile.channels // 8
    load_fragments, block_of, product = (
        _make_load_fragments(config),
        _make_block_of(config),
        mma(config.format),
    )
    together = 1 if split or octets % 2 else 2  # octets to one ldmatrix
    octet_bytes = block_bytes // octets
    load_weights = load_matrices(together * octet_bytes // MATRIX_BYTES)

    @device
    def add_product(sums: Value, a: Value, b: Value, octet: Value) -> None:
        if split:
            # Tensor cores add toward zero, so the running sum stays out of them.
            part = product(registers(4, FLOAT32), a[LOW], b[0], b[1])
            part = product(product(part, a[HIGH], b[2], b[3]), a[HIGH], b[0], b[1])
            for i in unrolled(4):
                sums[octet, i] += part[i]
        else:
            for i in unrolled(together):
                sums[octet + i] = product(sums[octet + i], a[HIGH], b[2 * i], b[2 * i + 1])

    @device
    def multiply(sums: Value, rows: Value, round: Value, weights: Value, lane: Value) -> None:
        for step in unrolled(steps):
            a = registers((fragments, 2, 4), UINT32)
            load_fragments(a, rows, round, step)
            for p in unrolled(row_phases):
                for q in unrolled(col_phases):
                    block = block_of(step, p, q)
                    if block != NO_TAP:
                        for octet in unrolled(0, octets, together):
                            b = load_weights(weights + 16 * lane + block * block_bytes + octet * octet_bytes)
                            for f in unrolled(fragments):
                                add_product(sums[p, q, f], a[f], b, octet)

    return multiply


def _make_wgmma(config: TensorConv) -> Any:
    steps, fragments, split, block_bytes = (
        config.steps,
        config.tile.fragments,
        config.split,
        config.block_bytes,
    )
    row_phases, col_phases, octets = len(config.row_taps), len(config.col_taps), config.tile.channels // 8
    load_fragments, block_of = _make_load_fragments(config), _make_block_of(config)
    product, burst, parts = wgmma(config.format, config.tile.channels), config.burst, 1 + split
    pinned, pinned_words = pin(4 * octets), pin(config.fragment_registers, "r")
    live_rows, live_cols = (
        tuple(max(taps) != NO_TAP for taps in axis) for axis in (config.row_taps, config.col_taps)
    )
    octet_bytes = block_bytes // octets

    @device
    def add_product(sums: Value, f: Value, a: Value, b: Value, accumulate: Value) -> None:
        if split:
            sums[f] = product(sums[f], a[f, LOW], b, accumulate)
            sums[f] = product(sums[f], a[f, HIGH], b + 2 * MATRIX_BYTES // 16, True)
        sums[f] = product(sums[f], a[f, HIGH], b, True)

    @device
    def start_step(sums: Value, started: Value, a: Value, first_block: Value, step: Value) -> None:
        for p in unrolled(row_phases):
            for q in unrolled(col_phases):
                block = block_of(step, p, q)
                if block != NO_TAP:
                    for f in unrolled(fragments):
                        add_product(
                            sums[p, q], f, a, first_block + block * block_bytes // 16, started[p, q] != 0
                        )
                    started[p, q] = 1

    @device
    def pin_sums(sums: Value) -> None:
        for p in unrolled(row_phases):
            for q in unrolled(col_phases):
                if live_rows[p] & live_cols[q]:
                    for f in unrolled(fragments):
                        sums[p, q, f] = pinned(sums[p, q, f])

    @device
    def run_round(sums: Value, rows: Value, round: Value, weights: Value) -> None:
        """Split products overwrite `sums`; others add to them."""
        first_block = descriptor(weights, MATRIX_BYTES, octet_bytes)
        started = registers((row_phases, col_phases), INT32)
        for first in unrolled(0, steps, burst):
            a = registers((burst, fragments, parts, 4), UINT32)
            for step in unrolled(burst):
                if first + step < steps:
                    load_fragments(a[step], rows, round, first + step)
                    a[step] = pinned_words(a[step])
            if (first == 0) & (not split):
                pin_sums(sums)
            wgmma_fence()
            for step in unrolled(burst):
                if first + step < steps:
                    start_step(sums, started, a[step], first_block, first + step)
            wgmma_commit()
            wgmma_wait(1)  # the next fragments load while this burst runs, into the last one's registers
        wgmma_wait(0)
        pin_sums(sums)

    @device
    def multiply(sums: Value, rows: Value, round: Value, weights: Value, lane: Value) -> None:
        if not split:
            run_round(sums, rows, round, weights)
            return
        # Tensor cores add toward zero, so they sum only one round at a time.
        partial = registers((row_phases, col_phases, fragments, octets, 4), FLOAT32)
        run_round(partial, rows, round, weights)
        for p in unrolled(row_phases):
            for q in unrolled(col_phases):
                for f in unrolled(fragments):
                    for i in unrolled(4 * octets):
                        sums[p, q, f, i // 4, i % 4] += partial[p, q, f, i // 4, i % 4]

    return multiply
