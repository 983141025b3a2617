"""NumPy's and CuPy's names for the formats."""

import ml_dtypes  # noqa: F401  (teaches NumPy the name "bfloat16")
import numpy as np

from gpuconv_kernels.formats import FORMATS

DTYPES = {format: np.dtype(format.name) for format in FORMATS}
FORMAT_OF_DTYPE = {dtype: format for format, dtype in DTYPES.items()}
