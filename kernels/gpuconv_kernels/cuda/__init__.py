"""CUDA kernels, and the instruction vocabulary that they are written in."""
