"""Log and Exp on plain arrays: what runs inside a task."""

from dataclasses import dataclass
from numbers import Real

import numpy as np

from riemdask.arguments import require_choice
from riemdask.errors import InputError, SolverError, Status
from riemdask.geometry.space import Space
from riemdask.geometry.tensors import squared_lengths
from riemdask.kernels.geodesics import detours
from riemdask.kernels.geodesics.exps import solve_exps
from riemdask.kernels.geodesics.lanes import WIDTH
from riemdask.kernels.geodesics.logs import solve_logs

_SEARCHES = {"chord": detours.CHORD, "detours": detours.DETOURS, "thorough": detours.THOROUGH}
_TIGHTEST, _LOOSEST = 1e-12, 0.1


@dataclass(frozen=True)
class SolveOptions:
    tol: float = 1e-6
    search: str = "detours"

    def __post_init__(self) -> None:
        require_tol(self.tol)
        require_choice("search", self.search, *_SEARCHES)


@dataclass(frozen=True, eq=False)
class Solutions:
    """One geodesic for each row. `log` and `distance` are NaN where it didn't converge."""

    log: np.ndarray
    distance: np.ndarray
    error: np.ndarray
    n_iter: np.ndarray
    status: np.ndarray

    @property
    def converged(self) -> np.ndarray:
        return self.status == Status.CONVERGED

    def require_converged(self, first_row: int = 0) -> None:
        _require_converged("geodesic", self.status, self.error, first_row)


def require_tol(tol: float) -> None:
    if not isinstance(tol, Real) or not _TIGHTEST <= tol <= _LOOSEST:
        raise InputError(f"tol must lie between {_TIGHTEST} and {_LOOSEST}, not {tol!r}.")


def matrix_at(metric: Space, point: np.ndarray) -> np.ndarray:
    """M at one point: (D, D)."""
    return metric._matrices(_rows(metric, point))[0]


def solve_rows(
    metric: Space, points: np.ndarray, bases: np.ndarray, options: SolveOptions
) -> Solutions:
    """The geodesics to `points` (n, D) from `bases`, (D,) or (n, D)."""
    return solve_curves(metric, points, bases, options)[0]


def solve_curves(
    metric: Space,
    points: np.ndarray,
    bases: np.ndarray,
    options: SolveOptions,
    most_roughness: float = np.inf,
) -> tuple[Solutions, np.ndarray, np.ndarray]:
    """As `solve_rows`, with the velocity and durations of the last row's curve."""
    points, bases = _paired(metric, points, bases)
    count = len(points)
    out = Solutions(
        np.empty(points.shape), np.empty(count), np.zeros(count), *np.zeros((2, count), np.int64)
    )
    if (tensor := metric._constant()) is not None:
        out.log[:] = points - bases
        out.distance[:] = np.sqrt(np.abs(squared_lengths(out.log, tensor)))
        out.status[~np.isfinite(out.distance)] = Status.OUT_OF_DOMAIN
        velocity = np.repeat(out.log[-1:, :, None], WIDTH, axis=2)
        durations = np.ones(1)
    else:
        inside = metric._contains(points)
        # A point outside the domain is swapped for its base, which costs no solve.
        points = points if inside.all() else _rows(metric, np.where(inside[:, None], points, bases))
        with metric._field() as field:
            velocity, durations = solve_logs(
                field, bases, points, float(options.tol), most_roughness, _SEARCHES[options.search],
                out.log, out.distance, out.error, out.n_iter, out.status,
            )  # fmt: skip
        out.status[~inside], out.error[~inside] = Status.OUT_OF_DOMAIN, np.inf
    out.log[~out.converged] = out.distance[~out.converged] = np.nan
    return out, velocity, durations


def exp_rows(
    metric: Space,
    vectors: np.ndarray,
    bases: np.ndarray,
    tol: float = 1e-6,
    first_row: int = 0,
    on_failure: str = "raise",
) -> np.ndarray:
    """Exp of `vectors` (n, D) at `bases`, (D,) or (n, D)."""
    vectors, bases = _paired(metric, vectors, bases)
    if metric._constant() is not None:
        return bases + vectors
    ends, errors = np.empty(vectors.shape), np.empty(len(vectors))
    statuses = np.empty(len(vectors), np.int64)
    with metric._field() as field:
        solve_exps(field, bases, vectors, float(tol), ends, errors, statuses)
    if on_failure == "raise":
        _require_converged("Exp", statuses, errors, first_row)
    ends[statuses != Status.CONVERGED] = np.nan
    return ends


def _require_converged(what: str, statuses: np.ndarray, errors: np.ndarray, first_row: int) -> None:
    failed = np.flatnonzero(statuses != Status.CONVERGED)
    if len(failed):
        row = failed[0]
        estimate = f" (estimated error {errors[row]:.1e})" if np.isfinite(errors[row]) else ""
        others = f" So did {len(failed) - 1} more in its chunk." if len(failed) > 1 else ""
        raise SolverError(
            f"The {what} of row {first_row + row} missed its tolerance{estimate}: "
            f"{Status(statuses[row]).advice}.{others}"
        )


def _paired(metric: Space, rows: np.ndarray, bases: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    rows, bases = _rows(metric, rows), _rows(metric, bases)
    if len(bases) not in (1, len(rows)):
        raise InputError(f"There are {len(bases)} base points for {len(rows)} rows.")
    return rows, bases


def _rows(metric: Space, values: np.ndarray) -> np.ndarray:
    """Always a read-only view, so that workers' read-only input needs no second compilation."""
    rows = np.ascontiguousarray(np.atleast_2d(values), np.float64).view()
    # The kernels check no bounds.
    if rows.ndim != 2 or rows.shape[1] != metric.n_features:
        raise InputError(f"The metric has {metric.n_features} features, not {rows.shape[1:]}.")
    rows.flags.writeable = False
    return rows
