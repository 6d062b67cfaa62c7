"""Labelled results, from one task that computes them all: lazy where the input was."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
import xarray as xr
from dask.delayed import Delayed

from riemdask.chunked import Samples
from riemdask.correlation.arguments import warn_user

DIMS = ("feature", "feature_other")

Outcome = tuple[dict[str, Any], list[str]]


def deliver(
    samples: Samples, outcome: Delayed, kinds: Mapping[str, tuple[tuple[int, ...], Any]]
) -> dict[str, Any]:
    """The arrays of an outcome (arrays, warnings), given each one's shape and dtype."""
    if not samples.lazy:
        ((arrays, notes),) = samples.compute(outcome)
        warn_user(notes, in_task=False)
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
    warn_user(outcome[1], in_task=True)
    return outcome[0]
