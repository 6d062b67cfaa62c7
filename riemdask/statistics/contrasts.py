"""Each cluster's columns beside those of all other rows, from one pass over the chunks."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from scipy import sparse
from scipy.special import erf

from riemdask.chunked import Samples

# A mean of fewer values says too much of each.
FEWEST_VALUES = 5
_STANDARD_ERRORS = 3.0


@dataclass(frozen=True, eq=False)
class ClusterSums:
    """(K, D) each: the number of values, their sum and that of their squares, about `origin`."""

    origin: np.ndarray
    counts: np.ndarray
    sums: np.ndarray
    squares: np.ndarray

    @classmethod
    def of(cls, samples: Samples, labels: np.ndarray, count: int, origin: np.ndarray) -> Self:
        """Gaps are left out, and so are rows with the label −1."""
        task = partial(_sums, count, origin)
        return cls(origin, *samples.reduce(task, samples.align(labels, "labels"), name="contrasts"))

    @property
    def others(self) -> "ClusterSums":
        """For each cluster, those of all the rest."""
        rest = 1 - np.eye(len(self.counts))
        with np.errstate(invalid="ignore"):
            parts = (rest @ each for each in (self.counts, self.sums, self.squares))
            return ClusterSums(self.origin, *parts)

    @property
    def means(self) -> np.ndarray:
        return self.origin + self.sums / np.maximum(self.counts, 1)

    @property
    def variances(self) -> np.ndarray:
        with np.errstate(over="ignore", invalid="ignore"):
            scatter = self.squares - self.sums**2 / np.maximum(self.counts, 1)
        return np.maximum(scatter, 0) / np.maximum(self.counts - 1, 1)

    def contrasts(self, are_shares: np.ndarray) -> np.ndarray:
        """(K, D), from 0 to 1: how much likelier a cluster's row is above another than below it.

        Or the reverse. That is exact for the columns of 0 and 1 that `are_shares`, and for others
        if they are normal. It is 0 where the values are too few, or the means within chance.
        """
        others = self.others
        with np.errstate(all="ignore"):
            gaps = np.abs(self.means - others.means)
            errors = np.sqrt(self.variances / self.counts + others.variances / others.counts)
            spreads = np.sqrt(2 * (self.variances + others.variances))
            sizes = np.where(are_shares, gaps, erf(gaps / spreads))
        are_enough = np.minimum(self.counts, others.counts) >= FEWEST_VALUES
        return np.where(are_enough & (gaps > _STANDARD_ERRORS * errors), sizes, 0.0)


def _sums(
    count: int, origin: np.ndarray, rows: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, ...]:
    members = sparse.csr_array(labels == np.arange(count)[:, None], dtype=float)
    present = ~np.isnan(rows)
    with np.errstate(over="ignore"):
        values = np.where(present, rows - origin, 0.0)
        return members @ present.astype(float), members @ values, members @ values**2
