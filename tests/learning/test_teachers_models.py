from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, Ridge

from riemdask.learning.teaching.boosting import _borders, fit_trees
from riemdask.learning.teaching.examples import Examples
from riemdask.learning.teaching.kernel_ridge import KernelFit
from riemdask.learning.teaching.linear_models import fit_linear_models

RANDOM = np.random.default_rng(0)
# Few enough values for each to have a bin, here as in scikit-learn.
X = RANDOM.normal(size=(1000, 4)).round(1)
SIGNAL = X[:, 0] * X[:, 1] + X[:, 2] + RANDOM.normal(size=1000)
WEIGHTS = RANDOM.uniform(0.2, 1.8, 1000)


def examples_of(n_classes):
    borders = np.quantile(SIGNAL, np.linspace(0.2, 0.7, max(n_classes - 1, 0)))
    y = np.searchsorted(borders, SIGNAL) if n_classes else SIGNAL[:, None]
    return Examples(X, y, WEIGHTS, np.arange(1000), n_classes, X[:0], 0)


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_the_trees_are_scikit_learns(n_classes):
    examples = examples_of(n_classes)
    kind = HistGradientBoostingClassifier if n_classes else HistGradientBoostingRegressor
    theirs = kind(max_iter=4, max_leaf_nodes=9, min_samples_leaf=10, l2_regularization=1.0)
    theirs.fit(X, examples.y.ravel(), WEIGHTS)
    ours = fit_trees(examples, rounds=4, rate=0.1, leaves=9, share=1.0)(X)
    if n_classes > 2:
        assert_allclose(softmax(ours, axis=1), theirs.predict_proba(X), atol=1e-4)
    else:
        wanted = theirs.decision_function(X) if n_classes else theirs.predict(X)
        assert_allclose(ours[:, 0], wanted, atol=1e-4)


def test_trees_stop_where_nothing_is_left_to_split():
    step = replace(examples_of(0), y=np.where(X[:, [3]] > 0.5, 2.0, -1.0))
    trees = fit_trees(step, rounds=30, rate=0.5, leaves=31, share=1.0)
    assert_array_equal(trees.splits[0, 0, :2, :2], [[0, 3], [-1, 0]])
    assert_allclose(trees(np.array([[0, 0, 0, 0.54], [9, 9, 9, 0.56]])), [[-1], [2]], atol=1e-3)


def test_a_common_value_has_a_bin_of_its_own():
    column = np.where(np.arange(1000) % 2, 0.0, RANDOM.normal(size=1000))
    bins = np.searchsorted(_borders(column, 16), column)
    assert bins.max() < 16
    assert_array_equal(bins == bins[1], column == 0)


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_the_linear_models_are_scikit_learns(n_classes):
    examples = examples_of(n_classes)
    examples = replace(examples, x=np.column_stack([X + 3, X[:, 2], np.ones(1000)]))
    penalties = (300.0, 1.0)
    slopes, intercepts = fit_linear_models(examples, penalties)
    for penalty, ours in zip(penalties, examples.x @ slopes + intercepts, strict=True):
        if n_classes:
            theirs = LogisticRegression(C=1 / penalty, tol=1e-9, max_iter=1000)
            theirs.fit(examples.x, examples.y, WEIGHTS)
            assert_allclose(softmax(ours, axis=1), theirs.predict_proba(examples.x), atol=3e-3)
        else:
            theirs = Ridge(penalty).fit(examples.x, SIGNAL, WEIGHTS)
            assert_allclose(ours[:, 0], theirs.predict(examples.x), atol=1e-9)


@pytest.mark.parametrize("size", [10.0, 1e6])
def test_kernels_that_cancel_are_summed_precisely_enough(size):
    landmarks = np.vstack([X[:100], X[:100] + 1 / size])
    coefficients = np.repeat([size, -size], 100)[None, :, None]
    r = np.linalg.norm(X[:300, None] - landmarks, axis=2)
    found = KernelFit(np.eye(4), landmarks, coefficients, np.zeros(1))(X[:300])
    assert_allclose(found, (1 + r) * np.exp(-r) @ coefficients, atol=1e-3)
