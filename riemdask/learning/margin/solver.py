"""Minimise the LMNN loss: rounds of L-BFGS, each after a fresh search for impostors."""

import logging
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.spatial.distance import cdist

from riemdask.geometry.tensors import times
from riemdask.kernels.lmnn.pairs import hinge
from riemdask.learning.margin.forms import power
from riemdask.learning.margin.loss import Loss, Problem, prior_weight
from riemdask.learning.margin.neighbors import find_impostors, target_neighbors

_logger = logging.getLogger(__name__)

# The most impostors that one search may keep; it bounds the time and memory of an iteration.
_PAIR_LIMIT = 300_000
# The most pairs of rows that one search looks at.
_SEARCH_LIMIT = 60_000_000
# Pairs this far outside the margin are kept too, as the next steps may bring them in.
_SLACK = 1.1
_FIRST_ROUND, _LONGEST_ROUND = 5, 40
_PROBE_ANCHORS, _PROBE_RIVALS = 128, 1024
_PROBE_SCALES = 2.0 ** np.arange(-2, 24)


@dataclass(frozen=True, eq=False)
class MarginFit:
    """Tensors (R or 1, D[, D]), and how their fit ended.

    `isotropic` is the multiple of the identity that leaves target neighbours as far apart, on
    average, as the tensors do. `residual` is |gradient| |factors| / (1 + loss).
    """

    tensors: np.ndarray
    isotropic: float
    loss: float
    residual: float
    n_iter: int


def fit_margins(
    points: np.ndarray,
    bounds: np.ndarray,
    *,
    n_neighbors: int,
    full: bool,
    shared: bool,
    max_iter: int,
    tol: float,
) -> MarginFit:
    """Learn tensors for rows (n, D) that are sorted by class, and shuffled within each class."""
    neighbors = target_neighbors(points, bounds, n_neighbors)
    scale = _best_scale(points, bounds, neighbors)
    points = (points - points.mean(axis=0)) * np.sqrt(scale)
    scatter = _neighbor_scatter(points, neighbors, full)

    # Optimise where the pull is the same in every direction, whatever the columns' units.
    identity = np.eye(len(scatter)) if full else np.ones(len(scatter))
    pull = scatter + prior_weight(len(points)) * (len(bounds) - 1) * identity
    pull *= len(pull) / (pull * identity).sum()
    basis = power(pull, -0.5)
    problem = Problem(times(points, basis), bounds, neighbors, times(basis, basis))
    start = np.stack([power(pull, 0.5)] * (1 if shared else len(bounds) - 1))
    factors, loss, residual, n_iter = _descend(problem, start, max_iter, tol)

    roots = [times(basis, factor) for factor in factors]
    tensors = scale * np.stack([times(root, root.T) for root in roots])
    before = (scatter * identity).sum()
    stretch = _target_distances(problem, factors).sum() / before if before else 1.0
    return MarginFit(tensors, scale * stretch, loss, residual, n_iter)


def _descend(
    problem: Problem, factors: np.ndarray, max_iter: int, tol: float
) -> tuple[np.ndarray, float, float, int]:
    """Factors, loss, residual and iterations. The residual is always taken after a search."""
    n = len(problem.points)
    n_groups = 1
    while n * n > _SEARCH_LIMIT * n_groups:
        n_groups *= 2
    known: list[np.ndarray] = []
    n_iter, steps = 0, _FIRST_ROUND
    while True:
        impostors, thinned = _search(problem, factors, n_groups)
        if known and thinned == n_groups and sum(map(len, known)) <= 2 * _PAIR_LIMIT:
            impostors = [np.union1d(*both) for both in zip(known, impostors, strict=True)]
        known, n_groups = impostors, thinned
        loss = Loss(problem, impostors, weight=n_groups)
        value, gradient = loss(factors)
        residual = _residual(factors, value, gradient)
        _logger.debug(
            "LMNN step %d: loss %.6g, residual %.2g, %d impostors in %d groups",
            *(n_iter, value, residual, sum(map(len, impostors)), n_groups),
        )
        if residual <= tol or n_iter >= max_iter:
            return factors, value, residual, n_iter
        factors, taken = _improve(loss, factors, value, min(steps, max_iter - n_iter), tol)
        n_iter += max(taken, 1)
        steps = min(2 * steps, _LONGEST_ROUND)


def _search(problem: Problem, factors: np.ndarray, n_groups: int) -> tuple[list[np.ndarray], int]:
    """Impostors, and the number of groups, raised from `n_groups` until they are few enough."""
    reach = _SLACK * (1 + _target_distances(problem, factors).max(axis=1))
    arguments = problem.points, problem.bounds, problem.for_each_class(factors), reach
    while (impostors := find_impostors(*arguments, n_groups, _PAIR_LIMIT)) is None:
        n_groups *= 2
    return impostors, n_groups


def _improve(
    loss: Loss, factors: np.ndarray, value: float, steps: int, tol: float
) -> tuple[np.ndarray, int]:
    """Up to `steps` of L-BFGS, in units where the loss is near 1 and a unit step is modest."""
    unit = 0.1 * np.linalg.norm(factors)
    residual = np.inf

    def objective(x: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal residual
        trial = unit * x.reshape(factors.shape)
        total, gradient = loss(trial)
        residual = _residual(trial, total, gradient)
        return total / (1 + value), gradient.ravel() * (unit / (1 + value))

    def stop_if_converged(_: np.ndarray) -> None:
        if residual <= tol / 2:
            raise StopIteration

    result = minimize(
        objective,
        factors.ravel() / unit,
        jac=True,
        method="L-BFGS-B",
        callback=stop_if_converged,
        options={"maxiter": steps, "ftol": 0, "gtol": 0},
    )
    return unit * result.x.reshape(factors.shape), result.nit


def _residual(factors: np.ndarray, value: float, gradient: np.ndarray) -> float:
    return float(np.linalg.norm(gradient) * np.linalg.norm(factors) / (1 + value))


def _target_distances(problem: Problem, factors: np.ndarray) -> np.ndarray:
    no_impostors = [np.zeros(0, np.int64)] * (len(problem.bounds) - 1)
    return Loss(problem, no_impostors, weight=0).target_distances(factors)


def _neighbor_scatter(points: np.ndarray, neighbors: np.ndarray, full: bool) -> np.ndarray:
    gaps = (points - points[column] for column in neighbors.T)
    return np.sum([gap.T @ gap if full else (gap**2).sum(axis=0) for gap in gaps], axis=0)


def _best_scale(points: np.ndarray, bounds: np.ndarray, neighbors: np.ndarray) -> float:
    """The multiple of the identity with the lowest loss, roughly, from a few rows' pairs."""
    n = len(points)
    anchors = np.linspace(0, n - 1, min(n, _PROBE_ANCHORS)).astype(int)
    rivals = np.linspace(0, n - 1, min(n, _PROBE_RIVALS)).astype(int)
    classes = np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))
    differ = classes[anchors, None] != classes[rivals]
    far = cdist(points[anchors], points[rivals], "sqeuclidean")[differ]
    near = ((points[anchors, None] - points[neighbors[anchors]]) ** 2).sum(axis=2)
    owners = np.flatnonzero(differ) // len(rivals)
    scales = _PROBE_SCALES / (far.mean() or 1.0)
    losses = [
        scale * near.sum()
        + n / len(rivals) * hinge(1 + scale * near, owners, scale * far, np.zeros(near.shape))[0]
        for scale in scales
    ]
    return float(scales[np.argmin(losses)])
