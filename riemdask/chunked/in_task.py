"""Whether code runs inside a Dask worker's task, where it has one thread and starts no tasks."""

import sys
from contextlib import suppress


def is_in_task() -> bool:
    if distributed := sys.modules.get("distributed"):
        with suppress(ValueError):
            return distributed.get_worker() is not None
    return False
