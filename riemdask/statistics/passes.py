"""Passes over the training data: stateless tasks whose small sums are reduced in chunk order."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import dask.array as da
import numpy as np

from riemdask.chunked import Samples, as_samples
from riemdask.chunked.moments import Moments
from riemdask.geometry import Metric
from riemdask.geometry.rows import SolveOptions
from riemdask.statistics.frame import Frame
from riemdask.statistics.solves import DISTANCE, ERROR, Solver
from riemdask.statistics.state import Reading

# Rehearsals use at most this share of the rows, and pay from this many rows on.
_SAMPLE_SHARE = 1 / 16
FEWEST_ROWS_TO_SAMPLE = 8192
# The sample travels in the graph, so it is kept to 8 MB unless that leaves too few rows.
_SAMPLE_VALUES = 2**20
_SAMPLE_ROWS = (128, 4096)
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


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
class Pass:
    """A pass at the full tolerance: its table (n, D + 2), lazy unless it was kept, and its sums."""

    reading: Reading
    table: da.Array
    moments: Moments | None


@dataclass(eq=False)
class Passes:
    """Measures the data from any point, and remembers the last pass that a fit can reuse.

    Attributes
    ----------
    weights : dask.array.Array, shape (n,), or None
    targets : dask.array.Array, shape (n, T), or None
    gather_moments : bool
        Whether to gather the moments of (coordinates, targets), which costs far less than solves.
    keep : callable or None
        Stores a lazy table, and returns the stored one.
    """

    samples: Samples
    metric: Metric
    options: SolveOptions
    weights: da.Array | None = None
    targets: da.Array | None = None
    coordinates: str = "normal"
    gather_moments: bool = False
    keep: Callable[[da.Array], da.Array] | None = None
    _last: Pass | None = field(default=None, init=False)

    @property
    def can_sample(self) -> bool:
        # A few heavy rows would leave a sample of weighted ones saying little.
        return self.weights is None and self.samples.n_samples >= FEWEST_ROWS_TO_SAMPLE

    @cached_property
    def sample(self) -> np.ndarray:
        """Rows to rehearse on, gathered once. Their number, not their share, makes them useful."""
        most = np.clip(_SAMPLE_VALUES // self.samples.n_features, *_SAMPLE_ROWS)
        count = min(math.ceil(self.samples.n_samples * _SAMPLE_SHARE), most)
        return self.samples.take(_spread_rows(self.samples.n_samples, count))[0]

    def centroid(self) -> np.ndarray:
        """The weighted Euclidean mean."""
        weights = [] if self.weights is None else [self.weights]
        return self.samples.reduce(_Extent.of, *weights, name="centroid").mean

    def measure_sample(self, point: np.ndarray, log_tol: float) -> Reading:
        solver = Solver(self.metric, Frame.at(self.metric, point), self.options)
        sums = partial(_sample_sums, solver, log_tol)
        return _reading(as_samples(self.sample).reduce(sums, name="log-sample"), solver.frame)

    def measure(self, point: np.ndarray, log_tol: float) -> Reading:
        return self._run(point, log_tol).reading

    def at(self, point: np.ndarray) -> Pass:
        """The pass from `point` at the full tolerance; the iteration's last one, if that is it."""
        if self._last is not None and np.array_equal(self._last.reading.point, point):
            return self._last
        return self._run(point, self.options.tol)

    def _run(self, point: np.ndarray, log_tol: float) -> Pass:
        samples, reusable = self.samples, log_tol == self.options.tol
        frame = Frame.at(self.metric, point, self.coordinates)
        solve = partial(Solver(self.metric, frame, self.options).table, log_tol=log_tol)
        weights = [] if self.weights is None else [self.weights]
        table = samples.map(solve, *weights, name="log", width=samples.n_features + 2, offset=True)
        if reusable and self.keep:
            table = self.keep(table)
        sums = reduce_rows(
            replace(samples, data=table),
            partial(_chunk_sums, frame, reusable and self.gather_moments),
            name="mean-log",
            weights=self.weights,
            targets=self.targets,
        )
        done = Pass(_reading(sums, frame), table, sums.moments)
        if reusable:
            self._last = done
        return done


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


@dataclass(frozen=True, eq=False)
class _Extent:
    """The weighted sum of rows, and the bounds (D,) of those that have weight."""

    weight: float
    sum: np.ndarray
    lowest: np.ndarray
    highest: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray, weights: np.ndarray | None = None) -> "_Extent":
        weights = np.ones(len(rows)) if weights is None else weights
        counted = rows[weights > 0]
        bounds = counted.min(axis=0, initial=np.inf), counted.max(axis=0, initial=-np.inf)
        return cls(float(weights.sum()), weights @ rows, *bounds)

    @property
    def mean(self) -> np.ndarray:
        """Exact along a feature that doesn't vary."""
        return np.clip(self.sum / self.weight, self.lowest, self.highest)

    def __add__(self, other: "_Extent") -> "_Extent":
        bounds = np.minimum(self.lowest, other.lowest), np.maximum(self.highest, other.highest)
        return _Extent(self.weight + other.weight, self.sum + other.sum, *bounds)


def _spread_rows(n_rows: int, count: int) -> np.ndarray:
    """One row from each of `count` equal runs, in step with no period of the data.

    A fixed stride would take all of them from one source where a file alternates between two.
    """
    starts = np.arange(count + 1) * n_rows // count
    return starts[:-1] + (np.arange(count) * _GOLDEN_RATIO % 1 * np.diff(starts)).astype(int)


def _sample_sums(solver: Solver, log_tol: float, rows: np.ndarray) -> Sums:
    return _chunk_sums(solver.frame, False, solver.table(rows, first_row=0, log_tol=log_tol))


def _by_name(
    function: Callable[..., object], names: tuple[str, ...], block: np.ndarray, *rest: np.ndarray
) -> object:
    return function(block, **dict(zip(names, rest, strict=True)))


def _chunk_sums(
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


def _reading(sums: Sums, frame: Frame) -> Reading:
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
