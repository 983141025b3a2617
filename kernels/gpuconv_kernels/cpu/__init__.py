"""CPU kernels, and the vector vocabulary that they are written in."""
