"""The producers' work: for each chunk of pixels, a stage of dy and the x that goes with it."""

from typing import Any

from gpuconv_kernels.cuda.integers import as_int, rolled
from gpuconv_kernels.cuda.pipeline import (
    arrive,
    arrive_after_copies,
    fence_async_proxy,
    filled,
    first_turn,
    next_turn,
    shared_address,
    wait_for_copies,
    wait_until_emptied,
)
from gpuconv_kernels.cuda.ptx import divide
from gpuconv_kernels.cuda.registers import INT32, UINT32, registers
from gpuconv_kernels.cuda.specs.tensor import PRODUCERS
from gpuconv_kernels.cuda.specs.tensor_wgrad import TensorGradient
from gpuconv_kernels.cuda.tensor_wgrad.lines import locate_window, make_fill_lines, pixel_table, record_window
from gpuconv_kernels.cuda.tensor_wgrad.sheets import make_fill_sheets
from gpuconv_kernels.cuda.tensor_wgrad.tiles import make_locate_tile
from gpuconv_kernels.cuda.toolchain import Value, device


def ways_of_filling(config: TensorGradient) -> tuple[bool, bool]:
    """Whether producers copy asynchronously, and whether they store. They arrive once for each."""
    return not config.paired, config.dy_sheets.by_hand or config.bundle > 0


def make_produce(config: TensorGradient) -> Any:
    locate_tile, words, stage_bytes = make_locate_tile(config), config.words, config.stage_bytes
    fill = _make_fill_with_halo(config) if config.bundle else _make_fill_with_sheets(config)
    copies, stores = ways_of_filling(config)
    fences = config.engine == "wgmma" and config.dy_sheets.by_hand

    @device
    def produce(args: Value, thread: Value) -> None:
        tile, (stage, lap), next_line = locate_tile(args.work), first_turn(), as_int(0)
        for chunk in range(tile.first_chunk, tile.end_chunk):
            turn = stage, lap, shared_address(args.stages.first + stage * stage_bytes)
            next_line = fill(args, tile, chunk * words, next_line, turn, thread)
            if copies:
                arrive_after_copies(filled(stage))
            if fences:
                fence_async_proxy()
            if stores:
                arrive(filled(stage))
            stage, lap = next_turn(stage, lap, args.stages.count)
        if copies:
            wait_for_copies()

    return produce


def _make_fill_with_sheets(config: TensorGradient) -> Any:
    passes, x_offset = config.passes, config.dy_sheets.nbytes
    dy_shape, fetch_dy, put_dy = make_fill_sheets(config.dy_sheets, passes)
    x_shape, fetch_x, put_x = make_fill_sheets(config.x_sheets, passes)

    @device
    def fill(args: Value, tile: Value, pixel: Value, next_line: Value, turn: Value, thread: Value) -> Value:
        stage, lap, start = turn
        for i in rolled(passes):
            dy_held, x_held = registers(dy_shape, UINT32), registers(x_shape, UINT32)
            dy = fetch_dy(dy_held, args, args.dy, (pixel, tile.group, tile.first_channel, i), thread)
            x = fetch_x(x_held, args, args.x, (pixel, tile.group, tile.first_term, i), thread)
            wait_until_emptied(stage, lap)
            put_x(start + x_offset, x_held, x, i, thread)
            put_dy(start, dy_held, dy, i, thread)
        return next_line

    return fill


def _make_fill_with_halo(config: TensorGradient) -> Any:
    passes, words, batch = config.passes, config.words, config.batch
    dy_shape, fetch_dy, put_dy = make_fill_sheets(config.dy_sheets, passes)
    x_shape, fetch_x, put_x = make_fill_lines(config)

    @device
    def fill(args: Value, tile: Value, pixel: Value, next_line: Value, turn: Value, thread: Value) -> Value:
        """Returns the first line that it has not loaded."""
        lines, (stage, lap, start) = args.lines, turn
        first_line = max(next_line, locate_window(args, pixel)[0])
        first = divide(first_line, lines.granule)[0]
        end = divide(locate_window(args, pixel + words - 1)[0] + lines.rows.reach, lines.granule)[0] + 1
        units = (end - first) * lines.bundles.value * lines.granule_cells.value
        new_lines = first, first_line, end * lines.granule.value
        for i in range(max(passes, (units + batch * PRODUCERS - 1) // (batch * PRODUCERS))):
            dy_held, x_held, targets = (
                registers(dy_shape, UINT32),
                registers(x_shape, UINT32),
                registers(batch, INT32),
            )
            dy = fetch_dy(dy_held, args, args.dy, (pixel, tile.group, tile.first_channel, i), thread)
            x = fetch_x(x_held, targets, args, (tile, new_lines, i), thread)
            wait_until_emptied(stage, lap)
            put_x(lines, x_held, targets, x)
            put_dy(start, dy_held, dy, i, thread)
        if thread < words:
            record_window(pixel_table(stage, words), args, pixel, thread)
        return new_lines[2]

    return fill
