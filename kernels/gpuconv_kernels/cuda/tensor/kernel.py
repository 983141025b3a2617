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
from gpuconv_kernels.cuda.ptx import barrier, block_x, grid_x, shuffle, thread_index, warp_barrier
from gpuconv_kernels.cuda.registers import INT32, registers
from gpuconv_kernels.cuda.specs.tensor import PRODUCERS, STEP_WORDS, TensorConv
from gpuconv_kernels.cuda.tensor.geometry import locate_tile, term_slot
from gpuconv_kernels.cuda.tensor.halo import make_fill_halo, make_map_cells
from gpuconv_kernels.cuda.tensor.products import make_find_rows, make_multiply
from gpuconv_kernels.cuda.tensor.results import make_write_results
from gpuconv_kernels.cuda.toolchain import Value, device
from gpuconv_kernels.formats import FLOAT32, UINT8

PRODUCER_BARRIER = 1


@device
def _shared(offset: Value) -> Value:
    return address(shared_memory(UINT8)) + offset


def tensor_conv(config: TensorConv) -> Callable:
    threads, warps, steps, hopper = config.threads, config.tile.warps, config.steps, config.engine == "wgmma"
    produce, consume = _make_produce(config), _make_consume(config)
    arrivals = PRODUCERS * (2 if config.paired and not hopper else 1)
    producer_registers, consumer_registers = _share_registers(config)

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
            if hopper:
                release_registers(producer_registers)
            produce(args, thread - 32 * warps)
        else:
            if hopper:
                claim_registers(consumer_registers)
            consume(args, warp, thread % 32)

    return kernel


def _share_registers(config: TensorConv) -> tuple[int, int]:
    """The registers of a producer and of a consumer, on sm_90, from those that the block starts with."""
    each = 65536 // (config.threads * config.resident_blocks) // 8 * 8
    producer = {(True, 8): 120, (True, 4): 88}.get((config.paired, config.tile.warps), 56)
    return producer, (each + (each - producer) * 4 // config.tile.warps) // 8 * 8


def _make_produce(config: TensorConv) -> Any:
    tile_pixels, bulk, paired = config.tile.pixels, config.engine == "wgmma", config.paired
    map_cells, fill_halo, copy = make_map_cells(config), make_fill_halo(config), copy_async(16)
    copies = not (paired and bulk)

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
        for tile in range(block_x(), work.tiles, grid_x()):
            first, column, group, _ = locate_tile(work, tile, tile_pixels)
            source = map_cells(args.halo, args.pixels, table, thread, first, group)
            group_barrier(PRODUCER_BARRIER, PRODUCERS)
            for chunk in range(work.chunks):
                start = _shared(shared.first_stage + stage * shared.stage_bytes)
                weights = args.packed + wide((column * work.chunks + chunk) * shared.weight_bytes)
                wait_until_emptied(stage, lap)
                fill_weights(start, weights, shared.weight_bytes, stage, thread)
                fill_halo(args.halo, table, thread, source, chunk, start + shared.weight_bytes)
                if copies:
                    arrive_after_copies(filled(stage))
                if paired:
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
    find_rows, multiply, write_results = (
        make_find_rows(config),
        make_multiply(config),
        make_write_results(config),
    )

    @device
    def consume(args: Value, warp: Value, lane: Value) -> None:
        work, shared, (stage, lap) = args.work, args.shared, first_turn()
        taps = pointer(_shared(shared.tap_table), INT32) + lane % 4 * 2
        staging = pointer(_shared(shared.staging + warp * staging_bytes), FLOAT32)
        for tile in range(block_x(), work.tiles, grid_x()):
            first, _, group, channel_tile = locate_tile(work, tile, tile_pixels)
            rows = registers((fragments, 2), INT32)
            find_rows(rows, args.halo, args.pixels, first, warp, lane)
            sums = registers((row_phases, col_phases, fragments, octets, 4), FLOAT32)
            for _chunk in range(work.chunks):
                start = _shared(shared.first_stage + stage * shared.stage_bytes)
                wait_until_filled(stage, lap)
                for i in range(work.rounds):
                    round = start + shared.weight_bytes, args.halo.plane_slots, i * steps, taps
                    multiply(sums, rows, round, start + i * round_bytes, lane)
                warp_barrier()
                if lane == 0:
                    arrive(emptied(stage))
                stage, lap = next_turn(stage, lap, shared.stages)
            own = first + 16 * fragments * warp, group, channel_tile
            write_results(sums, args.results, args.pixels, own, staging, lane)

    return consume
