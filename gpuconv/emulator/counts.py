"""What a launch did, in the units that a profiler reports."""

from collections import Counter
from dataclasses import dataclass, field, fields

import numpy as np

SECTOR_BYTES = 32
WAVEFRONT_BYTES = 128  # 32 banks of 4 bytes


@dataclass
class Counts:
    """Totals over the blocks that ran. Sectors and wavefronts are counted only on request."""

    blocks: int = 0
    instructions: Counter[str] = field(default_factory=Counter)  # per warp, by full opcode
    load_sectors: int = 0  # 32-byte global sectors, summed over warp instructions
    distinct_load_sectors: int = 0  # the same, with each sector counted once per block
    store_sectors: int = 0
    distinct_store_sectors: int = 0
    shared_wavefronts: int = 0  # passes through the shared-memory banks, wgmma's aside
    ideal_shared_wavefronts: int = 0  # the same, had there been no bank conflicts
    wgmma_wavefronts: int = 0  # for wgmma's shared operands, B being read once per warpgroup
    tensor_instructions: int = 0  # per warp: a wgmma counts four times
    tensor_multiply_adds: int = 0

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(**{f.name: getattr(self, f.name) + getattr(other, f.name) for f in fields(self)})


def wavefronts(lanes: np.ndarray, addresses: np.ndarray, size: int, *, pairs: bool) -> tuple[int, int]:
    """The wavefronts that a shared-memory instruction takes, and the number without bank conflicts.

    A warp is served 128 bytes of lanes at a time: whole for accesses up to 4 bytes, by halves for 8 and by
    quarters for 16. With `pairs`, twice as many lanes go together in warps where each lane has the address
    of the lane next to it, or each that of the lane two away.
    """
    unit = max(size, 4)
    banks = WAVEFRONT_BYTES // unit
    units = addresses.astype(np.int64) // unit
    phases = lanes // banks
    if pairs and banks < 32:
        table = np.full((lanes[-1] // 32 + 1, 32), -1)
        table.flat[lanes] = units
        partners = table[:, np.arange(32) ^ np.array([[1], [2]])]
        own = table[:, None]
        paired = ((partners == own) | (partners < 0) | (own < 0)).all(axis=2).any(axis=1)
        phases = np.where(paired[lanes // 32], phases & ~1, phases)
    distinct = np.unique(phases << 32 | units)
    depth = np.bincount((distinct >> 32) * banks + distinct % banks, minlength=(phases[-1] + 1) * banks)
    deepest = depth.reshape(-1, banks).max(axis=1)
    return int(deepest.sum()), int(np.count_nonzero(deepest))


class SectorTally:
    """Global-memory traffic in one direction, for one batch of blocks."""

    def __init__(self, warps_per_block: int) -> None:
        self._warps_per_block = warps_per_block
        self._touched = [np.empty(0, np.int64)]
        self.requested = 0

    def add(self, lanes: np.ndarray, addresses: np.ndarray) -> None:
        # Host addresses have at most 57 bits, which leaves the top of a sector's number for the warp.
        requests = np.unique(lanes // 32 << 52 | addresses.astype(np.int64) // SECTOR_BYTES)
        self.requested += requests.size
        self._touched.append((requests >> 52) // self._warps_per_block << 52 | requests & (2**52 - 1))

    @property
    def distinct(self) -> int:
        return np.unique(np.concatenate(self._touched)).size
