"""Fit an elastic manifold: find its shape on a sample, then refine it on every chunk."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from riemdask.chunked import Samples
from riemdask.chunked.moments import Moments
from riemdask.correlation.basis import Basis
from riemdask.correlation.linear import LinearFit
from riemdask.correlation.search import STRIDE, Model, Search, beats
from riemdask.correlation.starts import Start, flat_starts, tour_starts, unrolled_start
from riemdask.errors import InputError, SolverError
from riemdask.kernels.manifolds.elastic import expect, maximise

N_NODES = {1: 256, 2: 32}
SIZES = {1: (5, 8, 14, 24, 40), 2: (4, 6, 9)}
LARGEST_SIZE = {1: 128, 2: 16}
FEWEST_ROWS = 20

_SAMPLE_ROWS = {1: 3000, 2: 2000}
_CENTROIDS = (40, 150)
_SEARCH_TOL = 3e-4


@dataclass(frozen=True, eq=False)
class Standardiser:
    """Takes rows to the standard scores of the columns that vary."""

    mean: np.ndarray
    deviation: np.ndarray

    @property
    def varying(self) -> np.ndarray:
        return self.deviation > 0

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        scores = (rows - self.mean)[:, self.varying] / self.deviation[self.varying]
        return np.ascontiguousarray(scores)


def search_sample(
    samples: Samples,
    standard: Standardiser,
    template: Basis,
    closed: bool | None,
    size: int | None,
    seed: int,
) -> Model | None:
    """The best manifold on a sample of rows, or None if a free choice can't beat a Gaussian."""
    n, k = samples.n_samples, template.n_axes
    free = not closed and size is None
    if n < FEWEST_ROWS or standard.varying.sum() <= k:
        if free:
            return None
        raise InputError(
            f"An elastic manifold needs {FEWEST_ROWS} rows and {k + 1} columns that vary; "
            f"X has {n} and {standard.varying.sum()}."
        )
    random = np.random.default_rng(seed)
    (rows,) = samples.take(random.choice(n, min(n, _SAMPLE_ROWS[k]), replace=False))
    rows = standard(random.permutation(rows))
    held_out, fitting = np.split(rows, [len(rows) // 3])

    def improve(model: Model, steps: int) -> np.ndarray:
        _improve_on_rows(model, fitting, steps)
        return expect(held_out, *model.arrays)[1]

    counts = np.ones(len(held_out))
    search = Search(improve, counts, template, SIZES[k] if size is None else (size,))
    model = search.run(_starts(fitting, k, closed))
    if free and not beats(np.asarray(model.scores), _gaussian(fitting, held_out, k), counts, 2):
        return None
    _improve_on_rows(model, rows, 30)
    return model


def refine(samples: Samples, standard: Standardiser, model: Model, tol: float, passes: int) -> int:
    """EM over all rows, in place, until a pass gains less than `tol` a row; return the passes."""
    previous = -np.inf
    for done in range(1, passes + 1):
        task = partial(_chunk_sums, standard, model.arrays)
        sums, squares, total = samples.reduce(task, name="manifold-sums")
        gain, previous = total / samples.n_samples - previous, total / samples.n_samples
        maximise(sums, squares, *model.arrays, 1.0 if gain < tol else STRIDE)
        if gain < tol:
            return done
    raise SolverError(
        f"The manifold still gained {gain:.2g} a row in log-likelihood after {passes} passes, "
        f"where tol is {tol:g}. Raise max_iter or tol."
    )


def _gaussian(fitting: np.ndarray, held_out: np.ndarray, n_axes: int) -> np.ndarray:
    """Held-out scores of the flat itself, or of as full a covariance as the rows can support."""
    moments, (n, width) = Moments.of(fitting), fitting.shape
    ranks = sorted({n_axes, max(n_axes, min(width - 1, n // 10))})
    fits = (LinearFit.of(moments, rank, standardize=True) for rank in ranks)
    return max((fit.log_likelihood(held_out) for fit in fits), key=np.sum)


def _chunk_sums(standard: Standardiser, arrays: tuple, block: np.ndarray) -> tuple:
    rows = standard(block)
    # Copies, since a worker's arrays may be read-only, for which numba would compile again.
    basis, model = tuple(map(np.array, arrays[0])), map(np.array, arrays[1:])
    sums, log_likelihood = expect(rows, basis, *model)
    return sums, (rows**2).sum(axis=0), log_likelihood.sum()


def _improve_on_rows(model: Model, rows: np.ndarray, steps: int) -> None:
    squares, previous = (rows**2).sum(axis=0), -np.inf
    for _ in range(steps):
        sums, log_likelihood = expect(rows, *model.arrays)
        maximise(sums, squares, *model.arrays, STRIDE)
        if log_likelihood.mean() - previous < _SEARCH_TOL:
            return
        previous = log_likelihood.mean()


def _starts(rows: np.ndarray, n_axes: int, closed: bool | None) -> list[Start]:
    weights = np.ones(len(rows))
    starts = flat_starts(rows, weights, n_axes)
    if n_axes == 2:
        return [*starts, unrolled_start(rows, weights)]
    for count in _CENTROIDS:
        starts += tour_starts(rows, weights, min(count, len(rows) // 3))
    starts = [start for start in starts if closed in (None, start.closed)]
    if not starts:
        raise InputError("A closed curve needs at least four different rows.")
    return starts
