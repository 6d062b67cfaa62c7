"""The tasks that solve geodesics: a chunk, the metric and a frame go in, and nothing is kept."""

from dataclasses import dataclass, replace

import numpy as np

from riemdask.geometry import Metric
from riemdask.geometry.rows import SolveOptions, exp_rows, solve_rows
from riemdask.statistics.frame import Frame

# A table has one row for each sample: its D coordinates, then these.
DISTANCE, ERROR = -2, -1


@dataclass(frozen=True, eq=False)
class Solver:
    """Takes rows to tangent coordinates and back."""

    metric: Metric
    frame: Frame
    options: SolveOptions

    def table(
        self,
        rows: np.ndarray,
        weights: np.ndarray | None = None,
        *,
        first_row: int,
        log_tol: float | None = None,
    ) -> np.ndarray:
        """Coordinates, distance and estimated error: (n, D + 2). Rows of no weight stay zero.

        A row that misses `log_tol` is an error only if it misses the options' tolerance too.
        """
        base = self.frame.point
        if weights is not None and not weights.all():
            # The geodesic from the base to itself is free, and the rows keep their numbers.
            rows = np.where(weights[:, None] > 0, rows, base)
        options = replace(self.options, tol=log_tol or self.options.tol)
        solved = solve_rows(self.metric, rows, base, options)
        logs, distance, error = solved.log, solved.distance, solved.error
        if options.tol != self.options.tol and not solved.converged.all():
            done = solved.converged
            solved = solve_rows(
                self.metric, np.where(done[:, None], base, rows), base, self.options
            )
            logs = np.where(done[:, None], logs, solved.log)
            distance = np.where(done, distance, solved.distance)
            error = np.where(done, error, solved.error)
        solved.require_converged(first_row)
        return np.column_stack([self.frame.from_logs(logs), distance, error])

    def coordinates(self, rows: np.ndarray, *, first_row: int) -> np.ndarray:
        return np.ascontiguousarray(self.table(rows, first_row=first_row)[:, :DISTANCE])

    def points(self, coordinates: np.ndarray, *, first_row: int) -> np.ndarray:
        logs = self.frame.to_logs(coordinates)
        return exp_rows(self.metric, logs, self.frame.point, self.options.tol, first_row)
