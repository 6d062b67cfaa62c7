"""Sums of a score table over rearranged rows, for the tests of independence."""

import numpy as np

from riemdask.kernels.compiler import kernel


@kernel
def permuted_sums(
    scores: np.ndarray, x: np.ndarray, y: np.ndarray, count: int, state: np.uint64
) -> np.ndarray:
    """Σ scores[x, y] after each of `count` shuffles of y; `state` seeds them."""
    y, sums = y.copy(), np.zeros(count)
    for shuffle in range(count):
        for i in range(len(y) - 1, -1, -1):
            # Knuth's MMIX generator, of which only the high bits are used.
            state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
            k = ((state >> np.uint64(32)) * np.uint64(i + 1)) >> np.uint64(32)
            y[i], y[k] = y[k], y[i]
            sums[shuffle] += scores[x[i], y[i]]
    return sums


@kernel
def shifted_sums(
    scores: np.ndarray, x: np.ndarray, y: np.ndarray, shifts: np.ndarray
) -> np.ndarray:
    """Σ scores[x, y] after rotating y by each of `shifts`, which keeps both series whole."""
    sums = np.empty(len(shifts))
    for at in range(len(shifts)):
        total = 0.0
        for i in range(len(x)):
            total += scores[x[i], y[i - shifts[at]]]
        sums[at] = total
    return sums
