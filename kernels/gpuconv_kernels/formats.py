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

UINT8 = Format("uint8", 1)
INT32 = Format("int32", 4)
INT64 = Format("int64", 8)
FORMATS = (*FLOATS, UINT8, INT64)
