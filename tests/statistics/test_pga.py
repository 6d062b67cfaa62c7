import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import sqrtm
from sklearn.decomposition import PCA

import riemdask as rd
from riemdask.statistics import Tangents


def test_equal_tensors_give_mahalanobis_distance_the_mean_and_pca(metric, X):
    tensor = metric.tensors[0]
    equal = rd.BlendedMetric(metric.centers, [tensor] * 3, rho=2.0)
    pga = rd.PGA(metric=equal).fit(X)
    flat = (X - X.mean(axis=0)) @ sqrtm(tensor)
    pca = PCA().fit(flat)
    assert_allclose(pga.mean_, X.mean(axis=0), atol=1e-12)
    assert pga.variance_ == pytest.approx(np.mean(np.sum(flat**2, axis=1)), 1e-9)
    assert_allclose(pga.components_, pca.components_, atol=1e-9)
    assert_allclose(pga.explained_variance_, pca.explained_variance_, rtol=1e-9)
    assert_allclose(pga.explained_variance_ratio_, pca.explained_variance_ratio_, rtol=1e-9)
    assert_allclose(pga.transform(X), pca.transform(flat), atol=1e-9)


@pytest.mark.parametrize("coordinates", ["normal", "rescaled"])
def test_the_metric_decides_the_first_direction(coordinates):
    metric = rd.BlendedMetric([[0, 0]], [[1, 1e4]])
    pga = rd.PGA(metric=metric, coordinates=coordinates).fit([[10, 0], [-10, 0], [0, 1], [0, -1]])
    assert_allclose(pga.components_, [[0, 1], [1, 0]], atol=1e-12)
    assert_allclose(pga.explained_variance_, [2e4 / 3, 200 / 3])


@pytest.mark.parametrize("coordinates", ["normal", "rescaled"])
def test_scores_keep_distances_from_the_mean_and_invert(metric, X, coordinates):
    pga = rd.PGA(metric=metric, coordinates=coordinates).fit(X)
    scores = pga.transform(X)
    assert_allclose(np.linalg.norm(scores, axis=1), metric.dist(X, pga.mean_), rtol=1e-5)
    assert_allclose(np.cov(scores.T), np.diag(pga.explained_variance_), atol=1e-9)
    assert_allclose(pga.inverse_transform(scores), X, atol=2e-5)
    assert_array_equal(pga.transform(pga.mean_[None]), np.zeros((1, 4)))


def test_a_principal_geodesic_runs_through_the_mean_along_one_score(metric, X):
    pga = rd.PGA(2, metric=metric).fit(X)
    curve = pga.principal_geodesic(1, n_points=5, n_std=1)
    assert_array_equal(curve[2], pga.mean_)
    along = np.linspace(-1, 1, 5) * np.sqrt(pga.explained_variance_[1])
    assert_allclose(pga.transform(curve), np.column_stack([0 * along, along]), atol=1e-5)
    with pytest.raises(rd.InputError, match="component must be from 0 to 1"):
        pga.principal_geodesic(2)


def symmetric_sets():
    rng = np.random.default_rng(2)
    pair, few = rng.normal(size=(20, 2)) @ [[1, -0.7], [0, 0.3]], rng.normal(size=(3, 6))
    angles = np.linspace(0, 2 * np.pi, 12, endpoint=False) + 0.1
    ring = np.column_stack([np.cos(angles), np.sin(angles)]) @ np.linalg.qr(few.T)[0].T[:2]
    columns = np.column_stack([pair, pair[:, 0], np.full(20, 0.1)])
    return {"tie": np.vstack([pair, pair[:, ::-1]]), "ring": ring, "few": few, "twins": columns}


@pytest.mark.parametrize("data", symmetric_sets().values(), ids=symmetric_sets())
def test_components_ignore_chunking_and_order_even_where_they_are_arbitrary(data):
    pga = rd.PGA().fit(data)
    assert_allclose(pga.components_ @ pga.components_.T, np.eye(data.shape[1]), atol=1e-12)
    assert_allclose(pga.inverse_transform(pga.transform(data + 1)), data + 1, atol=1e-12)
    for other in (da.from_array(data, 2), da.from_array(data[::-1], 7)):
        assert_allclose(rd.PGA().fit(other).components_, pga.components_, atol=1e-9)


def test_no_variance_gives_zeros(metric, X):
    for data in (X[:1], np.tile(X[0], (5, 1))):
        pga = rd.PGA(2, metric=metric).fit(data)
        assert not pga.explained_variance_ratio_.any()
        assert not pga.transform(data).any()


