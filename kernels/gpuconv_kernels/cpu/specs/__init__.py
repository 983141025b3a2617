"""Configurations and arguments of the CPU kernels. Importing these does not import Numba."""
