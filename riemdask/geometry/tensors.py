"""Tensors, each a matrix (D, D) or just its diagonal (D,): their checks and products."""

from typing import Any

import numpy as np

from riemdask.chunked.validation import as_floats
from riemdask.errors import InputError

_ASYMMETRY = 1e-6
# Past this condition number, after scaling to a unit diagonal, M⁻¹ has fewer than four digits.
_WORST_CONDITION = 1e12


def frozen(values: Any, name: str) -> np.ndarray:
    """A finite, read-only float64 copy."""
    array = np.array(as_floats(values, name), order="C")
    if not np.isfinite(array).all():
        index = np.argwhere(~np.isfinite(np.atleast_1d(array)))[0].tolist()
        raise InputError(f"{name} contains NaN or infinity, at {index}.")
    array.flags.writeable = False
    return array


def positive_definite(tensor: np.ndarray, name: str) -> np.ndarray:
    """A diagonal (D,) or a matrix (D, D), made exactly symmetric, if it is positive definite."""
    diagonal = tensor if tensor.ndim == 1 else np.diag(tensor)
    if (diagonal <= 0).any():
        at = int(np.argmin(diagonal))
        raise InputError(
            f"{name} is not positive definite: entry {at} of its diagonal is {diagonal[at]:g}."
        )
    if tensor.ndim == 1:
        return tensor
    scaled = tensor / np.outer(np.sqrt(diagonal), np.sqrt(diagonal))
    if np.abs(scaled - scaled.T).max() > _ASYMMETRY:
        raise InputError(f"{name} is not symmetric.")
    spectrum = np.linalg.eigvalsh(scaled)
    if spectrum[0] * _WORST_CONDITION <= spectrum[-1]:
        raise InputError(
            f"{name} is not positive definite: scaled to a unit diagonal, its smallest eigenvalue "
            f"is {spectrum[0]:.3g}. Add a multiple of the identity."
        )
    return (tensor + tensor.T) / 2


def times(rows: np.ndarray, tensor: np.ndarray) -> np.ndarray:
    """`rows @ tensor`, where fewer than two dimensions stand for a diagonal matrix."""
    return rows @ tensor if tensor.ndim == 2 else rows * tensor


def squared_lengths(vectors: np.ndarray, tensor: np.ndarray) -> np.ndarray:
    """vᵀ M v for each of the (n, D) vectors."""
    return np.einsum("nd,nd->n", times(vectors, tensor), vectors)
