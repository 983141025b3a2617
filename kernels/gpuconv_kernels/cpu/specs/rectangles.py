"""Work items that each own a rectangle in a run of planes."""

from typing import NamedTuple


class Cover(NamedTuple):
    """Items count panels, then bands, then runs of planes. Each is one run of memory."""

    planes: int
    height: int
    width: int
    item_planes: int
    item_rows: int
    item_columns: int
    bands: int
    panels: int

    @property
    def items(self) -> int:
        return -(-self.planes // self.item_planes) * self.bands * self.panels
