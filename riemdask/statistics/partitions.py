"""Clusters of rows in memory: small pieces, joined along the neighbour graph unless apart."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import NearestNeighbors

from riemdask.learning.layout import neighbor_layout
from riemdask.statistics.separation import are_apart

_NEIGHBORS = 15
# A link's weight is its rows' share of common neighbours, to this power: bridges have few.
_SHARPNESS = 4
ROWS_PER_PIECE = 8
MOST_PIECES = 60
# Rows of so few features are their own layout.
_FEW_FEATURES = 3
_VOTES = 3
# Of two ways to cut the rows, the less usual wins only if it parts this share as many neighbours.
_CLEARLY_FEWER = 0.8
_NOISE_PENALTY = 2.0
# By the adjusted Rand index.
_ALIKE = 0.7
# k-means starts as often as this many products in a round allow: ten can all end badly.
_KMEANS_WORK = 100_000_000
_FEWEST_STARTS = 10
_MOST_STARTS = 50
_GROUPINGS = 30
_FEW_STRAYS = 1e-3


@dataclass(frozen=True, eq=False)
class Neighborhoods:
    """Distinct `rows` (n, D), their `nearest` (n, k), `links` (n, n) and a layout's `places`."""

    rows: np.ndarray
    nearest: np.ndarray
    links: sparse.csr_array
    places: np.ndarray
    seed: int

    @classmethod
    def of(cls, rows: np.ndarray, seed: int) -> Self:
        size = len(rows)
        count = min(_NEIGHBORS, size // 4)
        search = NearestNeighbors(n_neighbors=count).fit(rows)
        graph = sparse.csr_array(search.kneighbors_graph())
        with_own = graph + sparse.eye_array(size)
        shared = sparse.csr_array((with_own @ with_own.T).multiply(graph))
        shared.data = (shared.data / (2 * (count + 1) - shared.data)) ** _SHARPNESS
        places = rows if rows.shape[1] <= _FEW_FEATURES else neighbor_layout(rows, 2, seed)
        return cls(rows, graph.indices.reshape(size, count), shared + shared.T, places, seed)

    def pieces(self) -> np.ndarray:
        """Labels (n,) of many small sets, few of which straddle two clusters."""
        count = int(np.clip(len(self.rows) // ROWS_PER_PIECE, 2, MOST_PIECES))
        cells = KMeans(count, n_init=1, random_state=self.seed).fit_predict(self.places)
        n_islands, islands = connected_components(self.links)
        if n_islands <= MOST_PIECES:
            cells += count * islands
        return self.smoothed(cells)

    def smoothed(self, labels: np.ndarray) -> np.ndarray:
        """Each row takes the label to which it is most strongly linked."""
        for _ in range(_VOTES):
            labels = (self.links @ _members(labels)).argmax(axis=1)
        return _renumbered(labels)

    def clusters(self, pieces: np.ndarray, tested: np.ndarray) -> np.ndarray:
        """The pieces, joined until every two of them are apart in the rows as they are `tested`."""

        def stay_apart(first: np.ndarray, second: np.ndarray) -> bool:
            both = np.flatnonzero(first | second)
            return are_apart(tested[both], second[both], self.links[both][:, both])

        return self.joined(pieces, 1, stay_apart)

    def cut(self, pieces: np.ndarray, count: int) -> np.ndarray:
        """`count` sets, be they apart or not: pieces that are near on the layout, or linked."""
        members = _members(pieces)
        sizes = members.sum(axis=0)
        if len(sizes) < 2 * count:
            return self.smoothed(kmeans_of(self.places, count, self.seed).labels_)
        middles = (members / sizes).T @ self.places
        kmeans = KMeans(count, n_init=1, random_state=np.random.RandomState(self.seed))
        tries = []
        for _ in range(_GROUPINGS):
            labels = kmeans.fit_predict(middles, sample_weight=sizes)[pieces]
            # The inertia alone would halve a large cluster, and the neighbours alone join two.
            cost = (self.stray_share(labels) + _FEW_STRAYS) * kmeans.inertia_**2
            tries.append((cost, labels))
        _, near = min(tries, key=lambda cost_and_labels: cost_and_labels[0])
        linked = self.joined(pieces, count)
        return linked if self.is_better(linked, near) else near

    def is_better(self, labels: np.ndarray, usual: np.ndarray) -> bool:
        share = self.stray_share(labels)
        # Where even the best cut parts many neighbours, they are noisy, and it has fitted that.
        return share * (1 + _NOISE_PENALTY * share) < _CLEARLY_FEWER * self.stray_share(usual)

    def is_as_good(self, labels: np.ndarray, tested: np.ndarray) -> bool:
        """Whether `labels` are nearly the `tested` ones, and part no more neighbours."""
        is_alike = adjusted_rand_score(labels, tested) >= _ALIKE
        return is_alike and self.stray_share(labels) <= self.stray_share(tested)

    def joined(
        self,
        labels: np.ndarray,
        fewest: int,
        stay_apart: Callable[[np.ndarray, np.ndarray], bool] = lambda first, second: False,
    ) -> np.ndarray:
        """Join the most strongly linked two sets that may be joined, until `fewest` are left."""
        labels = _renumbered(labels)
        settled = np.tri(labels.max() + 1, dtype=bool)
        while len(settled) > fewest:
            for first, second in self._pairs(labels, ~settled):
                if not stay_apart(labels == first, labels == second):
                    break
                settled[first, second] = True
            else:
                break
            labels = _renumbered(np.where(labels == second, first, labels))
            settled[:first, first] = False
            settled[first, first + 1 :] = False
            settled = np.delete(np.delete(settled, second, axis=0), second, axis=1)
        return labels

    def stray_share(self, labels: np.ndarray) -> float:
        """The share of a cluster's neighbours that are in another, as a mean over the clusters."""
        strays = np.mean(labels[self.nearest] != labels[:, None], axis=1)
        members = _members(labels)
        return float(np.mean(strays @ members / members.sum(axis=0)))

    def _pairs(self, labels: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """(m, 2): the most strongly linked first, and of those without links the nearest."""
        members = _members(labels)
        between = members.T @ (self.links @ members)
        shares = between / between.sum(axis=1)
        means = (members / members.sum(axis=0)).T @ self.rows
        order = np.lexsort((cdist(means, means)[wanted], -(shares + shares.T)[wanted]))
        return np.argwhere(wanted)[order]


def kmeans_of(rows: np.ndarray, count: int, seed: int) -> KMeans:
    starts = int(np.clip(_KMEANS_WORK // (rows.size * count), _FEWEST_STARTS, _MOST_STARTS))
    return KMeans(count, n_init=starts, random_state=seed).fit(rows)


def _members(labels: np.ndarray) -> np.ndarray:
    """(n, K) indicators, for the K labels that occur."""
    return np.equal.outer(labels, np.unique(labels)).astype(float)


def _renumbered(labels: np.ndarray) -> np.ndarray:
    return np.unique(labels, return_inverse=True)[1]
