"""CUDA GPUs, real and emulated, as devices."""
