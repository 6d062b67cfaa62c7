"""Linear and ridge regression in the tangent space at the Karcher mean."""

from functools import partial
from typing import Any, Self

from sklearn.base import MultiOutputMixin, RegressorMixin

from riemdask.arguments import require_not_negative
from riemdask.learning.axes import require_n_components
from riemdask.statistics.base import TangentEstimator, times_matrix
from riemdask.statistics.components import leading_components
from riemdask.statistics.mean import Callback
from riemdask.statistics.state import MeanState


class TangentRegressor(MultiOutputMixin, RegressorMixin, TangentEstimator):
    """Regression on z = M(μ)^½ Log_μ(x), at the Karcher mean μ.

    Minimises Σ w (y − β · z − β₀)² + alpha |β|², over β in the span of the leading PGA components.
    Where that leaves a choice, as with duplicated columns, β is the shortest solution.

    Parameters
    ----------
    metric, tol, max_iter, search, init, progress, sample_dim
        As in `KarcherMean`. A learner given as `metric` learns from the targets.
    n_components : int, float or None
        As in `PGA`; None uses every direction.
    alpha : float
        The ridge penalty; 0 is least squares.
    coordinates, base_point
        As in `TangentSpace`.

    Attributes
    ----------
    coef_ : ndarray, shape (D,), or (T, D) for y of shape (n, T)
        In tangent coordinates, whatever `n_components` is.
    intercept_ : float, or ndarray of shape (T,)
        The prediction at μ.
    n_components_ : int
    metric_, mean_, variance_, n_iter_, history_
        As in `KarcherMean`.
    """

    _sign_of_fit = "coef_"

    def __init__(
        self,
        metric: Any = None,
        *,
        n_components: int | float | None = None,
        alpha: float = 0.0,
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
        self.n_components = n_components
        self.alpha = alpha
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
        y: Any,
        sample_weight: Any = None,
        *,
        callback: Callback | None = None,
        resume: MeanState | None = None,
    ) -> Self:
        """Fit to targets y, (n,) or (n, T). The other arguments are those of `KarcherMean.fit`."""
        require_not_negative("alpha", self.alpha)
        check = partial(require_n_components, self.n_components)
        fitted = self._fit_moments(
            X, y, sample_weight, callback, resume, check=check, with_targets=True
        )
        assert fitted.targets is not None
        D, mean, scatter = self.n_features_in_, fitted.moments.mean, fitted.moments.scatter
        spreads, axes = leading_components(scatter[:D, :D], self.n_components, self._accuracy())
        varying = spreads > 0
        slopes = scatter[D:, :D] @ axes[varying].T / (spreads[varying] + self.alpha)
        coef = slopes @ axes[varying]
        intercept = mean[D:] - coef @ mean[:D]
        self.n_components_ = len(axes)
        self.target_layout_, self.target_name_ = fitted.targets.layout, fitted.targets.name
        several = self.target_layout_ is not None
        self.coef_ = coef if several else coef[0]
        self.intercept_ = intercept if several else float(intercept[0])
        return self

    def predict(self, X: Any) -> Any:
        """Predictions in the type of X, shaped and labelled like the targets; lazy if X is."""
        coordinates = self._tangent_samples(X)
        layout = self.target_layout_
        linear = partial(times_matrix, self.coef_.T, self.intercept_)
        values = coordinates.map(linear, name="predict", width=layout.size if layout else None)
        return coordinates.wrap(values, layout, self.target_name_)
