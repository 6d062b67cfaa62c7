"""Ridge and logistic regression at several penalties, which share one decomposition."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import eigh
from scipy.optimize import minimize

from riemdask.learning.teaching.examples import Examples

_MOST_STEPS = 200
# The search stops when a step lowers the loss by less than this share.
_SMALL_GAIN = 1e-6
# A guess at the mean of p (1 − p), as a share of that without any column.
_USUAL_CURVATURE = 0.2


def fit_linear_models(
    examples: Examples, penalties: Sequence[float]
) -> tuple[np.ndarray, np.ndarray]:
    """Slopes (penalties, D, outputs) and intercepts (penalties, 1, outputs).

    They minimise the weighted cross-entropy, or half of the squared error, plus half of the penalty
    times the squared slopes. Each logistic fit starts from the one before it.
    """
    weights = examples.weights
    center = np.average(examples.x, axis=0, weights=weights)
    centered = examples.x - center
    spreads, axes = eigh(centered.T * weights @ centered)
    spreads = np.maximum(spreads, 0)
    rows = centered @ axes
    if examples.n_classes:
        slopes, levels = _logistic(rows, spreads, examples, penalties)
    else:
        pulls = rows.T * weights @ examples.y
        slopes = pulls / np.add.outer(penalties, spreads)[:, :, None]
        levels = examples.mean
    slopes = axes @ slopes
    return slopes, (levels - center @ slopes)[:, None]


def cross_entropy(logits: np.ndarray, wanted: np.ndarray) -> tuple[float, np.ndarray]:
    """With its gradient. Both are (K, n), and a column of `wanted` sums to a row's weight."""
    logits = logits - logits.max(axis=0)
    chances = np.exp(logits)
    sums = chances.sum(axis=0)
    weights = wanted.sum(axis=0)
    chances *= weights / sums
    return weights @ np.log(sums) - np.vdot(wanted, logits), chances - wanted


def _logistic(
    rows: np.ndarray, spreads: np.ndarray, examples: Examples, penalties: Sequence[float]
) -> tuple[np.ndarray, np.ndarray]:
    """For uncorrelated columns, whose weighted sums of squares are `spreads`."""
    count = examples.n_classes
    rows = np.vstack([rows.T, np.ones(len(rows))])
    spreads = np.append(spreads, examples.weights.sum())
    wanted = np.ascontiguousarray(examples.outputs.T * examples.weights)
    curvatures = _USUAL_CURVATURE * np.outer(examples.mean * (1 - examples.mean), spreads)
    found = [np.zeros((count, len(rows)))]
    found[0][:, -1] = np.log(examples.mean)

    def objective(values: np.ndarray, units: np.ndarray, ridge: np.ndarray) -> tuple[float, ...]:
        slopes = values.reshape(count, -1) * units
        loss, misses = cross_entropy(slopes @ rows, wanted)
        gradient = (misses @ rows.T + ridge * slopes) * units
        return loss + np.sum(ridge * slopes**2) / 2, gradient.ravel()

    options = {"maxiter": _MOST_STEPS, "ftol": _SMALL_GAIN}
    for penalty in penalties:
        # Two classes' slopes are opposite, and the penalty is on their difference.
        ridge = np.append(np.full(len(rows) - 1, 2 * penalty if count == 2 else penalty), 0)
        # In these units the loss curves alike in all directions.
        units = (curvatures + ridge) ** -0.5
        start = np.ravel(found[-1] / units)
        best = minimize(objective, start, (units, ridge), "L-BFGS-B", jac=True, options=options)
        found.append(best.x.reshape(count, -1) * units)
    fitted = np.array(found[1:]).transpose(0, 2, 1)
    return fitted[:, :-1], fitted[:, -1]
