"""Products and inverses of arrays whose last axis is the lanes, in the arrays' own precision."""

import math

import numpy as np

from riemdask.kernels.compiler import leaf
from riemdask.kernels.lanes import WIDTH, Lanes, load, spread, store, total
from riemdask.kernels.views import View

_CACHE_LINE = 64  # bytes


def aligned_zeros(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """On cache lines of their own: lanes then never straddle two, and threads share none."""
    length = math.prod(shape) * dtype.itemsize
    memory = np.zeros(length + 2 * _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    return memory[start : start + length].view(dtype).reshape(shape)


@leaf
def zero_like(array: View) -> Lanes:
    return spread(0.0, array)


@leaf
def apply(out: View, matrices: View, vector: View) -> None:
    """out = matrices @ vector, with a matrix for each lane.

    Four rows are summed side by side, since each term of a sum waits for the one before it.
    """
    last = len(out) - 1
    for first in range(0, len(out), 4):
        second = min(first + 1, last)
        third = min(first + 2, last)
        fourth = min(first + 3, last)
        a = b = c = d = zero_like(out)
        for j in range(len(vector)):
            factor = load(vector, j)
            a += load(matrices, (first, j)) * factor
            b += load(matrices, (second, j)) * factor
            c += load(matrices, (third, j)) * factor
            d += load(matrices, (fourth, j)) * factor
        store(out, first, a)
        store(out, second, b)
        store(out, third, c)
        store(out, fourth, d)


@leaf
def apply_transposed(out: View, matrices: View, vector: View) -> None:
    """out = vector @ matrices, likewise."""
    last = len(out) - 1
    for first in range(0, len(out), 4):
        second = min(first + 1, last)
        third = min(first + 2, last)
        fourth = min(first + 3, last)
        a = b = c = d = zero_like(out)
        for i in range(len(vector)):
            factor = load(vector, i)
            a += load(matrices, (i, first)) * factor
            b += load(matrices, (i, second)) * factor
            c += load(matrices, (i, third)) * factor
            d += load(matrices, (i, fourth)) * factor
        store(out, first, a)
        store(out, second, b)
        store(out, third, c)
        store(out, fourth, d)


@leaf
def times(out: View, matrices: View, vector: View) -> None:
    """As `apply`, for symmetric matrices (D, D), where (1, D) stands for a diagonal."""
    if len(matrices) > 1:
        apply(out, matrices, vector)
        return
    for d in range(len(out)):
        store(out, d, load(matrices, (0, d)) * load(vector, d))


@leaf
def across(out: View, mixing: View, values: View) -> None:
    """out = values @ mixing, which mixes the lanes."""
    for d in range(len(out)):
        value = zero_like(out)
        for j in range(WIDTH):
            value += values[d, j] * load(mixing, j)
        store(out, d, value)


@leaf
def inner(weights: Lanes, a: View, b: View) -> float:
    """Σ weights · a · b, over rows and lanes."""
    value = zero_like(a)
    for d in range(len(a)):
        value += load(a, d) * load(b, d)
    return total(weights * value)


@leaf
def combine(out: View, s: float, a: View, t: float, b: View) -> None:
    """out = s a + t b."""
    for d in range(len(out)):
        store(out, d, s * load(a, d) + t * load(b, d))


@leaf
def invert(matrices: View) -> None:
    """Invert each lane's positive definite matrix in place, by sweeping its lower triangle."""
    size = len(matrices)
    if size == 1:  # a diagonal
        for d in range(matrices.shape[1]):
            store(matrices, (0, d), 1.0 / load(matrices, (0, d)))
        return
    for k in range(size):
        pivot = 1.0 / load(matrices, (k, k))
        for i in range(k + 1, size):  # complete row k from the lower triangle
            store(matrices, (k, i), load(matrices, (i, k)))
        for i in range(size):
            if i != k:
                factor = load(matrices, (k, i)) * pivot
                for j in range(i + 1):
                    swept = load(matrices, (i, j)) - factor * load(matrices, (k, j))
                    store(matrices, (i, j), swept)
        for i in range(size):
            store(matrices, (max(i, k), min(i, k)), load(matrices, (k, i)) * pivot)
        store(matrices, (k, k), -1.0 * pivot)
    # The sweeps leave the inverse's negative.
    for i in range(size):
        for j in range(i + 1):
            value = -1.0 * load(matrices, (i, j))
            store(matrices, (i, j), value)
            store(matrices, (j, i), value)
