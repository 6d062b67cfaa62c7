"""A neighbour layout as a teacher: any row belongs where most of its nearest rows lie."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from sklearn.neighbors import NearestNeighbors
from sklearn.utils import gen_batches

from riemdask.learning.side_by_side import on_threads

_VOTERS = 10
# The farthest voter weighs e to the minus this.
_FALL = 4.0
# Places so far apart, in deviations of the layout, hardly pull at each other.
_REACH = 0.2
_ROUNDS = 3
_ROWS_AT_ONCE = 4000


@dataclass(frozen=True, eq=False)
class Voters:
    """For each of m rows, its `nearest` (m, v) among other rows, and their `weights` (m, v)."""

    nearest: np.ndarray
    weights: np.ndarray

    @classmethod
    def among(cls, x: np.ndarray, rows: np.ndarray) -> Self:
        count = min(_VOTERS, len(x))
        search = NearestNeighbors(n_neighbors=count, algorithm="brute").fit(x.astype(np.float32))
        pieces = [rows[batch].astype(np.float32) for batch in gen_batches(len(rows), _ROWS_AT_ONCE)]
        gaps, nearest = map(np.vstack, zip(*on_threads(search.kneighbors, pieces), strict=True))
        return cls(nearest, np.exp(-_FALL * (gaps / np.maximum(gaps[:, -1:], 1e-30)) ** 2))

    def places(self, theirs: np.ndarray) -> np.ndarray:
        """The rows' places (m, k), given those (n, k) of the others.

        It is a mode of the neighbours' places, since their mean may lie between two clusters.
        """

        def modes(batch: slice) -> np.ndarray:
            return _modes(theirs[self.nearest[batch]], self.weights[batch])

        return np.vstack(on_threads(modes, list(gen_batches(len(self.nearest), _ROWS_AT_ONCE))))


def _modes(votes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(m, k) from votes (m, v, k): mean shift from their weighted medoid."""
    apart = np.linalg.norm(votes[:, :, None] - votes[:, None], axis=3)
    medoids = np.einsum("mij,mj->mi", apart, weights).argmin(axis=1)
    modes = votes[np.arange(len(votes)), medoids]
    for _ in range(_ROUNDS):
        pulls = weights / (((votes - modes[:, None]) ** 2).sum(axis=2) + _REACH**2) ** 2
        modes = np.einsum("mv,mvk->mk", pulls, votes) / pulls.sum(axis=1, keepdims=True)
    return modes
