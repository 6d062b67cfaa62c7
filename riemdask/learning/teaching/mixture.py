"""The default teacher: the mix of plain models that predicts best in cross-validation."""

from dataclasses import dataclass
from functools import partial
from itertools import compress, product

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from riemdask.learning.side_by_side import on_workers
from riemdask.learning.teaching.examples import Examples, Teacher
from riemdask.learning.teaching.linear_models import cross_entropy
from riemdask.learning.teaching.plain_models import EVERY_SETTING, Fit, Scorer, kernel, models_for

# Fewer rows get five folds, and more get three.
_MANY_ROWS = 1500
_FEWEST_JUDGES = 8
_ALWAYS_FITTED = -1
# Keeps probabilities from 0 and 1 where a few rows happen to be all right.
_CLASS_PENALTY = 0.1
_OFFSET_PENALTY = 1.0
# One over the variance of a model's share, before any row is seen.
_EVENNESS = 16.0
# Clean: a quick model leaves at most this share of a blind guess's mistakes.
_CLEAN_CLASSES = 0.2


def fit_mixture(examples: Examples) -> Teacher | None:
    """None if there are too few rows to cross-validate."""
    folds = _folds(examples)
    judges = examples.where(folds != _ALWAYS_FITTED)
    if len(judges.x) < _FEWEST_JUDGES:
        return None
    models = models_for(examples)
    stack = partial(_Stack.fit, judges, examples.mean)
    settings = []
    scores = []
    for tried in _out_of_fold(list(models.values()), examples, folds):
        best = np.argmin([stack([each]).objective for each in tried]) if len(tried) > 1 else 0
        settings.append(slice(best, best + 1))
        scores.append(tried[best])
    mix = stack(scores)
    chosen = list(compress(zip(models.values(), settings, strict=True), mix.factors))
    scorers = on_workers(partial(_refit, examples), chosen)
    members = list(zip(scorers, mix.factors[mix.factors > 0], strict=True))
    answers = _answers(mix.offset + np.tensordot(mix.factors, scores, 1), examples.n_classes)
    mistakes = None
    if examples.n_classes:
        mistakes = float(np.average(answers.argmax(axis=1) != judges.y, weights=judges.weights))
    shares = dict(zip(models, mix.shares.tolist(), strict=True))
    answer = partial(_mixed, members, mix.offset, examples.n_classes)
    return Teacher(answer, judges.loss_of(answers), shares, mistakes, is_thread_safe=True)


def is_clean(examples: Examples) -> bool:
    """Whether the classes have so little noise that one quick model nearly predicts them."""
    apart = _folds(examples) == 0
    if not apart.any():
        return False
    judges = examples.where(apart)
    tried = kernel(examples.where(~apart), EVERY_SETTING, rotate=True)(judges.x)
    mistakes = (tried.argmax(axis=2) != judges.y) @ judges.weights
    blind = (examples.mean.argmax() != judges.y) @ judges.weights
    return bool(mistakes.min() <= _CLEAN_CLASSES * blind)


