"""The Karcher iteration: whether to take a step, how exactly to solve, and when to stop."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from riemdask.errors import SolverError
from riemdask.geometry import Metric
from riemdask.geometry.rows import exp_rows
from riemdask.statistics.frame import Frame
from riemdask.statistics.state import MeanState, Reading
from riemdask.statistics.steps import Measure, Rehearsal, quasi_newton_step

LOOSEST_TOL = 1e-3
_TIGHTEST_TOL = 1e-12
_MOST_TIGHTENING = 100
_MEMORY = 8
_USUAL_CONTRACTION = 0.05
# Relative to the root-mean-square distance. Over a shorter step the variance is a parabola.
_SHORT_STEP = 1e-3
_MOST_JUMPS = 4
_MOST_RETREATS = 4


def first_state(reading: Reading, tol: float, log_tol: float, n_samples: int) -> MeanState:
    """The state after the first pass, which was solved to `log_tol`."""
    history = (_history_row(reading, step=0.0, accepted=True),)
    state = MeanState(tol, n_samples, (reading,), reading.mean_log, log_tol, history)
    return replace(state, log_tol=_next_log_tol(state), converged=_meets(reading, tol))


def descend(
    state: MeanState,
    metric: Metric,
    measure: Measure,
    max_iter: int,
    measure_sample: Measure | None = None,
) -> Iterator[MeanState]:
    """The state after each further pass, up to the converged one.

    Raises
    ------
    SolverError
        If the mean does not converge.
    """
    while not state.converged:
        _require_hope(state, max_iter)
        frame = Frame.at(metric, state.mean)
        rehearsed = 0
        if measure_sample and state.rehearse:
            rehearsal = Rehearsal(metric, measure_sample, state.log_tol)
            state = replace(state, step=rehearsal.improve(state.best, state.step))
            rehearsed = rehearsal.n_solves
        try:
            point = exp_rows(metric, state.step[None], state.mean)[0]
            reading = measure(point, state.log_tol)
        except SolverError:
            if _is_short(state, frame) or state.n_retreats == _MOST_RETREATS:
                raise
            retreats = state.n_retreats + 1
            state = replace(state, step=state.step / 4, n_retreats=retreats, rehearse=False)
        else:
            reading = replace(reading, n_solves=reading.n_solves + rehearsed)
            state = _judge(state, reading, frame, metric)
            yield state


def _meets(reading: Reading, tol: float) -> bool:
    """Whether the true residual is within `tol`, however the solves erred."""
    return reading.worst_error <= tol and reading.residual + reading.residual_error <= tol


def _judge(state: MeanState, trial: Reading, frame: Frame, metric: Metric) -> MeanState:
    """Move to the trial point, or shorten the step to it."""
    best = state.best
    step, before, after = frame.from_logs(np.array([state.step, best.mean_log, trial.mean_log]))
    slope_before, slope_after = -2 * before @ step, -2 * after @ step
    rise = trial.variance - best.variance
    blur = trial.variance_error + best.variance_error + 1e-13 * best.variance
    # Near the mean the variance changes by less than its error, while its slopes stay sharp.
    by_slopes = abs(rise) <= blur or _is_short(state, frame)
    accepted = bool(
        rise < -blur
        or (by_slopes and slope_before + slope_after < 0)
        # A slope that is mostly solver error must not veto a better reading.
        or (by_slopes and (best.residual <= 2 * best.residual_error or _meets(trial, state.tol)))
    )
    multiple = float(np.linalg.norm(step) / np.linalg.norm(before)) if before.any() else 0.0
    history = (*state.history, _history_row(trial, multiple, accepted))
    # A sample that misled once is not asked again.
    rehearse = state.rehearse and accepted and trial.residual < best.residual / 2
    state = replace(state, history=history, rehearse=rehearse)
    if not accepted:
        bend = slope_after - slope_before if by_slopes else 2 * (rise - slope_before)
        lowest = -slope_before / bend if bend > 0 else 0.5
        return replace(state, step=state.step * min(max(lowest, 0.1), 0.5))

    # Downhill at both ends and yet higher: some rows have switched to other geodesics.
    jumped = rise > blur
    fruitless = jumped and trial.residual > _least_residual(state) / 2
    trail = (trial,) if jumped else (*state.trail[-_MEMORY:], trial)
    state = replace(state, trail=trail, n_jumps=state.n_jumps + fruitless)
    if _meets(trial, state.tol):
        return replace(state, converged=True)
    step = quasi_newton_step(trail, Frame.at(metric, trial.point))
    return replace(state, step=step, log_tol=_next_log_tol(state))


def _next_log_tol(state: MeanState) -> float:
    """As loose as the next step allows; `tol` near the end; less where solver error blocks."""
    best, tol = state.best, state.tol
    previous = state.trail[-2].residual if len(state.trail) > 1 else 0.0
    contraction = min(best.residual / previous, 1.0) if previous else _USUAL_CONTRACTION
    if state.log_tol > tol:
        # Aim well below the residual that the next pass is likely to find.
        wanted = max(0.3 * contraction * best.residual, tol)
        # Whole decades, so that rounding in the sums can't change what the solver is asked.
        return min(state.log_tol, tol * 10.0 ** math.floor(math.log10(wanted / tol)))
    no_room = best.residual < tol / 2 < best.residual_error
    in_the_noise = contraction > 0.5 and best.residual < 2 * best.residual_error
    if no_room or in_the_noise:
        return max(state.log_tol / 10, tol / _MOST_TIGHTENING, _TIGHTEST_TOL)
    return state.log_tol


def _is_short(state: MeanState, frame: Frame) -> bool:
    length = np.linalg.norm(frame.from_logs(state.step))
    return bool(length <= _SHORT_STEP * math.sqrt(state.best.variance))


def _least_residual(state: MeanState) -> float:
    """Before the latest pass."""
    return min(row["residual"] for row in state.history[:-1] or state.history)


def _require_hope(state: MeanState, max_iter: int) -> None:
    best = state.best
    standing = (
        f"its residual is {best.residual:.2g} ± {best.residual_error:.1g}, and tol is {state.tol:g}"
    )
    if state.n_jumps >= _MOST_JUMPS:
        raise SolverError(
            f"The Karcher mean lies where some rows switch between rival geodesics: {standing}. "
            "Use search='thorough', lower rho (or gamma), or raise tol."
        )
    if state.n_iter >= max_iter:
        raise SolverError(
            f"The Karcher mean did not converge in max_iter={max_iter} passes: {standing}. "
            "Raise max_iter or tol, or lower rho (or gamma)."
        )


def _history_row(reading: Reading, step: float, accepted: bool) -> dict[str, float]:
    return {
        "residual": reading.residual,
        "variance": reading.variance,
        "step": step,
        "worst_error": reading.worst_error,
        "n_solves": reading.n_solves,
        "accepted": accepted,
    }
