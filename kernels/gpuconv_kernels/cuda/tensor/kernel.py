"""A persistent block: producer warps fill a ring of stages, and consumer warps multiply and store."""

from collections.abc import Callable
from typing import Any

from gpuconv_kernels.cuda.integers import wide
from gpuconv_kernels.cuda.memory import address, pointer, shared_memory
from gpuconv_kernels.cuda.pipeline import (
    arrive,
    arrive_after_copies,
    claim_registers,
    copy_async,
    copy_bulk,
    emptied,
    filled,
    first_turn,
    group_barrier,
    next_turn,
    open_ring,
    release_registers,
    wait_for_copies,
    wait_until_emptied,
    wait_until_filled,
)
from gpuconv_kernels.cuda.ptx import barrier, block_x, grid_x, opaque, shuffle, thread_index, warp_barrier
from gpuconv_kernels.cuda.registers import INT32, registers, select
from gpuconv_kernels.cuda.specs.tensor import PRODUCERS, STEP_WORDS, WARPGROUP, TensorConv
from gpuconv_kernels.cuda.tensor.geometry import locate_tile, term_slot
from gpuconv_kernels.cuda.tensor.halo import make_fill_halo, make_map_cells
from gpuconv_kernels.cuda.tensor.products import make_find_rows, make_multiply
from gpuconv_kernels.cuda.tensor.results import make_epilogue_steps
from gpuconv_kernels.cuda.toolchain import Value, device
from gpuconv_kernels.formats import FLOAT32, UINT8

PRODUCER_BARRIER = 1


@device
def _shared(offset: Value) -> Value:
    return address(shared_memory(UINT8)) + offset


@device
def _weights(shared: Value, chunk: Value, stage: Value) -> Value:
    return _shared(shared.weights + select(shared.resident != 0, chunk, stage) * shared.weight_bytes)


def tensor_conv(config: TensorConv) -> Callable:
    threads, warps, steps = config.threads, config.tile.warps, config.steps
    produce, consume = _make_produce(config), _make_consume(config)
    arrivals = PRODUCERS * (_copies_by_thread(config) + config.loads.by_hand)
    producer_registers, consumer_registers = config.registers
    trades_registers = producer_registers != consumer_registers

    def kernel(args: Value) -> None:
        thread = thread_index()
        if thread == 0:
            open_ring(args.shared.stages, arrivals, warps)
        taps = pointer(_shared(args.shared.tap_table), INT32)
        for i in range(thread, args.work.rounds * steps * STEP_WORDS, threads):
            word = i % STEP_WORDS // 2 + i % 2 * 4  # a lane's two words lie side by side
            taps[i] = 4 * term_slot(args.halo, args.reduction, i // STEP_WORDS, word)
        barrier()

        warp = shuffle(thread // 32, 0)  # tells the assembler that whole warps branch together
        if warp >= warps:
            if trades_registers:
                release_registers(producer_registers)
            produce(args, thread % WARPGROUP)
        else:
            if trades_registers:
                claim_registers(consumer_registers)
            consume(args, warp, thread % WARPGROUP)

    return kernel


def _copies_by_thread(config: TensorConv) -> bool:
    return config.engine == "mma" or not config.loads.by_hand


def _make_produce(config: TensorConv) -> Any:
    tile_pixels, bulk, by_hand = config.tile.pixels, config.engine == "wgmma", config.loads.by_hand
    map_cells, fill_halo, copy = make_map_cells(config), make_fill_halo(config), copy_async(16)
    copies = _copies_by_thread(config)

    @device
    def fill_weights(target: Value, source: Value, nbytes: Value, stage: Value, thread: Value) -> None:
        if not bulk:
            for offset in range(16 * thread, nbytes, 16 * PRODUCERS):
                copy(target + offset, source + offset, True)
        elif thread == 0:
            copy_bulk(target, source, nbytes, filled(stage))

    @device
    def produce(args: Value, thread: Value) -> None:
        work, shared, (stage, lap) = args.work, args.shared, first_turn()
        table = pointer(_shared(shared.cell_table), INT32)
        for index in range(block_x(), work.tiles, grid_x()):
            first, column, group, _ = locate_tile(work, index, tile_pixels)
            source = map_cells(args.halo, args.pixels, table, thread, first, group)
            group_barrier(PRODUCER_BARRIER, PRODUCERS)
            for chunk in range(work.chunks):
                wait_until_emptied(stage, lap)
                if (shared.resident == 0) | (index == block_x()):
                    packed = args.packed + wide((column * work.chunks + chunk) * shared.weight_bytes)
                    fill_weights(_weights(shared, chunk, stage), packed, shared.weight_bytes, stage, thread)
                fill_halo(
                    args.halo, table, thread, source, chunk, _shared(shared.halos + stage * shared.halo_bytes)
                )
                if copies:
                    arrive_after_copies(filled(stage))
                if by_hand:
                    arrive(filled(stage))
                stage, lap = next_turn(stage, lap, shared.stages)
            group_barrier(PRODUCER_BARRIER, PRODUCERS)
        if copies:
            wait_for_copies()

    return produce


def _make_consume(config: TensorConv) -> Any:
    tile_pixels, fragments, octets = config.tile.pixels, config.tile.fragments, config.tile.channels // 8
    row_phases, col_phases, steps = len(config.row_taps), len(config.col_taps), config.steps
    round_bytes, staging_bytes = config.round_blocks * config.block_bytes, config.staging_bytes
    find_rows, multiply = make_find_rows(config), make_multiply(config)
    load_biases, write_results = make_epilogue_steps(config)

    @device
    def consume(args: Value, warp: Value, thread: Value) -> None:
        work, shared, lane, (stage, lap) = args.work, args.shared, thread % 32, first_turn()
        taps = pointer(_shared(shared.tap_table), INT32) + lane % 4 * 2
        staging = pointer(_shared(shared.staging + warp // 4 * staging_bytes), FLOAT32)
        for index in range(block_x(), work.tiles, grid_x()):
            tile = locate_tile(work, index, tile_pixels)
            rows, biases = registers((fragments, 2), INT32), registers(2, FLOAT32)
            load_biases(biases, args.results, tile, opaque(thread))
            find_rows(rows, args.halo, args.pixels, tile[0], warp, opaque(lane))
            sums = registers((row_phases, col_phases, fragments, octets, 4), FLOAT32)
            for chunk in range(work.chunks):
                halo, weights = (
                    _shared(shared.halos + stage * shared.halo_bytes),
                    _weights(shared, chunk, stage),
                )
                wait_until_filled(stage, lap)
                for i in range(work.rounds):
                    multiply(
                        sums,
                        rows,
                        (halo, args.halo.plane_slots, i * steps, taps),
                        weights + i * round_bytes,
                        lane,
                    )
                warp_barrier()
                if lane == 0:
                    arrive(emptied(stage))
                stage, lap = next_turn(stage, lap, shared.stages)
            write_results(sums, biases, args, tile, warp // 4, staging, thread)

    return consume
