"""Checks the arguments of a call and turns them into a problem. Sees shapes, never arrays."""
