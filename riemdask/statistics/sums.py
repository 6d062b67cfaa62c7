"""What a pass sums over each chunk of rows, and what it reads from the total."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from riemdask.chunked import Samples
from riemdask.chunked.moments import Moments
from riemdask.statistics.frame import Frame
from riemdask.statistics.solves import DISTANCE, ERROR
from riemdask.statistics.state import Reading


@dataclass(frozen=True, eq=False)
class Sums:
    """Weighted sums over rows of 1, the Log v, d², and d and d² times the estimated error e."""

    weight: float
    log: np.ndarray
    squared_distance: float
    log_error: float
    squared_distance_error: float
    worst_error: float
    n_solves: int
    moments: Moments | None

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(
            self.weight + other.weight,
            self.log + other.log,
            self.squared_distance + other.squared_distance,
            self.log_error + other.log_error,
            self.squared_distance_error + other.squared_distance_error,
            max(self.worst_error, other.worst_error),
            self.n_solves + other.n_solves,
            self.moments + other.moments if self.moments and other.moments else None,
        )


@dataclass(frozen=True, eq=False)
class Extent:
    """The weighted sum of rows, and the bounds (D,) of those that have weight."""

    weight: float
    sum: np.ndarray
    lowest: np.ndarray
    highest: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray, weights: np.ndarray | None = None) -> "Extent":
        weights = np.ones(len(rows)) if weights is None else weights
        counted = rows[weights > 0]
        bounds = counted.min(axis=0, initial=np.inf), counted.max(axis=0, initial=-np.inf)
        return cls(float(weights.sum()), weights @ rows, *bounds)

    @property
    def mean(self) -> np.ndarray:
        """Exact along a feature that doesn't vary."""
        return np.clip(self.sum / self.weight, self.lowest, self.highest)

    def __add__(self, other: "Extent") -> "Extent":
        bounds = np.minimum(self.lowest, other.lowest), np.maximum(self.highest, other.highest)
        return Extent(self.weight + other.weight, self.sum + other.sum, *bounds)


def reduce_rows(
    samples: Samples, function: Callable[..., object], *, name: str, **columns: da.Array | None
) -> Any:
    """The sum of `function(block, **blocks)`, over those of `columns` that are given."""
    given = {key: column for key, column in columns.items() if column is not None}
    return samples.reduce(partial(_by_name, function, tuple(given)), *given.values(), name=name)


def joint_moments(
    coordinates: np.ndarray, weights: np.ndarray | None = None, targets: np.ndarray | None = None
) -> Moments:
    """Of a chunk's coordinates (n, D), followed by its targets (n, T)."""
    rows = np.hstack([coordinates] if targets is None else [coordinates, targets])
    return Moments.of(rows, weights)


def chunk_sums(
    frame: Frame,
    gather_moments: bool,
    table: np.ndarray,
    weights: np.ndarray | None = None,
    targets: np.ndarray | None = None,
) -> Sums:
    weights = np.ones(len(table)) if weights is None else weights
    coordinates, distance, error = table[:, :DISTANCE], table[:, DISTANCE], table[:, ERROR]
    weighted = weights * distance
    return Sums(
        weight=float(weights.sum()),
        log=weights @ frame.to_logs(coordinates),
        squared_distance=float(weighted @ distance),
        log_error=float(weighted @ error),
        squared_distance_error=2 * float(weighted @ (distance * error)),
        worst_error=float(error.max(initial=0)),
        n_solves=int(np.count_nonzero(weights)),
        moments=joint_moments(coordinates, weights, targets) if gather_moments else None,
    )


def reading_of(sums: Sums, frame: Frame) -> Reading:
    mean_log = sums.log / sums.weight
    # No float lies nearer to the mean along a feature where the rest of the way is this short.
    mean_log[np.abs(mean_log) <= np.spacing(np.abs(frame.point))] = 0.0
    variance = sums.squared_distance / sums.weight
    spread = math.sqrt(variance) or 1.0
    return Reading(
        point=frame.point,
        mean_log=mean_log,
        variance=variance,
        residual=float(np.linalg.norm(frame.from_logs(mean_log))) / spread,
        residual_error=sums.log_error / sums.weight / spread,
        variance_error=sums.squared_distance_error / sums.weight,
        worst_error=sums.worst_error,
        n_solves=sums.n_solves,
    )


def _by_name(
    function: Callable[..., object], names: tuple[str, ...], block: np.ndarray, *rest: np.ndarray
) -> object:
    return function(block, **dict(zip(names, rest, strict=True)))
