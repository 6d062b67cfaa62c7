"""What the estimators in the tangent space share: the way there, and the way back."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from sklearn.utils.validation import check_is_fitted

from riemdask.arguments import require_choice
from riemdask.chunked import Samples, as_samples
from riemdask.chunked.moments import Moments
from riemdask.errors import InputError
from riemdask.geometry import Metric
from riemdask.learning.limits import require_covariance_size
from riemdask.statistics.frame import COORDINATES, Frame
from riemdask.statistics.inputs import Targets, Weights, as_point
from riemdask.statistics.mean import Callback, MeanEstimator, is_flat
from riemdask.statistics.passes import Passes
from riemdask.statistics.solves import DISTANCE, Solver
from riemdask.statistics.state import MeanState, history_table
from riemdask.statistics.sums import joint_moments, reduce_rows

_ROUNDING = 1e-14
_OF_THE_FEATURES = ("layout_", "n_features_in_", "feature_names_in_")
_OF_THE_MEAN = ("metric_", "mean_", "variance_", "n_iter_", "history_")


@dataclass(frozen=True, eq=False)
class Tangents:
    """Rows whose Logs are solved already. PGA and regression take these for X, and solve nothing.

    Attributes
    ----------
    space : TangentSpace
        Fitted.
    coordinates : array, shape (n, ...)
        What `space.transform` gave, in memory or read from a store.
    """

    space: "TangentEstimator"
    coordinates: Any


@dataclass(frozen=True, eq=False)
class Fitted:
    """The training rows' coordinates, and their moments followed by those of any targets."""

    coordinates: Samples
    moments: Moments
    weights: Weights
    targets: Targets | None


class TangentEstimator(MeanEstimator):
    """The base of the estimators that work on coordinates of Logs at one point."""

    coordinates: str
    base_point: Any

    def _fit_samples(self, X: Any) -> Samples:
        require_choice("coordinates", self.coordinates, *COORDINATES)
        return super()._fit_samples(X)

    def _fit_base_point(
        self, passes: Passes, callback: Callback | None, resume: MeanState | None
    ) -> None:
        if self.base_point is None:
            self._fit_mean(passes, callback, resume)
        else:
            self.mean_ = as_point(self.base_point, self.layout_, "base_point")
            self.variance_, self.n_iter_, self.history_ = float("nan"), 0, history_table(())

    def _fit_moments(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        callback: Callback | None,
        resume: MeanState | None,
        *,
        check: Callable[[int], None],
        with_targets: bool = False,
        for_transform: bool = False,
    ) -> Fitted:
        """Find the mean, and take the moments from its last pass. `check` gets D, before work."""
        options = self._options()
        samples = self._adopt(X) if isinstance(X, Tangents) else self._fit_samples(X)
        require_covariance_size(samples.n_features)
        check(samples.n_features)
        weights = Weights.of(sample_weight, samples)
        targets = Targets.of(y, samples) if with_targets else None
        columns = {"weights": weights.values, "targets": targets.values if targets else None}
        if isinstance(X, Tangents):
            moments = reduce_rows(samples, joint_moments, name="covariance", **columns)
            return Fitted(samples, moments, weights, targets)
        self._fit_metric(samples, y, sample_weight)
        passes = Passes(
            samples,
            self.metric_,
            options,
            weights.values,
            columns["targets"],
            self.coordinates,
            gather_moments=True,
            keep=in_memory(samples) if for_transform and weights.values is None else None,
        )
        self._fit_base_point(passes, callback, resume)
        last = passes.at(self.mean_)
        if self.base_point is not None:
            self.variance_ = last.reading.variance
        assert last.moments is not None
        kept = samples.with_data(last.table[:, :DISTANCE]) if passes.keep else self._solved(samples)
        return Fitted(kept, last.moments, weights, targets)

    def _adopt(self, tangents: Tangents) -> Samples:
        """Take over the space of `tangents`, and give their coordinates."""
        space = tangents.space
        check_is_fitted(space)
        if self.base_point is not None or (
            isinstance(self.metric, Metric) and self.metric != space.metric_
        ):
            raise InputError("Tangents bring their metric and base point: give no other ones.")
        require_choice("coordinates", self.coordinates, *COORDINATES)
        self._forget_fit()
        for name in (*_OF_THE_FEATURES, *_OF_THE_MEAN):
            if hasattr(space, name):
                setattr(self, name, getattr(space, name))
        return self._in_own_coordinates(tangents)

    def _accuracy(self) -> float:
        """The relative error of the coordinates."""
        return _ROUNDING if is_flat(self.metric_) else self.tol

    def _solver(self) -> Solver:
        frame = Frame.at(self.metric_, self.mean_, self.coordinates)
        return Solver(self.metric_, frame, self._options())

    def _solved(self, samples: Samples) -> Samples:
        solve = self._solver().coordinates
        return samples.with_data(
            samples.map(solve, name="log", width=samples.n_features, offset=True)
        )

    def _tangent_samples(self, X: Any) -> Samples:
        """The lazy coordinates (n, D) of points or of `Tangents`, with their labels."""
        if not isinstance(X, Tangents):
            return self._solved(self._fitted_samples(X))
        check_is_fitted(self)
        if not np.array_equal(X.space.mean_, self.mean_) or X.space.metric_ != self.metric_:
            raise InputError(f"These Tangents are not at the mean of this {type(self).__name__}.")
        return self._in_own_coordinates(X)

    def _in_own_coordinates(self, tangents: Tangents) -> Samples:
        space = tangents.space
        samples = as_samples(tangents.coordinates, sample_dim=space.sample_dim, name="coordinates")
        self.layout_.require_same(samples.layout, type(self).__name__, "coordinates")
        if space.coordinates == self.coordinates:
            return samples
        convert = partial(_convert, space._solver().frame, self._solver().frame)
        return samples.with_data(samples.map(convert, name="rescale", width=samples.n_features))

    def _points(self, coordinates: Samples) -> Any:
        """Exp of coordinates (n, D), in their type and with the features seen at `fit`."""
        exp = self._solver().points
        points = coordinates.map(exp, name="exp", width=self.n_features_in_, offset=True)
        return coordinates.wrap(points, self.layout_)


def in_memory(samples: Samples) -> Callable[[da.Array], da.Array] | None:
    """Keeps a pass's table where the data are in memory too, so that no row is solved twice."""

    def keep(table: da.Array) -> da.Array:
        return da.from_array(samples.compute(table)[0], chunks=table.chunks, name=False)

    return None if samples.lazy else keep


def times_matrix(matrix: np.ndarray, shift: np.ndarray | float, rows: np.ndarray) -> np.ndarray:
    """A task's affine map, with the rows last for `functools.partial`."""
    return rows @ matrix + shift


def _convert(old: Frame, new: Frame, coordinates: np.ndarray) -> np.ndarray:
    return new.from_logs(old.to_logs(coordinates))
