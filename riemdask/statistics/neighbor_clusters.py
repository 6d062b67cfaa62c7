"""Clusters of any shape, and their number, from the neighbours within a sample of the rows."""

import warnings
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import ClusterMixin
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.neighbors import NearestNeighbors
from sklearn.utils import check_random_state

from riemdask.arguments import require_choice, require_count
from riemdask.chunked import Samples
from riemdask.chunked.estimator import ChunkedEstimator
from riemdask.chunked.repeats import first_rows
from riemdask.errors import InputError, RiemdaskWarning
from riemdask.learning.axes import column_scale, has_unlike_units
from riemdask.learning.blending import one_thread
from riemdask.learning.distinct_rows import clump_keys
from riemdask.learning.filled import filled_by_chance, gap_flags
from riemdask.learning.layout import MOST_ROWS
from riemdask.statistics.grids import untied
from riemdask.statistics.kmeans import MOST_CLUSTERS
from riemdask.statistics.partitions import MOST_PIECES, ROWS_PER_PIECE, Neighborhoods, kmeans_of
from riemdask.statistics.starting import spread_rows

_MOST_FEATURES = 50
_MOST_VALUES = 20_000_000
_FEWEST_SAMPLED = 300
# Fewer rows than this can show no clusters.
FEWEST_TESTED = 2 * ROWS_PER_PIECE
_VOTERS = 7


@dataclass(frozen=True, eq=False)
class Exemplars:
    """The rule that gives any row its cluster: a vote among the nearest `points` (m, d).

    Those are either sampled rows, or one center for each cluster.

    Attributes
    ----------
    labels : ndarray of shape (m,)
    origin, axes : ndarray of shapes (D,) and (D, d)
        A row x is compared as (x − origin) @ axes.
    """

    points: np.ndarray
    labels: np.ndarray
    origin: np.ndarray
    axes: np.ndarray

    def predict(self, samples: Samples) -> Any:
        """(n,), lazily."""
        return samples.map(self.vote, name="cluster", width=None, dtype=np.int64)

    def vote(self, rows: np.ndarray) -> np.ndarray:
        n_clusters = self.labels.max() + 1
        count = 1 if len(self.points) <= n_clusters else min(_VOTERS, len(self.points))
        search = NearestNeighbors(n_neighbors=count).fit(self.points)
        # Squares must not overflow.
        places = np.clip(np.nan_to_num((rows - self.origin) @ self.axes), -1e150, 1e150)
        votes = np.zeros((len(rows), n_clusters))
        for rank, voters in enumerate(search.kneighbors(places, return_distance=False).T):
            votes[np.arange(len(rows)), self.labels[voters]] += 1 / (rank + 1)
        return votes.argmax(axis=1)


