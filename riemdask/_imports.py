"""Slow imports, made quicker."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collections_held() -> Iterator[None]:
    """Libraries make many objects as they load and no garbage, so collecting then is time lost."""
    thresholds = gc.get_threshold()
    # Not by gc.disable(): Dask would note that, and go back to it.
    gc.set_threshold(0)
    try:
        yield
    finally:
        # If another thread was holding them already, it restores them.
        if thresholds[0]:
            gc.set_threshold(*thresholds)
