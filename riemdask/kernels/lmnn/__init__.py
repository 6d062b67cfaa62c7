"""Kernels of large-margin metric learning, on lists of pairs of rows."""
