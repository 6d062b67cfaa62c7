"""A metric learned without labels: the inverse covariance of each cluster."""

import warnings
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from sklearn.cluster import KMeans
from sklearn.utils import check_random_state

from riemdask.arguments import require_choice, require_count, require_share
from riemdask.chunked.hashing import NO_KEYS
from riemdask.errors import RiemdaskWarning
from riemdask.geometry.tensors import DEFAULT_RANK, require_metric_size
from riemdask.learning.axes import column_scale
from riemdask.learning.blending import (
    IN_PYTHON,
    Words,
    blend,
    in_data_units,
    in_form,
    one_thread,
    require_form,
    require_memory,
    require_rho,
    shrink,
)
from riemdask.learning.distinct_rows import spelt_out, without_copies
from riemdask.learning.metric_learner import MetricLearner
from riemdask.learning.weighted import Counted

_RESTARTS = 3


@dataclass(eq=False, repr=False)
class LocalCovariance(MetricLearner):
    r"""Inverse covariances of k-means clusters, blended into a metric. It needs no labels.

    Steps along the data are short in this metric, and steps across them are long. k-means splits
    a seeded sample into R clusters. The mean of each becomes a center, with the tensor

    .. math::

        M_r = ((1 - s) C_r + s v I)^{-1}, \qquad v = \frac{1}{D} \sum_r p_r \mathrm{tr}(C_r)

    Here :math:`C_r` is the cluster's covariance, with its size as the divisor, :math:`p_r` is its
    share of the sample, and s is `shrinkage`. So v is the mean variance within clusters. The
    tensors are blended with local weights. Far from the data the nearest tensor still applies;
    `LocalDensity` makes distances larger there. Copies of a row count as one row with their weight.

    Parameters
    ----------
    n_centers : int, default=10
        The number of clusters, R. Data with fewer distinct rows get fewer, with a warning.
    form : {"full", "diagonal", "low-rank"}, default="full"
        The form of the tensors. "diagonal" uses only the diagonal of each covariance.
    rank : int, default=8
        For `form="low-rank"`. Full tensors are learned, and each keeps the `rank` directions
        in which it differs most from a shared matrix.
    rho : float or "auto", default="auto"
        The sharpness of the blend, above 0. "auto" gives the median sampled row a largest
        weight of 0.7.
    shrinkage : float, default=0.1
        s, above 0 and at most 1. It keeps the tensors well conditioned, and 1 makes them equal.
    standardize : bool, default=True
        Whether clusters are found, and covariances shrunk, in standard scores rather than in the
        columns' own units. The metric always applies to X as it is.
    max_samples : int, default=20000
        The size of the sample, which doesn't depend on how the data are chunked.
    random_state : int, RandomState or None, default=0
        The seed of the sample and of k-means.
    sample_dim : str, optional
        The dimension of xarray input that holds the samples; by default the first.

    Attributes
    ----------
    metric_ : BlendedMetric
        The learned metric, with centers (R, D).
    n_samples_used_ : int
        The number of rows in the sample.
    n_features_in_ : int
        The number of features, D.
    feature_names_in_ : ndarray, shape (D,)
        The features' names. Set only if all of them are text.

    References
    ----------
    - scikit-learn's API reference, `sklearn.covariance.shrunk_covariance`: the same shrinkage,
      but towards each matrix's own mean variance. Here all clusters share v, so that a cluster of
      one row has an inverse too.
    - S. Hauberg, O. Freifeld and M. J. Black (2012), *A Geometric take on Metric Learning*,
      NIPS 25, supplement, equations 28 and 37: the blend. Its experiments learn the tensors from
      labels.

    Examples
    --------
    >>> import numpy as np
    >>> import riemdask as rd
    >>> X = np.random.default_rng(0).normal(size=(100, 2))
    >>> rd.LocalCovariance(n_centers=3).fit(X).metric_.tensors.shape
    (3, 2, 2)
    """

    uses_labels = False

    n_centers: int = 10
    _: KW_ONLY
    form: str = "full"
    rank: int = DEFAULT_RANK
    rho: float | str = "auto"
    shrinkage: float = 0.1
    standardize: bool = True
    max_samples: int = 20_000
    random_state: Any = 0
    sample_dim: str | None = None

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn `metric_` from the shape of the data.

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
        require_clustering_size(self, samples.n_samples, samples.n_features)
        counted = Counted.of(samples, sample_weight)
        self.n_samples_used_ = min(self.max_samples, counted.samples.n_samples)
        seed = check_random_state(self.random_state).randint(2**31 - 1)
        points, weights = without_copies(*counted.draw(self.n_samples_used_, seed))
        with one_thread():
            rows = spelt_out(points, weights)
            scale = np.where(self.standardize, column_scale(rows), 1.0)
            scaled = (points - points[0]) / scale
            cells = Cells.of(scaled, weights, self.n_centers, seed, warn=True)
            centers = cells.means(points)
            full = self.form != "diagonal"
            tensors, _ = cells.inverse_covariances(scaled, full, self.shrinkage)
            metric = in_form(centers, in_data_units(tensors, scale), self.form, self.rank)
            metric = blend(metric, self.rho, rows)
        self.metric_ = metric._having_seen(NO_KEYS, self.n_samples_used_)
        return self

    def _check_arguments(self) -> None:
        require_count("n_centers", self.n_centers)
        require_form(self.form, self.rank)
        require_rho(self.rho)
        require_share("shrinkage", self.shrinkage, allow_zero=False)
        require_choice("standardize", self.standardize, True, False)
        require_count("max_samples", self.max_samples, least=self.n_centers)


