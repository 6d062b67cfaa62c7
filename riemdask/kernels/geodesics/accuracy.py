"""How far a solved curve may be from the true geodesic: by its mesh, and by unfinished descent.

The constants here set the safety of the estimate; benchmarks/sweep.py tests it.
"""

import numpy as np

from riemdask.kernels.compiler import leaf
from riemdask.kernels.geodesics.field import norm, separation
from riemdask.kernels.geodesics.work import Progress, Work

# A mesh's relative error is taken to be at least this share of its roughness.
ERROR_PER_ROUGHNESS = 0.01
# What is assumed of `Progress.sensitivity` until descent has measured more.
LEAST_SENSITIVITY = 0.2

_SAFETY = 3.0
# One refinement is never credited with dividing the error by more than this.
_LARGEST_GAIN = 100.0
_EVALUATIONS_PER_DOUBT = 15
_MOST_DOUBT = 30.0
# With the preconditioner in `covariant`, it is nearly always stiff directions that slow descent.
_MOST_DOUBT_IF_COVARIANT = 10.0
# If no step's slope was misjudged by more than this, the preconditioner alone is as good as L-BFGS.
_WELL_JUDGED = 0.25


@leaf
def needs_memory(progress: Progress) -> bool:
    """Whether L-BFGS's stored steps are worth keeping."""
    return progress.misjudged > _WELL_JUDGED


@leaf
def doubt_of_descent(work: Work, least: float) -> float:
    """The factor by which descent may underestimate what it has left undone."""
    misjudged = work.progress.misjudged
    # Slow descent hints at soft directions that L-BFGS has yet to find.
    most = _MOST_DOUBT_IF_COVARIANT if len(work.at_nodes) > 0 else _MOST_DOUBT
    doubt = min(most, max(least, work.curve.evaluations / _EVALUATIONS_PER_DOUBT))
    if misjudged <= _WELL_JUDGED:
        # The steps to come shrink like a geometric series.
        doubt /= 1 - misjudged
    return doubt


@leaf
def estimate_error(work: Work, for_log: bool, roughness: float, doubt: float) -> float:
    """The relative error of the Log or the length: the largest of three signs, plus descent's.

    The first is the change on refining. The gap between |Log| and the length is a lower bound.
    The third sign is the roughness itself.
    """
    curve = work.curve
    progress = work.progress
    frame = work.frame
    stride = progress.stride + progress.anchor_error
    if for_log:
        gap = abs(norm(frame, frame.inverse, curve.momentum) / curve.length - 1)
        of_descent = doubt * stride * progress.sensitivity
    else:
        gap = 0.0
        of_descent = (doubt * stride) ** 2
    by_change = error_by_change(work, for_log, roughness)
    of_mesh = max(max(by_change, _SAFETY * gap), ERROR_PER_ROUGHNESS * roughness)
    return max(of_mesh, 0.5 * of_mesh + of_descent)


@leaf
def error_by_change(work: Work, for_log: bool, roughness: float) -> float:
    """The change on refining is the coarser mesh's error.

    Errors fall at least like roughness, and only the square root of that fall is credited.
    """
    curve = work.curve
    progress = work.progress
    if for_log:
        frame = work.frame
        change = separation(frame, frame.inverse, curve.momentum, progress.coarse_momentum)
    else:
        change = abs(curve.length - progress.coarse_length)
    fall = progress.coarse_roughness / roughness
    gain = min(_LARGEST_GAIN, np.sqrt(fall)) if fall > 1 else 1.0
    return _SAFETY * (change / (curve.length * gain))
