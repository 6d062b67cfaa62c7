"""Checks that turn raw values into finite float64 rows, or name what is wrong with them."""

import math
from typing import Any

import dask
import numpy as np
import pandas as pd
import scipy.sparse
from dask.array.utils import meta_from_array

from riemdask.chunked.containers import unmasked
from riemdask.chunked.layout import Layout
from riemdask.errors import InputError


class NotNumericError(InputError, TypeError):
    """Values that aren't numbers; scikit-learn expects a TypeError for these."""


def require_real(dtype: np.dtype, name: str) -> None:
    if dtype.kind == "c":
        raise InputError(f"Complex data not supported: {name} must hold real numbers.")
    if dtype.kind not in "biufOUST":
        raise NotNumericError(f"{name} must hold numbers, not {dtype}.")


def require_table(shape: tuple[int, ...], name: str) -> None:
    if any(math.isnan(size) for size in shape):
        raise InputError(f"{name} has chunks of unknown size: call .compute_chunk_sizes() first.")
    if len(shape) < 2:
        raise InputError(
            f"{name} must be (samples, features), but has shape {shape}. Reshape your data: "
            "reshape(-1, 1) for one feature, or reshape(1, -1) for one sample."
        )
    if shape[0] == 0:
        raise InputError(f"{name} has no rows: 0 sample(s) (shape={shape}).")
    if 0 in shape:
        raise InputError(
            f"{name} has 0 feature(s) (shape={shape}) while a minimum of 1 is required."
        )


def as_floats(values: Any, name: str) -> np.ndarray:
    """In-memory values as float64; masked and missing entries become NaN."""
    if scipy.sparse.issparse(values):
        values = values.toarray()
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
    block: np.ndarray, *, first_row: int, name: str, layout: Layout, allow_nan: bool
) -> np.ndarray:
    """The features of a (rows, cells) block as contiguous float64, with any bad value named."""
    whole = type(block) is np.ndarray and block.dtype.kind in "biu"
    block = as_floats(block, name)
    block = np.ascontiguousarray(block if layout.present is None else block[:, layout.cells])
    if whole or np.isfinite(block).all():
        return block
    bad = np.isinf(block) if allow_nan else ~np.isfinite(block)
    if bad.any():
        row, column = np.argwhere(bad)[0]
        what = "NaN" if np.isnan(block[row, column]) else "infinity"
        raise InputError(
            f"{name} contains {what} in row {first_row + row} (counting from 0), "
            f"{layout.place(column)}."
        )
    return block


def occupied_columns(rows: Any, scheduler: str | None = None) -> np.ndarray:
    """Which columns of (n, D) have a value in some row. If the first is full, no more are read."""

    def occupied(part: Any) -> np.ndarray:
        found = ~np.isnan(unmasked(part)).all(axis=0)
        return dask.compute(found, scheduler=scheduler)[0]

    has_gaps = rows.dtype.kind == "f" or np.ma.isMaskedArray(meta_from_array(rows))
    if not has_gaps or occupied(rows[:1]).all():
        return np.ones(rows.shape[1], bool)
    found = occupied(rows)
    # With no value anywhere, the usual message about NaN is the right one.
    return found if found.any() else np.ones_like(found)


def _frame_as_floats(frame: pd.DataFrame, name: str) -> np.ndarray:
    array = np.empty(frame.shape)
    for at, (label, column) in enumerate(frame.items()):
        values = column.to_numpy()
        if values.dtype == object:
            values = np.where(column.isna(), np.nan, values)
        array[:, at] = as_floats(values, f"{name}'s column {label!r}")
    return array
