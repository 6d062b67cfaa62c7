"""Plain sums over rows with gaps: Pearson's r pair by pair, and a sign of ordered rows."""

from dataclasses import dataclass

import numpy as np

from riemdask.chunked import add_parts
from riemdask.correlation.bins import Bins
from riemdask.kernels.manifolds.tables import MISSING

# Sums about the column's median leave a pair's variance no digits below this share of them.
_CANCELLED = 1e-13
# Two columns with this much correlation between neighbouring rows raise r's variance by a fifth.
_ORDERED = 0.3


@dataclass(frozen=True, eq=False)
class PairSums:
    """Over each pair's complete rows: n, Σx, Σy, Σx², Σy² and Σxy, which broadcast to (L, R).

    `steps` (5, D) are each column's n, Σc and Σc² of its codes, then n and Σ of their squared
    changes from row to row.
    """

    products: tuple[np.ndarray, ...]
    steps: np.ndarray

    @classmethod
    def of(
        cls, block: np.ndarray, codes: np.ndarray, bins: Bins, left: slice, right: slice
    ) -> "PairSums":
        values = (block - bins.centre) / np.where(bins.constant, 1, bins.scale)
        absent = np.isnan(values)
        values[absent] = 0
        x, y = values[:, left], values[:, right]
        if absent.any():
            has_x, has_y = 1.0 - absent[:, left], 1.0 - absent[:, right]
        else:
            has_x = has_y = np.ones((len(block), 1))
        factors = (has_x, has_y), (x, has_y), (has_x, y), (x * x, has_y), (has_x, y * y), (x, y)
        present = codes != MISSING
        levels = codes * present.astype(float)
        both = present[:, 1:] & present[:, :-1]
        terms = present, levels, levels**2, both, both * np.diff(levels) ** 2
        return cls(tuple(a.T @ b for a, b in factors), np.array([t.sum(axis=1) for t in terms]))

    def __add__(self, other: "PairSums") -> "PairSums":
        return PairSums(add_parts(self.products, other.products), self.steps + other.steps)

    @property
    def counts(self) -> np.ndarray:
        return np.broadcast_to(self.products[0], self.products[-1].shape).astype(np.int64)

    @property
    def pearson(self) -> np.ndarray:
        n, x, y, xx, yy, xy = self.products
        with np.errstate(all="ignore"):
            spread_x, spread_y = xx - x * x / n, yy - y * y / n
            r = (xy - x * y / n) / np.sqrt(spread_x * spread_y)
        varying = (spread_x > _CANCELLED * xx) & (spread_y > _CANCELLED * yy)
        return np.where(varying, np.clip(r, -1, 1), np.nan)

    @property
    def ordered(self) -> np.ndarray:
        """Whether each column's neighbouring rows are clearly alike (von Neumann's ratio)."""
        n, total, squares, n_steps, steps = self.steps
        with np.errstate(all="ignore"):
            likeness = 1 - steps / n_steps / (2 * (squares / n - (total / n) ** 2))
            return likeness > np.maximum(_ORDERED, 4 / np.sqrt(n_steps))
