"""Coordinates in the tangent space at the Karcher mean."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import dask.array as da
import numpy as np
import xarray as xr
from sklearn.base import OneToOneFeatureMixin, TransformerMixin

from riemdask.chunked import Samples, as_samples
from riemdask.statistics.base import TangentEstimator, in_memory
from riemdask.statistics.mean import Callback
from riemdask.statistics.solves import DISTANCE, ERROR
from riemdask.statistics.state import MeanState


class TangentSpace(OneToOneFeatureMixin, TransformerMixin, TangentEstimator):
    """Flatten the data: x ↦ M(μ)^½ Log_μ(x), at their Karcher mean μ.

    The Euclidean norm of a row's coordinates is its geodesic distance from μ.

    Parameters
    ----------
    metric, tol, max_iter, search, init, progress, sample_dim
        As in `KarcherMean`.
    coordinates : {"normal", "rescaled"}
        Normal coordinates keep the angles at μ too. Rescaled ones are the Log stretched until its
        Euclidean norm is the distance.
    base_point : array of shape (D,), or None
        Use this point for μ, and don't look for the mean.

    Attributes
    ----------
    metric_, mean_, variance_, n_iter_, history_
        As in `KarcherMean`. With `base_point`, `fit` solves nothing, and `variance_` is NaN.
    """

    def __init__(
        self,
        metric: Any = None,
        *,
        coordinates: str = "normal",
        base_point: Any = None,
        tol: float = 1e-6,
        max_iter: int = 100,
        search: str = "detours",
        init: Any = None,
        progress: bool | None = None,
        sample_dim: str | None = None,
    ) -> None:
        self.metric = metric
        self.coordinates = coordinates
        self.base_point = base_point
        self.tol = tol
        self.max_iter = max_iter
        self.search = search
        self.init = init
        self.progress = progress
        self.sample_dim = sample_dim

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        callback: Callback | None = None,
        resume: MeanState | None = None,
    ) -> Self:
        """Find the mean; the arguments are those of `KarcherMean.fit`."""
        self._fit_base_point(self._passes(X, y, sample_weight, self.coordinates), callback, resume)
        return self

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """`fit`, then `transform`. In-memory data get the Logs of the mean's last pass."""
        passes = self._passes(X, y, sample_weight, self.coordinates)
        passes.keep = in_memory(passes.samples) if sample_weight is None else None
        self._fit_base_point(passes, None, None)
        if passes.keep is None:
            return self.transform(passes.samples)
        return passes.samples.wrap(passes.at(self.mean_).table[:, :DISTANCE], self.layout_)

    def transform(self, X: Any) -> Any:
        """Coordinates in the type and shape of X; lazy if X is."""
        solved = self._tangent_samples(X)
        return solved.wrap(solved.data, solved.layout)

    def inverse_transform(self, X: Any) -> Any:
        """The points with coordinates X; lazy if X is."""
        return self._points(self._fitted_samples(X))

    def solve(self, X: Any) -> xr.Dataset:
        """Each row's `coordinates`, its `distance` from the mean, and its Log's estimated `error`.

        Lazy if X is. A Log that misses `tol` raises `SolverError`.
        """
        samples = self._fitted_samples(X)
        width = samples.n_features + 2
        table = samples.map(self._solver().table, name="log", width=width, offset=True)
        return _as_dataset(samples, table)

    def fit_solve(
        self,
        X: Any,
        y: Any = None,
        *,
        keep: Callable[[xr.Dataset], xr.Dataset],
        callback: Callback | None = None,
        resume: MeanState | None = None,
    ) -> xr.Dataset:
        """`keep(self.fit(X).solve(X))`, in one pass fewer, for data too large for memory.

        `keep` stores a result of `solve`, each time in a new place, and returns it read back.
        It gets every pass that may turn out to be the last, and that pass's sums are then
        read from the store.
        """
        passes = self._passes(X, y, None, self.coordinates)
        kept: list[xr.Dataset] = []
        passes.keep = partial(_through_store, passes.samples, keep, kept)
        self._fit_base_point(passes, callback, resume)
        passes.at(self.mean_)
        return kept[0]


def _as_dataset(samples: Samples, table: da.Array) -> xr.Dataset:
    values = table if samples.lazy else samples.compute(table)[0]
    return xr.Dataset(
        {
            "coordinates": samples.label(values[:, :DISTANCE], samples.layout),
            "distance": samples.label(values[:, DISTANCE]),
            "error": samples.label(values[:, ERROR]),
        }
    )


def _through_store(
    samples: Samples,
    keep: Callable[[xr.Dataset], xr.Dataset],
    latest: list[xr.Dataset],
    table: da.Array,
) -> da.Array:
    stored = keep(_as_dataset(samples, table))
    latest[:] = [stored]
    coordinates = as_samples(stored["coordinates"], name="coordinates").data
    columns = [samples.align(stored[name].data, name) for name in ("distance", "error")]
    rows = samples.with_data(samples.align(coordinates, "coordinates"))
    return rows.map(_side_by_side, *columns, name="stored-log", width=table.shape[1])


def _side_by_side(*columns: np.ndarray) -> np.ndarray:
    return np.column_stack(columns)
