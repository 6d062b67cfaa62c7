"""The Gauss-Legendre rule of one element, on [0, 1], and small dense algebra on its nodes.

Each matrix of the rule acts from the right on a row of values at the nodes. Everything here works
in either precision.
"""

import numpy as np
from numpy.polynomial import legendre

from riemdask.kernels.compiler import inlined, leaf
from riemdask.kernels.lanes import (
    WIDTH,
    Lanes,
    constant,
    load,
    mixer,
    spread,
    store,
    store_totals,
    total,
    window,
)
from riemdask.kernels.views import View, shaped

_ROOTS, _WEIGHTS = legendre.leggauss(WIDTH)
NODES = (_ROOTS + 1) / 2
WEIGHTS = _WEIGHTS / 2
TO_SERIES = np.linalg.inv(legendre.legvander(_ROOTS, WIDTH - 1))


def values_at(times: np.ndarray) -> np.ndarray:
    """The interpolant at `times`: (WIDTH, len(times))."""
    return np.ascontiguousarray(legendre.legval(2 * times - 1, TO_SERIES))


def integrals_to(times: np.ndarray) -> np.ndarray:
    """The interpolant's integral from 0 to each of `times`: (WIDTH, len(times))."""
    antiderivative = legendre.legint(TO_SERIES, lbnd=-1, scl=0.5)
    return np.ascontiguousarray(legendre.legval(2 * times - 1, antiderivative))


quadrature = constant(WEIGHTS)
# From a row of values: their integrals up to each node, and the values at each half's own nodes.
integrated = mixer(integrals_to(NODES))
first_half = mixer(values_at(NODES / 2))
second_half = mixer(values_at((NODES + 1) / 2))


@inlined
def integral(values: Lanes, like: View) -> float:
    """Over the element, of the values at its nodes."""
    return total(values * quadrature(like))


@leaf
def integrals(out: View, values: View) -> None:
    """The `integral` of each row of (n, WIDTH) values."""
    whole = len(values) - len(values) % WIDTH
    for d in range(0, whole, WIDTH):
        store_totals(out, d, values, quadrature(values))
    for d in range(whole, len(values)):
        out[d] = integral(load(values, d), values)


@inlined
def rows_of(values: View) -> View:
    """An (E, D, WIDTH) array as (E D, WIDTH)."""
    return shaped(values, (values.shape[0] * values.shape[1], WIDTH))


@inlined
def flat(matrix: View) -> View:
    """Its entries, as one vector."""
    return shaped(matrix, (matrix.shape[0] * matrix.shape[1],))


@leaf
def overlap(a: View, b: View) -> Lanes:
    """Σ a · b over the rows of two (n, WIDTH) arrays, lane by lane."""
    s0 = s1 = s2 = s3 = spread(0.0, a)  # running sums that don't wait for each other
    whole = len(a) - len(a) % 4
    for d in range(0, whole, 4):
        s0 += load(a, d) * load(b, d)
        s1 += load(a, d + 1) * load(b, d + 1)
        s2 += load(a, d + 2) * load(b, d + 2)
        s3 += load(a, d + 3) * load(b, d + 3)
    for d in range(whole, len(a)):
        s0 += load(a, d) * load(b, d)
    return (s0 + s1) + (s2 + s3)


@leaf
def combine(out: View, p: float, a: View, q: float, b: View) -> None:
    """out = p a + q b, for (n, WIDTH) arrays."""
    for d in range(len(a)):
        store(out, d, p * load(a, d) + q * load(b, d))


@leaf
def combine_and_overlap(out: View, p: float, a: View, q: float, b: View, other: View) -> Lanes:
    """`combine`, and in the same pass the `overlap` of `out` with `other`."""
    even = odd = spread(0.0, a)
    for d in range(0, len(a) - 1, 2):
        first = p * load(a, d) + q * load(b, d)
        second = p * load(a, d + 1) + q * load(b, d + 1)
        even += first * load(other, d)
        odd += second * load(other, d + 1)
        store(out, d, first)
        store(out, d + 1, second)
    for d in range(len(a) - len(a) % 2, len(a)):
        store(out, d, p * load(a, d) + q * load(b, d))
        even += load(out, d) * load(other, d)
    return even + odd


@leaf
def convert(out: View, values: View) -> None:
    """out = values, for (n, WIDTH) arrays of any precision."""
    for d in range(len(values)):
        store(out, d, load(values, d))


@leaf
def fill(out: View, value: float) -> None:
    for d in range(len(out)):
        out[d] = value


@leaf
def copy(out: View, values: View) -> None:
    for d in range(len(values)):
        out[d] = values[d]


@leaf
def add_multiple(out: View, factor: float, values: View) -> None:
    """out += factor · values, in the precision of `out`."""
    multiple = out.dtype.type(factor)
    for d in range(len(out)):
        out[d] += multiple * values[d]


@leaf
def dot(a: View, b: View) -> float:
    """a · b, summed in lanes."""
    whole = len(a) - len(a) % WIDTH
    # Two running sums take turns, so that neither waits for the other.
    even = odd = spread(0.0, a)
    for d in range(0, whole, WIDTH):
        even += window(a, d) * window(b, d)
        even, odd = odd, even
    result = total(even + odd)
    for d in range(whole, len(a)):
        result += a[d] * b[d]
    return result


@leaf
def apply(out: View, matrix: View, vector: View) -> None:
    """out = matrix @ vector, where a matrix of one row stands for a diagonal."""
    if len(matrix) == 1:
        for d in range(len(vector)):
            out[d] = matrix[0, d] * vector[d]
        return
    for i in range(len(vector)):
        out[i] = dot(matrix[i], vector)


@leaf
def invert(matrix: View) -> None:
    """Invert a positive definite matrix in place, by Gauss-Jordan elimination."""
    size = len(matrix)
    blocks = size // WIDTH
    for k in range(size):
        pivot = matrix[k]
        scale = matrix.dtype.type(1 / matrix[k, k])
        for j in range(size):
            pivot[j] *= scale
        pivot_lanes = shaped(pivot, (blocks, WIDTH))
        for i in range(size):
            if i == k:
                continue
            row = matrix[i]
            factor = row[k]
            lanes = shaped(row, (blocks, WIDTH))
            for block in range(blocks):
                store(lanes, block, load(lanes, block) - factor * load(pivot_lanes, block))
            for j in range(blocks * WIDTH, size):
                row[j] -= factor * pivot[j]
            row[k] = -factor * scale  # last, or the loads of lanes would wait for it
        pivot[k] = scale
