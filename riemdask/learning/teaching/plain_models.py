"""The plain models that the default teacher is mixed from."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.special import softmax

from riemdask.learning.teaching.boosting import fit_trees
from riemdask.learning.teaching.examples import Examples
from riemdask.learning.teaching.kernel_ridge import PENALTIES, fit_kernel_ridge
from riemdask.learning.teaching.linear_models import fit_linear_models

# Takes rows (n, D) to scores (settings, n, outputs), with a setting for each penalty that is tried.
# A class's score grows with the logarithm of its probability, on any scale.
Scorer = Callable[[np.ndarray], np.ndarray]
# Fits the settings that the slice takes.
Fit = Callable[[Examples, slice], Scorer]
EVERY_SETTING = slice(None)
_RIDGE_PENALTIES: tuple[float, ...] = (1e-4, 0.01, 0.3, 3.0, 30.0, 300.0)
_LOGISTIC_PENALTIES: tuple[float, ...] = (30.0, 3.0, 0.1)
_LEAST_PROBABILITY = 1e-4
# Boosting grows its trees anew for each class, and for each target.
_MOST_BOOSTED = 30
_FEW_BOOSTED = 4
_ROWS_FOR_LARGE_TREES = 1500
# The unlabelled rows weigh at most so many times as much as the labelled ones.
_UNLABELLED_WEIGHT = 3.0
_GUESSING_ROUNDS = 5
_SHRINKAGE = 0.3
_POOLING: tuple[float, ...] = (0.05, 0.3, 0.7)
_LEAST_VARIANCE = 1e-3


def models_for(examples: Examples) -> dict[str, Fit]:
    """Those that suit the examples, by the names that `teacher_shares_` gives them."""
    models: dict[str, Fit] = {
        "linear": _linear,
        "kernel on columns": partial(kernel, rotate=False),
        "kernel on directions": partial(kernel, rotate=True),
    }
    if examples.outputs.shape[1] <= _MOST_BOOSTED:
        models["boosting of small trees"] = partial(_boosting, large=False)
        if len(examples.x) >= _ROWS_FOR_LARGE_TREES:
            models["boosting of large trees"] = partial(_boosting, large=True)
    if 0 < examples.n_classes <= _MOST_BOOSTED:
        models["quadratic"] = _quadratic
    if examples.n_classes and len(examples.unlabelled):
        models["normal classes"] = _normal_classes
    return models


def kernel(examples: Examples, settings: slice, rotate: bool) -> Scorer:
    rows = examples.x, examples.outputs, examples.weights
    return fit_kernel_ridge(*rows, rotate, PENALTIES[settings])


def _linear(examples: Examples, settings: slice) -> Scorer:
    penalties = _LOGISTIC_PENALTIES if examples.n_classes else _RIDGE_PENALTIES
    slopes, intercepts = fit_linear_models(examples, penalties[settings])
    if examples.n_classes:
        return lambda x: _bounded(x @ slopes + intercepts)
    return lambda x: x @ slopes + intercepts


def _boosting(examples: Examples, settings: slice, large: bool) -> Scorer:
    n_classes = examples.n_classes
    rounds = 100 if n_classes or large else 250
    rate = 0.06 if n_classes and not large else 0.1
    coarseness = 1 if len(examples.mean) <= _FEW_BOOSTED else 2
    shape = (31, 0.8) if large else (10, 0.4)
    trees = fit_trees(examples, rounds // coarseness, rate * coarseness, *shape)

    def scores(x: np.ndarray) -> np.ndarray:
        found = trees(x)[None]
        if n_classes == 2:
            found = found * [0.0, 1.0]
        return _bounded(found) if n_classes else found

    return scores


def _quadratic(examples: Examples, settings: slice) -> Scorer:
    """Normal classes, each with a covariance of its own that is shrunk towards the pooled one."""
    members = (examples.outputs * examples.weights[:, None]).T
    means = members @ examples.x / members.sum(axis=1, keepdims=True)
    offsets = examples.x - means[examples.y]
    own = np.array([offsets.T * weights @ offsets / weights.sum() for weights in members])
    pooled = np.tensordot(examples.mean, own, 1)
    ridge = _LEAST_VARIANCE * np.eye(len(pooled))
    shrunk = [(1 - share) * own + share * pooled + ridge for share in _POOLING[settings]]
    inverses = np.linalg.inv(np.linalg.cholesky(shrunk))
    levels = np.log(examples.mean) + np.log(inverses.diagonal(axis1=2, axis2=3)).sum(axis=2)

    def scores(x: np.ndarray) -> np.ndarray:
        squares = [
            np.sum((inverses[:, k] @ (x - mean).T) ** 2, axis=1) for k, mean in enumerate(means)
        ]
        return _bounded(levels[:, None] - np.stack(squares, axis=2) / 2)

    return scores


def _normal_classes(examples: Examples, settings: slice) -> Scorer:
    """Normal classes of one covariance, refitted to their own guesses at the unlabelled rows."""
    rows = np.vstack([examples.x, examples.unlabelled])
    known = examples.outputs * examples.weights[:, None]
    weight = min(_UNLABELLED_WEIGHT * len(known) / len(examples.unlabelled), 1.0)
    guesses = np.zeros((len(examples.unlabelled), examples.n_classes))
    for _ in range(1 + _GUESSING_ROUNDS):
        members = np.vstack([known, weight * guesses])
        sizes = members.sum(axis=0)
        means = members.T @ rows / sizes[:, None]
        scatter = rows.T * members.sum(axis=1) @ rows - means.T * sizes @ means
        covariance = (1 - _SHRINKAGE) * scatter / sizes.sum()
        usual = max(np.trace(scatter) / sizes.sum() / len(scatter), 1e-3)
        covariance += _SHRINKAGE * usual * np.eye(len(scatter))
        slopes = np.linalg.solve(covariance, means.T)
        offsets = np.log(examples.mean) - (means * slopes.T).sum(axis=1) / 2
        guesses = softmax(examples.unlabelled @ slopes + offsets, axis=1)
    return lambda x: (x @ slopes + offsets)[None]


def _bounded(logits: np.ndarray) -> np.ndarray:
    """So that no one model can rule a class out."""
    return np.log(softmax(logits, axis=2) + _LEAST_PROBABILITY)
