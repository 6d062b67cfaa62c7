"""The learner behind `TangentMap`: a blended metric whose Logs follow a neighbour layout."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.utils import check_random_state

from riemdask.chunked.hashing import NO_KEYS
from riemdask.geometry.edges import Edges
from riemdask.learning.blending import one_thread
from riemdask.learning.layout import MOST_ROWS, neighbor_layout
from riemdask.learning.metric_learner import MetricLearner
from riemdask.learning.tangent.blend import RoughMetric, flat_blend
from riemdask.learning.tangent.descent import Descent
from riemdask.learning.tangent.heads import NumberHead
from riemdask.learning.weighted import Counted


@dataclass(eq=False, repr=False)
class LayoutLearner(MetricLearner):
    """Its parameters are those of `TangentMap`."""

    uses_labels = False

    n_components: int = 2
    _: KW_ONLY
    n_centers: int | str = "auto"
    standardize: bool | str = "auto"
    max_iter: int | str = "auto"
    random_state: Any = 0
    progress: bool | None = None
    sample_dim: str | None = None

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        samples = self._fit_samples(X)
        counted = Counted.of(samples, sample_weight)
        seed = check_random_state(self.random_state).randint(2**31 - 1)
        random = np.random.default_rng(seed)
        self.n_samples_used_ = min(MOST_ROWS, counted.samples.n_samples)
        points, _ = counted.draw(self.n_samples_used_, seed)
        edges = Edges.of(points)
        points = np.unique(edges.within(points), axis=0)
        scale = np.where(points.std(axis=0) > 0, points.std(axis=0), 1.0)
        x = (points - edges.base_point) / scale
        steps = min(1500, 2 * len(x)) if isinstance(self.max_iter, str) else self.max_iter
        with one_thread():
            places = neighbor_layout(points, self.n_components, seed)
            count = min(24, len(x)) if isinstance(self.n_centers, str) else self.n_centers
            centers = KMeans(count, n_init=1, random_state=seed).fit(x).cluster_centers_
            head = NumberHead()
            start = flat_blend(centers) | head.start(x, places, random)
            jitter = np.full(x.shape[1], 0.1)
            descent = Descent(start, head, True, jitter, np.arange(1), random, lambda _: None)
            rows = random.integers(len(x), size=(steps, 64))
            descent._cool(((x[each], places[each]) for each in rows), 0, steps, steps)
            parameters = descent._named(descent._values.astype(float))
            metric = RoughMetric(parameters).in_units(edges.base_point, scale, True)
        slopes = scale[:, None] * parameters["projection"]
        self.projection_ = metric.metric_matrix(edges.base_point) @ slopes
        self.history_ = pd.DataFrame(descent.history)
        self.n_iter_ = descent.n_steps
        self.base_point_ = edges.base_point
        self.metric_ = metric._having_seen(NO_KEYS, len(points))._twin(_edges=edges)
        return self


def require_map_size(learner: LayoutLearner, n_rows: int, n_features: int, words: Any) -> None:
    """Refuse a fit past the limits."""
