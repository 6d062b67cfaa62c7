"""The LMNN loss and its gradient, over a working set of impostors.

Tensors M = L Lᵀ are diagonal or full, and are handled as their factors L: (D,) or (D, D).
"""

import operator
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from dask.system import CPU_COUNT

from riemdask.geometry.tensors import times
from riemdask.kernels.lmnn.hinges import (
    ROUNDING,
    hinge,
    laplacian_product,
    squared_distances,
    weighted_squares,
)

_VALUES_FOR_THREADS = 500_000
_MOST_THREADS = 4
_PAIRS_AT_ONCE = 512


def each_class(n_values: int, function: Callable[..., Any], *arguments: Any) -> list[Any]:
    """`map`, on a few threads if the sample is large. A step is too short for Dask tasks."""
    if n_values < _VALUES_FOR_THREADS or CPU_COUNT == 1:
        return list(map(function, *arguments))
    with ThreadPoolExecutor(min(CPU_COUNT, _MOST_THREADS)) as threads:
        return list(threads.map(function, *arguments))


def prior_weight(n_rows: int) -> float:
    """λ: enough to settle what the data leave open, and to keep the problem well conditioned."""
    return 1 + n_rows / 1000


@dataclass(frozen=True, eq=False)
class Problem:
    """Rows sorted by class, with their target neighbours.

    Attributes
    ----------
    points : ndarray, shape (n, D)
    bounds : ndarray, shape (R + 1,)
        Class r holds the rows from `bounds[r]` up to `bounds[r + 1]`.
    neighbors : ndarray, shape (n, k)
    prior : ndarray, shape (D,) or (D, D)
        The inverse of the tensor that the prior favours. Its shape gives the form.
    weights : ndarray, shape (n,), or None
        Of each row's pull and push, with a mean near 1.
    """

    points: np.ndarray
    bounds: np.ndarray
    neighbors: np.ndarray
    prior: np.ndarray
    weights: np.ndarray | None = None

    def for_each_class(self, factors: np.ndarray) -> np.ndarray:
        """R factors, from R or from one that all classes share."""
        return np.broadcast_to(factors, (len(self.bounds) - 1, *self.prior.shape))


