"""Checks a call against PyTorch and times the two side by side."""
