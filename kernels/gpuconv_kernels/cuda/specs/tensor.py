"""The tensor-core kernel of the forward pass and the input gradient, and the one that packs its weights.

docs/tensor-cores.md draws the layouts and defines the words used here: plane, slot, band, step, round.
"""

import dataclasses
import math
from typing import ClassVar, Literal, NamedTuple

from gpuconv_kernels.cuda.specs.divisor import Divisor
from gpuconv_kernels.formats import Format
from gpuconv_kernels.spec import Buffer, CudaKernel

PRODUCERS = 128  # threads
STEP_WORDS = 8
STEP_BYTES = 4 * STEP_WORDS
NO_TAP = -1

# For each stride phase of the result, and each position of a window over the source: the filter's tap there.
PhaseTaps = tuple[tuple[int, ...], ...]
DENSE: PhaseTaps = ((0,),)


class Pixels(NamedTuple):
    """The order of the pixels: by sample, strip of columns, row and column. A panel is one strip of one sample."""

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

    Tap `t` of output `o` reads position `o + t // bands * shift` of band `t % bands`.
    """

    size: int
    stride: int
    dilation: int
    before: int
    bands: Divisor
    shift: int
    reach: int  # of the last tap


class Halo(NamedTuple):
    source: Buffer
    channels: int  # of a group
    sample_size: int  # elements
    rows: HaloAxis
    cols: HaloAxis
    padding_mode: int
    lead: int  # slots before a row's first window, which align its cells
    row_cells: Divisor
    panel_cells: Divisor
    band_cells: Divisor  # the most that a tile needs
    cells: Divisor  # of all bands
    row_slots: int
    panel_slots: int
    band_slots: int
    plane_slots: int
    planes: int  # of a stage


class Reduction(NamedTuple):
    """The order of the terms: by layer of `depth` words of channels, then by tap, then by word."""

    depth: Divisor
    filter_width: Divisor
    words: int  # of a layer: depth * taps
    steps: Divisor  # of a layer


class Results(NamedTuple):
    result: Buffer
    bias: Buffer
    residual: Buffer
    channels: int  # of a group
    sample_size: int
    height: int
    width: int


class Shared(NamedTuple):
    """Offsets in shared memory. A stage holds weights, then the halo."""

    tap_table: int
    cell_table: int
    staging: int
    first_stage: int
    stage_bytes: int
    weight_bytes: int
    stages: int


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


@dataclasses.dataclass(frozen=True)
class TensorConv(CudaKernel):
    body = "gpuconv_kernels.cuda.tensor.kernel:tensor_conv"
    Args = TensorArgs
    tensor_cores: ClassVar[bool] = True

    format: Format
    split: bool  # three TF32 products for each term
    engine: Literal["mma", "wgmma"]
    tile: Tile
    steps: int  # of a round
    row_taps: PhaseTaps
    col_taps: PhaseTaps
    paired: bool  # a plane interleaves two 16-bit channels; otherwise it is a copy of one channel
    cell: int  # the pixels of one load
    bundle: int  # the planes that a producer loads for each cell it looks up
    folds: bool  # the padding is not zeros
    store: int  # the pixels of one store
    residual: bool
    activation: int

    @property
    def threads(self) -> int:
        return 32 * self.tile.warps + PRODUCERS

    @property
    def resident_blocks(self) -> int:
        return 8 // self.tile.warps

    @property
    def slot_bytes(self) -> int:
        return 4 if self.paired else self.format.itemsize

    @property
    def block_bytes(self) -> int:
        """Of the weights that one step multiplies by, for one phase."""
        return STEP_BYTES * self.tile.channels * (1 + self.split)

    @property
    def positions(self) -> int:
        return len(self.row_taps[0]) * len(self.col_taps[0])

    @property
    def filter_shape(self) -> tuple[int, int]:
        return max(map(max, self.row_taps)) + 1, max(map(max, self.col_taps)) + 1

    @property
    def round_blocks(self) -> int:
        return self.steps // self.positions * math.prod(self.filter_shape)

    @property
    def batch(self) -> int:
        """The bundles of paired planes that a producer has in flight, in about 64 registers."""
        return max(1, min(8, 32 // (self.bundle * max(1, self.cell // 2))))

    @property
    def line(self) -> int:
        """The results that a warp has for one channel and row phase."""
        return 16 * self.tile.fragments * len(self.col_taps)

    @property
    def staged_lines(self) -> int:
        return math.gcd(self.tile.channels, 32 if self.line <= 16 else 16 if self.line <= 32 else 8)

    @property
    def line_pitch(self) -> int:
        """In floats. Lanes write lines 0, 2, 4 and 6 at once, which then start 8 banks apart."""
        return self.line + 4

    @property
    def staging_bytes(self) -> int:
        """Of one warp."""
        return 4 * self.staged_lines * self.line_pitch


class PackArgs(NamedTuple):
    w: Buffer
    packed: Buffer
    words: int  # to write, the low parts aside
    first_column: int
    channel_tiles: Divisor
    octets: Divisor  # of a tile's channels
    layers: Divisor
    blocks: Divisor  # of a layer
    depth: Divisor
    taps: int
    first_tap: int
    tap_step: int
    in_channels: int
    out_channels: int
    group_stride: int
    out_stride: int
    in_stride: int


@dataclasses.dataclass(frozen=True)
class PackWeights(CudaKernel):
    body = "gpuconv_kernels.cuda.tensor.weights:pack_weights"
    Args = PackArgs

    format: Format
    split: bool

    @property
    def resident_blocks(self) -> int:
        return 8
