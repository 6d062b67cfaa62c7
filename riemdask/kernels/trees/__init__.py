"""Kernels of gradient boosting, on columns that are cut into at most 256 bins."""
