"""What can be known of the CUDA kernels without a GPU. These are counts, not speeds."""
