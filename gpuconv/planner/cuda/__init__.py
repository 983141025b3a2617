"""Schedules for CUDA GPUs."""
