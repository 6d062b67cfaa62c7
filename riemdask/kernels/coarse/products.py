"""Products and inverses of arrays whose last axis is the lanes, in the arrays' own precision."""

from typing import Any

import numpy as np

from riemdask.kernels.compiler import leaf
from riemdask.kernels.lanes import WIDTH, load, spread, store, total


@leaf
def zero_like(array: np.ndarray) -> Any:
    return spread(0.0, array)


@leaf
def apply(out: np.ndarray, matrices: np.ndarray, vector: np.ndarray) -> None:
    """out = matrices @ vector, with a matrix (D, D) for each lane."""
    for i in range(len(out)):
        value = zero_like(out)
        for j in range(len(out)):
            value += load(matrices, (i, j)) * load(vector, j)
        store(out, i, value)


@leaf
def across(out: np.ndarray, mixing: np.ndarray, values: np.ndarray) -> None:
    """out = values @ mixing, which mixes the lanes."""
    for d in range(len(out)):
        value = zero_like(out)
        for j in range(WIDTH):
            value += values[d, j] * load(mixing, j)
        store(out, d, value)


@leaf
def inner(weights: Any, a: np.ndarray, b: np.ndarray) -> float:
    """Σ weights · a · b, over rows and lanes."""
    value = zero_like(a)
    for d in range(len(a)):
        value += load(a, d) * load(b, d)
    return total(weights * value)


@leaf
def combine(out: np.ndarray, s: float, a: np.ndarray, t: float, b: np.ndarray) -> None:
    """out = s a + t b."""
    for d in range(len(out)):
        store(out, d, s * load(a, d) + t * load(b, d))


@leaf
def invert(matrices: np.ndarray) -> None:
    """Invert each lane's positive definite matrix in place, by sweeping its lower triangle."""
    size = len(matrices)
    for k in range(size):
        pivot = 1.0 / load(matrices, (k, k))
        for i in range(k + 1, size):
            store(matrices, (k, i), load(matrices, (i, k)))
        for i in range(size):
            if i != k:
                factor = load(matrices, (k, i)) * pivot
                for j in range(i + 1):
                    store(
                        matrices, (i, j), load(matrices, (i, j)) - factor * load(matrices, (k, j))
                    )
        for i in range(size):
            store(matrices, (max(i, k), min(i, k)), load(matrices, (k, i)) * pivot)
        store(matrices, (k, k), -1.0 * pivot)
    for i in range(size):
        for j in range(i + 1):
            value = -1.0 * load(matrices, (i, j))
            store(matrices, (i, j), value)
            store(matrices, (j, i), value)
