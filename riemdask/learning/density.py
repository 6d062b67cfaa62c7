"""A metric learned without labels, in which distances are larger away from the data."""

from dataclasses import KW_ONLY, dataclass
from functools import reduce
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra
from sklearn.neighbors import NearestNeighbors
from sklearn.utils import check_random_state

from riemdask.arguments import is_number, require_choice, require_count, require_share
from riemdask.chunked.hashing import NO_KEYS
from riemdask.errors import InputError
from riemdask.geometry import BlendedMetric
from riemdask.geometry.landmarks import distinct_edges, edges_among, whitened
from riemdask.geometry.tensors import DEFAULT_RANK
from riemdask.learning.axes import are_unlike, column_scale
from riemdask.learning.blending import (
    in_data_units,
    in_form,
    one_thread,
    require_form,
    require_rho,
    with_weights,
)
from riemdask.learning.covariance import Cells, LocalCovariance, require_clustering_size
from riemdask.learning.distinct_rows import (
    count_observations,
    spelt_out,
    without_copies,
    without_near_copies,
)
from riemdask.learning.metric_learner import MetricLearner
from riemdask.learning.weighted import Counted

_MOST_AUTO_CENTERS = 150
_ROWS_PER_DIMENSION = 6
# The medoid is found among the first centers, which k-means++ has spread over the data.
_MOST_JOINED = 1000
# rho times the median row's squared distance from its center.
_SHARPNESS = 2.5
# The edge of the data lies where this share of the rows is nearer to a center.
_INSIDE = 0.99
# A row is a stray if its neighbours are this much farther from it than theirs are from them.
_STRAY = 1.5
_NEIGHBORS = 10
_MOST_VOID_COST = 1000


