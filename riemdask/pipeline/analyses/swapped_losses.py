"""A model's losses on held-out rows in which one cell is another row's."""

from copy import copy
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from riemdask.chunked import as_samples
from riemdask.chunked.blocks import map_blocks, shared
from riemdask.pipeline.prepared import Mapped, Prepared
from riemdask.pipeline.shuffles import Swaps

MOST_TARGETS = 50
_ROWS_IN_A_TASK = 2_048
_CELLS_IN_A_TASK = 2**20
# Of an even guess. A lower probability counts as this, so that no single row decides.
_LEAST_SHARE = 0.01
# Rows are solved alike with and without a swap, so the solver's error favours neither.
_TOL = 1e-4


@dataclass(eq=False)
class SwappedLosses:
    """Through the whole model, on the workers.

    Attributes
    ----------
    truth : ndarray
        The classes' positions (n,), or the targets (n, T), of the rows of `part`.
    solves, unsolved : int
        How many rows have gone through the model, and how many of those failed.
    """

    data: Prepared
    part: Mapped
    estimator: Any
    truth: np.ndarray
    swaps: Swaps
    solves: int = field(default=0, init=False)
    unsolved: int = field(default=0, init=False)

    @cached_property
    def positions(self) -> np.ndarray:
        """Of the rows that take or give a cell, in order."""
        return np.union1d(self.swaps.rows, self.swaps.donors)

    @cached_property
    def table(self) -> np.ndarray:
        """Those rows, as they were read."""
        return as_samples(self.part.part.data["X"].data, allow_nan=True).take(self.positions)[0]

    @cached_property
    def plain(self) -> np.ndarray:
        """The losses (m, L) of the swaps' rows as they are."""
        rows, back = np.unique(self.swaps.rows, return_inverse=True)
        return self._losses(rows, rows, np.zeros_like(rows))[back]

    def rises(self, columns: np.ndarray, some: slice) -> np.ndarray:
        """(C, m, L), for these columns of the table and `some` of the swaps."""
        swaps = self.swaps[some]
        plain = self.plain[some]
        own = self.table[np.ix_(self._at(swaps.rows), columns)].T
        lent = self.table[np.ix_(self._at(swaps.donors), columns)].T
        # Words and gaps often swap for their like, which needs no solve.
        column, swap = np.nonzero((own != lent) & ~(np.isnan(own) & np.isnan(lent)))
        rises = np.zeros((*own.shape, plain.shape[1]))
        if len(swap):
            losses = self._losses(swaps.rows[swap], swaps.donors[swap], columns[column])
            rises[column, swap] = losses - plain[swap]
        return rises

    def _at(self, rows: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.positions, rows)

    def _losses(self, rows: np.ndarray, donors: np.ndarray, columns: np.ndarray) -> np.ndarray:
        width = self.table.shape[1]
        size = max(min(_ROWS_IN_A_TASK, _CELLS_IN_A_TASK // width), 1)
        cells = np.column_stack([self._at(rows), self._at(donors), columns])
        orders = da.from_array(cells, (size, -1), name=False)
        swapped = map_blocks(_swapped, [orders, shared(self.table)], name="swap", width=width)
        like = self.part.part.data["X"]
        labels = {"feature": like["feature"].values} if "feature" in like.coords else {}
        table = self.data.rows.coded(xr.DataArray(swapped, labels, like.dims))
        X = self.data.model.prepare(table)
        estimator = copy(self.estimator)
        # A row that nobody has is no reason to stop a run.
        estimator.on_failure = "flag"
        estimator.tol = max(estimator.tol, _TOL)
        truth = self.truth[rows]
        if truth.ndim == 1:
            predicted = estimator.predict_proba(X).data
            loss = partial(_log_losses, estimator.class_prior_)
            n_losses = 1
        else:
            predicted = estimator.predict(X).data.reshape(len(rows), -1)
            loss = partial(_squared_errors, self.truth.mean(axis=0), self.truth.var(axis=0))
            n_losses = 1 + min(truth.shape[1], MOST_TARGETS)
        aligned = da.from_array(truth, (predicted.chunks[0], *truth.shape[1:]), name=False)
        found = map_blocks(loss, [predicted, aligned], name="loss", width=1 + n_losses).compute()
        self.solves += len(rows)
        self.unsolved += int(found[:, 0].sum())
        return found[:, 1:]


def _swapped(orders: np.ndarray, table: tuple[np.ndarray]) -> np.ndarray:
    rows, donors, columns = orders.T
    swapped = table[0][rows]
    swapped[np.arange(len(rows)), columns] = table[0][donors, columns]
    return swapped


def _log_losses(prior: np.ndarray, probabilities: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """(n, 2): whether a row failed, and its loss, which is then that of a blind guess."""
    given = probabilities[np.arange(len(truth)), truth]
    failed = np.isnan(given)
    given = np.where(failed, prior[truth], given)
    return np.column_stack([failed, -np.log(np.maximum(given, _LEAST_SHARE / len(prior)))])


def _squared_errors(
    means: np.ndarray, variances: np.ndarray, predicted: np.ndarray, truth: np.ndarray
) -> np.ndarray:
    """The same, as shares of the targets' variances: first their mean, then each."""
    failed = np.isnan(predicted).any(axis=1)
    misses = np.where(failed[:, None], means, predicted) - truth
    shares = misses**2 / np.where(variances > 0, variances, np.inf)
    return np.column_stack([failed, shares.mean(axis=1), shares[:, :MOST_TARGETS]])
