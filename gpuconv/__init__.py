"""Convolution and pooling for batched NCHW arrays."""
