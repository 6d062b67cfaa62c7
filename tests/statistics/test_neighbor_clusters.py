"""`NeighborClusters`, the test that parts two sets, and what describes a cluster."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits, make_blobs, make_circles, make_moons
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score, roc_auc_score

import riemdask as rd
from riemdask.chunked import as_samples
from riemdask.learning.axes import are_components
from riemdask.statistics import isolation
from riemdask.statistics.contrasts import ClusterSums
from riemdask.statistics.grids import untied
from riemdask.statistics.separation import discriminant, tightness
from tests.marks import slow

CORNERS = [[0, 0], [9, 0], [0, 9], [9, 9]]
SHAPES = {
    "moons": make_moons(300, noise=0.07, random_state=0),
    "circles": make_circles(1000, noise=0.06, factor=0.5, random_state=0),
    "unequal": make_blobs([900, 80, 80, 20], centers=CORNERS, random_state=0),
    "one column": make_blobs(200, centers=[[0], [8], [20]], random_state=0),
}


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape)


@pytest.mark.parametrize("name", SHAPES)
def test_shapes_are_found_with_their_number_or_without(name):
    X, truth = SHAPES[name]
    for count in ("auto", truth.max() + 1):
        model = rd.NeighborClusters(count).fit(X)
        assert adjusted_rand_score(truth, model.labels_) > 0.97
        assert model.n_clusters_ == model.n_apart_ == truth.max() + 1
        assert np.all(np.diff(np.bincount(model.labels_)) <= 0)


@pytest.mark.parametrize(
    "X",
    [
        normal(50, 1),
        normal(50, 50),
        normal(500, 2) * [8, 1],
        slow(normal(20_000, 3)),
        slow(normal(1000, 50) + 5 * normal(1000, 1)),
        np.random.default_rng(0).random((500, 2)),
        np.exp(normal(500, 2)),
        np.round(normal(500, 2)),
        np.repeat(normal(60, 1), 8, axis=0),
        np.column_stack([np.cos(np.arange(600) / 190), np.sin(np.arange(600) / 190)])
        + 0.05 * normal(600, 2),
        np.ones((40, 60)),
        normal(3, 2),
    ],
    ids=lambda X: str(X.shape),
)
def test_a_cloud_has_no_clusters(X):
    model = rd.NeighborClusters().fit(X)
    assert model.n_clusters_ == 1
    assert not model.labels_.any()


def test_a_cloud_is_cut_by_kmeans_if_asked_and_still_has_none():
    model = rd.NeighborClusters(3).fit(normal(400, 2))
    assert (model.n_clusters_, model.n_apart_, model.method_) == (3, 1, "k-means")
    assert_array_equal(
        model.labels_,
        cdist(
            normal(400, 2) - model.origin_, model.exemplars_[np.argsort(model.exemplar_labels_)]
        ).argmin(axis=1),
    )


def test_rounding_hides_no_valley():
    X, truth = make_blobs(600, centers=[[0], [6]], random_state=0)
    assert adjusted_rand_score(truth, rd.NeighborClusters().fit_predict(np.round(X))) > 0.95


def test_copies_count_once_unless_they_arise_by_chance():
    assert len(untied(np.repeat(normal(50, 2), 4, axis=0), 0)[0]) == 50
    rounded = np.sort(np.round(normal(200, 1)), axis=0)
    moved = untied(rounded, 0)[0]
    assert_array_equal(np.round(moved), rounded)
    assert len(np.unique(moved)) == 200


@pytest.mark.slow
def test_digits_are_clustered_far_better_than_by_kmeans():
    X, digit = load_digits(return_X_y=True)
    model = rd.NeighborClusters(10, standardize=False).fit(X)
    assert adjusted_rand_score(digit, model.labels_) > 0.78
    assert model.neighbors_kept_["clusters"] > model.neighbors_kept_["k-means"]


def test_chunks_units_and_containers_change_no_label_and_new_rows_are_lazy():
    X, _ = SHAPES["moons"]
    model = rd.NeighborClusters(standardize=True).fit(X)
    for same in (da.from_array(X, (70, 2)), pd.DataFrame(X * [1000, 1] + 5)):
        assert_array_equal(rd.NeighborClusters(standardize=True).fit_predict(same), model.labels_)
    new, moon = make_moons(200, noise=0.05, random_state=1)
    lazy = model.predict(da.from_array(new, (64, 2)))
    assert isinstance(lazy, da.Array)
    assert adjusted_rand_score(moon, lazy.compute()) == 1


def test_impossible_numbers_are_refused_or_told():
    for count in (0, "many", 7):
        with pytest.raises(ValueError, match="n_clusters"):
            rd.NeighborClusters(count).fit(normal(6, 2))
    with pytest.warns(rd.RiemdaskWarning, match="1 of 3 clusters are empty"):
        rd.NeighborClusters(3).fit(np.tile(normal(2, 2), (20, 1)))


def test_a_held_out_score_has_not_seen_its_side():
    sides = np.arange(40) < 20
    fitted, held_out = discriminant(normal(40, 30), sides)
    assert roc_auc_score(sides, fitted) > 0.9
    assert roc_auc_score(sides, held_out) < 0.7


@pytest.mark.parametrize("cut", [0.5, 0.2])
def test_an_even_bar_has_no_tightness_wherever_it_is_cut(cut):
    bar = (np.arange(1000) + 0.5) / 1000
    assert tightness(bar, bar > cut) == pytest.approx(0, abs=1e-9)


def test_contrasts_match_pandas_and_the_area_under_the_curve():
    labels = np.arange(3000) % 3
    X = normal(3000, 3) + np.outer(labels == 0, [1, 0, 0]) + [1e9, 0, 0]
    X[::7, 1] = np.nan
    sums = ClusterSums.of(as_samples(da.from_array(X, (700, 3)), allow_nan=True), labels, 3, X[1])
    assert_allclose(sums.means, pd.DataFrame(X).groupby(labels).mean())
    assert_allclose(sums.others.variances[0], np.nanvar(X[labels > 0], axis=0, ddof=1), 1e-6)
    expected = [2 * roc_auc_score(labels == 0, X[:, 0]) - 1, 0, 0]
    assert_allclose(sums.contrasts(np.zeros(3, bool))[0], expected, atol=0.02)


def test_isolation_within_a_sample_skips_only_the_row_itself(monkeypatch):
    monkeypatch.setattr(isolation, "MOST_REFERENCES", 250)
    X = normal(400, 3)
    train = as_samples(da.from_array(X, (90, 3)))
    among = isolation.References.of(train, 0)
    gaps = cdist(X, X[among.positions])
    expected = np.sort(np.where(gaps > 0, gaps, np.inf))[:, :4].mean(axis=1)
    assert len(among.rows) == 250
    assert_allclose(among.mean_distances(train, 4, are_train=True), expected)


def test_only_principal_components_are_taken_for_them():
    X = normal(500, 12) @ np.random.default_rng(1).normal(size=(12, 12))
    assert are_components(PCA(10).fit_transform(X))
    assert not are_components(X[:, np.argsort(-X.std(axis=0))])
    assert not are_components(normal(500, 12) * np.tile([1, 9, 3], 4))
