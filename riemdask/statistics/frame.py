"""Coordinates for the tangent vectors at one point."""

from dataclasses import dataclass

import numpy as np

from riemdask.geometry import Metric
from riemdask.geometry.rows import matrix_at
from riemdask.geometry.tensors import times

COORDINATES = ("normal", "rescaled")


@dataclass(frozen=True, eq=False)
class Frame:
    """Maps Logs v at `point` to coordinates whose Euclidean norm is the distance, and back.

    Normal coordinates are z = M^½ v, which keep angles too. Rescaled ones are z = v |v|_M / |v|.

    Attributes
    ----------
    root, inverse_root : ndarray, shape (D, D), or (D,) where the metric is diagonal
        M^½ and M^-½ at `point`.
    """

    point: np.ndarray
    root: np.ndarray
    inverse_root: np.ndarray
    rescaled: bool

    @classmethod
    def at(cls, metric: Metric, point: np.ndarray, coordinates: str = "normal") -> "Frame":
        return cls(point, *_roots(matrix_at(metric, point)), rescaled=coordinates == "rescaled")

    def from_logs(self, logs: np.ndarray) -> np.ndarray:
        """Coordinates (n, D) of tangent vectors (n, D)."""
        normal = times(logs, self.root)
        return logs * _norm_ratio(normal, logs) if self.rescaled else normal

    def to_logs(self, coordinates: np.ndarray) -> np.ndarray:
        """Tangent vectors (n, D) of coordinates (n, D)."""
        if self.rescaled:
            return coordinates * _norm_ratio(coordinates, times(coordinates, self.root))
        return times(coordinates, self.inverse_root)


def _roots(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    diagonal = np.diag(matrix)
    if np.count_nonzero(matrix) == len(diagonal):
        return np.sqrt(diagonal), 1 / np.sqrt(diagonal)
    # The polar factor of Cholesky's, where `eigh` would lose features in much smaller units.
    lower = np.linalg.cholesky(matrix)
    left, _, right = np.linalg.svd(lower)
    rotation = left @ right
    return lower @ rotation.T, rotation @ np.linalg.inv(lower)


def _norm_ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    top, bottom = (np.linalg.norm(rows, axis=-1, keepdims=True) for rows in (above, below))
    return top / np.where(bottom > 0, bottom, 1.0)
