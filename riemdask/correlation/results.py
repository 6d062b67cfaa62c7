"""Labelled results, from one task that computes them all: lazy where the input was."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
import xarray as xr
from dask.delayed import Delayed

from riemdask.chunked import Samples
from riemdask.errors import RiemdaskWarning
from riemdask.wording import named

DIMS = ("feature", "feature_other")

Outcome = tuple[dict[str, Any], list[str]]


def deliver(
    samples: Samples, outcome: Delayed, kinds: Mapping[str, tuple[tuple[int, ...], Any]]
) -> dict[str, Any]:
    """The arrays of an outcome (arrays, warnings), given each one's shape and dtype."""
    if not samples.lazy:
        ((arrays, notes),) = samples.compute(outcome)
        _warn_user(notes, in_task=False)
        return {name: arrays[name] for name in kinds}
    arrays = step(_warned, "warnings")(outcome)
    return {
        name: da.from_delayed(arrays[name], shape, dtype) for name, (shape, dtype) in kinds.items()
    }


def step(function: Callable[..., Any], name: str, **fixed: Any) -> Any:
    """A lazy call with a readable name, which Dask doesn't search for collections in `fixed`."""
    return dask.delayed(partial(function, **fixed), name=name, pure=False)


def labelled_matrix(
    values: Any, left: np.ndarray, right: np.ndarray, name: str | None = None
) -> xr.DataArray:
    matrix = xr.DataArray(values, dims=DIMS, coords={DIMS[0]: left, DIMS[1]: right})
    matrix.name = name  # xarray would take the Dask key
    return matrix


def _warned(outcome: Outcome) -> dict[str, Any]:
    _warn_user(outcome[1], in_task=True)
    return outcome[0]


def constant_note(labels: np.ndarray) -> list[str]:
    if len(labels) == 0:
        return []
    return [f"Constant or empty columns have NaN for their correlations: {named(labels.tolist())}."]


def _warn_user(notes: Iterable[str], in_task: bool) -> None:
    """Warn in the user's process, also from a task that runs on a worker."""
    for note in notes:
        if in_task:
            from distributed import warn  # slow to import, and rarely needed

            warn(note, RiemdaskWarning)
        else:
            warnings.warn(note, RiemdaskWarning, stacklevel=4)
