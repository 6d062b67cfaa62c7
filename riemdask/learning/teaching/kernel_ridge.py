"""Kernel ridge regression that finds out which columns, or which directions, matter.

The kernel is Matérn's (1 + r) exp(−r). A fit's gradients say where its function changes, and the
next fit measures r with more weight there. This is a recursive feature machine (arXiv:2212.13881),
with the square root of its matrix, which forgets weak directions more slowly.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike
from scipy.linalg import cho_factor, cho_solve, eigh
from sklearn.utils import gen_batches

PENALTIES: tuple[float, ...] = (0.003, 0.03, 0.3, 3.0)
_PENALTY_OF_ROUNDS = 0.01
_ROUNDS = 2
_LANDMARKS = 600
# The rounds only look for directions, which a rougher function shows as well.
_LANDMARKS_OF_ROUNDS = 300
# The rows' root-mean-square distance from their mean, in units of r.
_SPREAD = 2 / 3
_GRADIENTS = 500
_JITTER = 1e-9
# Coefficients up to this norm give answers in single precision that are right to about 1e-3.
_SINGLE_NORM = 3e3
# Their kernels stay in the processor's cache.
_ROWS_AT_ONCE = 128


@dataclass(frozen=True, eq=False)
class KernelFit:
    """`coefficients` is (penalties, landmarks, outputs); the landmarks are `stretch`ed."""

    stretch: np.ndarray
    landmarks: np.ndarray
    coefficients: np.ndarray
    mean: np.ndarray

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """(penalties, n, outputs)."""
        coefficients = self._quick_coefficients()
        blocks = _kernel_blocks(x @ self.stretch, self.landmarks, coefficients.dtype)
        return np.concatenate([block @ coefficients for block in blocks], axis=1) + self.mean

    def gradient_scatter(self, x: np.ndarray) -> np.ndarray:
        """(D, D): the sum of g gᵀ over the gradients g of each output at each of the rows."""
        places = x @ self.stretch
        coefficients = self._quick_coefficients()[0]
        precision = coefficients.dtype
        slopes = np.exp(-np.vstack(list(_distance_blocks(places, self.landmarks, precision))))
        landmarks = self.landmarks.astype(precision)
        scatter = np.zeros((x.shape[1],) * 2)
        for own in coefficients.T:
            gradients = slopes @ (own[:, None] * landmarks) - (slopes @ own)[:, None] * places
            scatter += gradients.T @ gradients
        return self.stretch @ scatter @ self.stretch.T

    def _quick_coefficients(self) -> np.ndarray:
        is_tame = np.linalg.norm(self.coefficients, axis=1).max() < _SINGLE_NORM
        return self.coefficients.astype(np.float32 if is_tame else np.float64, order="C")


def fit_kernel_ridge(
    x: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    rotate: bool,
    penalties: tuple[float, ...] = PENALTIES,
) -> KernelFit:
    """Of y (n, outputs) on rows in random order. Unless `rotate`, only columns are reweighted."""
    return _solve(x, y, weights, stretch_of(x, y, weights, rotate), penalties, _LANDMARKS)


def stretch_of(x: np.ndarray, y: np.ndarray, weights: np.ndarray, rotate: bool) -> np.ndarray:
    """(D, D): the directions, weakest first, each as long as it matters."""
    stretch = np.eye(x.shape[1])
    for _ in range(_ROUNDS):
        fit = _solve(x, y, weights, stretch, (_PENALTY_OF_ROUNDS,), _LANDMARKS_OF_ROUNDS)
        scatter = fit.gradient_scatter(x[:_GRADIENTS])
        values, vectors = eigh(scatter if rotate else np.diag(np.diag(scatter)))
        stretch = vectors * np.maximum(values, 0) ** 0.25
    return stretch


def _solve(
    x: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    stretch: np.ndarray,
    penalties: tuple[float, ...],
    n_landmarks: int,
) -> KernelFit:
    """By Nyström's method: the function is a sum of kernels about the first rows."""
    spread = np.sqrt((x @ stretch).var(axis=0).sum())
    stretch = stretch * (_SPREAD / spread if spread > 0 else 0.0)
    places = x @ stretch
    landmarks = places[:n_landmarks].copy()
    mean = np.average(y, axis=0, weights=weights)
    features = np.vstack(list(_kernel_blocks(places, landmarks, np.float64)))
    roughness = features[:n_landmarks].copy()
    roots = np.sqrt(weights)[:, None]
    features *= roots
    gram = features.T @ features
    gram += _JITTER * np.mean(np.diag(gram)) * np.eye(len(gram))
    pulls = features.T @ (roots * (y - mean))
    # The transpose is the same matrix, in the order that LAPACK takes without a copy.
    factors = (cho_factor((gram + each * roughness).T, True, True) for each in penalties)
    solved = [cho_solve(factor, pulls, check_finite=False) for factor in factors]
    return KernelFit(stretch, landmarks, np.array(solved), mean)


def _kernel_blocks(
    places: np.ndarray, landmarks: np.ndarray, precision: DTypeLike
) -> Iterator[np.ndarray]:
    for distances in _distance_blocks(places, landmarks, precision):
        values = np.exp(-distances)
        distances += 1
        values *= distances
        yield values


def _distance_blocks(
    places: np.ndarray, landmarks: np.ndarray, precision: DTypeLike
) -> Iterator[np.ndarray]:
    """The distances (n, landmarks), some rows at a time. Their squares are one matrix product."""
    center = landmarks.mean(axis=0)
    own = places - center
    theirs = landmarks - center
    left = np.column_stack([own, np.sum(own**2, axis=1), np.ones(len(own))]).astype(precision)
    right = np.vstack([-2 * theirs.T, np.ones(len(theirs)), np.sum(theirs**2, axis=1)])
    right = right.astype(precision)
    for batch in gen_batches(len(places), _ROWS_AT_ONCE):
        squares = left[batch] @ right
        # Rounding may take a square just below zero.
        yield np.sqrt(np.abs(squares, out=squares), out=squares)
