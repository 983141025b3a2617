"""Finding a block's place in its operands, and reading its tables. The terms are those of specs/sheets.py."""

from typing import NamedTuple

from gpuconv_kernels.cpu.helpers import inline
from gpuconv_kernels.cpu.memory import Pointer, address_of, load, pointer_to, prefetch, store
from gpuconv_kernels.cpu.specs.sheets import Shares, Sheet, Sweep, Tile, Tiling
from gpuconv_kernels.cpu.specs.staging import LINE_BYTES
from gpuconv_kernels.cpu.vector import INT32, Vector
from gpuconv_kernels.formats import UINT8

_TILE_WORDS, _SWEEP_WORDS = len(Tile._fields), len(Sweep._fields)

words = pointer_to(INT32)
_bytes = pointer_to(UINT8)


class Block(NamedTuple):
    sample: int
    group: int  # the first of `groups`
    groups: int
    band: int
    panel: int


class Part(NamedTuple):
    """A block's share of one operand."""

    plane: int  # the offset of its first plane
    groups: int
    top: int  # of its sheet, in the plane
    left: int


@inline
def block_at(tiling: Tiling, number: int) -> Block:
    rest, panel = divmod(number, tiling.panels)
    rest, band = divmod(rest, tiling.bands)
    sample, bundle = divmod(rest, tiling.bundles)
    group = bundle * tiling.bundle
    return Block(sample, group, min(tiling.bundle, tiling.groups - group), band, panel)


@inline
def _block_of_bundle(tiling: Tiling, bundle: int, number: int) -> Block:
    in_plane = tiling.bands * tiling.panels
    sample, within = divmod(number, in_plane)
    return block_at(tiling, (sample * tiling.bundles + bundle) * in_plane + within)


@inline
def share_at(tiling: Tiling, shares: Shares, item: int) -> tuple[int, Block, int, Block]:
    """An item's share, its first block, its count of blocks, and the next item's first block."""
    share, bundle = divmod(item, tiling.bundles)
    first = share * shares.share_blocks
    following = (bundle + 1, first) if bundle + 1 < tiling.bundles else (0, first + shares.share_blocks)
    count = min(shares.share_blocks, shares.blocks - first)
    return (
        share,
        _block_of_bundle(tiling, bundle, first),
        count,
        _block_of_bundle(tiling, following[0], following[1]),
    )


@inline
def block_after(tiling: Tiling, block: Block, same_groups: bool) -> Block:
    sample, group, groups, band, panel = block
    if panel + 1 < tiling.panels:
        return Block(sample, group, groups, band, panel + 1)
    if band + 1 < tiling.bands:
        return Block(sample, group, groups, band + 1, 0)
    return (
        Block(sample + 1, group, groups, 0, 0) if same_groups else Block(sample, group + groups, groups, 0, 0)
    )


@inline
def part_of(tiling: Tiling, sheet: Sheet, block: Block) -> Part:
    plane = (block.sample * tiling.groups + block.group) * sheet.planes * sheet.height * sheet.width
    return Part(
        plane, block.groups, sheet.top + block.band * sheet.down, sheet.left + block.panel * sheet.right
    )


@inline
def corner(sheet: Sheet, part: Part) -> int:
    """The offset of the first element that a part covers."""
    return part.plane + max(part.top, 0) * sheet.width + max(part.left, 0)


@inline
def tiles_of(tiling: Tiling, block: Block) -> range:
    return range(block.band * tiling.band_tiles, block.band * tiling.band_tiles + tiling.tile_count)


@inline
def tile_at(tiling: Tiling, number: int) -> Tile:
    row = words(tiling.tiles) + number * _TILE_WORDS
    return Tile(row[0], row[1], row[2], row[3], row[4], row[5], row[6], row[7], row[8])


@inline
def sweep_at(tiling: Tiling, number: int) -> Sweep:
    row = words(tiling.sweeps) + number * _SWEEP_WORDS
    return Sweep(row[0], row[1], row[2])


@inline
def get_vector(number: int, tile: Pointer, slide: int) -> Vector:
    return load(tile, number * slide)


@inline
def add_vector(number: int, total: Vector, tile: Pointer, slide: int) -> Vector:
    return total + load(tile, number * slide)


@inline
def put_vector(number: int, value: Vector, tile: Pointer, slide: int) -> None:
    store(tile, number * slide, value)


@inline
def fetch(start: Pointer, lines: int) -> None:
    """Called between tiles, so that memory works while the arithmetic does."""
    for line in range(lines):
        prefetch(_bytes(address_of(start)), line * LINE_BYTES, 2)


@inline
def first_visit(scratch: int) -> bool:
    """Whether this thread has yet to set up its scratch memory for this launch."""
    header = words(scratch)
    visited = header[0]
    header[0] = 1
    return visited == 0
