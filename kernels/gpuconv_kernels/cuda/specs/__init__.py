"""Configurations and arguments of the CUDA kernels. Importing these does not import Numba."""
