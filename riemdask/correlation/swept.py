"""The curve or surface that a PGA's principal geodesics sweep out, as a spline."""

import numpy as np
from sklearn.utils.validation import check_is_fitted

from riemdask.correlation.basis import design, mesh
from riemdask.correlation.shapes import Spline
from riemdask.errors import InputError
from riemdask.statistics import PGA

_DEVIATIONS = 6
# Points shot along each axis, and the splines laid through them.
_RESOLUTION = {1: (385, 193), 2: (65, 51)}
# No more than one chunk at a time, which is computed on the spot, not on the user's cluster.
_BATCH = 512


def swept_spline(pga: PGA) -> Spline:
    """Exp of the span of the components, out to six standard deviations, in the data's units."""
    check_is_fitted(pga)
    deviations = np.sqrt(np.asarray(pga.explained_variance_))
    k = len(deviations)
    if k > 2:
        raise InputError(f"A PGA serves as a manifold with 1 or 2 components, not {k}.")
    count, size = _RESOLUTION[k]
    ticks = np.linspace(0, 1, count)
    scores = (2 * mesh(ticks, k) - 1) * _DEVIATIONS * deviations
    batches = np.split(scores, range(_BATCH, len(scores), _BATCH))
    points = np.concatenate([np.asarray(pga.inverse_transform(batch)) for batch in batches])
    centre = points[len(points) // 2].ravel()
    control = points.reshape(*[count] * k, -1) - centre
    inverse = np.linalg.pinv(design(ticks, size))
    for axis in range(k):
        control = np.moveaxis(np.tensordot(inverse, control, (1, axis)), 0, axis)
    return Spline(centre, np.ones(len(centre)), control)
