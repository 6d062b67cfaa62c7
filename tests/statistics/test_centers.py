"""k-means and the geometric median."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.cluster import KMeans
from sklearn.datasets import make_circles
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

import riemdask as rd
from riemdask.statistics.seeding import best_set

X = np.random.default_rng(0).normal(size=(200, 2))
BENT = rd.BlendedMetric([[-1, 0], [1, 0.5]], [[1, 4], [5, 1]], rho=0.3)


def test_flat_kmeans_is_lloyds():
    ours = rd.GeodesicKMeans(4, init=X[:4]).fit(da.from_array(X, (60, 2)))
    theirs = KMeans(4, init=X[:4], tol=0).fit(X)
    assert_array_equal(ours.labels_, theirs.labels_)
    assert_allclose(ours.cluster_centers_, theirs.cluster_centers_)
    assert ours.inertia_ == pytest.approx(theirs.inertia_)


def test_each_row_goes_to_its_nearest_center():
    model = rd.GeodesicKMeans(3, BENT).fit(X)
    distances = BENT.pairwise_dist(model.cluster_centers_, X)
    assert_array_equal(model.labels_, distances.argmin(axis=0))
    assert_array_equal(model.predict(X), model.labels_)
    assert model.inertia_ == pytest.approx(np.sum(distances.min(axis=0) ** 2), rel=2e-4)
    for k, center in enumerate(model.cluster_centers_):
        assert_allclose(center, rd.KarcherMean(BENT).fit(X[model.labels_ == k]).mean_, atol=0.1)


@pytest.mark.slow
def test_one_ring_within_another_is_two_clusters():
    rows, ring = make_circles(300, noise=0.03, factor=0.4, random_state=0)
    assert adjusted_rand_score(ring, rd.GeodesicKMeans(2, rd.LocalDensity()).fit_predict(rows)) == 1


def test_an_empty_cluster_moves_to_the_farthest_row():
    model = rd.GeodesicKMeans(2, init=[[0], [99]]).fit([[0], [1], [10]])
    assert model.labels_.tolist() == [0, 0, 1]


def test_kmeans_says_what_it_could_not_do():
    with pytest.warns(rd.RiemdaskWarning, match="1 of 3 clusters are empty"):
        rd.GeodesicKMeans(3).fit(np.tile(X[:2], (5, 1)))
    with pytest.warns(ConvergenceWarning):
        assert not rd.GeodesicKMeans(4, init=X[:4], max_iter=2).fit(X).converged_
    with pytest.raises(rd.InputError, match="init has 2 centers"):
        rd.GeodesicKMeans(3, init=X[:2]).fit(X)


def test_a_wild_row_is_named_or_gets_no_cluster():
    rows = np.vstack([X, [[1e200, 0]]])
    with pytest.raises(rd.SolverError, match="row 200"):
        rd.GeodesicKMeans(2, BENT, init=X[:2]).fit(rows)
    with pytest.warns(rd.RiemdaskWarning, match="1 of 201"):
        labels = rd.GeodesicKMeans(2, BENT, init=X[:2], on_failure="flag").fit_predict(rows)
    assert np.flatnonzero(labels < 0).tolist() == [200]


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("count", [5, 1001])
def test_on_a_line_the_median_is_the_middle_row(seed, count):
    values = np.random.default_rng(seed).exponential(size=(count, 1))
    assert rd.GeometricMedian(init=[3.0]).fit(values).median_ == np.median(values)


def test_the_median_of_a_triangle_is_fermats_point():
    found = rd.GeometricMedian().fit([[-1, 0], [1, 0], [0, 5]]).median_
    assert_allclose(found, [0, 3**-0.5], atol=1e-5)
    obtuse = rd.GeometricMedian(init=[0.5, 1]).fit([[-1, 0], [1, 0], [0, 0.2]])
    assert_array_equal(obtuse.median_, [0, 0.2])


@pytest.mark.parametrize("scale", [[1, 1], [1, 0.01]])
def test_the_unit_logs_cancel_at_the_median(scale):
    median = rd.GeometricMedian(BENT).fit(X * scale).median_
    units = BENT.log(X * scale, median) / BENT.dist(X * scale, median)[:, None]
    assert np.abs(units.mean(axis=0)).max() < 1e-5


def test_far_rows_move_the_median_far_less_than_the_mean():
    moved = X + [60, 0] * (np.arange(200) < 40)[:, None]
    medians = [rd.GeometricMedian().fit(rows).median_ for rows in (X, moved)]
    assert np.linalg.norm(medians[1] - medians[0]) < 0.1 * 12


def test_a_median_that_misses_its_tolerance_is_an_error():
    with pytest.raises(rd.SolverError, match="Raise max_iter"):
        rd.GeometricMedian(max_iter=2).fit(X)


@pytest.mark.parametrize("count", [1, 2, 12])
def test_no_one_swap_improves_the_first_centers(count):
    rows = np.random.default_rng(0).normal(size=(200, 3))
    rows[0] = 1e9
    costs = np.sum((rows[:40, None] - rows) ** 2, axis=2)
    chosen = best_set(costs, count)
    inertia = costs[chosen].min(axis=0).sum()
    for slot in range(count):
        others = costs[np.delete(chosen, slot)].min(axis=0, initial=np.inf)
        assert np.minimum(costs, others).sum(axis=1).min() >= inertia * (1 - 1e-12)
