"""The arguments of a metric's methods: one point or many, with one base point or one each."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from riemdask.chunked import Layout, Samples, as_samples
from riemdask.errors import InputError


@dataclass(frozen=True, eq=False)
class Operands:
    """Rows, and the base points that go with them."""

    samples: Samples
    single: bool
    bases: tuple[np.ndarray | da.Array, ...]

    def map(self, function: Callable[..., np.ndarray], name: str, width: int | None) -> Any:
        """`function(rows, *bases, first_row=)` on each chunk; a base is (D,) or like the rows."""
        fixed = [base if isinstance(base, np.ndarray) else None for base in self.bases]
        chunked = [base for base in self.bases if isinstance(base, da.Array)]
        call = partial(_with_bases, function, fixed)
        if not chunked and (block := self.samples.only_block) is not None:
            return call(block, first_row=0)
        return self.samples.map(call, *chunked, name=name, width=width, offset=True)

    def wrap(self, values: Any, layout: Layout | None, name: str) -> Any:
        """Results in the input's type, without the sample axis if the input was one point."""
        result = self.samples.wrap(values, layout, name)
        if not self.single:
            return result
        return result.iloc[0] if self.samples.kind == "pandas" else result[0]


def operands(
    X: Any, n_features: int, sample_dim: str | None, name: str = "X", **base_points: Any
) -> Operands:
    """Computes nothing; the result is lazy if any argument is."""
    samples, single = _points(X, n_features, sample_dim, name)
    bases = {key: _points(value, n_features, sample_dim, key) for key, value in base_points.items()}
    for base, base_is_single in bases.values():
        if single and not base_is_single:
            repeated = da.broadcast_to(samples.data, base.data.shape, chunks=base.data.chunks)
            lazy = base.lazy or samples.lazy
            samples, single = replace(base, data=repeated, layout=samples.layout, lazy=lazy), False
    aligned: list[np.ndarray | da.Array] = []
    for key, (base, _) in bases.items():
        samples.layout.require_same(base.layout, name, key)
        if base.n_samples > 1:
            aligned.append(samples.align(base, key))
        elif (point := base.only_block) is None:
            aligned.append(da.broadcast_to(base.data, samples.data.shape, samples.data.chunks))
        else:
            aligned.append(point[0])
        samples = replace(samples, lazy=samples.lazy or base.lazy)
    return Operands(samples, single, tuple(aligned))


def _points(X: Any, n_features: int, sample_dim: str | None, name: str) -> tuple[Samples, bool]:
    if not hasattr(X, "shape") and not isinstance(X, Samples | xr.Dataset):
        X = np.asarray(X, dtype=object)
    shape = getattr(X, "shape", (0, 0))
    # An image is one point if only all of its axes together make up the features.
    single = len(shape) == 1 or (np.prod(shape) == n_features != np.prod(shape[1:]))
    if single and isinstance(X, xr.DataArray):
        sample_dim = sample_dim or "sample"
        X = X.drop_vars([key for key in X.coords if X[key].ndim == 0]).expand_dims(sample_dim)
    elif single:
        X = X.to_frame().T if isinstance(X, pd.Series) else X[None]
    samples = as_samples(X, sample_dim=sample_dim, name=name)
    if samples.n_features != n_features:
        raise InputError(
            f"{name} has {samples.n_features} features, but the metric has {n_features}."
        )
    return samples, bool(single)


def _with_bases(
    function: Callable[..., np.ndarray],
    fixed: list[np.ndarray | None],
    rows: np.ndarray,
    *chunked: np.ndarray,
    first_row: int,
) -> np.ndarray:
    blocks = iter(chunked)
    bases = [next(blocks) if base is None else base for base in fixed]
    return function(rows, *bases, first_row=first_row)
