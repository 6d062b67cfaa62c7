"""A map of rows without labels, from the Logs at one point."""

from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from typing import Any, Self

import numpy as np

from riemdask.geometry.solver import SolveOptions
from riemdask.learning.tangent.layout_learner import LayoutLearner
from riemdask.statistics.at_a_point import Tangents
from riemdask.statistics.linear_fit import affine
from riemdask.statistics.metric_estimator import MetricEstimator
from riemdask.statistics.places import PlacingEstimator
from riemdask.statistics.state import history_table


@dataclass(eq=False, repr=False)
class TangentMap(PlacingEstimator):
    """A map that keeps neighbours together."""

    n_components: int = 2
    _: KW_ONLY
    n_centers: int | str = "auto"
    standardize: bool | str = "auto"
    max_iter: int | str = "auto"  # type: ignore[assignment]
    random_state: Any = 0
    # The map learns its own metric, with the point at which that is good.
    metric: Any = field(default=None, init=False)
    base_point: Any = field(default=None, init=False)
    init: Any = field(default=None, init=False)
    coordinates: str = field(default="normal", init=False)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:  # type: ignore[override]
        self._options()
        samples = self._fit_samples(X)
        names = LayoutLearner().get_params()
        learner = LayoutLearner(**{name: getattr(self, name) for name in names})
        return self._take_map(learner.fit(samples, sample_weight=sample_weight))

    def _fit_to(self, tangents: Tangents, learner: LayoutLearner) -> Self:
        """For a run, which has fitted the learner and solved the Logs already."""
        self._adopt(tangents)
        shared = learner.get_params().keys() - {"progress", "sample_dim"}
        self.set_params(**{name: getattr(learner, name) for name in shared})
        return self._take_map(learner)

    def inverse_transform(self, X: Any) -> Any:
        places = self._given_places(X, allow_nan=self.on_failure == "flag")
        lift = partial(affine, np.linalg.pinv(self.components_.T), 0.0)
        coordinates = places.map(lift, name="expand", width=self.n_features_in_)
        return self._points(places.with_data(coordinates), self.on_failure)

    def _options(self) -> SolveOptions:
        return MetricEstimator._options(self)

    def _take_map(self, learner: LayoutLearner) -> Self:
        self.metric_ = learner.metric_
        self.mean_ = self.base_point_ = learner.base_point_
        self.variance_ = np.nan
        self.history_ = history_table(())
        self.n_flagged_ = 0
        self.n_iter_ = learner.n_iter_
        self.components_ = self._log_map().frame.to_logs(learner.projection_.T)
        return self
