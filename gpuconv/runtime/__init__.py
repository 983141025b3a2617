"""Devices: each compiles, caches and launches the kernels of a plan."""
