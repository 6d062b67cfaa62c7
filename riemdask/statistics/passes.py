"""Passes over the training data: stateless tasks whose small sums are reduced in chunk order."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import dask.array as da
import numpy as np

from riemdask.chunked import Samples, as_samples
from riemdask.chunked.moments import Moments
from riemdask.geometry import Metric
from riemdask.geometry.rows import SolveOptions
from riemdask.statistics.frame import Frame
from riemdask.statistics.solves import Solver
from riemdask.statistics.state import Reading
from riemdask.statistics.sums import (
    Extent,
    Sums,
    chunk_sums,
    reading_of,
    reduce_rows,
)

# Rehearsals use at most this share of the rows, and pay from this many rows on.
_SAMPLE_SHARE = 1 / 16
FEWEST_ROWS_TO_SAMPLE = 8192
# The sample travels in the graph, so it is kept to 8 MB unless that leaves too few rows.
_SAMPLE_VALUES = 2**20
_SAMPLE_ROWS = (128, 4096)
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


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
        return self.samples.reduce(Extent.of, *weights, name="centroid").mean

    def measure_sample(self, point: np.ndarray, log_tol: float) -> Reading:
        solver = Solver(self.metric, Frame.at(self.metric, point), self.options)
        sums = partial(_sample_sums, solver, log_tol)
        return reading_of(as_samples(self.sample).reduce(sums, name="log-sample"), solver.frame)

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
            partial(chunk_sums, frame, reusable and self.gather_moments),
            name="mean-log",
            weights=self.weights,
            targets=self.targets,
        )
        done = Pass(reading_of(sums, frame), table, sums.moments)
        if reusable:
            self._last = done
        return done


def _spread_rows(n_rows: int, count: int) -> np.ndarray:
    """One row from each of `count` equal runs, in step with no period of the data.

    A fixed stride would take all of them from one source where a file alternates between two.
    """
    starts = np.arange(count + 1) * n_rows // count
    return starts[:-1] + (np.arange(count) * _GOLDEN_RATIO % 1 * np.diff(starts)).astype(int)


def _sample_sums(solver: Solver, log_tol: float, rows: np.ndarray) -> Sums:
    return chunk_sums(solver.frame, False, solver.table(rows, first_row=0, log_tol=log_tol))
