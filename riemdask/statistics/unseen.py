"""A metric sets apart the rows whose labels it learned from, so inference can't use them."""

import warnings
from typing import Any

import numpy as np

from riemdask.chunked.hashing import NO_KEYS
from riemdask.chunked.identity import Identity
from riemdask.errors import RiemdaskWarning


def seen_by(metric: Any, identity: Identity) -> np.ndarray:
    """Which rows the metric learned from, with those of the same subjects."""
    keys = getattr(metric, "_seen_rows", NO_KEYS)
    if keys is None:
        warnings.warn(
            "This metric was saved without a record of its rows. If it was learned from the labels "
            "of these, the result flatters it. To be sure, learn it again.",
            RiemdaskWarning,
            stacklevel=3,
        )
    if keys is None or not len(keys):
        return np.zeros(len(identity.values), bool)
    return identity.among(keys)


def warn_of_seen(seen: np.ndarray, fate: str) -> None:
    if seen.any():
        message = (
            f"The metric was learned from {seen.sum():,} of the {len(seen):,} rows, which {fate}."
        )
        warnings.warn(message, RiemdaskWarning, stacklevel=3)
