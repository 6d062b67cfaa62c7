"""Repeated and nearly repeated rows of a sample, merged into single rows with weights."""

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist
from sklearn.metrics import euclidean_distances
from sklearn.neighbors import NearestNeighbors

from riemdask.chunked.hashing import block_keys
from riemdask.learning.axes import column_scale

Weighted = tuple[np.ndarray, np.ndarray | None]

# A row's near copies are this many times nearer to it than any other row.
_GAP = 5.0
# Fewer clumps than this are clusters, whose shapes matter.
_FEWEST_CLUMPS = 50
_FEWEST_CLUMPS_OF_A_CLASS = 5
_PROBES = 64
# Relative to the rows' spread. A search by matrix products can't resolve less.
_LEAST_RADIUS = 1e-6
_ROWS_AT_ONCE = 500
_MOST_VALUES = 1_000_000


def without_copies(points: np.ndarray, weights: np.ndarray | None) -> Weighted:
    """The distinct rows, in order, and their weights: of mean 1, or None if all are equal."""
    if pd.Index(block_keys(points)).is_unique:
        return points, weights
    return _merged(points, weights, np.unique(points, axis=0, return_inverse=True)[1].ravel())


def without_near_copies(
    points: np.ndarray, weights: np.ndarray | None, scale: np.ndarray
) -> Weighted:
    """The same for distinct rows, if most lie in tiny clumps once divided by `scale` (D,)."""
    return _merged(points, weights, clump_keys((points - points[0]) / scale))


def without_repeats_in_classes(
    points: np.ndarray, bounds: np.ndarray, weights: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Both for rows that are sorted into classes, which have these (R + 1,) `bounds`."""
    count = len(bounds) - 1
    classes = np.repeat(np.arange(count), np.diff(bounds))
    rows, weights = without_copies(np.column_stack([classes, points]), weights)
    clumps = clump_keys((rows[:, 1:] - points[0]) / column_scale(points))
    if len(np.unique(clumps)) >= _FEWEST_CLUMPS_OF_A_CLASS * count:
        rows, weights = _merged(rows, weights, clumps * count + rows[:, 0])
    return rows[:, 1:].copy(), np.searchsorted(rows[:, 0], np.arange(count + 1)), weights


def spelt_out(values: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """The rows of `values`, each about as often as the least weight goes into its own."""
    if weights is None:
        return values
    ends = np.cumsum(weights)
    most = max(_MOST_VALUES // values[0].size, len(values))
    count = min(round(ends[-1] / weights.min()), most)
    return values[np.searchsorted(ends, (np.arange(count) + 0.5) * ends[-1] / count)]


def count_observations(points: np.ndarray, weights: np.ndarray | None) -> int:
    """How many independent rows these stand for: on a coarse grid, rows are equal by chance."""
    if weights is None:
        return len(points)
    counts = weights / weights.min()
    if not np.allclose(counts, counts.round()):
        return len(points)
    steps = [np.median(np.diff(np.unique(column))) if np.ptp(column) else 1 for column in points.T]
    cells = (points - points[0]) / steps
    # The rows within one step in every column, of which a row itself is always one.
    beside = np.sum(cdist(_probes(cells), cells, "chebyshev") < 1.01, axis=1)
    return round(counts.sum()) if np.median(beside) > 1 else len(points)


def clump_keys(points: np.ndarray) -> np.ndarray:
    """A key (n,) that each row shares with its near copies."""
    # Distances come from matrix products, which are accurate only near the origin.
    points = points - np.median(_probes(points), axis=0)
    radius = _clump_radius(points)
    if radius is None:
        return np.arange(len(points))
    least = _LEAST_RADIUS * np.median(np.linalg.norm(points, axis=1))
    search = NearestNeighbors(radius=max(radius, least)).fit(points)
    # Each row joins the first within the radius, so that no chain can swallow a dense region.
    batches = np.array_split(points, 1 + len(points) // _ROWS_AT_ONCE)
    found = (search.radius_neighbors(batch, return_distance=False) for batch in batches)
    return np.array([near.min() for batch in found for near in batch])


def _clump_radius(points: np.ndarray) -> float | None:
    """A distance within the gap around most rows' clumps, or None if they have no such gap."""
    largest = len(points) // _FEWEST_CLUMPS
    if largest < 2:
        return None
    distances = np.sort(euclidean_distances(_probes(points), points))[:, 1 : largest + 1]
    is_gap = distances[:, 1:] > _GAP * distances[:, :-1]
    clumped = np.flatnonzero(is_gap.any(axis=1))
    if 2 * len(clumped) <= len(distances):
        return None
    # The outermost gap, since near copies may have still nearer ones.
    beyond = largest - 1 - is_gap[clumped, ::-1].argmax(axis=1)
    return float(np.median(np.sqrt(distances[clumped, beyond - 1] * distances[clumped, beyond])))


def _probes(points: np.ndarray) -> np.ndarray:
    return np.random.default_rng(0).choice(points, min(_PROBES, len(points)), replace=False)


def _merged(points: np.ndarray, weights: np.ndarray | None, keys: np.ndarray) -> Weighted:
    """The first row with each key, and the weight of them all."""
    codes = pd.factorize(keys)[0]
    firsts = np.unique(codes, return_index=True)[1]
    if len(firsts) == len(points):
        return points, weights
    totals = np.bincount(codes, weights)
    return points[firsts], totals / totals.mean() if np.ptp(totals) else None
