"""How depthwise convolution and pooling hold a block of their planes in scratch memory.

A sheet is a padded rectangle of one operand, in the type of the sums. It has one of two layouts:

    along rows     a vector is neighbouring cells of one row. With a column stride, each row is split
                   into phases, so that a tap's inputs are neighbours too:  0 2 4 6 ... | 1 3 5 7 ...
    across planes  a vector is the same cell of neighbouring groups, and the sheet holds whole planes.
                   No lane is wasted on a narrow plane, and any stride is free.

In both, a tap is an offset into the sheet. So the arithmetic knows neither layout: it follows the
planner's tables of tiles and sweeps. All offsets count elements.
"""

from typing import NamedTuple

from gpuconv_kernels.spec import Table


class Sheet(NamedTuple):
    across: int  # 1 for the layout across planes
    address: int  # in bytes from the start of scratch memory
    planes: int  # in one group; each has a sheet of its own, `size` after the one before
    size: int
    height: int  # of the operand's planes
    width: int
    padding_mode: int
    top: int  # where the first block's sheet starts in the plane
    left: int
    down: int  # and how far it moves from one block to the next
    right: int
    rows: int
    strips: int  # the vectors in one phase of a row
    phases: int
    pitch: int
    end: int  # no output depends on this column or a later one
    places: Table  # the offset of each phase; across planes, of each cell. The last is then repeated
    echoes: Table  # across planes: pairs of a padding cell's offset and that of the cell which it shows
    echo_count: int
    fetches: int  # the cache lines of this operand that each tile prefetches


class Tile(NamedTuple):
    """A few vectors of results, summed in registers. A row of a table."""

    source: int
    result: int
    first: int  # its range of sweeps
    last: int
    channel: int  # in its group
    row: int  # of its first result, in the block
    column: int
    source_fetch: int  # where it starts to prefetch, from the corner of a block
    result_fetch: int


class Sweep(NamedTuple):
    """Taps that lie one slide apart, so that the vectors of a tile share their loads. A row of a table."""

    source: int  # from the tile's
    code: int  # the number of the first tap
    taps: int


class Shares(NamedTuple):
    """An item is a share of the blocks of one bundle, over all samples. Items count bundles first."""

    blocks: int
    share_blocks: int


class Tiling(NamedTuple):
    """The blocks of an operation, numbered by sample, bundle of groups, band and panel; and their tiles."""

    source: Sheet
    result: Sheet
    groups: int  # in a sample
    bundle: int  # the groups in a block
    bundles: int
    bands: int
    panels: int
    tiles: Table
    tile_count: int  # in a block
    band_tiles: int  # across planes, each band has tiles of its own, as all share one sheet of the source
    sweeps: Table
    source_slide: int  # from one vector of a tile to the next
    result_slide: int
    row_slide: int  # the same in the result's plane
    column_slide: int
    lane_columns: int  # from one lane of a result to the next
    code_step: int  # from one tap of a sweep to the next
