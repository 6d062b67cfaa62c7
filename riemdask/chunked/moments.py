"""Weighted means and covariances that merge across chunks without cancellation."""

from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from riemdask.chunked.nonzeros import Tile, tiles_of


@dataclass(frozen=True, eq=False)
class Moments:
    """The total weight, the mean (D,), and the scatter (D, D) about that mean."""

    weight: float
    mean: np.ndarray
    scatter: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray, weights: np.ndarray | None = None) -> "Moments":
        weights = np.ones(len(rows)) if weights is None else np.asarray(weights, float)
        total = float(weights.sum())
        if total == 0:
            return cls(0.0, np.zeros(rows.shape[1]), np.zeros((rows.shape[1],) * 2))
        # Measured from a row, a constant column has a scatter of exactly zero.
        origin = rows[np.argmax(weights)]
        centered = np.subtract(rows, origin, dtype=float)
        shift = weights @ centered / total
        centered -= shift
        if (weights != 1).any():
            centered *= np.sqrt(weights)[:, None]
        return cls(total, origin + shift, centered.T @ centered)

    def __add__(self, other: "Moments") -> "Moments":
        if self.weight == 0 or other.weight == 0:
            return self if other.weight == 0 else other
        total = self.weight + other.weight
        gap = other.mean - self.mean
        between = np.outer(gap, gap)
        scatter = self.scatter + other.scatter
        between *= self.weight * other.weight / total
        scatter += between
        return Moments(total, self.mean + gap * (other.weight / total), scatter)

    def covariance(self, ddof: float = 1) -> np.ndarray:
        """The scatter over (weight − ddof), or over the weight where that isn't positive."""
        return self.scatter / (self.weight - ddof if self.weight > ddof else self.weight)


@dataclass(frozen=True, eq=False)
class ColumnMoments:
    """The diagonal of `Moments`, for tables too wide for a D × D matrix."""

    count: int
    mean: np.ndarray
    scatter: np.ndarray

    @classmethod
    def of(cls, rows: Any) -> "ColumnMoments":
        """Of an array, or of `nonzeros`."""
        if not isinstance(rows, np.ndarray):
            return reduce(add, map(cls.of_tile, tiles_of(rows)))
        centered = np.subtract(rows, rows[0], dtype=float)
        shift = centered.mean(axis=0)
        centered -= shift
        return cls(len(rows), rows[0] + shift, np.einsum("nd,nd->d", centered, centered))

    @classmethod
    def of_tile(cls, tile: Tile) -> "ColumnMoments":
        values = tile.values.astype(float)
        zeros = np.full(tile.width, tile.height)
        zeros[tile.columns] -= np.diff(tile.starts)
        # Measured from one of its values, a constant column has a scatter of exactly zero.
        origin = np.zeros(tile.width)
        origin[tile.columns] = values[tile.starts[:-1]]
        origin[zeros > 0] = 0
        centered = values - tile.by_nonzero(origin)
        shift = tile.by_column(np.add, centered) / tile.height
        centered -= tile.by_nonzero(shift)
        with np.errstate(over="ignore", invalid="ignore"):  # the caller names the column
            scatter = tile.by_column(np.add, centered**2) + zeros * shift**2
        return cls(tile.height, origin + shift, scatter)

    @property
    def is_far_from_zero(self) -> np.ndarray:
        """Such columns (D,) have no zero, since a single one adds mean² to the scatter."""
        return np.abs(self.mean) > np.sqrt(2 * self.scatter)

    def __add__(self, other: "ColumnMoments") -> "ColumnMoments":
        count = self.count + other.count
        gap = other.mean - self.mean
        scatter = self.scatter + other.scatter + gap**2 * (self.count * other.count / count)
        return ColumnMoments(count, self.mean + gap * (other.count / count), scatter)
