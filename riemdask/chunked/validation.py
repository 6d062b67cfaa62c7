"""Checks that turn raw values into finite float64 rows, or name what is wrong with them."""

from typing import Any

import numpy as np
import pandas as pd

from riemdask.errors import InputError


class NotNumericError(InputError, TypeError):
    """Values that aren't numbers; scikit-learn expects a TypeError for these."""


def require_real(dtype: np.dtype, name: str) -> None:
    if dtype.kind == "c":
        raise InputError(f"Complex data not supported: {name} must hold real numbers.")
    if dtype.kind not in "biufOUST":
        raise NotNumericError(f"{name} must hold numbers, not {dtype}.")


def as_floats(values: Any, name: str) -> np.ndarray:
    """In-memory values as float64; masked and missing entries become NaN."""
    if hasattr(values, "tocsr"):
        raise NotNumericError(f"{name} is sparse, and dense data is required: call .toarray().")
    if isinstance(values, pd.DataFrame):
        return _frame_as_floats(values, name)
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InputError(f"{name} is not a rectangular array: {error}") from None
    require_real(array.dtype, name)
    try:
        array = array.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise NotNumericError(f"{name} must hold numbers: {error}") from None
    return np.where(values.mask, np.nan, array) if np.ma.is_masked(values) else array


def checked_rows(
    block: np.ndarray, *, first_row: int, name: str, labels: np.ndarray, allow_nan: bool
) -> np.ndarray:
    """A (rows, features) block as contiguous float64, with the first bad value named."""
    block = np.ascontiguousarray(as_floats(block, name))
    bad = np.isinf(block) if allow_nan else ~np.isfinite(block)
    if bad.any():
        row, column = np.argwhere(bad)[0]
        what = "NaN" if np.isnan(block[row, column]) else "infinity"
        raise InputError(
            f"{name} contains {what} in row {first_row + row} (counting from 0), "
            f"column {labels.tolist()[column]!r}."
        )
    return block


def _frame_as_floats(frame: pd.DataFrame, name: str) -> np.ndarray:
    array = np.empty(frame.shape)
    for at, (label, column) in enumerate(frame.items()):
        values = column.to_numpy()
        if values.dtype == object:
            values = np.where(column.isna(), np.nan, values)
        array[:, at] = as_floats(values, f"{name}'s column {label!r}")
    return array
