import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression, Ridge

import riemdask as rd
from riemdask.statistics import Tangents


@pytest.fixture
def Y(X):
    return np.column_stack([np.sin(X[:, 0]) + X[:, 1], 1e3 + X[:, 2] * X[:, 3]])


@pytest.mark.parametrize("alpha", [0, 5])
@pytest.mark.parametrize("n_components", [None, 2])
def test_equals_ridge_on_the_pga_scores(metric, X, Y, alpha, n_components, solved):
    weights = np.linspace(0, 2, len(X))
    model = rd.TangentRegressor(metric, n_components=n_components, alpha=alpha)
    model.fit(da.from_array(X, 30), da.from_array(Y, 7), sample_weight=weights)
    assert len(solved) == 2 * model.n_iter_
    scores = rd.PGA(n_components, metric=metric).fit_transform(X, sample_weight=weights)
    ridge = Ridge(alpha).fit(scores, Y, sample_weight=weights)
    assert_allclose(model.predict(X), ridge.predict(scores), rtol=0, atol=1e-8)


def test_a_target_linear_in_the_log_is_recovered(metric, X):
    space = rd.TangentSpace(metric).fit(X)
    tangents = Tangents(space, space.transform(X))
    y = tangents.coordinates @ [1, -2, 0, 3] + 7
    for data in (X, tangents):
        model = rd.TangentRegressor(metric).fit(data, y)
        assert_allclose([*model.coef_, model.intercept_], [1, -2, 0, 3, 7], atol=1e-9)
        assert model.score(data, y) == pytest.approx(1)


def test_constant_duplicated_and_surplus_columns_get_the_shortest_solution(X, Y):
    wide = np.column_stack([X, 2 * X[:, 0], np.full(len(X), 0.1)])
    for rows in (slice(None), slice(3)):
        expected = LinearRegression().fit(wide[rows], Y[rows]).coef_
        assert_allclose(rd.TangentRegressor().fit(wide[rows], Y[rows]).coef_, expected, atol=1e-9)


def test_solver_error_in_a_duplicated_column_is_not_fitted(X, Y):
    twin = np.column_stack([X[:, :2], X[:, 0]])
    metric = rd.BlendedMetric([[1, 0, 1], [-1, 1, -1]], [[1, 2, 1], [3, 1, 3]], rho=0.3)
    coef = rd.TangentRegressor(metric).fit(twin, Y[:, 0]).coef_
    assert coef[0] == pytest.approx(coef[2])


def test_columns_in_units_far_apart_all_count(X):
    units, y = np.array([1e5, 1, 1e-5, 1e2]), X @ [1, 2, 3, 4]
    model = rd.TangentRegressor().fit((X + 100) * units, y)
    assert_allclose(model.coef_ * units, [1, 2, 3, 4], rtol=1e-8)


def test_predictions_are_lazy_and_labelled(X, Y, no_compute):
    frame = pd.DataFrame(X, columns=list("abcd"), index=np.arange(60) + 100)
    targets = pd.DataFrame(Y, columns=["span", "mass"], index=frame.index)
    one, both = (rd.TangentRegressor().fit(frame, y) for y in (targets["span"], targets))
    assert_allclose(one.predict(frame), both.predict(frame)[:, 0])
    lazy = xr.DataArray(frame, dims=("person", "measure")).chunk(person=25)
    with no_compute():
        predicted = both.predict(lazy)
    assert_allclose(predicted.sel(target="mass", person=101), both.predict(frame)[1, 1])
    across = xr.DataArray(targets, dims=("person", "size")).T
    assert rd.TangentRegressor().fit(lazy, across).predict(lazy).dims == ("person", "size")
    with pytest.raises(rd.InputError, match="labelled differently"):
        rd.TangentRegressor().fit(frame, targets[::-1])


def test_bad_targets_and_penalties_are_named(X, Y):
    with pytest.raises(rd.InputError, match="alpha"):
        rd.TangentRegressor(alpha=-1).fit(X, Y)
    with pytest.raises(rd.InputError, match="y must hold numbers"):
        rd.TangentRegressor().fit(X, ["tall"] * 60)
    Y[5, 1] = np.inf
    with pytest.raises(rd.InputError, match="y contains infinity in row 5"):
        rd.TangentRegressor().fit(X, Y)
