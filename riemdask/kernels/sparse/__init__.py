"""Kernels on rows that are mostly zeros."""
