import dask.array as da
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import sqrtm
from sklearn.exceptions import NotFittedError

import riemdask as rd
from riemdask.storage.stores import open_store, write_store


def test_normal_coordinates_use_the_symmetric_root(metric, X):
    space = rd.TangentSpace(metric).fit(X)
    root = sqrtm(metric.metric_matrix(space.mean_[None])[0])
    assert_allclose(space.transform(X), metric.log(X, space.mean_) @ root, atol=1e-9)
    assert_allclose(space.transform(X).mean(axis=0), 0, atol=1e-5)


def test_rescaled_coordinates_are_logs_as_long_as_the_distance(metric, X):
    space = rd.TangentSpace(metric, coordinates="rescaled").fit(X)
    logs, distances = metric.log(X, space.mean_), metric.dist(X, space.mean_)
    expected = logs * (distances / np.linalg.norm(logs, axis=1))[:, None]
    assert_allclose(space.transform(X), expected, atol=2e-5)
    assert_allclose(space.inverse_transform(expected), X, atol=2e-5)


def test_features_in_units_far_apart_keep_their_distances(metric, X):
    units = np.array([1e-4, 1e4, 1, 1e2])
    flat = rd.BlendedMetric(np.zeros((1, 4)), metric.tensors[:1] / np.outer(units, units))
    space = rd.TangentSpace(flat, base_point=np.zeros(4))
    coordinates = space.fit_transform(X * units)
    assert_allclose(coordinates @ coordinates.T, X @ metric.tensors[0] @ X.T, atol=1e-11)
    assert_allclose(space.inverse_transform(coordinates) / units, X, atol=1e-11)


def test_lazy_input_stays_lazy(metric, X, no_compute):
    lazy = da.from_array(X, 25)
    with no_compute():
        space = rd.TangentSpace(metric, base_point=X[0]).fit(lazy)
        solution = space.solve(lazy)
        back = space.inverse_transform(space.transform(lazy))
    assert_allclose(back.compute(), X, atol=2e-5)
    assert_allclose(solution["distance"], metric.dist(X, X[0]))
    assert 0 < solution["error"].max().compute() <= 1e-6


def test_fit_solve_stores_the_last_pass(metric, X, solved, tmp_path):
    lazy, states, stores = da.from_array(X, 30), [], []

    def keep(solution):
        stores.append(tmp_path / f"{len(stores)}.zarr")
        write_store(solution, stores[-1], kind="tangents")
        return open_store(stores[-1])

    space = rd.TangentSpace(metric)
    stored = space.fit_solve(lazy, keep=keep, callback=states.append).compute()
    assert sum(solved) == 60 * space.n_iter_
    plain = rd.TangentSpace(metric).fit(lazy)
    assert_array_equal(space.mean_, plain.mean_)
    xr.testing.assert_equal(stored, plain.solve(lazy))
    xr.testing.assert_equal(stored, space.fit_solve(lazy, keep=keep, resume=states[-1]))


def test_a_failed_refit_leaves_no_model_to_use(metric, X):
    space = rd.TangentSpace().fit(X)
    with pytest.raises(rd.SolverError):
        space.set_params(metric=metric, max_iter=1).fit(X)
    with pytest.raises(NotFittedError):
        space.transform(X)


def test_unknown_coordinates_are_refused(X):
    with pytest.raises(rd.InputError, match="'normal' or 'rescaled'"):
        rd.TangentSpace(coordinates="polar").fit(X)
