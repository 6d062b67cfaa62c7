"""One pass over the data: solve each chunk's Logs, summarise them, and add the sums in order.

    logs = LogMap.at(metric, point).logs(samples)
    total, tally = sum_over_chunks(logs, lambda chunk: chunk.weights @ chunk.distance)

The tasks keep no state, so a lost worker costs at most the current pass.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from riemdask.chunked import Samples, as_samples
from riemdask.errors import Status, require_few_flagged
from riemdask.geometry import Metric
from riemdask.geometry.edges import Edges
from riemdask.geometry.solver import SolveOptions, exp_rows, matrix_at, require_solved, solve_rows
from riemdask.geometry.tensors import times

COORDINATES = ("normal", "rescaled")
# A table has one row for each sample: its D coordinates, then these columns.
_COLUMNS = ("distance", "error", "status")
_DISTANCE = -3
_ERROR = -2
_STATUS = -1
# A draft is an unchecked solve in single precision. It serves only looser tolerances than this.
FINEST_DRAFT = 5e-6
FEWEST_ROWS_TO_DRAFT = 500
_DEFAULTS = SolveOptions()


@dataclass(frozen=True, eq=False)
class Chunk:
    """The Logs of some rows. A flagged row holds zeros, and has the weight 0.

    Attributes
    ----------
    coordinates : ndarray, shape (n, D)
    distance, error, weights : ndarray, shape (n,)
        `error` is the solver's estimate, relative to the distance.
    """

    coordinates: np.ndarray
    distance: np.ndarray
    error: np.ndarray
    weights: np.ndarray
    first_row: int


@dataclass(frozen=True)
class SolveTally:
    """How a pass's solves went, among the rows that have weight. `flagged` holds positions."""

    n_solves: int
    worst_error: float
    flagged: tuple[int, ...]

    def __add__(self, other: "SolveTally") -> "SolveTally":
        worst = max(self.worst_error, other.worst_error)
        return SolveTally(self.n_solves + other.n_solves, worst, self.flagged + other.flagged)


def sum_over_chunks(
    logs: "Logs", summarise: Callable[..., Any], *aligned: da.Array
) -> tuple[Any, SolveTally]:
    """The sum of `summarise(chunk, *aligned_blocks)`, with the same bits on any cluster.

    `summarise` gets a `Chunk`, and the same rows of each `aligned` array, such as targets. It
    returns an array, an object with `+`, or a tuple of those.

    Raises
    ------
    SolverError
        If a row fails that may not be flagged, or more than 1% of the rows are flagged.
    """
    weights = [] if logs.weights is None else [logs.weights]
    task = partial(_summarise, summarise, bool(weights))
    table = logs.samples.with_data(logs.table)
    sums, tally = table.reduce(task, *weights, *aligned, name="mean-log", offset=True)
    require_few_flagged(len(tally.flagged), tally.n_solves)
    return sums, tally


def gathered(logs: "Logs", aligned: da.Array) -> tuple[np.ndarray, np.ndarray, SolveTally]:
    """In memory: the coordinates of the solved rows with weight, and their `aligned` values."""
    pieces, tally = sum_over_chunks(logs, _weighted_rows, aligned)
    return np.concatenate(pieces[0]), np.concatenate(pieces[1]), tally


@dataclass(frozen=True, eq=False)
class Logs:
    """The Logs of all `samples`, lazy. Each use solves them again, unless they are stored.

    Attributes
    ----------
    table : dask.array.Array, shape (n, D + 3)
        Coordinates, distance, estimated error and status.
    weights : dask.array.Array, shape (n,), or None
    """

    samples: Samples
    table: da.Array
    weights: da.Array | None = None

    @classmethod
    def known(cls, coordinates: Samples, weights: da.Array | None) -> "Logs":
        """From coordinates that were solved before. Their errors count as zero."""
        width = coordinates.n_features + len(_COLUMNS)
        return cls(coordinates, coordinates.map(_as_table, name="known-log", width=width), weights)

    @property
    def coordinates(self) -> Samples:
        return self.samples.with_data(self.table[:, :_DISTANCE])

    def in_memory(self) -> "Logs":
        """Solved now, and held in the calling process."""
        (values,) = self.samples.compute(self.table)
        return replace(self, table=da.from_array(values, chunks=self.table.chunks, name=False))

    def dataset(self) -> xr.Dataset:
        """`coordinates`, `distance`, `error` and `status`, labelled; lazy if the samples are."""
        samples = self.samples
        table = self.table if samples.lazy else samples.compute(self.table)[0]
        return xr.Dataset(
            {
                "coordinates": samples.label(table[:, :_DISTANCE], samples.layout),
                "distance": samples.label(table[:, _DISTANCE]),
                "error": samples.label(table[:, _ERROR]),
                "status": samples.label(table[:, _STATUS].astype(np.int8)),
            }
        )

    def read_from(self, stored: xr.Dataset) -> "Logs":
        """The same Logs, taken from a stored copy of `dataset()`."""
        samples = self.samples
        like = samples.layout, "the data"
        coordinates = as_samples(stored["coordinates"], allow_nan=True, like=like).data
        columns = [samples.align(stored[name].data, name) for name in _COLUMNS]
        rows = samples.with_data(samples.align(coordinates, "coordinates"))
        table = rows.map(_side_by_side, *columns, name="stored-log", width=self.table.shape[1])
        return replace(self, table=table)


