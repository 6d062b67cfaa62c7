"""The steps toward the mean: which to propose, whether to take it, and when to stop."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from riemdask.errors import SolverError
from riemdask.geometry import Metric
from riemdask.geometry.solver import exp_rows
from riemdask.statistics.passes import FINEST_DRAFT, NormalFrame
from riemdask.statistics.state import MeanState, Reading

LOOSEST_TOL = 1e-3
# A rehearsal measures the error of the pass before it, which may therefore be looser.
REHEARSED_TOL = 1e-2
WARM_TOL = 1e-5
_TIGHTEST_TOL = 1e-12
# Logs are solved at most this many times more tightly than `tol`.
_MOST_TIGHTENING = 100
# Secants kept for L-BFGS.
_MEMORY = 8
# The ratio of one pass's residual to the last, until one has been measured.
USUAL_CONTRACTION = 0.05
# Relative to the root-mean-square distance. Over a shorter step the variance is a parabola.
_SHORT_STEP = 1e-3
_MOST_JUMPS = 4
_MOST_RETREATS = 4
# The variance's curvature is 1 in flat space. A secant far outside this range measured a jump.
_CURVATURES = (1e-3, 1e3)
# The mean of many drafts errs by about this share of their tolerance.
_DRAFT_BIAS = 0.03
# A checked pass is worth trying if its residual is expected to be within this share of `tol`.
_LIKELY_TO_PASS = 0.9


def first_state(reading: Reading, tol: float, log_tol: float, n_samples: int) -> MeanState:
    """The state after the first pass, which was solved to `log_tol`."""
    history = (_history_row(reading, step=0.0, accepted=True),)
    state = MeanState(tol, n_samples, (reading,), reading.mean_log, log_tol, history)
    return replace(state, log_tol=_next_log_tol(state), converged=_meets(reading, tol))


def retreat(state: MeanState, metric: Metric) -> MeanState | None:
    """With a shorter step, after a solve failed at its end; None where that can't help."""
    if _is_short(state, NormalFrame.at(metric, state.mean)) or state.n_retreats == _MOST_RETREATS:
        return None
    return replace(state, step=state.step / 4, n_retreats=state.n_retreats + 1, rehearse=False)


def end_of_step(state: MeanState, metric: Metric) -> np.ndarray:
    try:
        return exp_rows(metric, state.step[None], state.mean)[0]
    except SolverError as error:
        # No row of the data is at fault.
        raise SolverError(str(error.naming("a step toward the mean"))) from None


def _meets(reading: Reading, tol: float) -> bool:
    """Whether the true residual is within `tol`, however the solves erred."""
    return reading.worst_error <= tol and reading.residual + reading.residual_error <= tol


def judge(state: MeanState, trial: Reading, metric: Metric) -> MeanState:
    """Move to the trial point, or shorten the step to it."""
    best = state.best
    frame = NormalFrame.at(metric, state.mean)
    step, before, after = frame.from_logs(np.array([state.step, best.mean_log, trial.mean_log]))
    slope_before = -2 * before @ step
    slope_after = -2 * after @ step
    rise = trial.variance - best.variance
    rise_error = trial.variance_error + best.variance_error + 1e-13 * best.variance
    # Near the mean the variance changes by less than its error, while its slopes stay sharp.
    by_slopes = abs(rise) <= rise_error or _is_short(state, frame)
    # Means over different rows can't be compared, so the descent starts afresh from the trial.
    other_rows = trial.flagged != best.flagged
    downhill = slope_before + slope_after < 0
    # A slope that is mostly solver error must not veto a better reading.
    slope_is_noise = best.residual <= 2 * best.residual_error
    accepted = bool(
        other_rows
        or rise < -rise_error
        or (by_slopes and (downhill or slope_is_noise or _meets(trial, state.tol)))
    )
    multiple = float(np.linalg.norm(step) / np.linalg.norm(before)) if before.any() else 0.0
    history = (*state.history, _history_row(trial, multiple, accepted))
    # A sample that misled once is not asked again.
    rehearse = state.rehearse and accepted and trial.residual < best.residual / 2
    state = replace(state, history=history, rehearse=rehearse)
    if not accepted:
        # Go to the lowest point of a parabola along the step, within a tenth to a half of it.
        bend = slope_after - slope_before if by_slopes else 2 * (rise - slope_before)
        lowest = -slope_before / bend if bend > 0 else 0.5
        return replace(state, step=state.step * min(max(lowest, 0.1), 0.5))

    # Downhill at both ends and yet higher: some rows have switched to other geodesics.
    jumped = rise > rise_error
    fruitless = jumped and not other_rows and trial.residual > _least_residual(state) / 2
    trail = (trial,) if jumped or other_rows else (*state.trail[-_MEMORY:], trial)
    if other_rows:
        state = _note_flagged(state, trial)
    if fruitless:
        state = replace(state, n_jumps=state.n_jumps + 1)
    state = replace(state, trail=trail)
    if _meets(trial, state.tol):
        return replace(state, converged=True)
    step = quasi_newton_step(trail, NormalFrame.at(metric, trial.point))
    return replace(state, step=step, log_tol=_next_log_tol(state))


