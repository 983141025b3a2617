"""Convolution on tensor cores: the forward pass and the input gradient."""