@dataclass(frozen=True, eq=False)
class NormalFrame:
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
    def at(cls, metric: Metric, point: np.ndarray, coordinates: str = "normal") -> "NormalFrame":
        root, inverse_root = _roots(matrix_at(metric, point))
        return cls(point, root, inverse_root, rescaled=coordinates == "rescaled")

    def from_logs(self, logs: np.ndarray) -> np.ndarray:
        """Coordinates (n, D) of tangent vectors (n, D)."""
        normal = times(logs, self.root)
        return logs * _norm_ratio(normal, logs) if self.rescaled else normal

    def to_logs(self, coordinates: np.ndarray) -> np.ndarray:
        """Tangent vectors (n, D) of coordinates (n, D)."""
        if self.rescaled:
            return coordinates * _norm_ratio(coordinates, times(coordinates, self.root))
        return times(coordinates, self.inverse_root)


@dataclass(frozen=True, eq=False)
class LogMap:
    """Takes rows to tangent coordinates at one point, and back.

    If the metric was trained for this point, a row beyond its edges is solved at the edge.
    """

    metric: Metric
    frame: NormalFrame
    options: SolveOptions
    on_failure: str

    @classmethod
    def at(
        cls,
        metric: Metric,
        point: np.ndarray,
        options: SolveOptions = _DEFAULTS,
        coordinates: str = "normal",
        on_failure: str = "raise",
    ) -> "LogMap":
        return cls(metric._bare, NormalFrame.at(metric, point, coordinates), options, on_failure)

    @property
    def edges(self) -> Edges | None:
        return self.metric._edges_at(self.frame.point)

    def logs(
        self,
        samples: Samples,
        weights: da.Array | None = None,
        *,
        log_tol: float | None = None,
        left_out: Sequence[int] = (),
        direct: bool = False,
    ) -> Logs:
        """The Logs for a pass. Rows of no weight are not solved. `direct` drafts try no detours.

        A row that misses `log_tol` fails only if it misses the options' tolerance too.
        The rows at the positions `left_out` are flagged whatever their solves give.
        """
        many = samples.n_samples >= FEWEST_ROWS_TO_DRAFT
        options = replace(self.options, tol=log_tol or self.options.tol)
        # A looser pass only steers the next one, so nothing rests on its Logs being checked.
        if many and options.tol > max(self.options.tol, FINEST_DRAFT):
            options = replace(options, draft=True, search="chord" if direct else options.search)
        solve = partial(self._table, options=options, left_out=left_out)
        aligned = [] if weights is None else [weights]
        width = samples.n_features + len(_COLUMNS)
        table = samples.map(solve, *aligned, name="log", width=width, offset=True)
        return Logs(samples, table, weights)

    def dataset(self, samples: Samples) -> xr.Dataset:
        """`Logs.dataset` for a user, whose errors name their rows wherever it is computed."""
        width = samples.n_features + len(_COLUMNS)
        return Logs(samples, samples.map_solves(self._table, name="log", width=width)).dataset()

    def coordinates(self, samples: Samples) -> Samples:
        """Only the coordinates (n, D), lazy."""
        solved = samples.map_solves(self._coordinates, name="log", width=samples.n_features)
        return samples.with_data(solved)

    def points(self, coordinates: Samples) -> da.Array:
        """Exp of coordinates (n, D), lazy. Rows of NaN stay so."""
        return coordinates.map_solves(self._points, name="exp", width=coordinates.n_features)

    def pulled_within(self, coordinates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which coordinates (n, D) lead beyond the metric's edges, and theirs just within those."""
        edges = self.edges
        assert edges is not None
        lenient = replace(self, on_failure="flag")
        points = lenient._points(coordinates, first_row=0)
        beyond = np.flatnonzero(edges.are_passed(points) & ~nan_rows(points))
        if not len(beyond):
            return beyond, coordinates[:0]
        inner = lenient._coordinates(edges.well_within(points[beyond]), first_row=0)
        return beyond[~nan_rows(inner)], inner[~nan_rows(inner)]

    def _table(
        self,
        rows: np.ndarray,
        weights: np.ndarray | None = None,
        *,
        first_row: int,
        options: SolveOptions | None = None,
        left_out: Sequence[int] = (),
    ) -> np.ndarray:
        base = self.frame.point
        if self.edges:
            rows = self.edges.within(rows)
        if weights is not None and not weights.all():
            # The geodesic from the base to itself is free, and the rows keep their numbers.
            rows = np.where(weights[:, None] > 0, rows, base)
        options = options or self.options
        solved = solve_rows(self.metric, rows, base, options)
        logs = solved.log
        distance = solved.distance
        error = solved.error
        if options.tol != self.options.tol and not solved.converged.all():
            # Solve the failed rows again, at the user's tolerance. The others cost nothing.
            done = solved.converged
            failed_rows = np.where(done[:, None], base, rows)
            solved = solve_rows(self.metric, failed_rows, base, self.options)
            logs = np.where(done[:, None], logs, solved.log)
            distance = np.where(done, distance, solved.distance)
            error = np.where(done, error, solved.error)
        if self.on_failure == "raise":
            require_solved(self.metric, solved, rows, first_row)
        table = np.column_stack([self.frame.from_logs(logs), distance, error, solved.status])
        if left_out:
            erratic = among(left_out, first_row, len(rows)) & solved.converged
            table[erratic, :_ERROR] = np.nan
            table[erratic, _STATUS] = Status.STALLED
        return table

    def _coordinates(self, rows: np.ndarray, *, first_row: int) -> np.ndarray:
        return np.ascontiguousarray(self._table(rows, first_row=first_row)[:, :_DISTANCE])

    def _points(self, coordinates: np.ndarray, *, first_row: int) -> np.ndarray:
        flagged = nan_rows(coordinates)[:, None]
        logs = self.frame.to_logs(np.where(flagged, 0.0, coordinates))
        base = self.frame.point
        tol = self.options.tol
        ends = exp_rows(self.metric, logs, base, tol, first_row, self.on_failure)
        return np.where(flagged, np.nan, ends)


def nan_rows(rows: np.ndarray) -> np.ndarray:
    """Which of the rows (n, ...) are flagged."""
    return np.isnan(rows).reshape(len(rows), -1).any(axis=1)


def among(positions: Sequence[int], first_row: int, count: int) -> np.ndarray:
    """Which of a chunk's `count` rows are at `positions` in the whole."""
    return np.isin(np.arange(first_row, first_row + count), positions)


def _summarise(
    summarise: Callable[..., Any],
    weighted: bool,
    table: np.ndarray,
    *aligned: np.ndarray,
    first_row: int,
) -> tuple[Any, SolveTally]:
    if weighted:
        weights = aligned[0]
        aligned = aligned[1:]
    else:
        weights = np.ones(len(table))
    n_solves = int(np.count_nonzero(weights))
    flagged = np.isnan(table[:, _DISTANCE])
    positions = first_row + np.flatnonzero(flagged & (weights > 0))
    if flagged.any():
        table = np.where(flagged[:, None], 0.0, table)
        weights = np.where(flagged, 0.0, weights)
    chunk = Chunk(table[:, :_DISTANCE], table[:, _DISTANCE], table[:, _ERROR], weights, first_row)
    tally = SolveTally(n_solves, float(chunk.error.max(initial=0)), tuple(positions.tolist()))
    return summarise(chunk, *aligned), tally


def _weighted_rows(chunk: Chunk, values: np.ndarray) -> tuple[list[np.ndarray], ...]:
    """In lists, which `sum_over_chunks` joins by adding them."""
    kept = chunk.weights > 0
    return [chunk.coordinates[kept]], [values[kept]]


def _as_table(coordinates: np.ndarray) -> np.ndarray:
    distance = np.linalg.norm(coordinates, axis=1)
    return np.column_stack([coordinates, distance, np.zeros((len(distance), 2))])


def _side_by_side(*columns: np.ndarray) -> np.ndarray:
    return np.column_stack(columns)


def _roots(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The symmetric root and its inverse; only their diagonals if the matrix is diagonal."""
    diagonal = np.diag(matrix)
    if np.count_nonzero(matrix) == len(diagonal):
        return np.sqrt(diagonal), 1 / np.sqrt(diagonal)
    # By a polar decomposition of the Cholesky factor: `eigh` would lose features in tiny units.
    lower = np.linalg.cholesky(matrix)
    left, _, right = np.linalg.svd(lower)
    rotation = left @ right
    return lower @ rotation.T, rotation @ np.linalg.inv(lower)


def _norm_ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    top = np.linalg.norm(above, axis=-1, keepdims=True)
    bottom = np.linalg.norm(below, axis=-1, keepdims=True)
    return top / np.where(bottom > 0, bottom, 1.0)
