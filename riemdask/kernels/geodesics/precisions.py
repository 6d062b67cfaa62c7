"""One geodesic from one starting curve: first in single precision, as a draft.

Double precision goes on from wherever that stops, and it alone accepts a Log.
"""

import numpy as np

from riemdask.kernels.compiler import leaf
from riemdask.kernels.geodesics.accuracy import LEAST_SENSITIVITY
from riemdask.kernels.geodesics.adaptive import DRAFTED, FINISHED, Goal, adapt
from riemdask.kernels.geodesics.algebra import convert, copy, fill, flat, rows_of
from riemdask.kernels.geodesics.anchors import has_anchors
from riemdask.kernels.geodesics.field import norm
from riemdask.kernels.geodesics.lbfgs import keep_latest, ring
from riemdask.kernels.geodesics.mesh import bend_to
from riemdask.kernels.geodesics.work import Room, Work
from riemdask.kernels.views import View

# Single precision holds the squares of such lengths.
_SHORTEST_SINGLE = 1e-6
_LONGEST_SINGLE = 1e9


@leaf
def solve_from(
    room: Room, goal: Goal, chord: View, rival_length: float, least_doubt: float
) -> None:
    """Turn `room.double.curve` into the geodesic downhill from it, which spans `chord`.

    Gives up once it can't beat the length of the rival, `room.best`. What descent leaves undone
    is taken to be at least `least_doubt` times its estimate.
    """
    double = room.double
    single = room.single
    curve = double.curve
    elements = curve.elements
    curve.evaluations = 0
    copy(double.progress.chord, chord)
    _forget(double)
    span = norm(double.frame, double.frame.matrix, chord)
    has_singles = len(single.tables.tensors) + len(single.tables.network.layers) > 0
    if has_singles and _SHORTEST_SINGLE < span < _LONGEST_SINGLE:
        convert(rows_of(single.velocity), rows_of(double.velocity[:elements]))
        ended = adapt(single, goal, room.best, rival_length, least_doubt)
        if ended == FINISHED:
            return
        if ended == DRAFTED:
            _adopt_draft(double, single, chord)
        else:
            curve.elements = elements
            _forget(double)
    adapt(double, goal, room.best, rival_length, least_doubt)


@leaf
def _adopt_draft(double: Work, single: Work, chord: View) -> None:
    """Take over the draft's curve, steps and inverses. Rounding has moved the curve's end."""
    elements = double.curve.elements
    progress = double.progress
    convert(rows_of(double.velocity), rows_of(single.velocity[:elements]))
    bend_to(double, chord)
    old = ring(single, progress.side, elements)
    new = ring(double, progress.side, elements)
    first = keep_latest(double, len(old), len(new) - 1)
    for k in range(progress.stored):
        convert(rows_of(new[k]), rows_of(old[(first + k) % len(old)]))
    progress.adopted = progress.inverted and has_anchors(double)
    if progress.adopted:
        for e in range(elements):
            copy(flat(double.inverses[e]), flat(single.inverses[e]))


@leaf
def _forget(work: Work) -> None:
    progress = work.progress
    progress.sharpness = 1.0
    progress.sensitivity = LEAST_SENSITIVITY
    progress.stored = 0
    progress.adopted = False
    fill(work.anchors.is_blended, 0)
    progress.coarse_roughness = np.nan
    progress.contraction = 1.0
    progress.misjudged = 0.0