@dataclass(frozen=True, eq=False)
class _Stack:
    """offset + Σ factor · score, which for classes is a logit. No factor is negative."""

    factors: np.ndarray
    offset: np.ndarray
    shares: np.ndarray
    objective: float

    @classmethod
    def fit(cls, judges: Examples, mean: np.ndarray, scores: list[np.ndarray]) -> "_Stack":
        """By cross-entropy or squared error. With no useful score, it gives the `mean`."""
        count = len(scores)
        # With the rows last, sums over the outputs are quick.
        outputs = np.ascontiguousarray(judges.outputs.T)
        wanted = outputs * judges.weights
        means = np.average(scores, axis=1, weights=judges.weights)
        standard = scores - means[:, None]
        if judges.n_classes:
            standard -= standard.mean(axis=2, keepdims=True)
        sizes = np.sqrt(np.mean(standard**2, axis=(1, 2))) + 1e-12
        standard = standard.transpose(0, 2, 1).reshape(count, -1) / sizes[:, None]
        blind = np.log(mean) if judges.n_classes else mean
        penalties = np.repeat([_CLASS_PENALTY, _OFFSET_PENALTY], [count, len(mean)])
        if not judges.n_classes:
            penalties[:] = 0

        def objective(values: np.ndarray, evenness: float) -> tuple[float, np.ndarray]:
            total = np.reshape(values[:count] @ standard, wanted.shape)
            total += (blind + values[count:])[:, None]
            if judges.n_classes:
                loss, miss = cross_entropy(total, wanted)
            else:
                miss = judges.weights * total - wanted
                loss = np.vdot(miss, total - outputs) / 2
            gradient = np.concatenate([standard @ miss.ravel(), miss.sum(axis=1)])
            uneven = values[:count] - values[:count].mean()
            loss += evenness * (uneven @ uneven) / 2
            gradient[:count] += evenness * uneven
            return loss + penalties @ values**2 / 2, gradient + penalties * values

        bounds = [(0, None)] * count + [(None, None)] * len(mean)
        found = minimize(objective, np.zeros(len(bounds)), 0.0, jac=True, bounds=bounds)
        # Few rows can't tell similar models apart, and an even mix is then the safer one.
        noise = 1.0 if judges.n_classes else 2 * found.fun / wanted.size
        evenness = _EVENNESS * noise / max(found.x[:count].sum() ** 2, 1e-6)
        if count > 1:
            found = minimize(objective, found.x, evenness, jac=True, bounds=bounds)
        parts = found.x[:count]
        factors = parts / sizes
        offset = blind + found.x[count:] - factors @ means
        return cls(factors, offset, parts / (parts.sum() or 1.0), found.fun)


def _folds(examples: Examples) -> np.ndarray:
    """Each row's fold. Units stay whole, and every fit has rows of every class."""
    count = 3 if len(examples.x) > _MANY_ROWS else 5
    _, first, units = np.unique(examples.units, return_index=True, return_inverse=True)
    strata = examples.y if examples.n_classes else np.zeros(len(units), int)
    folds = (np.argsort(np.lexsort((first, strata[first]))) % count)[units]
    spread = np.zeros((strata.max() + 1, count), bool)
    spread[strata, folds] = True
    confined = spread.sum(axis=1)[strata] == 1
    return np.where(np.isin(units, units[confined]), _ALWAYS_FITTED, folds)


def _out_of_fold(fits: list[Fit], examples: Examples, folds: np.ndarray) -> list[np.ndarray]:
    """For each model: (settings, rows that have a fold, outputs)."""
    judged = folds[folds != _ALWAYS_FITTED]
    numbers = np.unique(judged)
    parts = on_workers(partial(_one_fold, examples, folds), list(product(fits, numbers)))
    order = np.argsort(np.argsort(judged, kind="stable"))
    starts = range(0, len(parts), len(numbers))
    joined = (np.concatenate(parts[at : at + len(numbers)], axis=1) for at in starts)
    # In one layout, whichever way they came, since the order of a sum depends on it.
    return [np.ascontiguousarray(each[:, order]) for each in joined]


def _one_fold(examples: Examples, folds: np.ndarray, job: tuple[Fit, int]) -> np.ndarray:
    fit, fold = job
    return fit(examples.where(folds != fold), EVERY_SETTING)(examples.x[folds == fold])


def _refit(examples: Examples, job: tuple[Fit, slice]) -> Scorer:
    fit, setting = job
    return fit(examples, setting)


def _mixed(
    members: list[tuple[Scorer, float]], offset: np.ndarray, n_classes: int, x: np.ndarray
) -> np.ndarray:
    total = np.tile(offset, (len(x), 1))
    for scorer, factor in members:
        total += factor * scorer(x)[0]
    return _answers(total, n_classes)


def _answers(total: np.ndarray, n_classes: int) -> np.ndarray:
    return softmax(total, axis=1) if n_classes else total
