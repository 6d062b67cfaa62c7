"""Minimise the LMNN loss: rounds of L-BFGS, each after a fresh search for impostors.

An impostor is a row of another class that lies within an anchor row's margin. A fit is *stiff*
if the loss curves far more sharply in some directions than in others, as with skewed columns.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.spatial.distance import cdist

from riemdask.geometry.tensors import times, times_each
from riemdask.kernels.lmnn.hinges import hinge, squared_distances, weighted_squares
from riemdask.learning.impostors import ALLOWED_ERROR, find_impostors, target_neighbors
from riemdask.learning.margin_loss import Loss, Problem, power, prior_weight

_logger = logging.getLogger(__name__)

# The most impostors that one search may keep; it bounds the time and memory of an iteration.
_PAIR_LIMIT = 300_000
# The most pairs of rows that one search looks at.
_SEARCH_LIMIT = 60_000_000
# Pairs this far outside the margin are kept too, as the next steps may bring them in.
_SLACK = 1.1
# The steps of L-BFGS between two searches double from round to round.
_FIRST_ROUND = 5
_LONGEST_ROUND = 40
# A fit is stiff if this share of the rows holds that share of the pull.
_FEW_ROWS = 0.01
_MOST_PULL = 0.5
# So is one that lasts this long, if its mean target distance is this many times the median.
_PATIENCE = 75
_LOPSIDED = 2.5
_STIFF_ROUND = 200
# L-BFGS remembers up to this many steps of a stiff fit, within this many numbers.
_STIFF_HISTORY = 100
_HISTORY_VALUES = 10_000_000
# Beyond this many features, the Hessian costs more than the steps that it saves.
_MOST_CURVED = 400
# The best multiple of the identity is sought among these scales, on the pairs of so many rows.
_PROBE_ANCHORS = 128
_PROBE_RIVALS = 1024
_PROBE_SCALES = 2.0 ** np.arange(-2, 24)
_STIFF_SCALES = 2.0 ** np.arange(-40, 40)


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


@dataclass(frozen=True, eq=False)
class _Chart:
    """Coordinates for L-BFGS: its start, the factors at a point, and the scaled gradient there."""

    start: np.ndarray
    factors: Callable[[np.ndarray], np.ndarray]
    gradient: Callable[[np.ndarray], np.ndarray]


def fit_margins(
    points: np.ndarray,
    bounds: np.ndarray,
    *,
    n_neighbors: int,
    full: bool,
    shared: bool,
    max_iter: int,
    tol: float,
    weights: np.ndarray | None = None,
) -> MarginFit:
    """Learn tensors for rows (n, D) that are sorted by class, and shuffled within each class."""
    points = np.ascontiguousarray(points)
    neighbors = target_neighbors(points, bounds, n_neighbors)
    far_rows = _dominant_rows(points, neighbors)
    scale = _best_scale(points, bounds, neighbors, far_rows)
    points = (points - points.mean(axis=0)) * np.sqrt(scale)
    scatter = _neighbor_scatter(points, neighbors, full)

    # Optimise where the pull is the same in every direction, whatever the columns' units.
    identity = np.eye(len(scatter)) if full else np.ones(len(scatter))
    pull = scatter + prior_weight(len(points)) * (len(bounds) - 1) * identity
    pull *= len(pull) / (pull * identity).sum()
    basis = power(pull, -0.5)
    problem = Problem(times(points, basis), bounds, neighbors, times(basis, basis), weights)
    n_tensors = 1 if shared else len(bounds) - 1
    start = np.stack([power(pull, 0.5)] * n_tensors)  # the identity, in these coordinates
    stiff = len(far_rows) > 0
    factors, loss, residual, n_iter = _descend(problem, start, max_iter, tol, stiff)

    roots = [times(basis, factor) for factor in factors]
    tensors = scale * np.stack([times(root, root.T) for root in roots])
    before = (scatter * identity).sum()
    stretch = _target_distances(problem, factors).sum() / before if before else 1.0
    return MarginFit(tensors, scale * stretch, loss, residual, n_iter)


def _descend(
    problem: Problem, factors: np.ndarray, max_iter: int, tol: float, stiff: bool
) -> tuple[np.ndarray, float, float, int]:
    """Factors, loss, residual and iterations. The residual always counts every impostor."""
    n = len(problem.points)
    # Impostors are sought only within groups of rows, and then count `n_groups` times.
    n_groups = 1
    while n * n > _SEARCH_LIMIT * n_groups:
        n_groups *= 2
    known: list[np.ndarray] = []
    searched: tuple[np.ndarray, np.ndarray] | None = None
    n_iter = 0
    steps = _FIRST_ROUND
    while True:
        margins = 1 + _target_distances(problem, factors).max(axis=1)
        if searched is None or not _still_covers(*searched, factors, margins):
            reach = _SLACK * margins
            searched = (factors, reach)
            impostors, thinned = _search(problem, factors, reach, n_groups)
            # Earlier impostors stay on the list, or the next round could let them back in.
            if known and thinned == n_groups and sum(map(len, known)) <= 2 * _PAIR_LIMIT:
                impostors = [np.union1d(*both) for both in zip(known, impostors, strict=True)]
            known = impostors
            n_groups = thinned
            loss = Loss(problem, impostors, weight=n_groups)
        value, gradient = loss(factors)
        residual = _residual(factors, value, gradient)
        _logger.debug(
            "LMNN step %d: loss %.6g, residual %.2g, %d impostors in %d groups",
            *(n_iter, value, residual, sum(map(len, impostors)), n_groups),
        )
        if residual <= tol or n_iter >= max_iter:
            return factors, value, residual, n_iter
        if n_iter >= _PATIENCE and not stiff:
            near = loss.target_distances(factors)
            stiff = bool(near.mean() > _LOPSIDED * np.median(near))
        allowed = min(steps, max_iter - n_iter)
        if stiff:
            factors, taken = _improve_stiff(loss, factors, value, allowed, tol)
        # The first list of impostors is too short to show the curvature.
        elif n_iter and _can_hold_curvature(factors):
            factors, taken = _improve_curved(loss, factors, value, gradient, allowed, tol)
        else:
            factors, taken = _improve(loss, factors, value, allowed, tol)
        n_iter += max(taken, 1)
        steps = min(2 * steps, _STIFF_ROUND if stiff else _LONGEST_ROUND)


def _search(
    problem: Problem, factors: np.ndarray, reach: np.ndarray, n_groups: int
) -> tuple[list[np.ndarray], int]:
    """Impostors, and the number of groups, raised from `n_groups` until they are few enough."""
    each = problem.for_each_class(factors)
    while True:
        impostors = find_impostors(
            problem.points, problem.bounds, each, reach, n_groups, _PAIR_LIMIT
        )
        if impostors is not None:
            return impostors, n_groups
        n_groups *= 2


def _still_covers(
    before: np.ndarray, reach: np.ndarray, factors: np.ndarray, margins: np.ndarray
) -> bool:
    """Whether no pair that lay beyond `reach` at the factors `before` can be within its margin."""
    # No distance has shrunk by more than the least singular value of the factors' change.
    if factors.ndim == 2:
        shrunk = np.abs(factors / before).min()
    else:
        shrunk = np.linalg.svd(np.linalg.solve(before, factors), compute_uv=False).min()
    return bool((shrunk**2 * (reach - ALLOWED_ERROR) >= margins).all())


def _improve(
    loss: Loss, factors: np.ndarray, value: float, steps: int, tol: float
) -> tuple[np.ndarray, int]:
    """Up to `steps` of L-BFGS, in units where the loss is near 1 and a unit step is modest."""
    unit = 0.1 * np.linalg.norm(factors)
    chart = _Chart(factors / unit, lambda x: unit * x, lambda g: g * (unit / (1 + value)))
    return _minimize(loss, chart, value, tol, maxiter=steps)


def _can_hold_curvature(factors: np.ndarray) -> bool:
    size = factors.shape[1]
    return factors.ndim == 2 and size <= _MOST_CURVED and factors.size * size <= _HISTORY_VALUES


def _improve_curved(
    loss: Loss, factors: np.ndarray, value: float, gradient: np.ndarray, steps: int, tol: float
) -> tuple[np.ndarray, int]:
    """Up to `steps` of L-BFGS for diagonal factors, in units where each one's Hessian is near I."""
    roots = np.linalg.inv(np.linalg.cholesky(loss.curvature(factors, gradient)))
    # L-BFGS's first step has length 1, and is to be Newton's.
    unit = np.linalg.norm(times_each(gradient, roots))
    chart = _Chart(
        np.zeros(factors.shape),
        lambda x: factors + unit * times_each(x, roots.transpose(0, 2, 1)),
        lambda g: times_each(g, roots) * (unit / (1 + value)),
    )
    return _minimize(loss, chart, value, tol, maxiter=steps, maxcor=_LONGEST_ROUND)


