"""The Numba kernels behind gpuconv. Nothing here imports gpuconv."""
