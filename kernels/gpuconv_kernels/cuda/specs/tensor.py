"""The tensor-core kernel of the forward pass and the input gradient, and what others share with it.

docs/tensor-cores.md draws the layouts and defines the words used here: plane, band, cell, step, slab.
"""

import dataclasses
import functools
import math
from typing import ClassVar, Literal, NamedTuple

from gpuconv_kernels.cuda.specs.divisor import Divisor
from gpuconv_kernels.formats import Format
from gpuconv_kernels.spec import Buffer, CudaKernel

WARPGROUP = PRODUCERS = 128  # threads
STEP_WORDS = 8
STEP_BYTES = 4 * STEP_WORDS
NO_TAP = -1

# For each stride phase of the result, and each position of a window over the source: the filter's tap there.
PhaseTaps = tuple[tuple[int, ...], ...]
DENSE: PhaseTaps = ((0,),)


class Pixels(NamedTuple):
    """Pixels are in order of sample, strip of columns, row and column. A panel is one sample's strip."""

    samples: int
    strips: Divisor
    panel: Divisor  # pixels
    width: Divisor  # of a strip


class Work(NamedTuple):
    """Tile `pixel_tile * columns + column` makes one tile of channels of one group."""

    tiles: int
    columns: Divisor
    first_column: int
    channel_tiles: Divisor  # of a group
    chunks: int  # fills of a stage, for each tile
    rounds: int  # of a chunk


class HaloAxis(NamedTuple):
    """Position `i` of a band shows input `i * stride + band * dilation - before`.

    With `u = t * tap_step + lead`, tap `t` of output `o` reads position `o + u // period * shift` of band
    `u % period`.
    """

    size: int
    stride: int
    dilation: int
    before: int
    tap_step: int
    lead: int
    period: Divisor
    shift: int
    reach: int  # the positions from an output's own to its last tap's
    band_slots: int


class Halo(NamedTuple):
    source: Buffer
    channels: int  # of a group
    sample_size: int  # elements
    rows: HaloAxis
    cols: HaloAxis
    padding_mode: int
    col_bands: Divisor  # that have cells of their own
    run_cells: Divisor  # of one band of a row
    row_cells: Divisor  # more, if a row's bands are filled one after the other
    panel_cells: Divisor
    band_cells: Divisor  # the most that a tile needs
    cells: Divisor  # of all bands
    row_slots: int
    panel_slots: int
    plane_slots: int
    planes: int  # of a stage


class Order(NamedTuple):
    """The words of a slab of the reduction go by column tap, row tap and plane, or the reverse."""

    planes_first: int  # 1 for the reverse
    last: Divisor  # the planes, or in reverse the column taps
    row_taps: Divisor
    words: int


class Reduction(NamedTuple):
    order: Order
    depth: int  # the planes of a slab
    steps: Divisor  # of a slab


class Results(NamedTuple):
    result: Buffer
    bias: Buffer
    residual: Buffer
    channels: int  # of a group
    sample_size: int
    height: int
    width: int


class Shared(NamedTuple):
    """Offsets and sizes in shared memory."""

    tap_table: int
    cell_table: int
    staging: int
    weights: int
    weight_bytes: int  # of a chunk
    halos: int
    halo_bytes: int
    stages: int
    resident: int  # if 1, a block's tiles all have the same weights, and it keeps every chunk of them


class TensorArgs(NamedTuple):
    packed: Buffer
    work: Work
    pixels: Pixels
    halo: Halo
    reduction: Reduction
    results: Results
    shared: Shared


class Tile(NamedTuple):
    warps: int  # consumers
    fragments: int  # of 16 pixels, for each warp
    channels: int

    @property
    def pixels(self) -> int:
        return 16 * self.fragments * self.warps


class Registers(NamedTuple):
    producer: int
    consumer: int


class Loads(NamedTuple):
    """How producers move a cell: a run of pixels in a row of the source."""

    by_hand: bool  # through registers, which pairs 16-bit channels; otherwise by asynchronous copies
    cell: int  # pixels
    spread: int = 1  # the column stride, if a cell's pixels are dealt out to its bands
    bands: int = 1  # how many of those some tap reads

    @property
    def slots(self) -> int:
        """That a cell fills in one band."""
        return self.cell // self.spread


