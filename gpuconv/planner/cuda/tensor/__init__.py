"""The schedule of the forward pass and the input gradient on tensor cores."""
