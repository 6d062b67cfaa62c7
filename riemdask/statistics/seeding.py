"""The first centers for k-means: k-means++ and swaps on a sample, by the lengths of routes."""

from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from riemdask.chunked import Samples
from riemdask.chunked.hashing import row_keys
from riemdask.geometry import Metric

_START_ROWS = 512
_SPARE_CANDIDATES = 48
_SWEEPS = 5


def seeded_centers(
    metric: Metric, samples: Samples, weights: np.ndarray, n_clusters: int, random_state: Any
) -> np.ndarray:
    """(n_clusters, D), drawn from the distinct rows, so that the rows' order doesn't matter."""
    random = np.random.default_rng(check_random_state(random_state).randint(2**31 - 1))
    counted = np.flatnonzero(weights)
    _, first, same = np.unique(row_keys(samples)[counted], return_index=True, return_inverse=True)
    totals = np.bincount(same, weights[counted])
    size = min(len(first), max(_START_ROWS, 10 * n_clusters))
    # Priority sampling: heavy rows always come, and the others stand for those left out.
    priorities = totals / (1 - random.random(len(first)))
    order = np.argsort(-priorities)
    floor = priorities[order[size]] if size < len(first) else 0.0
    positions = counted[first[order[:size]]]
    # `take` gives the rows in the table's order, and they are wanted in that of the priorities.
    (rows,) = samples.take(positions)
    rows = rows[np.argsort(np.argsort(positions))]
    shares = np.maximum(totals[order[:size]], floor)
    drawn, costs = draw_candidates(metric, rows, shares, n_clusters, random)
    return rows[drawn[best_set(costs * shares, n_clusters)]]


def draw_candidates(
    metric: Metric, rows: np.ndarray, weights: np.ndarray, count: int, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """k-means++ by routes, for more than `count` rows: their positions, and squared routes."""
    drawn = []
    costs = []
    nearest = np.full(len(rows), np.inf)
    n_candidates = max(count, min(len(rows), 2 * count + _SPARE_CANDIDATES))
    for _ in range(n_candidates):
        chances = weights * nearest if 0 < nearest.sum() < np.inf else weights
        drawn.append(random.choice(len(rows), p=chances / chances.sum()))
        routes = metric._route_lengths(rows[drawn[-1:]], rows)[0]
        # The cap stands for NaN and infinity, and can still be squared.
        costs.append(np.fmin(routes, 1e100) ** 2)
        nearest = np.minimum(nearest, costs[-1])
    return np.array(drawn), np.array(costs)


def best_set(costs: np.ndarray, count: int) -> np.ndarray:
    """`count` of the candidates, such that no one swap lowers the inertia."""
    chosen = np.arange(count)
    for _ in range(_SWEEPS):
        before = chosen.copy()
        nearest = costs[chosen].min(axis=0)
        # The inertia with each candidate added. A swap changes only a few rows' parts of it.
        totals = np.minimum(costs, nearest).sum(axis=1)
        for slot in range(count):
            own = np.flatnonzero(costs[chosen[slot]] == nearest)
            others = costs[np.ix_(np.delete(chosen, slot), own)].min(axis=0, initial=np.inf)
            without = nearest.copy()
            without[own] = others
            chosen[slot] = np.argmin(totals + _change(costs, nearest, without))
            swapped = np.minimum(without, costs[chosen[slot]])
            totals += _change(costs, nearest, swapped)
            nearest = swapped
        if np.array_equal(chosen, before):
            break
    return chosen


def _change(costs: np.ndarray, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """In each candidate's total, as the rows' least costs go from `before` to `after`."""
    rows = np.flatnonzero(before != after)
    costs = costs[:, rows]
    return np.sum(np.minimum(costs, after[rows]) - np.minimum(costs, before[rows]), axis=1)
