import dask.array as da
import numpy as np
import pandas as pd
import pytest

import riemdask as rd
from riemdask import plot

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 4)) * [4, 2, 1, 0.5]
TENSOR = np.array([[2.0, 0.8], [0.8, 1.0]])


@pytest.fixture(scope="module")
def pga():
    return rd.PGA(3).fit(X)


@pytest.mark.parametrize("bounds", [((0, 1), (0, 1)), ((0, 100), (0, 1))])
def test_ellipses_hold_the_steps_of_one_length(bounds):
    metric = rd.BlendedMetric(np.zeros((1, 2)), TENSOR[None], rho=1.0)
    ax = plot.metric_ellipses(metric, bounds=bounds, n_grid=3, geodesics=[((0, 0), (1, 0.5))])
    outlines = np.array([path.vertices[:-1] for path in ax.collections[0].get_paths()])
    steps = outlines - outlines.mean(axis=1, keepdims=True)
    lengths = np.einsum("mpi,ij,mpj->mp", steps, TENSOR, steps)
    assert len(lengths) == 9
    np.testing.assert_allclose(lengths, lengths[0, 0])
    curve = ax.lines[0].get_xydata()[:-1]
    np.testing.assert_allclose(curve[:, 1], curve[:, 0] / 2, atol=1e-9)
    np.testing.assert_allclose(curve[-1], (1, 0.5))


def test_ellipses_need_two_features_and_a_region():
    with pytest.raises(rd.InputError, match="2 features"):
        plot.metric_ellipses(rd.BlendedMetric(np.zeros((1, 3)), np.ones((1, 3)), rho=1.0))
    with pytest.raises(rd.InputError, match="Give bounds"):
        plot.metric_ellipses(rd.FunctionMetric(lambda x: TENSOR, n_features=2))


def test_explained_variance_shows_shares_and_their_total(pga):
    ax = plot.explained_variance(pga)
    shares = pga.explained_variance_ratio_
    np.testing.assert_allclose([bar.get_height() for bar in ax.patches], shares)
    np.testing.assert_allclose(ax.lines[0].get_ydata(), np.cumsum(shares))


def test_principal_geodesics_run_the_given_deviations_from_the_mean(pga):
    ax = plot.principal_geodesics(pga, X, components=[1], features=(1, 3), n_std=3)
    end = pga.mean_ + 3 * pga.explained_variance_[1] ** 0.5 * pga.components_[1]
    np.testing.assert_allclose(ax.lines[0].get_xydata()[-1], end[[1, 3]])
    with pytest.raises(rd.InputError, match="among 0 to 2"):
        plot.principal_geodesics(pga, components=[3])


def test_strips_have_a_row_for_each_component_and_a_column_for_each_step(pga):
    images = np.zeros((2, 3, 4, 5))
    images[1, 2] = 1
    expected = np.zeros((12, 21))  # with a margin of one pixel around each image
    expected[7:11, 15:20] = 1
    np.testing.assert_array_equal(plot.geodesic_images(images).images[0].get_array(), expected)

    ax = plot.geodesic_images(pga, decode=lambda x: np.tile(x, 3), image_shape=(3, 4), n_steps=5)
    sheet = ax.images[0].get_array()
    assert sheet.shape == (15, 30)
    np.testing.assert_allclose(sheet[:5, 12:18], sheet[10:, 12:18])  # the mean, in every strip
    with pytest.raises(rd.InputError, match="give image_shape"):
        plot.geodesic_images(pga, decode=lambda x: x[:, :3])


def test_convergence_takes_an_estimator_or_its_residuals(pga):
    residuals, tolerance = plot.convergence(pga).lines
    assert len(residuals.get_ydata()) == pga.n_iter_
    assert tolerance.get_ydata()[0] == pga.tol
    ax = plot.convergence(pd.DataFrame({"residual": [1e-2, 1e-7]}))
    np.testing.assert_array_equal(ax.lines[0].get_xydata(), [[1, 1e-2], [2, 1e-7]])


def test_every_solve_is_counted_whatever_its_error(written):
    errors = da.from_array(np.array([0, 1e-9, 1e-8, 1e-3, np.inf, np.nan]), chunks=4)
    ax = plot.solve_errors(errors, tol=1e-6)
    assert ax.patches[0].get_data().values.sum() == 6
    assert "3 of 6 above the tolerance" in written(ax)


@pytest.mark.parametrize("log", [False, True])
def test_error_by_dimension_draws_each_method_under_its_name(written, log):
    table = pd.DataFrame({"_a": [1.0, 9.0], "$b_{$": [2.0, 8.0]}, index=[50, 2])
    ax = plot.error_by_dimension(table, spread=table[["_a"]] / 10, log=log)
    np.testing.assert_array_equal(ax.lines[1].get_xydata(), [[2, 8], [50, 2]])
    assert len(ax.collections) == 1
    assert {"_a", "$b_{$", "2", "50"} <= set(written(ax))
