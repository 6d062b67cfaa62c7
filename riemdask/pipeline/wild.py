"""Wild rows: the few that lie so far beyond all others that they would rule every square."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from riemdask.chunked import Samples

# Wild values are this many times as far from the median as the farthest of the others,
_GAP = 4.0
# and at most this share of a column. More are a tail, or a cluster of their own.
_MOST_IN_A_COLUMN, _MOST_IN_ALL = 0.02, 0.05
# A column in which fewer rows leave the median, such as a rare flag, has no range to go by.
_FEWEST_VARYING = 15
_SAMPLE_ROWS, _SAMPLE_VALUES = 4096, 4_000_000
_FAR_VALUE = [("row", int), ("judged", int), ("column", int), ("distance", float), ("value", float)]


@dataclass(frozen=True)
class Wild:
    """A row's position, and its farthest column with the value there."""

    row: int
    column: int
    value: float


def find_wild(samples: Samples, known: np.ndarray, one_unit: bool) -> list[Wild]:
    """Judged by the rows at which `known` is true. Columns of `one_unit` are judged together."""
    count = min(known.sum(), _SAMPLE_ROWS, max(_SAMPLE_VALUES // samples.n_features, 64))
    (rows,) = samples.take(np.random.default_rng(0).choice(np.flatnonzero(known), count, False))
    median = np.median(rows, axis=0)
    distances = _distances(median, one_unit, rows)
    varying = np.count_nonzero(distances, axis=0)
    # Only what lies beyond this is gathered: a little more than may be wild.
    rank = np.minimum(int(2 * _MOST_IN_A_COLUMN * count) + 2, varying // 3)
    usual = np.sort(distances, axis=0)[count - 1 - rank, np.arange(len(rank))]
    usual[varying < _FEWEST_VARYING] = np.inf
    task = partial(_beyond, median, one_unit, usual)
    far = np.concatenate(samples.reduce(task, name="far-values", offset=True))
    far = far[np.lexsort((-far["distance"], far["judged"]))]
    most = max(int(_MOST_IN_A_COLUMN * known.sum()), 2)
    found: dict[int, Wild] = {}
    for column in np.split(far, np.flatnonzero(np.diff(far["judged"])) + 1) if len(far) else []:
        ladder = np.append(column["distance"][known[column["row"]]], usual[column["judged"][0]])
        ladder = ladder[: most + 1]
        gaps = np.flatnonzero(ladder[:-1] / _GAP > ladder[1:])
        tame = ladder[gaps[-1] + 1] if len(gaps) else ladder[0]
        for row, _, at, _, value in column[column["distance"] / _GAP > tame].tolist():
            found.setdefault(row, Wild(row, at, value))
    if sum(known[row] for row in found) > max(_MOST_IN_ALL * known.sum(), 2):
        return []
    return [found[row] for row in sorted(found)]


def _distances(median: np.ndarray, one_unit: bool, rows: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        gaps = np.abs(rows - median)
        return np.linalg.norm(gaps, axis=1, keepdims=True) if one_unit else gaps


def _beyond(
    median: np.ndarray, one_unit: bool, usual: np.ndarray, rows: np.ndarray, *, first_row: int
) -> list[Any]:
    distances = _distances(median, one_unit, rows)
    row, judged = np.nonzero(distances > usual)
    column = np.abs(rows[row] - median).argmax(axis=1) if one_unit else judged
    fields = [first_row + row, judged, column, distances[row, judged], rows[row, column]]
    return [np.rec.fromarrays(fields, _FAR_VALUE)]
