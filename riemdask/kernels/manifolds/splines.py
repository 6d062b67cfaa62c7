"""Uniform cubic B-splines on [0, 1]: curves, and tensor-product surfaces.

`control` is (K₁, K₂, D); a curve has K₂ = 1 and ignores the second coordinate.
"""

import math

import numpy as np

from riemdask.kernels.compiler import helper, kernel

# Rows of a jet: the point, its two first derivatives, and its three second ones.
POINT, DU, DV, DUU, DUV, DVV = range(6)


@helper
def _basis(t: float, size: int, closed: bool, out: np.ndarray) -> int:
    """Fill out[order, 4] with the functions alive at `t`; return the index of the first."""
    if size == 1:
        out[:, :] = 0.0
        out[0, 0] = 1.0
        return 0
    spans = size if closed else size - 3
    position = (t - math.floor(t) if closed else t) * spans
    first = min(max(int(position), 0), spans - 1)
    s = position - first
    r = 1.0 - s
    out[0, 0], out[0, 3] = r * r * r / 6, s * s * s / 6
    out[0, 1], out[0, 2] = 2 / 3 - s * s * (1 - s / 2), 2 / 3 - r * r * (1 - r / 2)
    out[1, 0], out[1, 3] = -spans * r * r / 2, spans * s * s / 2
    out[1, 1], out[1, 2] = spans * s * (1.5 * s - 2), -spans * r * (1.5 * r - 2)
    out[2, 0], out[2, 3] = spans * spans * r, spans * spans * s
    out[2, 1], out[2, 2] = spans * spans * (3 * s - 2), spans * spans * (3 * r - 2)
    return first


@helper
def fill_jet(
    control: np.ndarray, closed: bool, u: float, v: float, work: np.ndarray, jet: np.ndarray
) -> None:
    """Fill jet (6, D) at (u, v); `work` is (2, 3, 4)."""
    size_u, size_v, width = control.shape
    along, across = work[0], work[1]
    first_u = _basis(u, size_u, closed, along)
    first_v = _basis(v, size_v, closed, across)
    jet[:, :] = 0.0
    for a in range(4):
        at = first_u + a - (size_u if first_u + a >= size_u else 0)
        for b in range(min(4, size_v)):
            for j in range(width):
                c = control[at, first_v + b, j]
                jet[POINT, j] += along[0, a] * across[0, b] * c
                jet[DU, j] += along[1, a] * across[0, b] * c
                jet[DV, j] += along[0, a] * across[1, b] * c
                jet[DUU, j] += along[2, a] * across[0, b] * c
                jet[DUV, j] += along[1, a] * across[1, b] * c
                jet[DVV, j] += along[0, a] * across[2, b] * c


@kernel
def evaluate(control: np.ndarray, closed: bool, coordinates: np.ndarray) -> np.ndarray:
    """Points and first derivatives, (n, 1 + k, D), at `coordinates` (n, k)."""
    n, k = coordinates.shape
    width = control.shape[2]
    out = np.empty((n, 1 + k, width))
    work, jet = np.empty((2, 3, 4)), np.empty((6, width))
    for row in range(n):
        fill_jet(control, closed, coordinates[row, 0], coordinates[row, k - 1], work, jet)
        for order in range(1 + k):
            for j in range(width):
                out[row, order, j] = jet[order, j]
    return out
