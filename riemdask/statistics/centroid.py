"""The sweep before the search for a mean: the centroid, and a sample of the rows."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import dask.array as da
import numpy as np

from riemdask.chunked import Samples, as_samples
from riemdask.statistics.starting import positions_among, spread_positions

_FENCE_ROWS = 256
# A value is an outlier if it lies this many times farther from its column's median than the
# `_USUAL_SHARE` quantile of such distances.
_FENCE = 100
_USUAL_SHARE = 0.9


@dataclass(frozen=True, eq=False)
class Overview:
    """What one sweep tells of the data, with no geodesic solved.

    Attributes
    ----------
    centroid : ndarray, shape (D,)
        The weighted Euclidean mean, exact along a feature that doesn't vary.
    rows : ndarray, shape (m, D)
        Those at `spread_positions`.
    """

    samples: Samples
    weights: da.Array | None
    centroid: np.ndarray
    rows: np.ndarray

    @classmethod
    def of(cls, samples: Samples, weights: da.Array | None, count: int) -> "Overview":
        """With `count` rows, or for 0 just enough to tell outliers by."""
        count = count or min(samples.n_samples, _FENCE_ROWS)
        return cls(samples, weights, *_sweep(samples, weights, np.asarray, count))

    @cached_property
    def sample(self) -> Samples:
        return as_samples(self.rows)

    @cached_property
    def robust_centroid(self) -> np.ndarray:
        """That of the rows `without_outliers`, which takes another sweep."""
        return _sweep(self.samples, self.weights, self.without_outliers, 0)[0]

    def is_outlier(self, point: np.ndarray) -> bool:
        return not np.array_equal(self.without_outliers(point), point)

    @cached_property
    def without_outliers(self) -> Callable[[np.ndarray], np.ndarray]:
        """A function that replaces outlying values by their column's median."""
        rows = self.rows[spread_positions(len(self.rows), min(len(self.rows), _FENCE_ROWS))]
        median = np.quantile(rows, 0.5, axis=0, method="lower")
        usual = np.quantile(np.abs(rows - median), _USUAL_SHARE, axis=0, method="lower")
        # A feature that is mostly constant has no scale of its own.
        scale = np.where(usual > 0, usual, usual.max())
        return partial(_outliers_to_median, median, _FENCE * scale)


def _sweep(
    samples: Samples,
    weights: da.Array | None,
    prepare: Callable[[np.ndarray], np.ndarray],
    count: int,
) -> tuple[np.ndarray, np.ndarray]:
    """The centroid of the prepared rows, and `count` rows as they are."""
    aligned = [] if weights is None else [weights]
    extent = partial(_extent, prepare, samples.n_samples, count)
    found = samples.reduce(
        extent, *aligned, name="centroid", combine=_join_extents, offset=True, compute=False
    )
    # Rows in memory are summed sooner than they are handed to threads or sent to workers.
    with samples.naming_rows():
        weight, total, low, high, picked = found.compute(scheduler=None if samples.lazy else "sync")
    return np.clip(total / weight, low, high), np.concatenate(picked)


def _outliers_to_median(median: np.ndarray, reach: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return np.where(np.abs(rows - median) > reach, median, rows)


# Wild rows may overflow the plain centroid. The robust one then serves, or a solve names them.
@np.errstate(over="ignore", invalid="ignore")
def _extent(
    prepare: Callable[[np.ndarray], np.ndarray],
    n_rows: int,
    count: int,
    rows: np.ndarray,
    weights: np.ndarray | None = None,
    *,
    first_row: int,
) -> tuple[Any, ...]:
    """The total weight, the weighted sum, the bounds of the rows with weight, and sampled rows."""
    picked = rows[positions_among(n_rows, count, first_row, len(rows))]
    rows = prepare(rows)
    counted = rows if weights is None else rows[weights > 0]
    if weights is None:
        weights = np.ones(len(rows))
    low = counted.min(axis=0, initial=np.inf)
    high = counted.max(axis=0, initial=-np.inf)
    return float(weights.sum()), weights @ rows, low, high, [picked]


@np.errstate(over="ignore", invalid="ignore")
def _join_extents(left: tuple[Any, ...], right: tuple[Any, ...]) -> tuple[Any, ...]:
    joins: tuple[Any, ...] = (np.add, np.add, np.minimum, np.maximum, operator.add)
    return tuple(join(a, b) for join, a, b in zip(joins, left, right, strict=True))
