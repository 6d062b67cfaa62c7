"""Repeated rows give the metric of the same rows with weights, and no sharper one."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_wine, make_blobs, make_moons
from sklearn.metrics import adjusted_rand_score

import riemdask as rd
from riemdask.learning.distinct_rows import spelt_out, without_copies, without_near_copies

MOONS = make_moons(300, noise=0.05, random_state=0)[0]


def test_copies_become_weights_in_the_order_of_the_rows():
    points, weights = without_copies(np.array([[3.0], [1], [3], [2]]), np.array([1.0, 2, 3, 6]))
    assert_array_equal(points.ravel(), [3, 1, 2])
    assert_allclose(weights, [1, 0.5, 1.5])
    assert_array_equal(spelt_out(points, weights).ravel(), [3, 3, 1, 2, 2, 2])


@pytest.mark.parametrize("learner", [rd.LocalDensity, rd.LocalCovariance])
@pytest.mark.parametrize("rows", [MOONS, np.unique(MOONS.round(1), axis=0)], ids=["any", "grid"])
def test_repeats_give_the_metric_of_weights(learner, rows):
    counts = np.random.default_rng(0).integers(1, 5, len(rows))
    repeated = learner().fit(rows.repeat(counts, axis=0)).metric_
    weighted = learner().fit(rows, sample_weight=counts).metric_
    assert_allclose(repeated.centers, weighted.centers, atol=1e-12)
    assert_allclose(repeated.tensors, weighted.tensors)
    assert repeated.rho == pytest.approx(weighted.rho)


@pytest.mark.parametrize("copies", [4, 30])
@pytest.mark.parametrize("noise", [0, 1e-12, 1e-6])
def test_a_repeated_table_earns_no_more_centers(copies, noise):
    X = np.tile(MOONS, (copies, 1))
    X[len(MOONS) :] += noise * np.random.default_rng(0).normal(size=X[len(MOONS) :].shape)
    found = rd.LocalDensity().fit(X).metric_
    assert_allclose(found.tensors, rd.LocalDensity().fit(MOONS).metric_.tensors, rtol=0.05)


def test_rounded_rows_count_in_full_where_copies_count_once():
    rounded = make_moons(900, noise=0.05, random_state=0)[0].round(1)
    assert len(rd.LocalDensity().fit(rounded).metric_.centers) == 900 // 18
    copied = MOONS.repeat(1 + np.arange(300) % 5, axis=0)
    assert len(rd.LocalDensity().fit(copied).metric_.centers) == 300 // 18


@pytest.mark.parametrize(
    "X",
    [
        MOONS,
        np.random.default_rng(0).random((2000, 1)),
        np.random.default_rng(0).standard_cauchy((2000, 3)),
        make_blobs(2000, centers=20, cluster_std=0.001, random_state=0)[0],
    ],
    ids=["moons", "line", "heavy tails", "tight clusters"],
)
def test_rows_without_near_copies_stay(X):
    points, weights = without_near_copies(X, None, np.ones(X.shape[1]))
    assert_array_equal(points, X)
    assert weights is None


@pytest.mark.parametrize("noise", [0, 1e-6])
def test_lmnn_takes_no_copy_for_a_neighbour(noise):
    X, y = load_wine(return_X_y=True)
    repeated = X.repeat(4, axis=0)
    repeated *= 1 + noise * np.random.default_rng(0).normal(size=repeated.shape)
    found = rd.LocalLMNN().fit(repeated, y.repeat(4)).metric_
    assert_allclose(found.tensors, rd.LocalLMNN().fit(X, y).metric_.tensors, rtol=0.1)


def test_near_copies_make_no_clusters_of_their_own():
    X = MOONS.repeat(10, axis=0) + 1e-6 * np.random.default_rng(0).normal(size=(3000, 2))
    found = rd.NeighborClusters().fit(X).labels_
    alone = rd.NeighborClusters().fit(MOONS).labels_
    assert adjusted_rand_score(found, alone.repeat(10)) == 1
