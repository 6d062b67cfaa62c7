"""Target neighbours and impostors, found a block of distances at a time.

Rows are sorted by class: class r holds the rows from `bounds[r]` up to `bounds[r + 1]`.
"""

import math
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from riemdask.kernels.lmnn.hinges import scaled_offsets, smallest_columns
from riemdask.learning.margin_loss import each_class

_BLOCK_ENTRIES = 2**18
# Classes are searched in this many parts, each of which may hold the most pairs allowed.
_MOST_PARTS = 10
# Single precision errs by less than this in squared distances, times the largest squared norm.
_SINGLE_ROUNDING = 4e-6
ALLOWED_ERROR = 0.01  # of the margin, 1; a search reaches a tenth farther than it needs to


def nearest_rows(points: np.ndarray, count: int) -> np.ndarray:
    """Each row's `count` nearest other rows, (n, count). The row itself fills any that lack."""
    nearest = np.repeat(np.arange(len(points))[:, None], count, axis=1)
    found = min(count, len(points) - 1)
    if found:
        points = np.ascontiguousarray(points)
        every = np.arange(len(points))
        rows = _extended(points, every, points.mean(axis=0), np.ones(points.shape[1]), np.float64)
        for start, block in _distances(rows, rows):
            np.fill_diagonal(block[:, start:], np.inf)
            nearest[start : start + len(block), :found] = smallest_columns(block, found)
    return nearest


def target_neighbors(points: np.ndarray, bounds: np.ndarray, count: int) -> np.ndarray:
    """Each row's nearest rows of its own class, (n, count)."""
    found = each_class(
        points.size, lambda lo, hi: lo + nearest_rows(points[lo:hi], count), bounds[:-1], bounds[1:]
    )
    return np.vstack(found)


def find_impostors(
    points: np.ndarray,
    bounds: np.ndarray,
    factors: np.ndarray,
    reach: np.ndarray,
    n_groups: int,
    limit: int,
) -> list[np.ndarray] | None:
    """For each class, the pairs in which one of its rows is within `reach` of another's.

    Distances are squared, in the impostor's metric. Only rows that are equal modulo `n_groups`
    are paired. A pair is the number anchor · n + impostor. Returns None beyond `limit` pairs.
    """
    classes = list(zip(pairwise(bounds), factors, strict=True))
    size = math.ceil(len(classes) / _MOST_PARTS)
    parts = [classes[first : first + size] for first in range(0, len(classes), size)]
    found = each_class(points.size, partial(_impostors_of, points, reach, n_groups, limit), parts)
    if any(part is None for part in found):
        return None
    impostors = [pairs for part in found for pairs in part]
    return impostors if sum(map(len, impostors)) <= limit else None


def _impostors_of(
    points: np.ndarray, reach: np.ndarray, n_groups: int, limit: int, classes: Any
) -> list[np.ndarray] | None:
    impostors = []
    count = 0
    n = len(points)
    for (lo, hi), factor in classes:
        middle = points[lo:hi].mean(axis=0)
        pairs = [np.zeros(0, np.int64)]
        # Once for each group that has a row of this class.
        for first in range(lo, min(lo + n_groups, hi)):
            group = np.arange(first % n_groups, n, n_groups)
            inside = (lo <= group) & (group < hi)
            anchors = group[~inside]
            members = group[inside]
            mapped = _mapped(points, np.concatenate([anchors, members]), middle, factor)
            mapped[: len(anchors), -2] -= reach[anchors]
            for start, block in _distances(*np.split(mapped, [len(anchors)])):
                row, column = np.divmod(np.flatnonzero(block < 0), len(members))
                pairs.append(anchors[start + row] * n + members[column])
                count += len(row)
                if count > limit:
                    return None
        impostors.append(np.concatenate(pairs))
    return impostors


def _mapped(
    points: np.ndarray, rows: np.ndarray, middle: np.ndarray, factor: np.ndarray
) -> np.ndarray:
    """`_extended` rows in a factor's units: in single precision, unless that could hide a pair."""
    if factor.ndim == 2:
        points = (points[rows] - middle) @ factor
        rows = np.arange(len(rows))
        middle = np.zeros(len(factor))
        factor = np.ones(len(factor))
    single = _extended(points, rows, middle, factor, np.float32)
    if _SINGLE_ROUNDING * single[:, -2].max() < ALLOWED_ERROR:
        return single
    return _extended(points, rows, middle, factor, np.float64)


def _extended(
    points: np.ndarray, rows: np.ndarray, middle: np.ndarray, scale: np.ndarray, dtype: Any
) -> np.ndarray:
    """(x, |x|², 1) for each x = (points[row] − middle) · scale."""
    extended = np.empty((len(rows), points.shape[1] + 2), dtype)
    norms = scaled_offsets(points, rows, middle, scale.copy(), extended)
    with np.errstate(over="ignore"):
        extended[:, -2] = norms
    extended[:, -1] = 1
    return extended


def _distances(rows: np.ndarray, columns: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Blocks of squared distances between `_extended` rows, each with its first row's position."""
    # |x − y|² is the product of (x, |x|², 1) and (−2 y, 1, |y|²).
    right = np.column_stack([-2 * columns[:, :-2], columns[:, -1], columns[:, -2]])
    height = max(_BLOCK_ENTRIES // len(columns), 256)
    for start in range(0, len(rows), height):
        yield start, rows[start : start + height] @ right.T
