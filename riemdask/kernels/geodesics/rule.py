"""The Gauss-Legendre rule of one element, on [0, 1].

Each matrix acts from the right on a row of values at the nodes.
"""

import numpy as np
from numpy.polynomial import legendre

from riemdask.kernels.geodesics.lanes import WIDTH

_ROOTS, _WEIGHTS = legendre.leggauss(WIDTH)
NODES = (_ROOTS + 1) / 2
WEIGHTS = _WEIGHTS[None] / 2  # (1, WIDTH), to be loaded as lanes
_TO_SERIES = np.linalg.inv(legendre.legvander(_ROOTS, WIDTH - 1))


def values_at(times: np.ndarray) -> np.ndarray:
    """The interpolant at `times`: (WIDTH, len(times))."""
    return np.ascontiguousarray(legendre.legval(2 * times - 1, _TO_SERIES))


def integrals_to(times: np.ndarray) -> np.ndarray:
    """The interpolant's integral from 0 to each of `times`: (WIDTH, len(times))."""
    antiderivative = legendre.legint(_TO_SERIES, lbnd=-1, scl=0.5)
    return np.ascontiguousarray(legendre.legval(2 * times - 1, antiderivative))


INTEGRATE = integrals_to(NODES)
HALVES = np.stack([values_at(NODES / 2), values_at((NODES + 1) / 2)])
ENDS = np.ascontiguousarray(values_at(np.array([0.0, 1.0])).T)
# To the coefficients of the orthonormal Legendre polynomials.
SPECTRUM = np.ascontiguousarray(_TO_SERIES.T / np.sqrt(2 * np.arange(WIDTH) + 1))
