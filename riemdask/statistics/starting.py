"""Where the search for a mean or a median starts, if the data may bend around a void."""

import math

import dask.array as da
import numpy as np

from riemdask.chunked import Samples
from riemdask.geometry import Metric
from riemdask.geometry.routed import RoutedMetric

_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2
_JUDGING_ROWS = 64
_CANDIDATES = 16
# Routes are rough and the sample is small, so a row must be clearly the better start.
_CLEARLY_LESS = 0.8


def spread_rows(samples: Samples, count: int) -> np.ndarray:
    return samples.take(spread_positions(samples.n_samples, count))[0]


def spread_positions(n_rows: int, count: int) -> np.ndarray:
    """One row from each of `count` equal runs, in step with no period of the data.

    A fixed stride would take all of them from one source where a file alternates between two.
    """
    starts = np.arange(count + 1) * n_rows // max(count, 1)
    return starts[:-1] + (_offsets(count) * np.diff(starts)).astype(int)


def positions_among(n_rows: int, count: int, first_row: int, size: int) -> np.ndarray:
    """Where the `spread_positions` lie within a chunk of `size` rows."""
    places = spread_positions(n_rows, count) - first_row
    return places[(places >= 0) & (places < size)]


def central_start(
    metric: Metric, samples: Samples, weights: da.Array | None, point: np.ndarray, power: int
) -> np.ndarray:
    """`point`, or a row from which the sum of the routes to this `power` is clearly less.

    The centroid of a horseshoe lies in the void. Geodesics from there are the hardest to solve,
    and the search may end at a local minimum.
    """
    if not isinstance(metric, RoutedMetric) or metric.landmarks is None:
        return point
    rows = _drawn_rows(samples, weights)
    # A row outside the domain is reported when it is solved.
    rows = rows[metric._contains(rows)]
    if not len(rows):
        return point
    if not metric._contains(point[None])[0]:
        point = rows[0]
    candidates = np.vstack([point, rows[:: math.ceil(len(rows) / _CANDIDATES)]])
    routes = metric._route_lengths(candidates, rows)
    # The cap stands for NaN and infinity, and can still be squared.
    costs = np.sum(np.fmin(routes, 1e100) ** power, axis=1)
    return candidates[costs.argmin()] if costs.min() < _CLEARLY_LESS * costs[0] else point


def _drawn_rows(samples: Samples, weights: da.Array | None) -> np.ndarray:
    """A few rows that count alike: a heavy one comes several times."""
    if weights is None:
        return spread_rows(samples, min(samples.n_samples, _JUDGING_ROWS))
    totals = np.cumsum(samples.compute(weights)[0])
    marks = (np.arange(_JUDGING_ROWS) + _offsets(_JUDGING_ROWS)) / _JUDGING_ROWS * totals[-1]
    return samples.take(np.searchsorted(totals, marks, side="right"))[0]


def _offsets(count: int) -> np.ndarray:
    """Multiples of the golden ratio spread evenly over [0, 1), and never repeat."""
    return np.arange(count) * _GOLDEN_RATIO % 1
