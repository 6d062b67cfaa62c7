"""Permutation importance: which rows lend a cell to which, and how sure the rise in loss is.

In a *swap*, a held-out row takes one column's cell from a random other, its donor. A column that
is independent of all else leaves the expected loss as it was, whatever the model has made of it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import stdtrit

from riemdask.pipeline.noise import FEWEST_UNITS, TAIL, effective_count

FEWEST_SWAPS = 100
# Beyond so many swaps for each row, nearly all doubt is from the choice of the rows.
_MOST_ROUNDS = 8
_LEADERS = 12


@dataclass(frozen=True, eq=False)
class Swaps:
    """Arrays (m,), any beginning of which is a fair sample too.

    Attributes
    ----------
    rows, donors : ndarray
        Positions among the held-out rows.
    strata : ndarray
        The class of each of `rows`.
    """

    rows: np.ndarray
    donors: np.ndarray
    strata: np.ndarray

    @classmethod
    def draw(cls, strata: np.ndarray, most: int, seed: int) -> Self:
        """Classes take turns by the root of their size, so that rare ones get enough."""
        random = np.random.default_rng(seed)
        rows = []
        turns = []
        sizes = np.bincount(strata)
        for members in np.split(np.argsort(strata, stable=True), np.cumsum(sizes)[:-1]):
            if len(members):
                count = min(most, _MOST_ROUNDS * len(members))
                rows.append(np.resize(random.permutation(members), count))
                turns.append((np.arange(count) + random.random()) / np.sqrt(len(members)))
        chosen = np.concatenate(rows)[np.argsort(np.concatenate(turns), stable=True)[:most]]
        rounds = range(0, len(chosen), len(strata))
        donors = np.concatenate([random.permutation(len(strata)) for _ in rounds])
        return cls(chosen, donors[: len(chosen)], strata[chosen])

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, some: slice | np.ndarray) -> "Swaps":
        return Swaps(self.rows[some], self.donors[some], self.strata[some])

    def weights(self, shares: np.ndarray) -> np.ndarray:
        """(m,), by which each class counts by its share again."""
        return shares[self.strata] / np.bincount(self.strata)[self.strata]


def most_swaps(budget: int, n_columns: int) -> int:
    """That `spend` gives one column."""
    if n_columns <= 2 * _LEADERS:
        return budget // n_columns
    return _first_look(budget, n_columns) + budget // (3 * _LEADERS)


def spend(
    budget: int,
    n_columns: int,
    swaps: Swaps,
    shares: np.ndarray,
    rises: Callable[[np.ndarray, slice], np.ndarray],
) -> list[np.ndarray]:
    """For each column, the rises (m, L) of its first m swaps. The first of L losses ranks them.

    `rises(columns, some)` gives those (C, m, L) of some of the swaps. Of many columns, those that
    lead after two thirds of the budget share the rest.
    """
    every = np.arange(n_columns)
    if budget // n_columns >= len(swaps):
        return list(rises(every, slice(None)))
    count = _first_look(budget, n_columns)
    first = rises(every, slice(count))
    # By the size of the rises and not their mean, since choosing by that would inflate it.
    sizes = np.abs(first[:, :, 0]) @ swaps[:count].weights(shares)
    leaders = np.argsort(-sizes, stable=True)[:_LEADERS]
    found = list(first)
    for column, more in zip(leaders, rises(leaders, slice(count, None)), strict=True):
        found[column] = np.concatenate([first[column], more])
    return found


def mean_rise(
    rises: np.ndarray, weights: np.ndarray, swaps: Swaps, units: np.ndarray, n_intervals: int
) -> tuple[float, float, float]:
    """The weighted mean of `rises` (m,), and the ends of one of `n_intervals` that hold together.

    Two swaps are dependent if they share a unit, whether it gives a cell or takes one. So the
    variance adds the products of all such pairs: it is that of drawing other units.
    """
    if not len(rises):
        return np.nan, -np.inf, np.inf
    weights = weights / weights.sum()
    mean = float(weights @ rises)
    takers = units[swaps.rows].astype(np.int64)
    givers = units[swaps.donors].astype(np.int64)
    count = effective_count(takers)
    if len(np.unique(takers)) < FEWEST_UNITS or count < 3:
        return mean, -np.inf, np.inf
    parts = weights * (rises - mean)
    apart = takers != givers
    by_unit = _totals(np.append(parts, parts[apart]), np.append(takers, givers[apart]))
    by_taker = _totals(parts, takers)
    pairs = np.maximum(takers, givers) ** 2 + np.minimum(takers, givers)  # one number for each
    # A swap between two units is in the totals of both.
    by_pair = _totals(parts[apart], pairs[apart])
    variance = max(by_unit @ by_unit - by_pair @ by_pair, by_taker @ by_taker)
    quantile = stdtrit(count - 1, 1 - TAIL / n_intervals)
    error = np.sqrt(variance * count / (count - 2))
    # A sample mostly lacks the far end of a long tail, so the interval reaches further that way.
    lean = np.clip(_skewness(by_unit) * (2 * quantile**2 + 1) / 6, -quantile, quantile)
    return mean, mean - (quantile - min(lean, 0)) * error, mean + (quantile + max(lean, 0)) * error


def _first_look(budget: int, n_columns: int) -> int:
    return 2 * budget // (3 * n_columns)


def _totals(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    return np.bincount(np.unique(groups, return_inverse=True)[1], values)


def _skewness(terms: np.ndarray) -> float:
    """Of the sum of independent, centered terms."""
    length = np.linalg.norm(terms)
    return float(np.sum((terms / length) ** 3)) if length else 0.0
