"""What the learners share in working on a sample: its limits, its units and one thread."""

from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from riemdask.errors import InputError
from riemdask.learning.axes import column_deviations

MAX_BYTES = 8e9


def require_memory(n_values: float, job: str, remedy: str) -> None:
    """Refuse a fit that would hold more than `MAX_BYTES` in the calling process."""
    if 8 * n_values > MAX_BYTES:
        raise InputError(
            f"{job} would need about {8 * n_values / 1e9:,.0f} GB, and the limit is "
            f"{MAX_BYTES / 1e9:.0f} GB. {remedy}"
        )


def column_scale(points: np.ndarray) -> np.ndarray:
    """Each column's standard deviation, or 1 where it is constant."""
    deviation = column_deviations((points - points[0]).var(axis=0), points[0])
    return np.where(deviation > 0, deviation, 1.0)


def one_thread() -> AbstractContextManager[Any]:
    """Threaded sums depend on the number of threads; with one, reruns give the same bits."""
    return _controller().limit(limits=1)


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()
