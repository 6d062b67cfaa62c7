"""One geodesic in one precision: descend, refine and sharpen until the Log is certain."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from riemdask.errors import Status
from riemdask.kernels.compiler import leaf
from riemdask.kernels.geodesics.accuracy import (
    ERROR_PER_ROUGHNESS,
    LEAST_SENSITIVITY,
    doubt_of_descent,
    error_by_change,
    estimate_error,
    needs_memory,
)
from riemdask.kernels.geodesics.algebra import copy
from riemdask.kernels.geodesics.budget import has_fallen_behind, is_down_to_rounding, is_over_budget
from riemdask.kernels.geodesics.field import NETWORK, is_blend, separation
from riemdask.kernels.geodesics.lbfgs import (
    REACHED,
    STUCK,
    carry_over,
    descend,
    take_next_step,
)
from riemdask.kernels.geodesics.mesh import (
    ROUGHEST_TRUSTED,
    add_series_tails,
    bend_to,
    elements_after_halving,
    halve,
    retime,
    roughest,
    roughness,
    unresolved,
)
from riemdask.kernels.geodesics.nodes import evaluate
from riemdask.kernels.geodesics.preconditioner import choose_preconditioner
from riemdask.kernels.geodesics.work import Geodesic, Work, has_coarse_solution, is_single
from riemdask.kernels.structs import Struct

CONVERGED = int(Status.CONVERGED)
TOO_SHARP = int(Status.TOO_SHARP)
STALLED = int(Status.STALLED)
OUT_OF_DOMAIN = int(Status.OUT_OF_DOMAIN)

_MOST_ROUNDS = 400
# Without logits to soften, a sharp feature is crossed in many short rounds.
_MOST_ROUNDS_UNSOFTENED = 1200

# Logits start no steeper than this along the curve, and are sharpened by steps.
_STEEPEST_START = 200.0
_SHARPENING = 3.0
_SOFTENED_TARGET = 0.003
# Once steps are this short, new timing would only slide the mesh along the curve.
_SETTLED_STRIDE = 1e-3
# After a mesh that should have passed and didn't, descent's target shrinks by this factor.
_MORE_CAUTION = 0.3
# Curves whose Logs differ by less than this share of their length lead to the same geodesic.
_SAME_GEODESIC = 0.02
_SAME_LENGTH = 0.999

# Which elements are halved: those that `unresolved` marks with 1, or those that reach a share of
# the roughest one's roughness, on a mesh that can't be trusted yet or on one that can.
_MARKED = 0.5
_SHARE_WHILE_ROUGH = 0.1
_SHARE_ONCE_SMOOTH = 0.01

# How a loop ends: with its last word, with a curve that is likely to pass, or with any other.
FINISHED, DRAFTED, ABANDONED = range(3)
# Single precision resolves no finer tolerance.
_SINGLE_TOL = 1e-6
# Once a blend's draft is this smooth, what changes from mesh to mesh is mostly rounding.
_SMOOTH_BLEND = 1e-7
# If a blend's draft is so many times as rough as `tol`, the next mesh won't be the last either.
# Descent then stops at about the stride with which it will start there.
_HOPELESS = 200.0
_STRIDE_PER_ROUGHNESS = 2.0
_LOOSEST_TARGET = 0.01


@dataclass(eq=False)
class Goal(Struct):
    tol: float
    most_roughness: float
    for_log: bool  # or else only the length must meet `tol`
    draft: bool  # whether one mesh in single precision will do, unchecked


class _MeshResult(NamedTuple):
    """What descent on one mesh aimed at, and what it left."""

    tol: float  # the goal's, or as near as this precision comes
    final: bool  # whether the mesh was expected to pass, and so was solved to `tol`
    target: float
    doubt: float
    reached: bool  # the target
    length: float
    roughness: float  # of all elements together
    roughest: float  # of any one


@leaf
def adapt(work: Work, goal: Goal, rival: Geodesic, rival_length: float, least_doubt: float) -> int:
    """Each round descends on the mesh, if that resolves the metric, and then halves elements.

    A Log is accepted only once it is solved on two meshes, one a refinement of the other.
    """
    curve = work.curve
    progress = work.progress
    _begin(work)
    stale = True  # whether the curve or the logits have changed since the nodes were evaluated
    for round_number in range(_MOST_ROUNDS if is_blend(work.field) else _MOST_ROUNDS_UNSOFTENED):
        if not _bring_up_to_date(work, stale):
            curve.status = OUT_OF_DOMAIN
            break
        steepest = unresolved(work)
        if round_number == 0 and steepest > _STEEPEST_START and is_blend(work.field):
            if is_single(work):
                break
            progress.sharpness = _STEEPEST_START / steepest
            stale = True
            continue

        threshold = _MARKED
        settled = False
        if steepest == 0:
            result = _descend_on_mesh(work, goal, least_doubt)
            settled = result.reached and progress.stride < _SETTLED_STRIDE
            if progress.sharpness == 1 and result.roughest < ROUGHEST_TRUSTED:
                if _cannot_win(work, result, rival, rival_length):
                    curve.length = np.inf
                    return FINISHED
                curve.length = result.length
            if not result.reached or result.roughest >= ROUGHEST_TRUSTED:
                threshold = _threshold_while_rough(result, progress.stride)
            elif progress.sharpness != 1:
                _sharpen(work)
                stale = True
                continue
            elif is_single(work) and _is_ready(work, goal, result):
                return _end_draft(work, goal, result.tol)
            elif _passes(work, goal, result):
                curve.status = CONVERGED
                return FINISHED
            else:
                _keep_as_coarse(work, result)
                threshold = _SHARE_ONCE_SMOOTH * result.roughest

        if has_fallen_behind(work, rival_length):
            curve.length = np.inf
            break
        if is_over_budget(work):
            break
        finer = elements_after_halving(work, threshold)
        if finer > len(work.velocity):
            curve.status = TOO_SHARP
            break
        stale = finer > curve.elements
        if stale:
            _refine(work, finer, threshold, settled)
    return ABANDONED


@leaf
def _begin(work: Work) -> None:
    """Until a round knows better, the solve has stalled without a length."""
    work.curve.status = STALLED
    work.curve.length = np.inf
    work.curve.error = np.inf
    work.progress.stride = np.inf
    work.progress.caution = 1.0
    work.progress.setbacks = 0


@leaf
def _bring_up_to_date(work: Work, stale: bool) -> bool:
    """The nodes, and the timing while the curve still moves. False if it has left the domain."""
    curve = work.curve
    if stale:
        evaluate(work)
        curve.evaluations += 1
    is_moving = stale or work.progress.stride > _SETTLED_STRIDE
    if is_moving and not retime(curve.durations, work.progress.energy[: curve.elements]):
        return False
    if work.field.kind == NETWORK:  # even its roughness needs the `scale` that this leaves
        choose_preconditioner(work)
    return True


@leaf
def _descend_on_mesh(work: Work, goal: Goal, least_doubt: float) -> _MeshResult:
    """On a mesh that will be refined, descent goes only as far as the mesh's own error."""
    progress = work.progress
    for_log = goal.for_log != 0
    sharp = progress.sharpness == 1
    unchecked = is_single(work) and goal.draft != 0
    tol = max(goal.tol, _SINGLE_TOL) if is_single(work) else goal.tol
    doubt = doubt_of_descent(work, least_doubt)
    if work.field.kind != NETWORK:
        choose_preconditioner(work)
    overall = add_series_tails(work) if is_blend(work.field) else roughness(work)
    final = _is_fine(overall, tol) and (has_coarse_solution(work) or unchecked)

    # The length is at its minimum, so a curve that is off by ε is only about ε² too long.
    curve_tol = tol if for_log else np.sqrt(tol)
    target = 0.5 * curve_tol * progress.caution / doubt
    if not sharp:
        target = _SOFTENED_TARGET
    elif not final:
        target = max(target, ERROR_PER_ROUGHNESS * min(overall, ROUGHEST_TRUSTED))
        if is_single(work) and is_blend(work.field) and overall > _HOPELESS * tol:
            target = max(target, min(_STRIDE_PER_ROUGHNESS * overall, _LOOSEST_TARGET))

    spent = work.curve.evaluations
    last_stride = progress.stride
    # Double precision will take a checked draft's next step, and so that one needn't be tried.
    ahead = is_single(work) and not unchecked
    outcome, length = descend(work, target, for_log and sharp, ahead)
    if work.curve.evaluations > spent:
        overall = roughness(work)
    if outcome == STUCK:
        progress.stored = 0
        progress.setbacks += 1
    elif outcome != REACHED and is_down_to_rounding(work, last_stride):
        progress.setbacks += 1
    reached = outcome == REACHED
    return _MeshResult(tol, final, target, doubt, reached, length, overall, roughest(work))