@dataclass(frozen=True, eq=False)
class Cells:
    """The rows of each k-means cluster, and the weights (n,) of all rows."""

    members: list[np.ndarray]
    weights: np.ndarray

    @classmethod
    def of(
        cls, points: np.ndarray, weights: np.ndarray | None, n_centers: int, seed: int, warn: bool
    ) -> "Cells":
        count = min(n_centers, len(np.unique(points, axis=0)))
        if warn and count < n_centers:
            warnings.warn(
                f"X has only {count} distinct row(s), so there are that many centers, "
                f"not n_centers={n_centers}.",
                RiemdaskWarning,
                stacklevel=3,
            )
        kmeans = KMeans(count, n_init=_RESTARTS, random_state=seed)
        labels = kmeans.fit(points, sample_weight=weights).labels_
        members = [np.flatnonzero(labels == label) for label in np.unique(labels)]
        return cls(members, np.ones(len(points)) if weights is None else weights)

    def means(self, points: np.ndarray) -> np.ndarray:
        return np.stack([self._mean(points[rows], rows) for rows in self.members])

    def inverse_covariances(
        self, points: np.ndarray, full: bool, shrinkage: float
    ) -> tuple[np.ndarray, float]:
        """Each cluster's tensor, and the mean variance within clusters that they are shrunk to."""
        covariances = []
        squares = 0.0
        for rows in self.members:
            # Measured from a row, a constant column has a variance of exactly zero.
            offsets = points[rows] - points[rows[0]]
            offsets -= self._mean(offsets, rows)
            offsets *= np.sqrt(self.weights[rows, None])
            scatter = offsets.T @ offsets if full else np.sum(offsets**2, axis=0)
            covariances.append(scatter / self.weights[rows].sum())
            squares += np.sum(offsets**2)
        within = squares / (self.weights.sum() * points.shape[1])
        # Clusters of single points have no spread of their own, so that of the whole stands in.
        variance = within or points.var(axis=0).mean() or 1.0
        shrunk = shrink(np.stack(covariances), np.full(points.shape[1], variance), shrinkage)
        tensors = np.linalg.inv(shrunk) if full else 1 / shrunk
        return tensors, float(variance)

    def _mean(self, values: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return np.average(values, axis=0, weights=self.weights[rows])


def require_clustering_size(
    learner: LocalCovariance, n_samples: int, n_features: int, words: Words = IN_PYTHON
) -> None:
    """Refuse a fit past the limits."""
    n_rows = min(learner.max_samples, n_samples)
    require_metric_size(
        learner.n_centers, n_features, learner.form != "diagonal", words.centers, words.reducer
    )
    require_memory(
        6 * n_rows * n_features,
        f"Clustering {n_rows:,} rows of {n_features:,} features",
        f"Reduce the features with {words.reducer}, or lower {words.max_samples}.",
    )