class Loss:
    """Pull, push and prior, which is convex in the tensors M_r::

        Σ w_i d(i, j) + weight · Σ w_i h(1 + d(i, j) − d(i, l))
        + λ Σ_r (tr(prior M_r) − log det(prior M_r) − D)

    j is a target neighbour of i, l is an impostor, and d(i, ·) is the squared distance in the
    tensor of the second row's class. `impostors` is as `find_impostors` returns it.
    """

    def __init__(self, problem: Problem, impostors: list[np.ndarray], weight: float) -> None:
        self.problem = problem
        self.weight = weight
        n, k = problem.neighbors.shape
        self.row_weights = np.ones(n) if problem.weights is None else problem.weights
        self.anchors = []
        self.distances = []
        for (lo, hi), pairs in zip(pairwise(problem.bounds), impostors, strict=True):
            anchors, others = np.divmod(pairs, n)
            first = np.concatenate([np.repeat(np.arange(lo, hi), k), anchors])
            second = np.concatenate([problem.neighbors[lo:hi].ravel(), others])
            self.anchors.append(anchors)
            self.distances.append(
                _PairDistances(problem.points, first, second, full=problem.prior.ndim == 2)
            )
        self.prior_weight = prior_weight(n)
        self.prior_constant = _log_determinant(problem.prior)[0] / 2 + len(problem.prior)

    def __call__(self, factors: np.ndarray) -> tuple[float, np.ndarray]:
        """The loss, and its gradient in the shape of `factors`."""
        value, slopes = self._pair_terms(factors)
        gradient = np.zeros(factors.shape)
        size = self.problem.points.size
        for r, part in enumerate(each_class(size, _PairDistances.gradient, self.distances, slopes)):
            gradient[r % len(factors)] += part  # a shared factor collects every class's part
        for r, factor in enumerate(factors):
            pulled = times(self.problem.prior, factor)
            log_det, log_det_gradient = _log_determinant(factor)
            value += self.prior_weight * ((pulled * factor).sum() - log_det - self.prior_constant)
            gradient[r] += self.prior_weight * (2 * pulled - log_det_gradient)
        return float(value), gradient

    def stiffness(self, factors: np.ndarray) -> np.ndarray:
        """For each factor, Σ |slope| δ δᵀ over the pairs that pull or push, and the prior's part.

        It is a cheap stand-in for the loss's curvature, to precondition with.
        """
        prior = self.problem.prior
        identity = np.eye(len(prior)) if prior.ndim == 2 else np.ones(len(prior))
        inverses = np.stack([power(times(factor, factor.T), -1) for factor in factors])
        total = self.prior_weight * (prior + inverses)
        for r, slopes in enumerate(self._pair_terms(factors)[1]):
            # At the identity, the gradient of Σ slope · distance is 2 Σ slope δ δᵀ.
            self.distances[r](identity)
            total[r % len(factors)] += self.distances[r].gradient(np.abs(slopes)) / 2
        return total

    def curvature(self, factors: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """For each diagonal factor, roughly its own block (D, D) of the Hessian; positive definite.

        The hinges' second derivatives are smoothed, since the pairs move on from where they are.
        """
        near, far = self._measure(factors)
        above, below = (self._slopes(near + shift, far)[1] for shift in (ROUNDING, -ROUNDING))
        bends = [np.abs(a - b) / (2 * ROUNDING) for a, b in zip(above, below, strict=True)]
        size = self.problem.points.size
        total = np.zeros((*factors.shape, factors.shape[1]))
        for r, part in enumerate(each_class(size, _PairDistances.quartics, self.distances, bends)):
            total[r % len(factors)] += part
        diagonal = 4 * self.prior_weight / factors**2 + np.abs(gradient / factors)
        return 4 * total + diagonal[:, :, None] * np.eye(factors.shape[1])

    def target_distances(self, factors: np.ndarray) -> np.ndarray:
        """Squared distances (n, k) to the target neighbours."""
        return self._measure(factors)[0]

    def _pair_terms(self, factors: np.ndarray) -> tuple[float, list[np.ndarray]]:
        """Pull and push, and for each class their derivative in the distance of each pair."""
        return self._slopes(*self._measure(factors))

    def _slopes(self, near: np.ndarray, far: list[np.ndarray]) -> tuple[float, list[np.ndarray]]:
        margins = 1 + near
        near_slopes = np.zeros(near.shape)
        pushes = [
            hinge(margins, self.row_weights, *pairs, near_slopes)
            for pairs in zip(self.anchors, far, strict=True)
        ]
        pulls = self.row_weights[:, None]
        value = (pulls * near).sum() + self.weight * sum(total for total, _ in pushes)
        near_slopes = pulls + self.weight * near_slopes
        return value, [
            np.concatenate([near_slopes[lo:hi].ravel(), self.weight * far_slopes])
            for (lo, hi), (_, far_slopes) in zip(pairwise(self.problem.bounds), pushes, strict=True)
        ]

    def _measure(self, factors: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        """Squared distances to the target neighbours (n, k), and to each class's impostors."""
        near = []
        far = []
        each = self.problem.for_each_class(factors)
        size = self.problem.points.size
        for r, distances in enumerate(each_class(size, operator.call, self.distances, each)):
            n_targets = len(distances) - len(self.anchors[r])
            near.append(distances[:n_targets])
            far.append(distances[n_targets:])
        return np.concatenate(near).reshape(self.problem.neighbors.shape), far


class _PairDistances:
    """Squared distances |Lᵀ δ|² of fixed pairs of rows, under a factor L that changes."""

    def __init__(
        self, points: np.ndarray, first: np.ndarray, second: np.ndarray, *, full: bool
    ) -> None:
        self.points = points
        self.pairs = (first, second)
        self.full = full
        if full:
            # L multiplies the rows, not the far more numerous pairs, and only the rows in a pair.
            used = np.zeros(len(points), bool)
            used[first] = True
            used[second] = True
            place = np.cumsum(used) - 1
            self.points = points[used]
            self.pairs = (place[first], place[second])

    def __call__(self, factor: np.ndarray) -> np.ndarray:
        self.factor = factor
        if not self.full:
            return squared_distances(self.points, factor**2, *self.pairs)
        self.mapped = self.points @ factor
        return squared_distances(self.mapped, np.ones(len(factor)), *self.pairs)

    def gradient(self, slopes: np.ndarray) -> np.ndarray:
        """The gradient in L of Σ slopes · distances, at the factor of the last call."""
        if not self.full:
            return 2 * self.factor * weighted_squares(self.points, slopes, *self.pairs)
        return 2 * self.points.T @ laplacian_product(self.mapped, slopes, *self.pairs)

    def quartics(self, weights: np.ndarray) -> np.ndarray:
        """Σ weights · u uᵀ for u = L δ², at the diagonal factor of the last call."""
        bent = np.flatnonzero(weights)
        total = np.zeros((len(self.factor),) * 2)
        for start in range(0, len(bent), _PAIRS_AT_ONCE):
            some = bent[start : start + _PAIRS_AT_ONCE]
            first, second = (self.points[rows[some]] for rows in self.pairs)
            first -= second
            first *= first
            first *= np.sqrt(weights[some, None])
            total += first.T @ first
        return total * np.outer(self.factor, self.factor)


def power(tensor: np.ndarray, exponent: float) -> np.ndarray:
    """A power of a positive definite tensor."""
    if tensor.ndim == 1:
        return tensor**exponent
    values, vectors = np.linalg.eigh(tensor)
    return (vectors * values**exponent) @ vectors.T


def _log_determinant(factor: np.ndarray) -> tuple[float, np.ndarray]:
    """log det M, and its gradient in L."""
    if factor.ndim == 1:
        return float(np.log(factor**2).sum()), 2 / factor
    return 2 * float(np.linalg.slogdet(factor)[1]), 2 * np.linalg.inv(factor).T
