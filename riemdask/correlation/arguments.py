"""Checks of the arguments that several functions share."""

import warnings
from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any

import dask.array as da
import numpy as np
from sklearn.utils import check_random_state

from riemdask.chunked import Layout, Samples, as_samples
from riemdask.errors import InputError, RiemdaskWarning

_MOST_NAMED = 20


def require_choice(name: str, value: Any, choices: Sequence[Any]) -> None:
    if not any(value is choice or (np.isscalar(value) and value == choice) for choice in choices):
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def require_count(name: str, value: Any, low: int, high: float = np.inf) -> None:
    if not isinstance(value, Integral) or isinstance(value, bool) or not low <= int(value) <= high:
        span = f"of at least {low}" if high == np.inf else f"from {low} to {high}"
        raise InputError(f"{name} must be a whole number {span}, not {value!r}.")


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


def with_column(samples: Samples, values: Any, name: str) -> Samples:
    """The samples with `values`, one for each row, as a last column; the labels are dropped."""
    column = samples.align(values, name)
    if column.size != samples.n_samples:
        raise InputError(f"{name} must hold one value for each row, not {column.shape}.")
    lazy = isinstance(getattr(values, "data", values), da.Array) or isinstance(values, da.Array)
    checked = as_samples(_as_table(column if lazy else values), name=name, allow_nan=True).data
    joined = da.concatenate([samples.data, checked.rechunk((samples.data.chunks[0], 1))], axis=1)
    layout = Layout.unlabelled(joined.shape[1:])
    return Samples(joined.rechunk({1: -1}), layout, lazy=samples.lazy or lazy)


def two_columns(x: Any, y: Any) -> Samples:
    """Two series of the same length as the columns of one table; NaN is allowed."""
    if np.ndim(x) == 0 or np.size(x) != len(x):
        raise InputError(f"x must hold one value for each row, not {np.shape(x)}.")
    return with_column(as_samples(_as_table(x), name="x", allow_nan=True), y, "y")


def _as_table(values: Any) -> Any:
    if hasattr(values, "to_frame"):
        return values.to_frame()
    if hasattr(values, "expand_dims"):
        return values.expand_dims("column", axis=1) if values.ndim == 1 else values
    return np.reshape(values, (-1, 1))


def named(labels: Iterable[Any]) -> str:
    names = [repr(label) for label in labels]
    more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more


def constant_note(labels: np.ndarray) -> list[str]:
    if len(labels) == 0:
        return []
    return [f"Constant or empty columns have NaN for their correlations: {named(labels.tolist())}."]


def warn_user(notes: Iterable[str], in_task: bool) -> None:
    """Warn in the user's process, also from a task that runs on a worker."""
    for note in notes:
        if in_task:
            from distributed import warn  # slow to import, and rarely needed

            warn(note, RiemdaskWarning)
        else:
            warnings.warn(note, RiemdaskWarning, stacklevel=4)
