"""Nearest-neighbour classification, as a graph over pairs of training and held-out chunks."""

from functools import partial, reduce
from typing import Any

import dask
import dask.array as da
import numpy as np
from sklearn.neighbors import NearestNeighbors

from riemdask.chunked.blocks import merge_tree
from riemdask.errors import InputError

# Every held-out row meets every training row, so the work is quadratic.
MOST_COMPARISONS = 10**13
_TRAIN_ROWS = 16_384
_TEST_ROWS = 4_096
# Beyond this dimension a tree prunes too little to beat a matrix product.
_TREE_DIMENSIONS = 6

# Distances and labels of the nearest rows so far, each (dimensions, rows, neighbours).
_Nearest = tuple[np.ndarray, np.ndarray]


def require_comparisons(n_train: int, n_test: int) -> None:
    if n_train * n_test > MOST_COMPARISONS:
        raise InputError(
            f"[neighbors] would compare {n_test:,} held-out rows with {n_train:,} training rows, "
            f"and the limit is {MOST_COMPARISONS:.0e} pairs. Hold out fewer rows."
        )


def neighbor_errors(
    scores: list[da.Array], labels: list[da.Array], dimensions: list[int], n_neighbors: int
) -> list[float]:
    """The share of held-out rows that the vote of their neighbours gets wrong.

    Parameters
    ----------
    scores, labels : two arrays each, (n, k) and (n,)
        Those of the training rows, then those of the held-out rows.
    dimensions : list of int
        One error is given for each of these numbers of leading columns.
    """
    train = _blocks(scores[0], labels[0], _TRAIN_ROWS)
    search = dask.delayed(partial(_search, dimensions, n_neighbors), name="neighbors", pure=False)
    merge = dask.delayed(partial(_merge, n_neighbors), name="nearest", pure=False)
    mistakes = []
    for queries, truth in _blocks(scores[1], labels[1], _TEST_ROWS):
        nearest = merge_tree(merge, [search(queries, *block) for block in train])
        mistakes.append(dask.delayed(_count_mistakes)(nearest, truth))
    return (reduce(np.add, dask.compute(*mistakes)) / len(scores[1])).tolist()


def _blocks(scores: da.Array, labels: da.Array, rows: int) -> list[tuple[Any, Any]]:
    blocks = scores.rechunk((rows, -1)).to_delayed().ravel()
    return list(zip(blocks, labels.rechunk(rows).to_delayed(), strict=True))


def _search(
    dimensions: list[int], count: int, queries: np.ndarray, rows: np.ndarray, labels: np.ndarray
) -> _Nearest:
    found = []
    for size in dimensions:
        algorithm = "kd_tree" if size <= _TREE_DIMENSIONS else "brute"
        index = NearestNeighbors(n_neighbors=min(count, len(rows)), algorithm=algorithm)
        found.append(index.fit(rows[:, :size]).kneighbors(queries[:, :size]))
    distances, places = map(np.stack, zip(*found, strict=True))
    return distances, labels[places]


def _merge(count: int, *parts: _Nearest) -> _Nearest:
    distances, labels = (np.concatenate(arrays, axis=-1) for arrays in zip(*parts, strict=True))
    order = np.argsort(distances, axis=-1, kind="stable")[..., :count]
    return np.take_along_axis(distances, order, -1), np.take_along_axis(labels, order, -1)


def _count_mistakes(nearest: _Nearest, truth: np.ndarray) -> np.ndarray:
    """For each dimension. Of classes with equal votes, that of the nearer row wins."""
    labels = nearest[1]
    votes = sum(labels == labels[..., [at]] for at in range(labels.shape[-1]))
    winners = np.take_along_axis(labels, np.argmax(votes, axis=-1)[..., None], -1)[..., 0]
    return (winners != truth).sum(axis=1)
