"""The loss against its definition, and the solver against the loss over all pairs."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from sklearn.neighbors import NearestNeighbors

from riemdask.learning import margin_fit
from riemdask.learning.impostors import find_impostors, nearest_rows, target_neighbors
from riemdask.learning.margin_loss import Loss, Problem, prior_weight
from tests.marks import slow

BOUNDS = np.array([0, 14, 15, 30])
CLASSES = np.repeat(np.arange(3), np.diff(BOUNDS))
forms = pytest.mark.parametrize("full", [False, True])


def small_problem(full, n_tensors=3):
    random = np.random.default_rng(1)
    points = random.normal(size=(30, 3)) + CLASSES[:, None] * [1, 0, 0]
    prior = np.diag([1.0, 2, 3]) + 0.3 if full else np.array([1.0, 2, 3])
    problem = Problem(points, BOUNDS, target_neighbors(points, BOUNDS, 2), prior)
    return problem, random.normal(size=(n_tensors, *prior.shape))


def all_pairs(problem, factors):
    each = problem.for_each_class(factors)
    return find_impostors(problem.points, BOUNDS, each, np.full(30, 1e9), 1, 10**6)


def square(array):
    return np.diag(array) if array.ndim == 1 else array


@forms
def test_the_loss_is_its_definition(full):
    problem, factors = small_problem(full)
    tensors = [square(factor) @ square(factor).T for factor in factors]

    def distance(i, j):
        gap = problem.points[i] - problem.points[j]
        return gap @ tensors[CLASSES[j]] @ gap

    expected = 0.0
    for i, neighbors in enumerate(problem.neighbors):
        for j in neighbors:
            expected += distance(i, j)
            for other in np.flatnonzero(CLASSES[i] != CLASSES):
                excess = max(1 + distance(i, j) - distance(i, other), 0)
                expected += 2 * (excess**2 if excess < 0.5 else excess - 0.25)
    for tensor in tensors:
        relative = square(problem.prior) @ tensor
        expected += prior_weight(30) * (np.trace(relative) - np.log(np.linalg.det(relative)) - 3)
    assert Loss(problem, all_pairs(problem, factors), 2)(factors)[0] == pytest.approx(expected)


@forms
@pytest.mark.parametrize("n_tensors", [3, 1])
def test_the_gradient_matches_differences(full, n_tensors):
    problem, factors = small_problem(full, n_tensors)
    loss = Loss(problem, all_pairs(problem, factors), 2)
    steps = 1e-6 * np.eye(factors.size).reshape(-1, *factors.shape)
    differences = [(loss(factors + step)[0] - loss(factors - step)[0]) / 2e-6 for step in steps]
    assert_allclose(loss(factors)[1].ravel(), differences, rtol=1e-5, atol=1e-5)


@forms
def test_the_working_set_reaches_the_minimum_over_all_pairs(full):
    problem, factors = small_problem(full)
    loss = Loss(problem, all_pairs(problem, factors), 1)
    best = minimize(lambda x: loss(x.reshape(factors.shape))[0], factors.ravel(), method="BFGS")
    start = np.stack([np.eye(3) if full else np.ones(3)] * 3)
    found, value, residual, _ = margin_fit._descend(problem, start, 1000, 1e-5, stiff=False)
    assert residual <= 1e-5
    assert value == pytest.approx(loss(found)[0], rel=1e-12)
    assert value == pytest.approx(best.fun, rel=1e-7)


def test_groups_keep_exactly_the_pairs_that_are_equal_modulo_their_number():
    problem, factors = small_problem(False)
    search = partial(find_impostors, problem.points, BOUNDS, factors, np.full(30, 1e9))
    for every, kept in zip(all_pairs(problem, factors), search(4, 10**6), strict=True):
        assert_array_equal(np.sort(kept), every[every // 30 % 4 == every % 30 % 4])
    assert search(1, 50) is None


def test_thinned_impostors_give_nearly_the_same_tensors(monkeypatch):
    points = np.random.default_rng(0).normal(size=(1200, 6))
    points[600:, 0] += 3
    settings = {"n_neighbors": 3, "full": False, "shared": True, "max_iter": 500, "tol": 1e-3}
    exact = margin_fit.fit_margins(points, np.array([0, 600, 1200]), **settings)
    monkeypatch.setattr(margin_fit, "_PAIR_LIMIT", 2000)
    thinned = margin_fit.fit_margins(points, np.array([0, 600, 1200]), **settings)
    assert thinned.loss != exact.loss
    assert_allclose(thinned.tensors, exact.tensors, rtol=0.25)


def test_nearest_rows_across_blocks():
    points = np.random.default_rng(0).normal(size=(700, 4)) + 1e8
    expected = NearestNeighbors(n_neighbors=3, algorithm="kd_tree").fit(points).kneighbors()[1]
    assert_array_equal(nearest_rows(points, 3), expected)
    assert_array_equal(nearest_rows(points[:2], 3), [[1, 0, 0], [0, 1, 1]])


@pytest.mark.parametrize("full", [False, slow(True)])
def test_threads_and_spared_searches_change_no_bit(full, monkeypatch):
    points = np.random.default_rng(0).normal(size=(360, 4)) + np.arange(360)[:, None] // 30 % 5
    settings = {"n_neighbors": 2, "full": full, "shared": False, "max_iter": 300, "tol": 1e-4}
    fit = partial(margin_fit.fit_margins, points, np.arange(0, 361, 30), **settings)
    plain = fit()
    monkeypatch.setattr("riemdask.learning.margin_loss._VALUES_FOR_THREADS", 0)
    assert_array_equal(fit().tensors, plain.tensors)
    monkeypatch.setattr(margin_fit, "_still_covers", lambda *_: False)
    assert fit().loss == pytest.approx(plain.loss, rel=1e-6)


@pytest.mark.parametrize("remote", [0, 1e5])
def test_rounding_hides_no_impostor(remote):
    points = np.random.default_rng(1).normal(size=(30, 3)) + remote * (np.arange(30)[:, None] % 2)
    found = find_impostors(points, BOUNDS, np.ones((len(BOUNDS) - 1, 3)), np.full(30, 3.0), 1, 999)
    classes = np.repeat(np.arange(len(BOUNDS) - 1), np.diff(BOUNDS))
    near = ((points[:, None] - points) ** 2).sum(axis=2) < 3
    expected = np.flatnonzero(near & (classes[:, None] != classes))
    assert_array_equal(np.sort(np.concatenate(found)), expected)


@pytest.mark.parametrize("shared", [False, True])
def test_the_hessian_saves_steps_and_leads_to_the_same_minimum(shared, monkeypatch):
    rng = np.random.default_rng(0)
    points = rng.normal(size=(400, 20)) @ rng.normal(size=(20, 20))
    points += 2 * rng.normal(size=(4, 20)).repeat(100, axis=0)
    settings = {"n_neighbors": 3, "full": False, "shared": shared, "max_iter": 500, "tol": 1e-4}
    fit = partial(margin_fit.fit_margins, points, np.arange(0, 401, 100), **settings)
    curved = fit()
    monkeypatch.setattr(margin_fit, "_MOST_CURVED", 0)
    plain = fit()
    assert shared or curved.n_iter < plain.n_iter
    assert curved.loss == pytest.approx(plain.loss, rel=1e-6)