def _note_flagged(state: MeanState, trial: Reading) -> MeanState:
    """A row gets one second chance, so the set of flagged rows can't go round in a circle."""
    recovered = {*state.recovered, *(set(state.best.flagged) - set(trial.flagged))}
    left_out = recovered.intersection(trial.flagged)
    return replace(state, recovered=tuple(sorted(recovered)), left_out=tuple(sorted(left_out)))


def _next_log_tol(state: MeanState) -> float:
    """The next pass's tolerance: loose far from the mean, and `tol` or tighter near it."""
    best = state.best
    tol = state.tol
    contraction = contraction_of(state, USUAL_CONTRACTION)
    if state.log_tol > tol:
        # Aim well below the residual that the next pass is likely to find.
        wanted = max(0.3 * contraction * best.residual, tol)
        return min(state.log_tol, _in_decades(wanted, tol))
    # Tighten the solves if their error takes half of `tol`, or hides the progress.
    no_room = best.residual < tol / 2 < best.residual_error
    in_the_noise = contraction > 0.5 and best.residual < 2 * best.residual_error
    if no_room or in_the_noise:
        return max(state.log_tol / 10, tol / _MOST_TIGHTENING, _TIGHTEST_TOL)
    return state.log_tol


def drafting_on(state: MeanState, last_tol: float, usual_contraction: float) -> MeanState:
    """After a pass of drafts at `last_tol`: with another of those next, unless the end is near.

    Drafts cost well under half as much as checked Logs, so a checked pass that fails is a loss.
    """
    contraction = contraction_of(state, usual_contraction)
    expected = contraction * state.best.residual
    if contraction > 0.5 or last_tol <= max(state.tol, FINEST_DRAFT):
        return state
    if expected <= _LIKELY_TO_PASS * state.tol:
        return replace(state, log_tol=state.tol)
    # Their error is to stay below the residual that the step after them would leave.
    wanted = max(contraction * expected / _DRAFT_BIAS, 10 * state.tol)
    log_tol = min(last_tol, _in_decades(wanted, state.tol))
    return replace(state, log_tol=log_tol) if log_tol > FINEST_DRAFT else state


def rehearsal_tol(state: MeanState) -> float:
    """The tolerance at which solves err by less than the sample's own curvature does."""
    wanted = min(max(state.best.residual / 3, 10 * state.tol), REHEARSED_TOL)
    return _in_decades(max(wanted, state.tol), state.tol)


def contraction_of(state: MeanState, usual: float) -> float:
    """The ratio of the last residual to the one before it."""
    previous = state.trail[-2].residual if len(state.trail) > 1 else 0.0
    return min(state.best.residual / previous, 1.0) if previous else usual


def _in_decades(wanted: float, tol: float) -> float:
    """Rounded down, so that rounding in the sums can't change what the solver is asked."""
    return tol * 10.0 ** math.floor(math.log10(wanted / tol) + 1e-9)


def _is_short(state: MeanState, frame: NormalFrame) -> bool:
    length = np.linalg.norm(frame.from_logs(state.step))
    return bool(length <= _SHORT_STEP * math.sqrt(state.best.variance))


def _least_residual(state: MeanState) -> float:
    """The least residual before the latest pass."""
    return min(row["residual"] for row in state.history[:-1] or state.history)


def require_hope(state: MeanState, max_iter: int) -> None:
    """Raise `SolverError` if the iteration should give up."""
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


def quasi_newton_step(trail: Sequence[Reading], frame: NormalFrame) -> np.ndarray:
    """The last mean Log, times L-BFGS's inverse Hessian from the secants along the trail."""
    secants = []
    for older, newer in pairwise(trail):
        moved = frame.from_logs(newer.point - older.point)
        changed = frame.from_logs(older.mean_log - newer.mean_log)
        overlap = moved @ changed
        if overlap > max(_CURVATURES[0] * moved @ moved, changed @ changed / _CURVATURES[1]):
            secants.append((moved, changed, overlap))
    step = frame.from_logs(trail[-1].mean_log)
    # L-BFGS's two-loop recursion.
    shares = []
    for moved, changed, overlap in reversed(secants):
        shares.append(moved @ step / overlap)
        step = step - shares[-1] * changed
    if secants:
        _, changed, overlap = secants[-1]
        step = step * (overlap / (changed @ changed))
    for (moved, changed, overlap), share in zip(secants, reversed(shares), strict=True):
        step = step + (share - changed @ step / overlap) * moved
    # No step is longer than the root-mean-square distance to the rows.
    length = np.linalg.norm(step)
    reach = math.sqrt(trail[-1].variance)
    if length > reach:
        step = step * (reach / length)
    return frame.to_logs(step)
