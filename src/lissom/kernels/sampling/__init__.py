"""Kernels that read images at positions that are data."""
