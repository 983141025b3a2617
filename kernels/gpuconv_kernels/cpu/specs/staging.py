"""Blocks of outputs, and the layout in which their inputs are staged in a thread's scratch memory.

A staged channel is one or more planes, each a padded and subsampled view of the input from its own origin.
A plane is flat, so that the outputs of a block are consecutive positions and a tap is a constant offset:

    position = image * image_pitch + row * pitch + col

     cols  halo
    . . . . x x    rows
    . . . . x x
    x x x x x x    halo     x: read by taps; a result computed there is dropped
"""

from typing import NamedTuple

from gpuconv_kernels.spec import Buffer, Table

LINE_BYTES = 64
SCRATCH_START = 64  # the bytes before it are the runtime's header
QUEUE_HEADER = QUEUE_LANES = 8
VECTOR_STRIDES = (1, 2, 4)  # columns at any other stride are staged one by one


class Images(NamedTuple):
    """An NCHW array."""

    data: Buffer
    channels: int
    height: int
    width: int


class Blocking(NamedTuple):
    """A batch of outputs, cut into blocks. A block of several images holds all their rows."""

    N: int
    height: int
    width: int
    images: int
    rows: int
    cols: int
    row_blocks: int
    col_blocks: int


class Block(NamedTuple):
    image: int
    row: int
    col: int
    images: int
    rows: int
    cols: int


class Staging(NamedTuple):
    origins: Table  # int32 pairs: for each plane, the input row and column that output (0, 0) sees
    planes: int  # 0 if the input is read where it lies; the pitches are then its own
    batch: int  # channels at a time, so that the later planes find them in the first-level cache
    source_size: int
    row_stride: int
    col_stride: int
    padding_mode: int
    row_halo: int
    pitch: int
    image_pitch: int
    plane_pitch: int  # leaves a vector of slack
    channel_pitch: int


class Lookahead(NamedTuple):
    """The cache lines of a part of an array, to be prefetched in one or more turns."""

    lines: Table  # int32 offsets in bytes from the part's corner
    total: int
    share: int  # of one turn
