import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist, pdist
from sklearn.datasets import load_digits, make_blobs, make_moons, make_swiss_roll
from sklearn.decomposition import PCA
from sklearn.manifold import trustworthiness
from sklearn.neighbors import KNeighborsClassifier

import riemdask as rd
from riemdask.learning.axes import has_unlike_units
from riemdask.learning.teaching.by_neighbors import Voters

ROWS, BLOBS = make_blobs(420, n_features=8, centers=14, random_state=0)
X, NEW = ROWS[:300], ROWS[300:]


@pytest.fixture(scope="module")
def model():
    return rd.TangentMap().fit(X)


def quick(**settings):
    return rd.TangentMap(n_centers=6, max_iter=100, **settings)


def found(places, new_places, labels, new_labels):
    return KNeighborsClassifier(10).fit(places, labels).score(new_places, new_labels)


def test_new_rows_land_among_their_own_where_pca_mixes_them(model):
    pca = PCA(2).fit(X)
    ours = found(model.transform(X), model.transform(NEW), BLOBS[:300], BLOBS[300:])
    plain = found(pca.transform(X), pca.transform(NEW), BLOBS[:300], BLOBS[300:])
    assert ours > 0.98
    assert ours > plain + 0.03


def test_a_place_is_a_projection_of_the_log(model):
    logs = model.metric_.log(X[:20], model.base_point_)
    values, vectors = np.linalg.eigh(model.metric_.metric_matrix(model.base_point_))
    root = vectors * np.sqrt(values) @ vectors.T
    assert_allclose(model.transform(X[:20]), logs @ root @ model.components_.T, atol=1e-5)
    assert_allclose(model.transform([model.base_point_]), 0, atol=1e-12)


def test_a_place_turns_back_into_a_row_like_those_there(model):
    places = model.transform(NEW)
    rows = model.inverse_transform(places)
    pca = PCA(2).fit(X)
    assert np.std(rows - NEW) < 0.5 * np.std(pca.inverse_transform(pca.transform(NEW)) - NEW)
    misses = np.linalg.norm(model.transform(rows) - places, axis=1)
    assert np.quantile(misses, 0.9) < 1e-3


def test_the_way_back_stays_within_the_data_and_gives_no_row_away(model):
    assert not model.unusual(model.inverse_transform([[50.0, -50.0], [0.0, 0.0]])).any()
    assert cdist(model.anchor_rows_, X).min() > 0.1


def test_lazy_rows_are_placed_lazily_and_as_in_memory(model):
    def refuse(*args, **kwargs):
        raise AssertionError("computed")

    with dask.config.set(scheduler=refuse):
        places = model.transform(da.from_array(NEW[:30], (7, -1)))
        rows = model.inverse_transform(places)
    assert_allclose(places.compute(), model.transform(NEW[:30]), rtol=0, atol=1e-14)
    assert_allclose(rows.compute(), model.inverse_transform(places.compute()), atol=1e-3)


def test_a_far_row_is_marked_and_placed_at_the_edge(model):
    far = X[:2] + np.array([[1e6], [1e300]]) * np.eye(8)[0]
    far[1, 1:] = far[0, 1:]
    assert model.unusual(far).all()
    assert_array_equal(*model.transform(far))


def test_a_saved_map_places_and_turns_back_the_same(model, tmp_path):
    rd.save(model, tmp_path / "map.zarr")
    loaded = rd.load(tmp_path / "map.zarr")
    places = model.transform(NEW[:10])
    assert_array_equal(loaded.transform(NEW[:10]), places)
    assert_array_equal(loaded.inverse_transform(places), model.inverse_transform(places))


def test_chunks_labels_and_a_common_unit_change_nothing():
    places = quick().fit(X).transform(NEW[:20])
    assert_array_equal(
        quick().fit(da.from_array(X, (70, -1)), BLOBS[:300]).transform(NEW[:20]), places
    )
    assert_allclose(quick().fit(1024 * X).transform(1024 * NEW[:20]), places, atol=1e-5)
    assert not np.allclose(quick(random_state=1).fit(X).transform(NEW[:20]), places)


def test_rows_of_no_weight_take_no_part():
    weights = np.r_[np.ones(300), np.zeros(120)]
    assert quick().fit(ROWS, sample_weight=weights).metric_ == quick().fit(X).metric_


def test_frames_and_images_keep_their_labels():
    frame = pd.DataFrame(X, [f"r{row}" for row in range(300)], list("abcdefgh"))
    fitted = quick().fit(frame)
    places = fitted.transform(frame[:5])
    assert list(places.columns) == ["map0", "map1"]
    assert list(places.index) == list(frame.index[:5])
    assert list(fitted.inverse_transform(places).columns) == list(frame.columns)
    images = xr.DataArray(X.reshape(300, 2, 4), dims=("sample", "y", "x"))
    fitted = quick().fit(images)
    assert fitted.inverse_transform(fitted.transform(images[:5])).dims == images.dims


