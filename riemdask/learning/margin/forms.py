"""Diagonal and full tensors M = L Lᵀ, as functions of their factor L: (D,) or (D, D)."""

from typing import Protocol

import numpy as np

from riemdask.kernels.lmnn.pairs import laplacian_product, squared_distances, weighted_squares


class PairDistances(Protocol):
    """Squared distances of fixed pairs of rows, under a factor that changes."""

    def __call__(self, factor: np.ndarray) -> np.ndarray:
        """|Lᵀ δ|² for each pair."""

    def gradient(self, slopes: np.ndarray) -> np.ndarray:
        """The gradient in L of Σ slopes · distances, at the factor of the last call."""


def pair_distances(
    points: np.ndarray, first: np.ndarray, second: np.ndarray, *, full: bool
) -> PairDistances:
    return (_FullDistances if full else _DiagonalDistances)(points, first, second)


def power(tensor: np.ndarray, exponent: float) -> np.ndarray:
    """A power of a positive definite tensor."""
    if tensor.ndim == 1:
        return tensor**exponent
    values, vectors = np.linalg.eigh(tensor)
    return (vectors * values**exponent) @ vectors.T


def log_determinant(factor: np.ndarray) -> tuple[float, np.ndarray]:
    """log det M, and its gradient in L."""
    if factor.ndim == 1:
        return float(np.log(factor**2).sum()), 2 / factor
    return 2 * float(np.linalg.slogdet(factor)[1]), 2 * np.linalg.inv(factor).T


class _DiagonalDistances:
    def __init__(self, points: np.ndarray, first: np.ndarray, second: np.ndarray) -> None:
        self.points, self.pairs = points, (first, second)

    def __call__(self, factor: np.ndarray) -> np.ndarray:
        self.factor = factor
        return squared_distances(self.points, factor**2, *self.pairs)

    def gradient(self, slopes: np.ndarray) -> np.ndarray:
        return 2 * self.factor * weighted_squares(self.points, slopes, *self.pairs)


class _FullDistances:
    """Multiplies the rows by L, not the far more numerous pairs, and only the rows in a pair."""

    def __init__(self, points: np.ndarray, first: np.ndarray, second: np.ndarray) -> None:
        used = np.zeros(len(points), bool)
        used[first] = used[second] = True
        place = np.cumsum(used) - 1
        self.points, self.pairs = points[used], (place[first], place[second])

    def __call__(self, factor: np.ndarray) -> np.ndarray:
        self.mapped = self.points @ factor
        return squared_distances(self.mapped, np.ones(len(factor)), *self.pairs)

    def gradient(self, slopes: np.ndarray) -> np.ndarray:
        return 2 * self.points.T @ laplacian_product(self.mapped, slopes, *self.pairs)
