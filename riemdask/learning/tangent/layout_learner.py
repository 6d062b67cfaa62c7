"""The learner behind `TangentMap`: a blended metric whose Logs follow a neighbour layout."""

from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.manifold import trustworthiness
from sklearn.utils import check_random_state

from riemdask.arguments import require_choice, require_count
from riemdask.chunked.estimator import progress_bar
from riemdask.chunked.hashing import NO_KEYS
from riemdask.geometry import BlendedMetric
from riemdask.geometry.edges import Edges
from riemdask.learning.axes import column_deviations, has_unlike_units
from riemdask.learning.blending import IN_PYTHON, Words, one_thread
from riemdask.learning.filled import gap_flags
from riemdask.learning.layout import MOST_DIMENSIONS
from riemdask.learning.metric_learner import MetricLearner
from riemdask.learning.tangent.atlas import Atlas
from riemdask.learning.tangent.heads import shortest_lift
from riemdask.learning.tangent.layout_training import LayoutTraining, flat_map
from riemdask.learning.tangent.learner import require_counts_or_auto, require_training_size
from riemdask.learning.tangent.training import Trained, judges_logs
from riemdask.learning.weighted import Counted, resampled

_MOST_ROWS = 20_000
_MOST_CENTERS = 64
# A Log costs about centers × features², so a wide table gets fewer, and never fewer than this.
_FEWEST_CENTERS = 16
_CENTERS_TIMES_FEATURES = 4096
_ROWS_PER_CENTER = 12
_STEPS_PER_ROW = 2.5
_FEWEST_STEPS = 400
_MOST_STEPS = 4000
_JUDGES = 2000
_NEIGHBOURS = 10


@dataclass(frozen=True, eq=False)
class _Map:
    """In the data's units, with the exact `logs` of some rows."""

    metric: BlendedMetric
    projection: np.ndarray
    logs: np.ndarray

    @classmethod
    def of(
        cls, trained: Trained, origin: np.ndarray, scale: np.ndarray, points: np.ndarray
    ) -> Self:
        metric, projection = trained.in_units(origin, scale)
        return cls(metric, projection, judges_logs(metric, points, origin))

    def neighbors_kept(self, rows: np.ndarray) -> float:
        """Their trustworthiness. Copies are neighbours on any map, and count once."""
        distinct, first = np.unique(rows, axis=0, return_index=True)
        if not (count := min(_NEIGHBOURS, len(distinct) // 4)):
            return 1.0
        return trustworthiness(distinct, self.logs[first] @ self.projection, n_neighbors=count)


@dataclass(eq=False, repr=False)
class LayoutLearner(MetricLearner):
    """Its parameters are those of `TangentMap`. A row's place is `log @ projection_`."""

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
        require_count("n_components", self.n_components, most=MOST_DIMENSIONS)
        require_counts_or_auto(self, "n_centers", "max_iter")
        require_choice("standardize", self.standardize, "auto", True, False)
        samples = self._fit_samples(X)
        require_map_size(self, samples.n_samples, samples.n_features)
        counted = Counted.of(samples, sample_weight)
        seed = check_random_state(self.random_state).randint(2**31 - 1)
        random = np.random.default_rng(seed)
        self.n_samples_used_ = count = min(_MOST_ROWS, counted.samples.n_samples)
        points, weights = counted.draw(count, seed)
        edges = Edges.of(points)
        points = edges.within(points)[
            random.permutation(resampled(np.arange(count), weights, random))
        ]
        origin = edges.base_point
        varying = column_deviations((points - origin).var(axis=0), origin) > 0
        varying &= ~gap_flags(points)
        scale = self._scale(np.where(varying, points, origin), varying)
        # After rounding to single precision, data in other units give the same bits and descent.
        rows = np.where(varying, (points - origin) / scale, 0).astype(np.float32).astype(float)
        # The last rows are those that the layout has not seen, if there are any.
        judges = slice(-_JUDGES, None)
        with one_thread():
            taught = self._taught(rows, random)
            candidates = flat_map(rows, self.n_components), taught
            maps = [_Map.of(each, origin, scale, points[judges]) for each in candidates if each]
            best = max(maps, key=partial(_Map.neighbors_kept, rows=rows[judges]))
            self._chart(best, points[judges], scale)
        self.projection_ = best.projection
        self.n_iter_ = taught.n_steps if taught else 0
        self.base_point_ = origin
        self.metric_ = best.metric._having_seen(NO_KEYS, count)._twin(_edges=edges)
        return self

    def _taught(self, rows: np.ndarray, random: np.random.Generator) -> Trained | None:
        steps = self.max_iter
        if isinstance(steps, str):
            steps = int(np.clip(_STEPS_PER_ROW * len(rows), _FEWEST_STEPS, _MOST_STEPS))
        centers = _center_count(self.n_centers, *rows.shape)
        with progress_bar("Learning the map", "step", self.progress, total=steps) as bar:

            def show(record: dict[str, float]) -> None:
                bar.update(record["step"] - bar.n)

            return LayoutTraining(self.n_components, centers, steps, random, show).follow(rows)

    def _chart(self, drawn: _Map, points: np.ndarray, scale: np.ndarray) -> None:
        """What the way back from a place needs."""
        places = drawn.logs @ drawn.projection
        atlas = Atlas.of(places, points)
        self.anchors_, self.anchor_rows_, self.anchor_slopes_ = atlas
        offsets = (drawn.logs - atlas.usual(places, drawn.logs)) / scale
        self.lift_ = shortest_lift(offsets, scale[:, None] * drawn.projection) * scale

    def _scale(self, points: np.ndarray, varying: np.ndarray) -> np.ndarray:
        """Each column's unit. In these units, the mean variance is 1."""
        is_auto = isinstance(self.standardize, str)
        self.standardize_ = has_unlike_units(points) if is_auto else bool(self.standardize)
        if not varying.any():
            return np.ones(len(varying))
        variances = (points - points[0]).var(axis=0)
        return np.sqrt(np.where(varying & self.standardize_, variances, variances[varying].mean()))


def require_map_size(
    learner: LayoutLearner, n_rows: int, n_features: int, words: Words = IN_PYTHON
) -> None:
    """Refuse a fit past the limits."""
    count = _center_count(learner.n_centers, n_rows, n_features)
    require_training_size("A map", count, n_features, True, words)


def _center_count(n_centers: int | str, n_rows: int, n_features: int) -> int:
    if n_centers != "auto":
        return int(n_centers)
    affordable = min(n_rows // _ROWS_PER_CENTER, _CENTERS_TIMES_FEATURES // n_features)
    return int(np.clip(affordable, _FEWEST_CENTERS, _MOST_CENTERS))
