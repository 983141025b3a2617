"""The data types, as records that kernels are specialised on."""

from typing import NamedTuple


class Format(NamedTuple):
    name: str  # NumPy's
    itemsize: int

    @property
    def accumulator(self) -> "Format":
        """The type in which sums of this type are kept."""
        return FLOAT64 if self == FLOAT64 else FLOAT32

    def __repr__(self) -> str:
        return self.name


FLOAT16 = Format("float16", 2)
BFLOAT16 = Format("bfloat16", 2)
FLOAT32 = Format("float32", 4)
FLOAT64 = Format("float64", 8)
FLOATS = (FLOAT32, FLOAT64, FLOAT16, BFLOAT16)

BOOL = Format("bool", 1)
UINT8, UINT16, UINT32, UINT64 = (Format(f"uint{8 * size}", size) for size in (1, 2, 4, 8))
INT8, INT16, INT32, INT64 = (Format(f"int{8 * size}", size) for size in (1, 2, 4, 8))
FORMATS = (*FLOATS, BOOL, UINT8, UINT16, UINT32, UINT64, INT8, INT16, INT32, INT64)
