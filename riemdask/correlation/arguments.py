"""Seeds and noise variances, from the forms in which users give them."""

from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from riemdask.errors import InputError
from riemdask.wording import named


def seed_of(random_state: Any) -> int:
    """A well-mixed seed from an integer, a NumPy generator, or None for a fresh one."""
    try:
        if not isinstance(random_state, np.random.Generator):
            random_state = check_random_state(random_state)
    except ValueError as error:
        raise InputError(f"random_state can't be used: {error}") from None
    return int.from_bytes(random_state.bytes(7), "little")


def noise_variances(given: Any, labels: np.ndarray) -> np.ndarray:
    """One variance for each feature, from one number, a sequence, or a mapping by label."""
    if hasattr(given, "to_series") and given.ndim == 1 and given.indexes:
        given = given.to_series()
    if hasattr(given, "keys"):
        if absent := [label for label in labels.tolist() if label not in given]:
            raise InputError(f"noise_variance has no entry for {named(absent)}.")
        given = [given[label] for label in labels.tolist()]
    try:
        variances = np.broadcast_to(np.asarray(given, float), len(labels))
    except (TypeError, ValueError):
        raise InputError(f"noise_variance must be one number, or {len(labels)}.") from None
    if not np.all(np.isfinite(variances) & (variances >= 0)):
        raise InputError(f"noise_variance must be finite and not negative: {given!r}.")
    return variances