@leaf
def _is_fine(overall_roughness: float, tol: float) -> bool:
    return ERROR_PER_ROUGHNESS * overall_roughness < tol


@leaf
def _is_ready(work: Work, goal: Goal, result: _MeshResult) -> bool:
    """Whether a draft is done. It goes on until its mesh would pass, while its digits last."""
    if not (result.final and _is_fine(result.roughness, result.tol)):
        return False
    if goal.draft or result.roughness < (_SMOOTH_BLEND if is_blend(work.field) else _SINGLE_TOL):
        return True
    return error_by_change(work, goal.for_log != 0, result.roughness) < result.tol


@leaf
def _cannot_win(work: Work, result: _MeshResult, rival: Geodesic, rival_length: float) -> bool:
    """Whether the curve is surely longer than the rival, or is turning into the same geodesic."""
    if not rival_length < np.inf:
        return False
    frame = work.frame
    gap = separation(frame, frame.inverse, work.curve.momentum, rival.momentum)
    least_length = result.length * (1 - result.roughness - result.target)
    is_longer = result.reached and least_length > rival_length
    is_same = gap < _SAME_GEODESIC * result.length
    if len(work.at_nodes) > 0:  # two ways through one narrow pass begin alike, and may part later
        is_same = is_same and result.reached and result.length > _SAME_LENGTH * rival_length
    return is_longer or is_same