def _improve_stiff(
    loss: Loss, factors: np.ndarray, value: float, steps: int, tol: float
) -> tuple[np.ndarray, int]:
    """Up to `steps` of L-BFGS where a few far rows hold most of the loss.

    Their hinges are almost kinks, and make some directions of some classes far stiffer than the
    rest. So each class gets its own coordinates, and L-BFGS a memory long enough for the kinks.
    """
    stiffness = loss.stiffness(factors)

    def mapped(matrices: list[np.ndarray], values: np.ndarray) -> np.ndarray:
        return np.stack([times(*pair) for pair in zip(matrices, values, strict=True)])

    unit = 0.01 * np.linalg.norm(mapped([power(each, 0.5) for each in stiffness], factors))
    bases = [unit * power(each, -0.5) for each in stiffness]
    chart = _Chart(
        np.zeros(factors.shape),
        lambda x: factors + mapped(bases, x),
        lambda g: mapped(bases, g) / (1 + value),
    )
    history = int(np.clip(_HISTORY_VALUES // (2 * factors.size), 10, _STIFF_HISTORY))
    return _minimize(loss, chart, value, tol, maxiter=steps, maxcor=history, maxls=40)


def _minimize(
    loss: Loss, chart: _Chart, value: float, tol: float, **options: int
) -> tuple[np.ndarray, int]:
    """L-BFGS on loss / (1 + value): the factors that it ends at, and its number of steps."""
    residual = np.inf

    def objective(x: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal residual
        trial = chart.factors(x.reshape(chart.start.shape))
        total, gradient = loss(trial)
        residual = _residual(trial, total, gradient)
        return total / (1 + value), chart.gradient(gradient).ravel()

    def stop_if_converged(_: np.ndarray) -> None:
        if residual <= tol / 2:
            raise StopIteration

    result = minimize(
        objective,
        chart.start.ravel(),
        jac=True,
        method="L-BFGS-B",
        callback=stop_if_converged,
        options={"ftol": 0, "gtol": 0, **options},
    )
    return chart.factors(result.x.reshape(chart.start.shape)), result.nit


def _residual(factors: np.ndarray, value: float, gradient: np.ndarray) -> float:
    return float(np.linalg.norm(gradient) * np.linalg.norm(factors) / (1 + value))


def _target_distances(problem: Problem, factors: np.ndarray) -> np.ndarray:
    no_impostors = [np.zeros(0, np.int64)] * (len(problem.bounds) - 1)
    return Loss(problem, no_impostors, weight=0).target_distances(factors)


def _neighbor_scatter(points: np.ndarray, neighbors: np.ndarray, full: bool) -> np.ndarray:
    if not full:
        return weighted_squares(points, np.ones(neighbors.size), *_target_pairs(neighbors))
    gaps = (points - points[column] for column in neighbors.T)
    return np.sum([gap.T @ gap for gap in gaps], axis=0)


def _target_pairs(neighbors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.arange(len(neighbors)).repeat(neighbors.shape[1]), neighbors.ravel()


def _dominant_rows(points: np.ndarray, neighbors: np.ndarray) -> np.ndarray:
    """The rows farthest from their target neighbours, if a few hold most of the pull; or none."""
    squares = squared_distances(points, np.ones(points.shape[1]), *_target_pairs(neighbors))
    pull = squares.reshape(neighbors.shape).sum(axis=1)
    farthest = np.argsort(-pull, kind="stable")
    few = farthest[: int(_FEW_ROWS * len(points))]
    dominate = pull[few].sum() > _MOST_PULL * pull.sum()
    return farthest[:_PROBE_ANCHORS] if dominate else farthest[:0]


def _best_scale(
    points: np.ndarray, bounds: np.ndarray, neighbors: np.ndarray, far_rows: np.ndarray
) -> float:
    """The multiple of the identity with the lowest loss, roughly, from a few rows' pairs.

    The `far_rows` all count, each for itself: a sample would miss those that decide the loss.
    """
    others = np.setdiff1d(np.arange(len(points)), far_rows)
    spaced = np.linspace(0, len(others) - 1, min(len(others), _PROBE_ANCHORS)).astype(int)
    strata = [(others[spaced], len(others)), (far_rows, len(far_rows))]
    distances = []
    terms = []
    for anchors, count in strata:
        if count:
            distance, loss = _probe(points, bounds, neighbors, anchors)
            distances.append(distance)
            terms.append((count / len(anchors), loss))
    scales = (_STIFF_SCALES if len(far_rows) else _PROBE_SCALES) / distances[0]
    losses = [sum(weight * loss(scale) for weight, loss in terms) for scale in scales]
    return float(scales[np.argmin(losses)])


def _probe(
    points: np.ndarray, bounds: np.ndarray, neighbors: np.ndarray, anchors: np.ndarray
) -> tuple[float, Callable[[float], float]]:
    """The anchors' mean squared distance to other classes, and their loss at any scale."""
    n = len(points)
    rivals = np.linspace(0, n - 1, min(n, _PROBE_RIVALS)).astype(int)
    classes = np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))
    differ = classes[anchors, None] != classes[rivals]
    far = cdist(points[anchors], points[rivals], "sqeuclidean")[differ]
    near = ((points[anchors, None] - points[neighbors[anchors]]) ** 2).sum(axis=2)
    owners = np.flatnonzero(differ) // len(rivals)

    def loss(scale: float) -> float:
        margins = 1 + scale * near
        push, _ = hinge(margins, np.ones(len(near)), owners, scale * far, np.zeros(near.shape))
        return scale * near.sum() + n / len(rivals) * push

    return far.mean() or 1.0, loss