@dataclass(eq=False, repr=False)
class NeighborClusters(ClusterMixin, ChunkedEstimator):
    r"""Clusters of any shape and size, and their number, which is 1 if the rows have none.

    A sample of up to 6,000 rows is cut into small pieces, on a neighbour layout. Two neighbours
    with the sets of nearest rows :math:`A` and :math:`B` are linked with the weight

    .. math:: (|A \cap B| / |A \cup B|)^4.

    The most strongly linked pieces are joined, until a test finds a valley, a winding gap or a neck
    between every two that are left. Plain k-means is used where it keeps neighbours together about
    as well. Every row, new or not, then gets the cluster of its nearest sampled rows, or of the
    nearest center. Distances are Euclidean, in at most 50 principal components.

    Parameters
    ----------
    n_clusters : int or "auto", default="auto"
        At most 256. "auto" finds up to about 60.
    standardize : bool or "auto", default="auto"
        Whether to give the columns a variance of 1 first. "auto" does if the largest of their
        deviations is over ten times their lower quartile.
    random_state : int, numpy.random.RandomState or None, default=0
        Seeds the layout and k-means.
    sample_dim : str or None, default=None
        The dimension of xarray input along which samples lie; by default the first.

    Attributes
    ----------
    labels_ : ndarray of shape (n,)
        Each row's cluster, from 0 for the largest in the sample.
    n_clusters_ : int
        Their number.
    n_apart_ : int
        The number that the test finds, even if another was asked for. 1 means no clusters.
    method_ : {"neighbors", "k-means"}
        Which gave the clusters.
    neighbors_kept_ : dict
        The share of a cluster's neighbours that are in it, as a mean over the clusters: for these
        "clusters", and for those of "k-means". Empty for one cluster, or too few rows.
    n_samples_used_ : int
        The sampled rows, without copies.
    n_features_in_ : int
        D, the number of features. If they have names, `feature_names_in_` holds those.

    References
    ----------
    - ISO-SPLIT, by J. Magland and A. Barnett, https://github.com/flatironinstitute/isosplit5. It
      too tests pairs of clusters for a valley along one direction, by another statistic.
    - PhenoGraph, https://rdrr.io/cran/iCellR/man/Rphenograph.html. It too weighs links by shared
      neighbours, and then finds communities by Louvain's method.

    Examples
    --------
    >>> import riemdask as rd
    >>> from sklearn.datasets import make_blobs, make_moons
    >>> rd.NeighborClusters().fit(make_moons(300, noise=0.05, random_state=0)[0]).n_clusters_
    2
    >>> rd.NeighborClusters().fit(make_blobs(300, centers=1, random_state=0)[0]).n_clusters_
    1
    """

    _sign_of_fit = "labels_"

    n_clusters: int | str = "auto"
    _: KW_ONLY
    standardize: bool | str = "auto"
    random_state: Any = 0
    sample_dim: str | None = None

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the clusters.

        Parameters
        ----------
        X : array-like of shape (n, ...)
            The rows, as NumPy, pandas, Dask or xarray data. Further dimensions are flattened to D
            features.
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted estimator.
        """
        samples, rows = self._draw(X)
        return self._fit_drawn(rows, samples.n_samples)._label(samples)

    def _draw(self, X: Any) -> tuple[Samples, np.ndarray]:
        """All rows, and the sample in which clusters are sought."""
        require_choice("standardize", self.standardize, "auto", True, False)
        samples = self._fit_samples(X)
        self._wanted(samples.n_samples)
        return samples, _sample_of(samples)

    def _fit_drawn(self, rows: np.ndarray, n_samples: int) -> Self:
        """The slow part, which reads no further rows, so that a run can give it to a worker."""
        wanted = self._wanted(n_samples)
        seed = _seed_of(self.random_state)
        flags = gap_flags(rows)
        # Rows that are filled by chance lie between the clusters, and would join them.
        whole = ~filled_by_chance(rows, flags)
        rows = np.where(flags, 0.0, rows[whole] if whole.sum() >= (wanted or 1) else rows)
        with one_thread(), warnings.catch_warnings():
            # Of k-means on too few distinct rows, which is told below.
            warnings.simplefilter("ignore", ConvergenceWarning)
            self.origin_, self.axes_ = self._frame(rows, seed)
            self.axes_[flags] = 0
            self.exemplars_, labels = self._partition(
                (rows - self.origin_) @ self.axes_, wanted, seed
            )
            self.exemplar_labels_ = labels
            sizes = np.bincount(self._rule().vote(rows), minlength=labels.max() + 1)
        self.exemplar_labels_ = np.argsort(np.argsort(-sizes, stable=True))[labels]
        self.n_clusters_ = len(sizes)
        return self

    def _label(self, samples: Samples) -> Self:
        (self.labels_,) = samples.compute(self._rule().predict(samples))
        if empty := self.n_clusters_ - len(np.unique(self.labels_)):
            message = (
                f"{empty} of {self.n_clusters_} clusters are empty: X has too few distinct rows."
            )
            warnings.warn(message, RiemdaskWarning, stacklevel=3)
        return self

    def predict(self, X: Any) -> Any:
        """The cluster of each row.

        Parameters
        ----------
        X : array-like of shape (n, ...)
            Rows with the features seen at `fit`.

        Returns
        -------
        array-like of shape (n,)
            An array for a data frame; lazy if X is.
        """
        samples = self._fitted_samples(X)
        return samples.wrap_predictions(self._rule().predict(samples))

    def _rule(self) -> Exemplars:
        return Exemplars(self.exemplars_, self.exemplar_labels_, self.origin_, self.axes_)

    def _wanted(self, n_samples: int) -> int | None:
        if isinstance(self.n_clusters, str):
            require_choice("n_clusters", self.n_clusters, "auto")
            return None
        require_count("n_clusters", self.n_clusters, most=MOST_CLUSTERS)
        if self.n_clusters > n_samples:
            raise InputError(
                f"n_clusters is {self.n_clusters}, but X has only {n_samples} sample(s)."
            )
        return self.n_clusters

    def _frame(self, rows: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
        origin = np.median(rows, axis=0)
        is_auto = isinstance(self.standardize, str)
        standardize = has_unlike_units(rows) if is_auto else self.standardize
        scale = column_scale(rows) if standardize else np.ones(len(origin))
        if len(origin) <= _MOST_FEATURES:
            return origin, np.diag(1 / scale)
        if not np.ptp(rows, axis=0).any():
            return origin, np.zeros((len(origin), 1))
        pca = PCA(min(_MOST_FEATURES, len(rows) - 1), random_state=seed)
        return origin, (pca.fit((rows - origin) / scale).components_ / scale).T

    def _partition(
        self, rows: np.ndarray, wanted: int | None, seed: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The exemplars and their labels."""
        points, blurred = untied(rows, seed)
        # Near copies would be all of each other's neighbours. But few clumps are the clusters.
        firsts = first_rows(clump_keys(points))
        if firsts.sum() > MOST_PIECES:
            points = points[firsts]
            blurred = blurred[firsts]
        self.n_samples_used_ = len(points)
        self.n_apart_ = 1
        self.method_ = "k-means"
        self.neighbors_kept_ = {}
        if can_test := len(points) >= FEWEST_TESTED:
            graph = Neighborhoods.of(points, seed)
            pieces = graph.pieces()
            labels = graph.clusters(pieces, blurred)
            self.n_apart_ = int(labels.max()) + 1
        count = wanted or self.n_apart_
        kmeans = kmeans_of(rows, count, seed)
        centers = kmeans.cluster_centers_, np.arange(count)
        if count == 1 or not can_test:
            return centers
        plain = kmeans.predict(points)
        if count == self.n_apart_:
            follows_neighbors = not graph.is_as_good(plain, labels)
        elif count * ROWS_PER_PIECE <= min(len(points), len(np.unique(rows, axis=0))):
            labels = graph.cut(pieces, count)
            follows_neighbors = labels.max() == count - 1 and graph.is_better(labels, plain)
        else:
            follows_neighbors = False
        both = {"clusters": labels if follows_neighbors else plain, "k-means": plain}
        self.neighbors_kept_ = {name: 1 - graph.stray_share(each) for name, each in both.items()}
        if not follows_neighbors:
            return centers
        self.method_ = "neighbors"
        return points, labels


def plain_clusters(samples: Samples, count: int, random_state: Any) -> np.ndarray:
    """Labels (n,) by ordinary k-means on a sample, to compare with."""
    with one_thread(), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        kmeans = kmeans_of(_sample_of(samples), count, _seed_of(random_state))
    lazy = samples.map(kmeans.predict, name="k-means", width=None, dtype=np.int32)
    return samples.compute(lazy)[0]


def _sample_of(samples: Samples) -> np.ndarray:
    most = np.clip(_MOST_VALUES // samples.n_features, _FEWEST_SAMPLED, MOST_ROWS)
    return spread_rows(samples, min(samples.n_samples, int(most)))


def _seed_of(random_state: Any) -> int:
    return int(check_random_state(random_state).randint(2**31 - 1))
