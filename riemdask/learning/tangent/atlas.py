"""What the rows look like in each part of a map: a local linear fit around each of some anchors."""

from typing import NamedTuple, Self

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.cluster import KMeans

_MOST_ANCHORS = 100
_ROWS_PER_ANCHOR = 10
# An anchor stands for at least so many rows, so that a saved map gives none of them away.
_FEWEST_ROWS = 20
_RIDGE = 0.1
# The width of an anchor's weight, as a share of the usual distance between two.
_WIDTH = 0.5


class Atlas(NamedTuple):
    """`anchors` (K, k) are places, `rows` (K, D) the mean row at each, and `slopes` (K, k, D)."""

    anchors: np.ndarray
    rows: np.ndarray
    slopes: np.ndarray

    @classmethod
    def of(cls, places: np.ndarray, points: np.ndarray) -> Self:
        distinct = len(np.unique(places.round(6), axis=0))
        count = int(np.clip(distinct // _ROWS_PER_ANCHOR, 1, _MOST_ANCHORS))
        cells = KMeans(count, n_init=1, random_state=0).fit(places)
        sizes = np.maximum(np.bincount(cells.labels_, minlength=count), _FEWEST_ROWS)
        ranked = cdist(cells.cluster_centers_, places).argsort(axis=1, kind="stable")
        nearest = [order[:size] for order, size in zip(ranked, sizes, strict=True)]
        fits = [_linear_fit(places[own], points[own]) for own in nearest]
        return cls(*map(np.array, zip(*fits, strict=True)))

    def typical(self, places: np.ndarray) -> np.ndarray:
        """Rows (n, D) for places (n, k)."""
        weights = self._weights(places)
        offsets = places - weights @ self.anchors
        slopes = np.tensordot(weights, self.slopes, 1)
        return weights @ self.rows + np.einsum("nk,nkd->nd", offsets, slopes)

    def usual(self, places: np.ndarray, values: np.ndarray) -> np.ndarray:
        """For each of some rows, the mean of the `values` (n, D) of those around it."""
        weights = self._weights(places)
        return weights @ (weights.T @ values / np.maximum(weights.sum(axis=0), 1e-300)[:, None])

    def _weights(self, places: np.ndarray) -> np.ndarray:
        apart = cdist(self.anchors, self.anchors)
        spacing = np.median(apart.min(axis=1, where=apart > 0, initial=np.inf))
        squares = cdist(places, self.anchors, "sqeuclidean")
        return softmax(-squares / (2 * (_WIDTH * spacing) ** 2), axis=1)


def _linear_fit(places: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, ...]:
    """The mean place, the mean row, and the row's slopes."""
    anchor = places.mean(axis=0)
    row = points.mean(axis=0)
    scatter = (places - anchor).T @ (places - anchor)
    ridge = _RIDGE * np.trace(scatter) / len(scatter) or 1.0
    moments = (places - anchor).T @ (points - row)
    return anchor, row, np.linalg.solve(scatter + ridge * np.eye(len(scatter)), moments)
