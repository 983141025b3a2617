"""The weight gradient on tensor cores: x times dy, summed over pixels."""
