"""Principal geodesic analysis: principal components in the tangent space at the Karcher mean."""

from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np
import xarray as xr
from sklearn.base import TransformerMixin
from sklearn.utils.validation import _check_feature_names_in, check_is_fitted

from riemdask.arguments import is_number, require_count
from riemdask.chunked import Layout, Samples, as_samples
from riemdask.errors import InputError
from riemdask.learning.axes import require_n_components
from riemdask.statistics.base import TangentEstimator, times_matrix
from riemdask.statistics.components import leading_components
from riemdask.statistics.mean import Callback
from riemdask.statistics.state import MeanState


class PGA(TransformerMixin, TangentEstimator):
    """Principal geodesic analysis.

    The components e_k are the eigenvectors of the covariance of z = M(μ)^½ Log_μ(x), at the
    Karcher mean μ. A row's scores are z · e_k, so that μ has the scores 0.

    Parameters
    ----------
    n_components : int, float or None
        How many components to keep; or the share of the variance to keep, between 0 and 1;
        or None for all.
    metric, tol, max_iter, search, init, progress, sample_dim
        As in `KarcherMean`.
    coordinates, base_point
        As in `TangentSpace`.

    Attributes
    ----------
    components_ : ndarray, shape (n_components_, D)
        Orthonormal, in tangent coordinates. The largest entry of each is positive.
    explained_variance_, explained_variance_ratio_ : ndarray, shape (n_components_,)
    n_components_ : int
    metric_, mean_, variance_, n_iter_, history_
        As in `KarcherMean`.
    """

    _sign_of_fit = "components_"

    def __init__(
        self,
        n_components: int | float | None = None,
        *,
        metric: Any = None,
        coordinates: str = "normal",
        base_point: Any = None,
        tol: float = 1e-6,
        max_iter: int = 100,
        search: str = "detours",
        init: Any = None,
        progress: bool | None = None,
        sample_dim: str | None = None,
    ) -> None:
        self.n_components = n_components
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
        """Find the mean and the components; the arguments are those of `KarcherMean.fit`."""
        self._fit(X, y, sample_weight, callback, resume, for_transform=False)
        return self

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """`fit`, then `transform`. In-memory data get the Logs of the mean's last pass."""
        return self._scores(self._fit(X, y, sample_weight, None, None, for_transform=True))

    def transform(self, X: Any) -> Any:
        """Scores (n, n_components_) in the type of X; lazy if X is."""
        return self._scores(self._tangent_samples(X))

    def inverse_transform(self, X: Any) -> Any:
        """The points with scores X, in the shape and with the labels seen at `fit`."""
        check_is_fitted(self)
        scores = as_samples(X, sample_dim=self.sample_dim)
        self._score_layout().require_same(scores.layout, "PGA.inverse_transform")
        expand = partial(times_matrix, self.components_, 0.0)
        coordinates = scores.map(expand, name="expand", width=self.n_features_in_)
        return self._points(scores.with_data(coordinates))

    def principal_geodesic(self, component: int, n_points: int = 21, n_std: float = 2.0) -> Any:
        """Evenly spaced points on t ↦ Exp_μ(t M(μ)^-½ e_k), out to `n_std` deviations each way.

        Returns
        -------
        array, shape (n_points, ...)
            After a fit on labelled data, a DataArray whose coordinate `t` counts deviations.
        """
        check_is_fitted(self)
        count = self.n_components_
        if not isinstance(component, Integral) or not -count <= int(component) < count:
            raise InputError(f"component must be from 0 to {count - 1}, not {component!r}.")
        require_count("n_points", n_points, least=2)
        if not is_number(n_std) or n_std <= 0:
            raise InputError(f"n_std must be a positive number, not {n_std!r}.")
        steps = np.linspace(-n_std, n_std, n_points)
        along = np.sqrt(self.explained_variance_[component]) * self.components_[component]
        coordinates = np.outer(steps, along)
        if self.layout_.named:
            labelled = xr.DataArray(coordinates, dims=("t", "feature"), coords={"t": steps})
            return self._points(as_samples(labelled))
        return self._points(as_samples(coordinates))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The names "pga0", "pga1", ..."""
        check_is_fitted(self)
        _check_feature_names_in(self, input_features)
        return self._score_layout().labels

    def _fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        callback: Callback | None,
        resume: MeanState | None,
        for_transform: bool,
    ) -> Samples:
        check = partial(require_n_components, self.n_components)
        fitted = self._fit_moments(
            X, y, sample_weight, callback, resume, check=check, for_transform=for_transform
        )
        covariance = fitted.moments.covariance(fitted.weights.ddof)
        variances, axes = leading_components(covariance, self.n_components, self._accuracy())
        self.components_ = axes
        self.n_components_ = len(axes)
        self.explained_variance_ = variances
        self.explained_variance_ratio_ = variances / (np.trace(covariance) or 1.0)
        return fitted.coordinates

    def _scores(self, coordinates: Samples) -> Any:
        project = partial(times_matrix, self.components_.T, 0.0)
        scores = coordinates.map(project, name="scores", width=self.n_components_)
        return coordinates.wrap(scores, self._score_layout())

    def _score_layout(self) -> Layout:
        return Layout.along("component", [f"pga{k}" for k in range(self.n_components_)])
