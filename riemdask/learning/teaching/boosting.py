"""Gradient boosting of trees, for a teacher that fits it in every fold and asks it often."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit, softmax

from riemdask.kernels.trees.growing import MOST_ROWS, add_trees, grow_tree
from riemdask.learning.teaching.examples import Examples

_ROWS_PER_BIN = 20
_FEWEST_BINS = 128
_MOST_BINS = 256


@dataclass(frozen=True, eq=False)
class Trees:
    """For each of K outputs, T trees of L leaves: `splits` (K, T, L − 1, 3), `values` (K, T, L)."""

    borders: list[np.ndarray]
    start: np.ndarray
    splits: np.ndarray
    values: np.ndarray

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """(n, K): numbers, the classes' logits, or of two classes the second's log odds."""
        bins = _bins(self.borders, x)
        scores = np.repeat(self.start[:, None], len(x), axis=1)
        # Copies, since those that a worker sends are read-only, and would compile a second kernel.
        for splits, values, own in zip(self.splits.copy(), self.values.copy(), scores, strict=True):
            add_trees(bins, splits, values, own)
        return scores.T


def fit_trees(examples: Examples, rounds: int, rate: float, leaves: int, share: float) -> Trees:
    """By Newton steps on the cross-entropy or the squared error.

    Each node chooses among a random `share` of the columns.
    """
    n_rows, width = examples.x.shape
    assert n_rows <= MOST_ROWS
    n_bins = int(np.clip(n_rows // _ROWS_PER_BIN, _FEWEST_BINS, _MOST_BINS))
    borders = [_borders(column, n_bins) for column in examples.x.T]
    starts = np.cumsum([0, *(len(each) + 1 for each in borders)])
    bins = np.ascontiguousarray(_bins(borders, examples.x).T + starts[:-1], np.uint32)
    wanted, start = _wanted(examples)
    scores = np.repeat(start[:, None], n_rows, axis=1)
    splits = np.zeros((len(start), rounds, leaves - 1, 3), np.int32)
    values = np.zeros((len(start), rounds, leaves))
    histograms = np.empty((leaves, starts[-1]), np.int64)
    random = np.random.default_rng(examples.seed)
    # Each tree takes a run of these, so that few need drawing.
    offers = np.argsort(random.random((32 * leaves, width)))[:, : int(np.ceil(share * width))]
    offers = np.ascontiguousarray(offers)
    runs = random.integers(len(offers) - 2 * leaves, size=(rounds, len(start)))
    fewest = int(np.clip(n_rows // 100, 5, 20))
    for turn in range(rounds):
        gradients, curvatures = _derivatives(scores, wanted, examples)
        for k, run in enumerate(runs[turn]):
            data = bins, starts, gradients[k], curvatures[k], offers[run:]
            grow_tree(*data, fewest, rate, histograms, splits[k, turn], values[k, turn], scores[k])
    return Trees(borders, start, splits, values)


def _wanted(examples: Examples) -> tuple[np.ndarray, np.ndarray]:
    """The outputs (K, n) that get trees, and the best constant scores."""
    wanted = np.ascontiguousarray(examples.outputs.T)
    if examples.n_classes == 2:
        return wanted[1:], logit(examples.mean[1:])
    return wanted, np.log(examples.mean) if examples.n_classes else examples.mean


def _derivatives(
    scores: np.ndarray, wanted: np.ndarray, examples: Examples
) -> tuple[np.ndarray, np.ndarray]:
    weights = examples.weights
    if not examples.n_classes:
        return weights * (scores - wanted), np.tile(weights, (len(scores), 1))
    chances = expit(scores) if len(scores) == 1 else softmax(scores, axis=0)
    return weights * (chances - wanted), weights * chances * (1 - chances)


def _borders(column: np.ndarray, n_bins: int) -> np.ndarray:
    """Midway between values: between all of them, or else at quantiles."""
    values, counts = np.unique(column, return_counts=True)
    middles = (values[:-1] + values[1:]) / 2
    if len(values) <= n_bins:
        return middles
    quantiles = np.arange(1, n_bins) * len(column) / n_bins
    below = np.searchsorted(np.cumsum(counts), quantiles)
    # A value that fills several quantiles spends one of them on the border below it.
    repeated = below[1:][np.diff(below) == 0]
    return np.unique(middles.take(np.concatenate([below, repeated - 1]), mode="clip"))


def _bins(borders: list[np.ndarray], x: np.ndarray) -> np.ndarray:
    """(D, n)."""
    return np.array(list(map(np.searchsorted, borders, x.T)), np.uint8)