@leaf
def _threshold_while_rough(result: _MeshResult, stride: float) -> float:
    # A descent that drags on may be chasing the mesh's own error.
    lowest = ROUGHEST_TRUSTED if result.reached else min(ROUGHEST_TRUSTED, stride)
    return max(lowest, _SHARE_WHILE_ROUGH * min(result.roughest, 1.0))


@leaf
def _sharpen(work: Work) -> None:
    """One step towards the true logits. What descent learnt of the softer ones no longer holds."""
    progress = work.progress
    progress.sharpness = min(1.0, _SHARPENING * progress.sharpness)
    progress.sensitivity = LEAST_SENSITIVITY
    progress.stored = 0


@leaf
def _end_draft(work: Work, goal: Goal, tol: float) -> int:
    """Accept the draft if that is all that the goal asks, or ready it for double precision."""
    if goal.draft:
        work.curve.status = CONVERGED
        work.curve.error = tol
        return FINISHED
    take_next_step(work)
    if not needs_memory(work.progress):
        work.progress.stored = 0
    return DRAFTED


@leaf
def _passes(work: Work, goal: Goal, result: _MeshResult) -> bool:
    """Estimate the error against the last mesh. A final mesh that misses `tol` is a setback."""
    if is_single(work) or not has_coarse_solution(work):
        return False
    error = estimate_error(work, goal.for_log != 0, result.roughness, result.doubt)
    work.curve.error = error
    if result.final and error > result.tol:
        work.progress.caution *= _MORE_CAUTION
        work.progress.setbacks += 1
    return error <= result.tol and result.roughness <= goal.most_roughness


@leaf
def _keep_as_coarse(work: Work, result: _MeshResult) -> None:
    """The solution that the next mesh's will be compared with."""
    progress = work.progress
    copy(progress.coarse_momentum, work.curve.momentum)
    progress.coarse_roughness = result.roughness
    progress.coarse_length = result.length


@leaf
def _refine(work: Work, finer: int, threshold: float, settled: bool) -> None:
    """Halve the elements whose roughness reaches `threshold`, which makes `finer` of them."""
    progress = work.progress
    velocity = work.velocity
    if settled:
        take_next_step(work)
    # Long steps move the end by their rounding, which a nearly singular M at the base magnifies.
    if not is_blend(work.field):
        bend_to(work, progress.chord)
    # Steps on a mesh that couldn't be trusted say little about the finer one.
    if not (threshold < ROUGHEST_TRUSTED and needs_memory(progress)):
        progress.stored = 0
    carry_over(work, finer, threshold)
    halve(velocity[:finer], velocity[: work.curve.elements], progress.rough, threshold, 0.5)
    work.curve.elements = finer
