"""The producers' work: filling a stage with a tile's halo.

All the geometry is in a table that they make once for each tile. It gives each cell's offset in a
channel of the source, or NOWHERE for zeros, and its offset in a plane, or NOWHERE if no window needs it.
"""

from typing import Any

from gpuconv_kernels.cuda.integers import unrolled, wide
from gpuconv_kernels.cuda.memory import load, load_vector, pointer
from gpuconv_kernels.cuda.pipeline import copy_async
from gpuconv_kernels.cuda.ptx import divide, permute_bytes
from gpuconv_kernels.cuda.registers import INT32, UINT16, UINT32, registers, select
from gpuconv_kernels.cuda.specs.tensor import PRODUCERS, TensorConv
from gpuconv_kernels.cuda.tensor.geometry import locate_panel, locate_pixel, slot_of
from gpuconv_kernels.cuda.toolchain import Value, device
from gpuconv_kernels.window import ZEROS, source_index

NOWHERE = -1
LOW_HALVES, HIGH_HALVES = 0x5410, 0x7632
_source_index = device(source_index)


def make_map_cells(config: TensorConv) -> Any:
    cell, folds, slot_bytes, tile_pixels = config.cell, config.folds, config.slot_bytes, config.tile.pixels
    format = config.format

    @device
    def input_at(axis: Value, position: Value, band: Value, mode: Value) -> Value:
        index = position * axis.stride + band * axis.dilation - axis.before
        if folds:
            return _source_index(index, axis.size, mode)
        return _source_index(index, axis.size, ZEROS)

    @device
    def map_cells(
        halo: Value, pixels: Value, table: Value, thread: Value, first: Value, group: Value
    ) -> Value:
        """Returns the first channel of the tile's group and first sample, from which the offsets count."""
        origin, end = locate_pixel(pixels, first), locate_pixel(pixels, first + tile_pixels - 1)
        first_sample = locate_panel(pixels, origin[0])[0]
        first_cell = origin[1] * halo.row_cells.value + origin[2] // cell
        last_slot = slot_of(halo, (end[0], end[1] + halo.rows.reach, end[2] + halo.cols.reach), origin)
        for entry in range(thread, halo.cells.value, PRODUCERS):
            rest, col_band = divide(entry, halo.cols.bands)
            row_band, index = divide(rest, halo.band_cells)
            panel, index = divide(first_cell + index, halo.panel_cells)
            i, j = divide(index, halo.row_cells)
            sample, first_col = locate_panel(pixels, origin[0] + panel)
            row = input_at(halo.rows, i, row_band, halo.padding_mode)
            col = input_at(halo.cols, first_col + j * cell, col_band, halo.padding_mode)
            source = (sample - first_sample) * halo.sample_size + row * halo.cols.size + col
            slot = slot_of(halo, (origin[0] + panel, i, j * cell), origin)
            target = ((row_band * halo.cols.bands.value + col_band) * halo.band_slots + slot) * slot_bytes
            needed = slot <= last_slot + halo.lead
            inside = needed & (sample < pixels.samples) & (row >= 0) & (col >= 0)
            table[2 * entry] = select(inside, source, NOWHERE), select(needed, target, NOWHERE)
        start = (
            wide(first_sample) * halo.sample_size + group * halo.channels * halo.rows.size * halo.cols.size
        )
        return pointer(halo.source, format) + start

    return map_cells


def make_fill_halo(config: TensorConv) -> Any:
    """`fill(halo, table, thread, source, chunk, shared address)`"""
    return _make_interleave(config) if config.paired else _make_copy(config)


def _make_copy(config: TensorConv) -> Any:
    bundle, slot_bytes = config.bundle, config.slot_bytes
    copy = copy_async(config.cell * slot_bytes)

    @device
    def fill(halo: Value, table: Value, thread: Value, source: Value, chunk: Value, start: Value) -> None:
        area, plane_bytes = halo.rows.size * halo.cols.size, halo.plane_slots * slot_bytes
        for unit in range(thread, halo.planes // bundle * halo.cells.value, PRODUCERS):
            index, entry = divide(unit, halo.cells)
            offset, target = load_vector(table + 2 * entry, 2)
            if target != NOWHERE:
                channel = chunk * halo.planes + index * bundle
                left = select(offset != NOWHERE, halo.channels - channel, 0)
                first = source + (channel * area + offset)
                target += start + index * bundle * plane_bytes
                for plane in unrolled(bundle):
                    copy(target + plane * plane_bytes, first + wide(area) * plane, plane < left)

    return fill


def _make_interleave(config: TensorConv) -> Any:
    """No asynchronous copy moves two bytes, so pairs of channels pass through registers, in batches."""
    bundle, batch, cell = config.bundle, config.batch, config.cell
    channels, words, single = 2 * bundle, max(1, cell // 2), cell == 1

    @device
    def load_cell(source: Value, valid: Value) -> Value:
        if single:
            return load(pointer(source, UINT16), valid)
        return load_vector(pointer(source, UINT32), words, valid)

    @device
    def store_pair(target: Value, even: Value, odd: Value) -> None:
        slots = registers(cell, UINT32)
        for i in unrolled(cell):
            slots[i] = permute_bytes(even[i // 2], odd[i // 2], select(i % 2 == 0, LOW_HALVES, HIGH_HALVES))
        target[0] = slots

    @device
    def fill(halo: Value, table: Value, thread: Value, source: Value, chunk: Value, start: Value) -> None:
        area, units = halo.rows.size * halo.cols.size, halo.planes // bundle * halo.cells.value
        for first_unit in range(thread, units, PRODUCERS * batch):
            loaded, targets = registers((batch, channels, words), UINT32), registers(batch, INT32)
            for b in unrolled(batch):
                unit = first_unit + b * PRODUCERS
                index, entry = divide(unit, halo.cells)
                offset, target = load_vector(table + 2 * entry, 2)
                channel = 2 * chunk * halo.planes + index * channels
                left = select((offset != NOWHERE) & (unit < units), halo.channels - channel, 0)
                first = source + (channel * area + offset)
                for c in unrolled(channels):
                    loaded[b, c] = load_cell(first + wide(area) * c, c < left)
                place = start + target + 4 * index * bundle * halo.plane_slots
                targets[b] = select((target != NOWHERE) & (unit < units), place, NOWHERE)
            for b in unrolled(batch):
                if targets[b] != NOWHERE:
                    for plane in unrolled(bundle):
                        slot = pointer(targets[b], UINT32) + plane * halo.plane_slots
                        store_pair(slot, loaded[b, 2 * plane], loaded[b, 2 * plane + 1])

    return fill
