"""Kernels on stacks of images."""