@dataclasses.dataclass(frozen=True)
class TensorKernel(CudaKernel):
    """Producer warps fill a ring of stages, and consumer warps multiply what is in it."""

    tensor_cores: ClassVar[bool] = True
    spare_registers: ClassVar[int] = 40  # of a consumer, besides sums and fragments

    format: Format
    split: bool  # three TF32 products for each term
    engine: Literal["mma", "wgmma"]
    tile: Tile
    steps: int  # of a round
    row_taps: PhaseTaps
    col_taps: PhaseTaps

    @property
    def threads(self) -> int:
        return 32 * self.tile.warps + PRODUCERS

    @property
    def positions(self) -> int:
        return len(self.row_taps[0]) * len(self.col_taps[0])

    @property
    def filter_shape(self) -> tuple[int, int]:
        return max(map(max, self.row_taps)) + 1, max(map(max, self.col_taps)) + 1

    @property
    def sums(self) -> int:
        """Of a thread. A phase that meets no tap takes no registers."""
        rows, cols = (sum(max(taps) != NO_TAP for taps in axis) for axis in (self.row_taps, self.col_taps))
        return rows * cols * self.tile.fragments * self.tile.channels // 2

    @property
    def fragment_registers(self) -> int:
        """For one step."""
        return 4 * self.tile.fragments * (1 + self.split)

    @property
    def burst(self) -> int:
        """The steps that wgmma starts together: enough work to hide the loading of the next ones."""
        work = self.tile.fragments * self.tile.channels * (3 if self.split else 1)
        room = 16 if self.sums * (1 + self.split) > 32 else 32
        return max(1, min(256 // work, room // self.fragment_registers, (self.steps + 1) // 2))

    @property
    def first_registers(self) -> int:
        """Of each thread, as the block starts."""
        return 65536 // (self.threads * self.resident_blocks) // 8 * 8

    @functools.cached_property
    def registers(self) -> Registers:
        """wgmma consumers take what they need from the producers' share, which may leave too little."""
        each = self.first_registers
        held = self.sums * (1 + self.split) + 2 * self.burst * self.fragment_registers
        needed = max(held, self.sums + 8) + self.spare_registers
        extra = max(0, needed - each + 7) // 8 * 8 if self.engine == "wgmma" else 0
        return Registers(each - extra * self.tile.warps // 4, each + extra)

    @property
    def arithmetic(self) -> str:
        """For `explain`."""
        numbers = "split " * self.split + "TF32" if self.format.itemsize == 4 else self.format.name
        return f"{'mma.sync' if self.engine == 'mma' else 'wgmma'} on {numbers}"

    @property
    def paced(self) -> bool:
        """Whether mma.sync's steps are kept apart, so that they need fewer registers."""
        return len(self.row_taps) * len(self.col_taps) > 1

    @property
    def octets_at_once(self) -> int:
        """Of B, for one ldmatrix."""
        return 1 if self.split or self.tile.channels % 16 else 2


@dataclasses.dataclass(frozen=True)
class TensorConv(TensorKernel):
    body = "gpuconv_kernels.cuda.tensor.kernel:tensor_conv"
    Args = TensorArgs

    loads: Loads
    bundle: int  # the planes that a producer loads for each cell it looks up
    folds: bool  # the padding is not zeros
    store: int  # the pixels of one store
    residual: bool
    activation: int

    @property
    def resident_blocks(self) -> int:
        return 2 if self.tile.warps == 4 else 1

    @property
    def slot_bytes(self) -> int:
        return 4 if self.loads.by_hand else self.format.itemsize

    @property
    def block_bytes(self) -> int:
        """Of the weights that one step multiplies by, for one phase."""
        return STEP_BYTES * self.tile.channels * (1 + self.split)

    @property
    def round_blocks(self) -> int:
        return self.steps // self.positions * math.prod(self.filter_shape)

    @property
    def batch(self) -> int:
        """The cells that a producer looks up and loads before it stores any."""
        if not self.loads.by_hand:
            return 2
        words = self.bundle * max(self.loads.cell, 4 // self.format.itemsize)
        return max(1, min(8, (self.registers.producer - 36) // (words + 3)))

    @property
    def line(self) -> int:
        """The results that a warpgroup has for one channel and row phase."""
        return 64 * self.tile.fragments * len(self.col_taps)

    @property
    def staged_lines(self) -> int:
        return math.gcd(self.tile.channels, 32 if self.line <= 64 else 16 if self.line <= 128 else 8)

    @property
    def line_pitch(self) -> int:
        """In floats. A warp writes lines 0, 2, 4 and 6 at once, which then start 8 banks apart."""
        return self.line + 4

    @property
    def staging_bytes(self) -> int:
        """Of one warpgroup: its lines, then the tile's biases."""
        return 4 * (self.staged_lines * self.line_pitch + self.tile.channels)
