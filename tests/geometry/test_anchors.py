"""Full tensors under global weights, whose short steps are evaluated from anchors."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import riemdask as rd
from benchmarks import sweep
from riemdask.geometry.collocation import BlendCollocation
from riemdask.geometry.solver import SolveOptions, solve_rows


def problem(size, count, scale=1.0):
    random = np.random.default_rng([size, count])
    centers = random.normal(size=(count, size))
    roots = np.eye(size) + 0.6 * random.normal(size=(count, size, size)) / np.sqrt(size)
    tensors = roots @ roots.mT * 2 ** random.uniform(-1, 1, (count, 1, 1)) + 0.02 * np.eye(size)
    gamma = 6 / size / scale**2
    metric = rd.BlendedMetric(scale * centers, tensors, weighting="global", gamma=gamma)
    rows = centers[random.integers(count, size=6)] + 0.5 * random.normal(size=(6, size))
    return metric, scale * rows, np.zeros((1, size))


def without_anchors(metric):
    field = metric._solver().field
    assert field.singles.triangles.size
    singles = replace(field.singles, triangles=np.empty((0, 0), np.float32))
    return BlendCollocation(replace(field, singles=singles))


@pytest.mark.parametrize("tol", [1e-3, 1e-6, 1e-10])
@pytest.mark.parametrize(("size", "count"), [(4, 3), (7, 9), (16, 20), (18, 14)])
def test_anchors_give_the_logs_of_plain_evaluations(size, count, tol):
    metric, rows, base = problem(size, count)
    solved = solve_rows(metric, rows, base, SolveOptions(tol))
    plain = without_anchors(metric).solve(base, rows, SolveOptions(1e-12))
    assert solved.converged.all()
    assert plain.converged.all()
    root = np.linalg.cholesky(metric.metric_matrix(base[0]))
    errors = np.linalg.norm((solved.log - plain.log) @ root, axis=1) / plain.distance
    assert errors.max() < tol


@pytest.mark.parametrize("scale", [1e-45, 1e45])
def test_anchors_serve_curves_beyond_the_range_of_single_precision(scale):
    metric, rows, base = problem(7, 9)
    scaled, scaled_rows, _ = problem(7, 9, scale)
    logs = scaled.log(scaled_rows, base[0], tol=1e-9) / scale
    np.testing.assert_allclose(logs, metric.log(rows, base[0], tol=1e-9), atol=1e-7)


def test_a_row_takes_nothing_from_the_anchors_of_the_row_before():
    metric, rows, base = problem(16, 20)
    together = solve_rows(metric, rows[[0, 1, 1, 2]], base, SolveOptions()).log
    backwards = solve_rows(metric, rows[[2, 1, 1, 0]], base, SolveOptions()).log
    np.testing.assert_array_equal(together, backwards[::-1])
    np.testing.assert_array_equal(together[1], together[2])


def test_a_slice_of_the_sweep_s_learned_metrics_has_no_silent_error():
    rows = [sweep.check(seed, family="learned") for seed in range(8)]
    assert all(row["converged"] and row["error"] < 1e-6 for row in rows)


@pytest.mark.parametrize("size", [1, 2, 12])
def test_many_like_tensors_each_of_little_weight_are_solved(size):
    random = np.random.default_rng(0)
    tensor = 2 * np.eye(size) + 0.1
    tensors = tensor * random.uniform(1, 1 + 1e-9, (40, 1, 1))
    metric = rd.BlendedMetric(random.normal(size=(40, size)), tensors, "global", gamma=tensor / 20)
    points = random.normal(size=(5, size))
    assert_allclose(metric.log(points, np.zeros(size)), points, atol=1e-6)
