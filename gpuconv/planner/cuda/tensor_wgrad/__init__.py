"""Plans the weight gradient on tensor cores."""