def test_rows_that_fit_on_the_map_are_only_turned():
    moons = make_moons(100, noise=0.05, random_state=0)[0]
    rows = np.c_[moons @ [[1, 0, 2], [0, 1, 1]], np.full(100, 7.0)]
    fitted = rd.TangentMap().fit(rows)
    places = fitted.transform(rows)
    assert fitted.n_iter_ == 0
    ratios = pdist(places) / pdist(rows)
    assert_allclose(ratios, ratios[0], rtol=1e-4)
    assert_allclose(fitted.inverse_transform(places), rows, atol=1e-3)


def test_a_map_that_is_no_better_than_pca_gives_way_to_it():
    rows = np.random.default_rng(0).normal(size=(200, 3)) * [3, 2, 0.05]
    assert len(quick(standardize=False).fit(rows).metric_.centers) == 1


@pytest.mark.parametrize("shape", [(1, 3), (2, 1), (12, 4), (13, 50), (40, 1)])
@pytest.mark.parametrize("n_components", [1, 3])
def test_the_smallest_tables_have_a_map(shape, n_components):
    rows = np.random.default_rng(0).normal(size=shape)
    fitted = quick(n_components=n_components).fit(rows)
    places = fitted.transform(rows)
    assert places.shape == (len(rows), n_components)
    assert_allclose(fitted.transform(fitted.inverse_transform(places)), places, atol=0.05)


def test_copies_constant_columns_and_a_wild_cell_do_no_harm():
    rows = np.c_[np.repeat(X[:150], 4, axis=0), np.ones(600)]
    rows[0, 0] = 1e12
    labels = np.repeat(BLOBS[:150], 4)
    fitted = rd.TangentMap(max_iter=600).fit(rows)
    new = fitted.transform(np.c_[NEW, np.ones(120)])
    assert found(fitted.transform(rows), new, labels, BLOBS[300:]) > 0.93


def test_only_columns_of_unlike_units_are_standardised():
    random = np.random.default_rng(0)
    assert has_unlike_units(X * [1, 1, 1000, 1, 1, 1, 1, 1])
    assert not has_unlike_units(X)
    assert not has_unlike_units(random.normal(size=(500, 12)) / 1.5 ** np.arange(12))
    rare_pixels = random.random((2000, 12)) < np.tile([0.5, 0.002], 6)
    assert not has_unlike_units(np.r_[255.0 * rare_pixels, np.full((1, 12), 255)])


@pytest.mark.parametrize(
    ("settings", "shape", "message"),
    [
        ({"n_components": 4}, (50, 5), "n_components"),
        ({"max_iter": 0}, (50, 5), "max_iter"),
        ({"n_centers": "many"}, (50, 5), "n_centers"),
        ({"standardize": "yes"}, (50, 5), "standardize"),
        ({}, (50, 257), "at most 256 features.*Whitener"),
    ],
)
def test_what_is_past_the_limits_is_refused(settings, shape, message):
    with pytest.raises(rd.InputError, match=message):
        rd.TangentMap(**settings).fit(np.zeros(shape))


def test_the_teacher_puts_a_row_between_two_clusters_into_one():
    rows = np.linspace(-1, 1, 20)[:, None]
    places = np.where(rows > 0, 2.0, -2.0)
    voters = Voters.among(rows, np.array([[0.02], [-0.02]]))
    assert_allclose(voters.places(places), [[2], [-2]], atol=0.01)


@pytest.mark.slow
def test_new_digits_are_found_on_the_map():
    images, digits = load_digits(return_X_y=True)
    rows = PCA(16, svd_solver="full").fit_transform(images)
    fitted = rd.TangentMap().fit(rows[::2])
    places = fitted.transform(rows)
    assert found(places[::2], places[1::2], digits[::2], digits[1::2]) > 0.92  # PCA: 0.62
    assert trustworthiness(rows[1::2], places[1::2], n_neighbors=10) > 0.95  # PCA: 0.84


@pytest.mark.slow
def test_a_wide_table_bends_in_its_principal_directions():
    roll = make_swiss_roll(900, noise=0.2, random_state=0)[0]
    random = np.random.default_rng(0)
    rows = roll @ random.normal(size=(3, 40)) + random.normal(0, 0.1, (900, 40))
    places = rd.TangentMap(n_centers=16, max_iter=800).fit(rows[:700]).transform(rows[700:])
    plain = PCA(2).fit(rows[:700]).transform(rows[700:])
    assert trustworthiness(rows[700:], places) > trustworthiness(rows[700:], plain)
