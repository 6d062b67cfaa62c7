"""The LMNN loss and its gradient, over a working set of impostors."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from riemdask.geometry.tensors import times
from riemdask.kernels.lmnn.pairs import hinge
from riemdask.learning.margin.forms import log_determinant, pair_distances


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
    """

    points: np.ndarray
    bounds: np.ndarray
    neighbors: np.ndarray
    prior: np.ndarray

    def for_each_class(self, factors: np.ndarray) -> np.ndarray:
        """R factors, from R or from one that all classes share."""
        return np.broadcast_to(factors, (len(self.bounds) - 1, *self.prior.shape))


class Loss:
    """Pull, push and prior, which is convex in the tensors M_r::

        Σ d(i, j) + weight · Σ h(1 + d(i, j) − d(i, l))
        + λ Σ_r (tr(prior M_r) − log det(prior M_r) − D)

    j is a target neighbour of i, l is an impostor, and d(i, ·) is the squared distance in the
    tensor of the second row's class. `impostors` is as `find_impostors` returns it.
    """

    def __init__(self, problem: Problem, impostors: list[np.ndarray], weight: float) -> None:
        self.problem, self.weight = problem, weight
        n, k = problem.neighbors.shape
        self.anchors, self.distances = [], []
        for (lo, hi), pairs in zip(pairwise(problem.bounds), impostors, strict=True):
            anchors, others = np.divmod(pairs, n)
            first = np.concatenate([np.repeat(np.arange(lo, hi), k), anchors])
            second = np.concatenate([problem.neighbors[lo:hi].ravel(), others])
            self.anchors.append(anchors)
            self.distances.append(
                pair_distances(problem.points, first, second, full=problem.prior.ndim == 2)
            )
        self.prior_weight = prior_weight(n)
        self.prior_constant = log_determinant(problem.prior)[0] / 2 + len(problem.prior)

    def __call__(self, factors: np.ndarray) -> tuple[float, np.ndarray]:
        """The loss, and its gradient in the shape of `factors`."""
        near, far = self._measure(factors)
        margins, near_slopes = 1 + near, np.zeros(near.shape)
        pushes = [
            hinge(margins, *pairs, near_slopes) for pairs in zip(self.anchors, far, strict=True)
        ]
        value = near.sum() + self.weight * sum(total for total, _ in pushes)
        near_slopes = 1 + self.weight * near_slopes
        gradient = np.zeros(factors.shape)
        for r, (lo, hi) in enumerate(pairwise(self.problem.bounds)):
            slopes = np.concatenate([near_slopes[lo:hi].ravel(), self.weight * pushes[r][1]])
            gradient[r % len(factors)] += self.distances[r].gradient(slopes)
        for r, factor in enumerate(factors):
            pulled = times(self.problem.prior, factor)
            log_det, log_det_gradient = log_determinant(factor)
            value += self.prior_weight * ((pulled * factor).sum() - log_det - self.prior_constant)
            gradient[r] += self.prior_weight * (2 * pulled - log_det_gradient)
        return float(value), gradient

    def target_distances(self, factors: np.ndarray) -> np.ndarray:
        """Squared distances (n, k) to the target neighbours."""
        return self._measure(factors)[0]

    def _measure(self, factors: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        near, far = [], []
        for r, factor in enumerate(self.problem.for_each_class(factors)):
            distances = self.distances[r](factor)
            n_targets = len(distances) - len(self.anchors[r])
            near.append(distances[:n_targets])
            far.append(distances[n_targets:])
        return np.concatenate(near).reshape(self.problem.neighbors.shape), far