@dataclass(eq=False, repr=False)
class LocalDensity(MetricLearner):
    r"""A metric whose geodesics follow the data: along a rolled sheet, and around a gap.

    Within the data it blends the inverse covariances of many small k-means clusters, and away from
    them a large background tensor takes over. A cluster with the covariance :math:`C_r` gives a
    center at its mean, with the tensor

    .. math::

        M_r = ((1 - s) C_r + s v I)^{-1}

    where s is `shrinkage`, and v is the mean variance within clusters. The weights are local. With
    c for `void_cost`, the background tensor and its constant logit are

    .. math::

        M_0 = \frac{c^2}{v} I, \qquad l_0 = -\frac{\rho}{2} q_{0.99} - 2 \log c

    Here :math:`q_p` is the p-quantile of the rows' squared distances to their nearest center, in
    that center's tensor, and at least 1. Outliers take no part in the fit: these are the rows whose
    tenth neighbour is over 1.5 times as far away as is usual among their neighbours. Copies of a
    row count as one row with their weight.

    Parameters
    ----------
    n_centers : int or "auto", default="auto"
        The number of clusters, R. "auto" takes one for every 6 (D + 1) distinct rows of the
        sample, up to 150. Rows that nearly repeat each other count once too.
    void_cost : float, default=40.0
        How many times as long a step is in empty space as within the data; from 1 to 1,000.
    form : {"full", "diagonal", "low-rank"}, default="full"
        The form of the tensors. With a background, low-rank ones are no quicker than full ones.
    rank : int, default=8
        For `form="low-rank"`. Full tensors are learned, and each keeps the `rank` directions
        in which it differs most from a shared matrix.
    rho : float or "auto", default="auto"
        The sharpness of the blend, and so of the data's edge; above 0. "auto" is
        :math:`2.5 / q_{0.5}`.
    shrinkage : float, default=0.3
        s, above 0 and at most 1. Less makes distances noisier and slower to solve.
    standardize : bool or "auto", default="auto"
        Whether the clusters and I refer to standard scores rather than to the columns' own
        units. "auto" standardises if the largest column's standard deviation is over ten times
        the lower quartile of them all. The metric always applies to X as it is.
    max_samples : int, default=20000
        The size of the seeded sample that the metric is learned from.
    random_state : int, RandomState or None, default=0
        The seed of the sample and of k-means.
    sample_dim : str, optional
        The dimension of xarray input that holds the samples; by default the first.

    Attributes
    ----------
    metric_ : BlendedMetric
        The learned metric, with centers (R, D) and a background.
    base_point_ : ndarray, shape (D,)
        The most central of the centers. Estimators in the tangent space that are given this
        learner start from here, since a ring or separate clusters have no useful mean.
    standardize_ : bool
        Whether standard scores were used.
    n_samples_used_ : int
        The number of rows in the sample, with any outliers.
    n_features_in_ : int
        The number of features, D.
    feature_names_in_ : ndarray, shape (D,)
        The features' names. Set only if all of them are text.

    References
    ----------
    - G. Arvanitidis, L. K. Hansen and S. Hauberg (2016), *A Locally Adaptive Normal Distribution*,
      NIPS, abstract: a metric with the same aim, to favour regions of high density. Theirs is
      non-parametric, whereas this one has a fixed number of tensors.
    - S. Hauberg, O. Freifeld and M. J. Black (2012), *A Geometric take on Metric Learning*,
      NIPS 25, supplement, equations 28 and 37: the blend. The background is riemdask's addition.

    Examples
    --------
    The two ends of an arc are as far apart as the arc is long:

    >>> import numpy as np
    >>> import riemdask as rd
    >>> angles = np.linspace(0, 5.5, 300)
    >>> X = np.column_stack([np.cos(angles), np.sin(angles)])
    >>> halfway, end = rd.LocalDensity().fit(X).metric_.dist(X[[150, 299]], X[0])
    >>> round(float(end / halfway))
    2
    """

    uses_labels = False

    n_centers: int | str = "auto"
    _: KW_ONLY
    void_cost: float = 40.0
    form: str = "full"
    rank: int = DEFAULT_RANK
    rho: float | str = "auto"
    shrinkage: float = 0.3
    standardize: bool | str = "auto"
    max_samples: int = 20_000
    random_state: Any = 0
    sample_dim: str | None = None

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn `metric_` from where the data lie.

        Parameters
        ----------
        X : array-like, shape (n, ...)
            The rows, in any NumPy, pandas, Dask or xarray form. Further axes are flattened
            to D features.
        y : None
            Ignored; scikit-learn's pipelines pass it.
        sample_weight : array-like, shape (n,), optional
            Relative weights of the rows, in k-means and in the covariances.

        Returns
        -------
        self
            The fitted estimator.
        """
        self._check_arguments()
        samples = self._fit_samples(X)
        clustering = clustering_of(self, samples.n_samples, samples.n_features)
        require_clustering_size(clustering, samples.n_samples, samples.n_features)
        counted = Counted.of(samples, sample_weight)
        self.n_samples_used_ = min(self.max_samples, counted.samples.n_samples)
        seed = check_random_state(self.random_state).randint(2**31 - 1)
        points, weights = without_copies(*counted.draw(self.n_samples_used_, seed))
        with one_thread():
            scale = self._fit_scale(spelt_out(points, weights))
            count = self.n_centers
            if isinstance(count, str):
                # Repeats would earn more centers, and a sharper metric than the rows support.
                points, weights = without_near_copies(points, weights, scale)
                n_rows = count_observations(points, weights)
                count = clustering_of(self, n_rows, len(scale)).n_centers
                count = min(count, max(len(points) // 2, 1))
            inside = ~_strays((points - points[0]) / scale)
            weights = None if weights is None else weights[inside]
            metric = self._blend(points[inside], weights, scale, count, seed)
            self.base_point_ = _medoid(metric)
        self.metric_ = metric._having_seen(NO_KEYS, self.n_samples_used_)
        return self

    def _fit_scale(self, rows: np.ndarray) -> np.ndarray:
        auto = isinstance(self.standardize, str)
        deviations = (rows - rows[0]).std(axis=0)
        self.standardize_ = are_unlike(deviations) if auto else bool(self.standardize)
        return np.where(self.standardize_, column_scale(rows), 1.0)

    def _blend(
        self,
        points: np.ndarray,
        weights: np.ndarray | None,
        scale: np.ndarray,
        count: int,
        seed: int,
    ) -> BlendedMetric:
        scaled = (points - points[0]) / scale
        full = self.form != "diagonal"
        cells = Cells.of(scaled, weights, count, seed, warn=self.n_centers != "auto")
        centers = cells.means(points)
        tensors, variance = cells.inverse_covariances(scaled, full, self.shrinkage)
        metric = in_form(centers, in_data_units(tensors, scale), self.form, self.rank)
        squares = reduce(
            np.minimum, (metric._squared_reach(points, r) for r in range(len(centers)))
        )
        usual, edge = np.maximum(np.quantile(spelt_out(squares, weights), [0.5, _INSIDE]), 1.0)
        rho = _SHARPNESS / usual if isinstance(self.rho, str) else self.rho
        # At the data's edge, the background adds about as much as an ordinary tensor.
        return with_weights(
            metric,
            rho=rho,
            background=self.void_cost**2 / (variance * scale**2),
            background_logit=-0.5 * rho * edge - 2 * np.log(self.void_cost),
        )

    def _check_arguments(self) -> None:
        if not (isinstance(self.n_centers, str) and self.n_centers == "auto"):
            require_count("n_centers (unless 'auto')", self.n_centers)
        if not (is_number(self.void_cost) and 1 <= self.void_cost <= _MOST_VOID_COST):
            raise InputError(
                f"void_cost must lie between 1 and {_MOST_VOID_COST:,}, not {self.void_cost!r}."
            )
        require_form(self.form, self.rank)
        require_rho(self.rho)
        require_share("shrinkage", self.shrinkage, allow_zero=False)
        require_choice("standardize", self.standardize, "auto", True, False)
        require_count("max_samples", self.max_samples)


def clustering_of(learner: LocalDensity, n_samples: int, n_features: int) -> LocalCovariance:
    """The clustering that `learner` does on data of this size, whose limits it shares."""
    count = learner.n_centers
    if isinstance(count, str):
        rows = min(n_samples, learner.max_samples)
        rows_per_center = _ROWS_PER_DIMENSION * (n_features + 1)
        count = int(np.clip(rows // rows_per_center, 1, _MOST_AUTO_CENTERS))
    return LocalCovariance(count, form=learner.form, max_samples=learner.max_samples)


def _medoid(metric: BlendedMetric) -> np.ndarray:
    """The center that is nearest to all, along straight lines between neighbouring centers."""
    centers = metric.centers[:_MOST_JOINED]
    count = len(centers)
    white = whitened(centers - centers[0], metric._whitening(centers[0]))
    edges = distinct_edges(np.vstack(edges_among(white)), count)
    graph = csr_array((metric._straight_lengths(centers, edges), tuple(edges.T)), (count, count))
    routes = dijkstra(graph, directed=False, indices=range(min(count, _MOST_AUTO_CENTERS)))
    return centers[np.sum(routes**2, axis=1).argmin()].copy()


def _strays(points: np.ndarray) -> np.ndarray:
    """Which distinct rows are outliers. A center on one would make a short cut through the void."""
    if len(points) <= 2 * _NEIGHBORS:
        return np.zeros(len(points), bool)
    gaps, nearest = NearestNeighbors(n_neighbors=_NEIGHBORS).fit(points).kneighbors()
    reach = gaps[:, -1]
    return reach > _STRAY * np.median(reach[nearest], axis=1)
