"""Local sensitivities S_ij, from frames F (n, k, D) whose Gram matrix P = FᵀF is the projector.

On a flat, frames stretched by the signal's deviations give its covariance G in place of P.
"""

import numpy as np

# Where the manifold doesn't move along a column, slopes against that column are taken as 0.
_STILL = 1e-12


def sensitivities(frames: np.ndarray, scale: np.ndarray, printed: bool) -> np.ndarray:
    """S (n, D, D) in the columns' units: I − P as printed, and otherwise P_ij / P_jj."""
    gram = np.einsum("nki,nkj->nij", frames, frames)
    if printed:
        local = np.eye(len(scale)) - gram
    else:
        moves = np.einsum("njj->nj", gram)
        moving = moves > _STILL
        local = gram * moving[:, :, None] / np.where(moving, moves, np.inf)[:, None, :]
    return local * np.outer(scale, 1 / scale)


def summed_products(frames: np.ndarray, printed: bool) -> np.ndarray:
    """Σ S_ij S_ji over the rows, (D, D), right off the diagonal; no (n, D, D) array is formed."""
    if not printed:
        moves = (frames**2).sum(axis=1, keepdims=True)
        frames = frames / np.sqrt(np.where(moves > _STILL, moves, np.inf))
    if len(frames) == 1:
        return (frames[0].T @ frames[0]) ** 2
    squares = (frames[:, :, None] * frames[:, None]).reshape(-1, frames.shape[2])
    return squares.T @ squares
