"""Training a metric so that a projection of its Logs follows a neighbour layout."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.cluster import KMeans
from sklearn.neighbors import NearestNeighbors

from riemdask.chunked.repeats import first_rows
from riemdask.kernels.coarse.readout import Readout
from riemdask.learning.distinct_rows import clump_keys
from riemdask.learning.layout import FEWEST_ROWS, MOST_ROWS, neighbor_layout, principal_axes
from riemdask.learning.side_by_side import begin
from riemdask.learning.tangent.blend import Parameters, RoughMetric, flat_blend
from riemdask.learning.tangent.descent import Descent, Pace
from riemdask.learning.tangent.draws import BATCH
from riemdask.learning.tangent.heads import NumberHead, Verdict
from riemdask.learning.tangent.training import (
    Trained,
    best_when_exact,
    endless_batches,
    first_centers,
)
from riemdask.learning.teaching.by_neighbors import Voters
from riemdask.learning.teaching.directions import MOST_DIRECTIONS
from riemdask.learning.teaching.made_up import make_up_rows

_JUDGES = 500
_ROWS_PER_STEP = BATCH // 2
_MOST_ROWS = 128_000
_ROWS_TO_START = 4000
_ROUNDING = 1e-6
# Noise in every direction, as a share of the distance to so near a row.
_BLUR = 0.3
_NEAR = 5
# Small gains in the loss still sort many neighbours, and so do sharp borders.
_PACE = Pace(rate=0.02, smoothing=0.15, small_gain=0.0)
_FIRST_GATE = 6.0
_CELLS = 100
# The layout's deviation on the map, against the unit width of a prototype's kernel.
_SIZE = 4.3
# These are in deviations of the layout.
_CELL_WIDTH = 0.12
_SMALL_MISS = 0.1
_WEIGHT_OF_MISS = 2.0


@dataclass(frozen=True, eq=False)
class LayoutHead:
    """y (n, k) holds places on the layout, whose `cells` (K, k) serve as classes.

    The loss is √(|miss|² + 0.01), as a squared one would smear rows between clusters; plus the
    cells' cross-entropy, which spends the metric on the borders where a miss changes neighbours.
    """

    cells: np.ndarray

    def start(self, x: np.ndarray, y: np.ndarray, random: np.random.Generator) -> Parameters:
        """The linear map that comes nearest to the layout."""
        return NumberHead().start(x, _SIZE * y, random) | {"prototypes": _SIZE * self.cells}

    def readout(self, parameters: Parameters) -> Readout:
        linear = parameters["projection"], parameters["intercept"]
        cells = parameters["prototypes"], np.zeros(len(self.cells))
        return Readout(*linear, *cells, _WEIGHT_OF_MISS / _SIZE, _SMALL_MISS * _SIZE)

    def wanted(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        nearness = -cdist(y, self.cells, "sqeuclidean") / (2 * _CELL_WIDTH**2)
        return softmax(nearness, axis=1), _SIZE * y

    def judge(self, parameters: Parameters, vectors: np.ndarray, y: np.ndarray) -> Verdict:
        miss = (vectors @ parameters["projection"] + parameters["intercept"]) / _SIZE - y
        lengths = np.sqrt((miss**2).sum(axis=1) + _SMALL_MISS**2)
        return Verdict(lengths, float(np.median(lengths)))


@dataclass(frozen=True, eq=False)
class LayoutTraining:
    """Rows are given in random order, about the base point, in one unit for all columns."""

    n_components: int
    n_centers: int
    n_steps: int
    random: np.random.Generator
    on_check: Callable[[dict[str, float]], None]

    def follow(self, rows: np.ndarray) -> Trained | None:
        """None if the rows are too few, or fit on the map as they are."""
        distinct = rows[np.sort(np.unique(rows, axis=0, return_index=True)[1])]
        # Near copies would be all of each other's neighbours, and make islands of their own.
        distinct = distinct[first_rows(clump_keys(distinct))]
        spanned = np.linalg.matrix_rank(distinct - distinct[0], rtol=_ROUNDING)
        if spanned <= self.n_components or len(distinct) < FEWEST_ROWS:
            return None
        sample = distinct[:MOST_ROWS]
        lay_out = partial(neighbor_layout, n_components=self.n_components, seed=self._seed())
        wait_for_layout = begin(lay_out, sample)
        axes = None
        if rows.shape[1] > MOST_DIRECTIONS:
            axes = principal_axes(rows, MOST_DIRECTIONS)
            axes /= np.sqrt((rows @ axes).var(axis=0).mean())
            rows = rows @ axes
            sample = sample @ axes
        x = self._made_up_rows(rows, sample)
        voters = Voters.among(sample, x)
        layout = wait_for_layout()
        y = voters.places(layout)
        cells = KMeans(min(_CELLS, len(layout) // 2), n_init=1, random_state=self._seed())
        head = LayoutHead(cells.fit(layout).cluster_centers_)
        first = slice(_JUDGES, _JUDGES + _ROWS_TO_START)
        centers = first_centers(x[first], self.n_centers, self.random)
        start = flat_blend(centers, gate=_FIRST_GATE) | head.start(x[first], y[first], self.random)
        batches = endless_batches(x[_JUDGES:], y[_JUDGES:], self.random)
        judges = x[:_JUDGES], y[:_JUDGES]
        units = np.arange(_JUDGES)
        with Descent(start, head, _PACE, units, self.random, self.on_check) as descent:
            stages = descent.follow(batches, judges, judges, self.n_steps, teachers_loss=0.0)
        parameters = best_when_exact(stages, head, *judges)[1]
        parameters["projection"] /= _SIZE
        if axes is not None:
            parameters["axes"] = axes
        return Trained(parameters, descent.history, descent.n_steps)

    def _made_up_rows(self, rows: np.ndarray, sample: np.ndarray) -> np.ndarray:
        """Like new rows: on real ones alone, the map would learn their places by heart."""
        count = _JUDGES + int(np.clip(_ROWS_PER_STEP * self.n_steps, _JUDGES, _MOST_ROWS))
        made_up = make_up_rows(rows, np.ones(len(rows)), count, self.random)
        search = NearestNeighbors(n_neighbors=_NEAR).fit(sample)
        gap = np.median(search.kneighbors()[0][:, -1])
        varying = np.ptp(rows, axis=0) > 0
        blur = np.where(varying, _BLUR * gap / np.sqrt(varying.sum()), 0.0)
        return made_up + blur * self.random.standard_normal(made_up.shape)

    def _seed(self) -> int:
        return int(self.random.integers(2**31))


def flat_map(rows: np.ndarray, n_components: int) -> Trained:
    """The principal components, under a constant metric."""
    flat = flat_blend(np.zeros((1, rows.shape[1])))
    plane = principal_axes(rows, n_components)
    plane /= (rows @ plane).std() or 1.0
    return Trained(
        flat | {"projection": np.linalg.solve(RoughMetric(flat).blend.tensors[0], plane)}
    )
