"""Where to look for a shorter geodesic: broken lines through a waypoint."""

import numpy as np

from riemdask.kernels.compiler import helper
from riemdask.kernels.geodesics.algebra import new_lanes, separation
from riemdask.kernels.geodesics.field import Field, Frame, blend, expand
from riemdask.kernels.geodesics.lanes import store

CHORD, DETOURS, THOROUGH = range(3)

_CENTERS_TRIED = (0, 4, 64)
_BENDS_TRIED = (0, 2, 12)
# A center is of interest if its own tensor makes the way through it about as short as the best.
_PROMISING = 1.1
# A curve this much longer than its chord is at either end has climbed something.
_HILL = 1.1


@helper
def line_through(corners: np.ndarray) -> np.ndarray:
    """The velocity of the broken line through the rows of `corners`."""
    velocity = new_lanes(len(corners) - 1, corners.shape[1])
    for e in range(len(velocity)):
        for d in range(corners.shape[1]):
            store(velocity, (e, d), corners[e + 1, d] - corners[e, d])
    return velocity


@helper
def waypoints(
    field: Field, frame: Frame, point: np.ndarray, length: float, search: int
) -> np.ndarray:
    """Waypoints worth a try, (n, D), given the best length so far: centers, then side steps."""
    size = len(point)
    found, count = np.empty((_CENTERS_TRIED[search] + _BENDS_TRIED[search], size)), 0
    if search == CHORD or size == 1:
        return found[:0]
    logits, _, reach = expand(field, point)
    for _ in range(min(_CENTERS_TRIED[search], len(reach))):
        best = 0
        for r in range(len(reach)):
            if frame.reach[r] + reach[r] < frame.reach[best] + reach[best]:
                best = r
        if search == DETOURS and frame.reach[best] + reach[best] > _PROMISING * length:
            break
        if frame.reach[best] > 0 and reach[best] > 0:
            for d in range(size):
                found[count, d] = field.centers[best, d]
            count += 1
        reach[best] = np.inf

    if search == DETOURS:
        if length <= _HILL * separation(frame.matrix, point, frame.base):
            return found[:count]
        at_end = np.empty(frame.matrix.shape)
        blend(at_end, field, point, logits)
        if length <= _HILL * separation(at_end, point, frame.base):
            return found[:count]
    for bend in range(_BENDS_TRIED[search]):
        _side_step(found[count + bend], frame, point, bend)
    return found[: count + _BENDS_TRIED[search]]


@helper
def _side_step(out: np.ndarray, frame: Frame, point: np.ndarray, number: int) -> None:
    """A point beside the chord's middle. Numbers 2k and 2k + 1 lie opposite each other."""
    size, pair = len(point), number // 2
    units = np.empty(size)
    chord = overlap = square = 0.0
    for d in range(size):
        units[d] = np.sqrt(frame.matrix[min(d, len(frame.matrix) - 1), d])
        out[d] = np.sin((d + 1.0) * (d + 1.7 + 2.3 * pair))  # fixed, but in line with no symmetry
        chord += (units[d] * (point[d] - frame.base[d])) ** 2
        overlap += units[d] * (point[d] - frame.base[d]) * out[d]
    for d in range(size):
        out[d] -= overlap / chord * units[d] * (point[d] - frame.base[d])
        square += out[d] ** 2
    height = (0.3 + 0.2 * pair) * np.sqrt(chord / square) * (1 - 2 * (number % 2))
    for d in range(size):
        out[d] = 0.5 * (frame.base[d] + point[d]) + height * out[d] / units[d]
