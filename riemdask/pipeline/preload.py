"""Imported by the fork server alone: all that a local worker would otherwise load for itself."""

import gc
from importlib import import_module

from riemdask._imports import collections_held

with collections_held():
    import_module("distributed.nanny")
    for name in ("input_terms", "embedding"):
        import_module(f"riemdask.pipeline.{name}")
    import_module("riemdask.kernels.compiler").prepare_to_load()
    # A collection writes to every object, and so would give each worker its own copy of them.
    gc.freeze()
