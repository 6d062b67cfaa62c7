"""The models that `correlate` keeps, as curves to draw. Fits repeat exactly, so none is stored."""

from typing import Any

import numpy as np
from scipy.special import ndtr

from riemdask.chunked.columns import two_columns
from riemdask.correlation.graph import pair_graph
from riemdask.correlation.pair import FEWEST_ROWS
from riemdask.correlation.pairwise import LEVEL, Correlating
from riemdask.correlation.selection import Selection, take_columns

_QUANTILE_ROWS = 20_000


def pair_curve(
    x: Any, y: Any, *, split: str = "random", random_state: Any = 0
) -> np.ndarray | None:
    """The model that `correlate` keeps for two columns, as points (m, 2) in their own units.

    It is None where they show no dependence. A line in normal scores is straight only if the
    columns' distributions have the same shape.
    """
    job = Correlating.of(two_columns(x, y), None, None, split, random_state)
    return points_and_curves(job, job.selection.pairs)[0][1]


def points_and_curves(
    job: Correlating, pairs: np.ndarray
) -> list[tuple[np.ndarray, np.ndarray | None]]:
    """For each of `pairs` (P, 2) of the job's columns: shuffled complete rows, and the curve."""
    used, places = np.unique(pairs, return_inverse=True)
    samples, selection = take_columns(job.samples, used), Selection(used, places.reshape(-1, 2))
    graph = pair_graph(samples, selection, job.dealing, lambda fit: fit, lambda *done: done[-1])
    (fits,) = samples.compute(graph)
    random, n = np.random.default_rng(0), samples.n_samples
    (rows,) = samples.take(random.choice(n, min(n, _QUANTILE_ROWS), replace=False))
    rows = random.permutation(rows)
    views = []
    for pair, fit in zip(selection.pairs, fits, strict=True):
        points, curve = rows[:, pair], None
        points = points[~np.isnan(points).any(axis=1)]
        if fit.p_value < LEVEL and len(points) >= FEWEST_ROWS:
            ranks = ndtr(fit.path)
            curve = np.column_stack([np.quantile(points[:, j], ranks[:, j]) for j in range(2)])
        views.append((points, curve))
    return views
