"""Copied rows and rounded values, which would each look like many tight clusters."""

import numpy as np
from sklearn.neighbors import NearestNeighbors

# On a grid, the gaps on a value's two sides are at least this alike. At random it is a third.
_EVEN = 0.7
# A value stands for the half of each gap beside it, but no gap counts as more than twice the other.
_MOST_UNEVEN = 2.0
_FLAGS_MOVE = 0.05


def untied(rows: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Distinct rows (m, D), with each rounded value moved at random within what rounds to it.

    In the first of the two, flags hardly move, so that rows with the same words stay neighbours.
    In the second they do, so that a flag alone makes no valley.
    Copies count once, unless the grid is so coarse that rows are equal by chance.
    """
    distinct, which = np.unique(rows, axis=0, return_inverse=True)
    below, above = np.stack([_reaches(column) for column in distinct.T], axis=-1)
    widths = below + above
    kept = np.arange(len(distinct))
    if 1 < len(distinct) < len(rows):
        gaps = NearestNeighbors(n_neighbors=1).fit(distinct).kneighbors()[0][:, 0]
        if np.mean(gaps <= 1.01 * np.linalg.norm(widths, axis=1)) > 0.5:
            kept = np.sort(which.ravel())
    shares = np.random.default_rng(seed).random((len(kept), rows.shape[1]))
    moves = shares * widths[kept] - below[kept]
    are_flags = np.all((rows == rows.min(axis=0)) | (rows == rows.max(axis=0)), axis=0)
    return distinct[kept] + np.where(are_flags, _FLAGS_MOVE, 1.0) * moves, distinct[kept] + moves


def _reaches(column: np.ndarray) -> np.ndarray:
    """(2, n): how far below and above each value the true one may be; 0 unless on a grid."""
    levels, which = np.unique(column, return_inverse=True)
    if len(levels) == 1:
        return np.zeros((2, len(column)))
    gaps = np.diff(levels)
    sides = np.array([np.append(gaps[0], gaps), np.append(gaps, gaps[-1])])[:, which]
    narrower = sides.min(axis=0)
    if np.median(narrower / sides.max(axis=0)) < _EVEN:
        return np.zeros(sides.shape)
    return np.minimum(sides, _MOST_UNEVEN * narrower) / 2