def test_whole_weights_are_repeats_and_others_are_relative(metric, X):
    counts = np.arange(len(X)) % 3
    weighted = rd.PGA(metric=metric).fit(X, sample_weight=counts)
    repeated = rd.PGA(metric=metric).fit(np.repeat(X, counts, axis=0))
    assert_allclose(weighted.explained_variance_, repeated.explained_variance_, rtol=1e-8)
    shares = counts / counts.sum() * (1 + 1e-9)
    total = rd.PGA().fit(X, sample_weight=shares).explained_variance_.sum()
    assert total == pytest.approx(np.trace(np.cov(X.T, aweights=shares)))


def test_a_share_of_the_variance_chooses_the_count(X):
    assert rd.PGA(0.9).fit(X).n_components_ == PCA(0.9).fit(X).n_components_ < 4
    for wrong in (0, 5, 1.5, "mle"):
        with pytest.raises(rd.InputError, match="n_components"):
            rd.PGA(wrong).fit(X)


def test_too_many_features_are_refused_with_the_memory():
    with pytest.raises(rd.InputError, match=r"limit .* is 8,192.*GB"):
        rd.PGA().fit(da.zeros((10, 100_000)))


@pytest.mark.parametrize("estimator", [rd.PGA, rd.TangentSpace])
def test_fit_transform_takes_no_pass_beyond_the_means(metric, X, solved, estimator):
    model = estimator(metric=metric)
    scores = model.fit_transform(X)
    assert len(solved) == model.n_iter_
    assert_allclose(scores, model.transform(X), rtol=0, atol=1e-14)
    assert_array_equal(model.mean_, rd.KarcherMean(metric).fit(X).mean_)


def test_a_given_base_point_takes_one_pass(metric, X, solved):
    whole = rd.PGA(metric=metric).fit(X)
    solved.clear()
    given = rd.PGA(metric=metric, base_point=whole.mean_).fit(X)
    assert (solved, given.n_iter_, given.variance_) == ([60], 0, whole.variance_)
    assert_array_equal(given.components_, whole.components_)


@pytest.mark.parametrize("coordinates", ["normal", "rescaled"])
def test_solved_tangents_give_the_same_model_with_no_solve(metric, X, solved, coordinates):
    direct = rd.PGA(2, metric=metric, coordinates=coordinates).fit(X)
    expected = direct.transform(X)
    space = rd.TangentSpace(metric)
    tangents = Tangents(space, da.from_array(space.fit_transform(X), 25))
    solved.clear()
    pga = rd.PGA(2, coordinates=coordinates).fit(tangents)
    assert_allclose(pga.transform(tangents).compute(), expected, atol=1e-9)
    assert not solved
    assert_allclose(pga.transform(X), expected, atol=1e-9)
    with pytest.raises(rd.InputError, match="not at the mean"):
        rd.PGA().fit(X).transform(tangents)


def test_pandas_labels_come_through_and_changed_ones_are_caught(metric, X):
    frame = pd.DataFrame(X, columns=list("abcd"), index=[f"r{k}" for k in range(60)])
    pga = rd.PGA(2, metric=metric).fit(frame)
    scores = pga.transform(frame)
    assert scores.columns.tolist() == ["pga0", "pga1"]
    back = pga.inverse_transform(scores)
    assert back.index.equals(frame.index)
    assert back.columns.equals(frame.columns)
    assert pga.principal_geodesic(0).to_pandas().columns.equals(frame.columns)
    with pytest.raises(rd.InputError, match="same order"):
        pga.transform(frame[list("bacd")])
    with pytest.raises(rd.InputError, match="same order"):
        pga.inverse_transform(scores[["pga1", "pga0"]])
    with pytest.raises(rd.InputError, match="same order"):
        rd.PGA(base_point=frame.mean()[::-1]).fit(frame)


def test_images_stay_lazy_and_are_restored(metric, X, no_compute):
    images = xr.DataArray(
        da.from_array(X.reshape(60, 2, 2), (25, 1, 2)),
        dims=("scan", "y", "x"),
        coords={"scan": np.arange(60) + 100, "x": [0.5, 1.5], "site": ("scan", np.arange(60) % 2)},
    )
    pga = rd.PGA(metric=metric).fit(images)
    with no_compute():
        scores = pga.transform(images)
        back = pga.inverse_transform(scores)
    assert scores.dims == ("scan", "component")
    xr.testing.assert_allclose(back, images, atol=2e-5)
    assert pga.principal_geodesic(0, 5).sizes == {"t": 5, "y": 2, "x": 2}


def test_chunks_without_weight_count_for_nothing(metric, X):
    weights = (np.arange(len(X)) >= 40).astype(float)
    weighted = rd.PGA(metric=metric).fit(da.from_array(X, (20, -1)), sample_weight=weights)
    alone = rd.PGA(metric=metric).fit(X[40:])
    np.testing.assert_allclose(weighted.explained_variance_, alone.explained_variance_, rtol=1e-5)
