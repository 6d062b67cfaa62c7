import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize_scalar

import riemdask as rd


@given(st.integers(0, 1000), st.floats(-5, 5), st.floats(-4, 4))
def test_lemma_1_the_slopes_multiply_to_r_squared(seed, slope, log_scale):
    x, noise = np.random.default_rng(seed).normal(size=(2, 50))
    y = 10**log_scale * (slope * x + noise)
    line = rd.errors_in_variables(x, y)
    assert line.slope_y_on_x == pytest.approx(np.polyfit(x, y, 1)[0])
    assert line.slope_x_on_y == pytest.approx(np.polyfit(y, x, 1)[0])
    assert line.slope_y_on_x * line.slope_x_on_y == pytest.approx(np.corrcoef(x, y)[0, 1] ** 2)


def test_proposition_2_and_the_correction_for_dilution(random):
    signal, errors = random.uniform(-2, 2, 200_000), random.normal(size=(2, 200_000))
    x, y = signal + 0.5 * errors[0], 1 - 2 * signal + 1.5 * errors[1]
    line = rd.errors_in_variables(x, y, noise_variance=(0.25, 2.25))
    assert line.pearson**2 == pytest.approx(
        float(line.reliability_x * line.reliability_y), abs=5e-3
    )
    assert line.slope_y_on_x > -1.7
    corrected = ["slope", "intercept", "corrected_slope_y_on_x", "corrected_slope_x_on_y"]
    assert [line[name] for name in corrected] == pytest.approx([-2, 1, -2, -0.5], abs=0.015)
    assert line.corrected_pearson == pytest.approx(-1, abs=5e-3)


@pytest.mark.parametrize("noise", [None, (0.1, 0.9), (0.5, 0.01), (0, 0.3), (0.3, 0)])
def test_the_slope_minimises_the_weighted_distances(noise, random):
    x, y = (random.normal(size=(300, 2)) @ [[1, 0.9], [0, 0.7]]).T
    noise_x, noise_y = noise or (1, 1)
    best = minimize_scalar(
        lambda b: np.var(y - b * x) / (noise_y + b * b * noise_x), bounds=(0.1, 9)
    )
    assert rd.errors_in_variables(x, y, noise).slope == pytest.approx(best.x, abs=1e-4)


def test_without_noise_variances_nothing_is_corrected(random):
    line = rd.errors_in_variables(*(random.normal(size=(99, 2)) @ [[1, 2], [0, 1]]).T)
    assert line.reliability_x * line.reliability_y == pytest.approx(float(line.pearson**2))
    assert np.isnan(line.corrected_pearson)


def test_every_input_type_and_missing_values(random, no_compute):
    x, y = random.normal(size=(2, 40))
    expected = rd.errors_in_variables(x[3:], y[3:])
    x[:2] = y[2] = np.nan
    with no_compute():
        lazy = rd.errors_in_variables(xr.DataArray(x), da.from_array(y, chunks=7))
    series = rd.errors_in_variables(pd.Series(x).astype("Float64"), pd.Series(y))
    for line in (lazy.compute(), series, rd.errors_in_variables(list(x), list(y))):
        xr.testing.assert_allclose(line, expected)
    assert expected.n_samples == 37


def test_a_constant_is_named():
    with pytest.warns(rd.RiemdaskWarning, match="'y'"):
        assert np.isnan(rd.errors_in_variables([1, 2, 3], [0.1] * 3).slope)


@pytest.mark.parametrize(
    ("y", "noise", "message"),
    [
        ([1, 2], None, "inconsistent"),
        ([1, 3, 2], (0.1, 5), "no signal in 'y'"),
        ([1, 3, 2], -1, "negative"),
        ([1, 3, 2], (1, 2, 3), "one number, or 2"),
        ([1, np.inf, 2], None, "infinity in row 1"),
        ([1, np.nan, np.nan], None, "two complete rows"),
        (np.eye(3), None, "one value for each row"),
    ],
)
def test_refusals(y, noise, message):
    with pytest.raises(rd.InputError, match=message):
        rd.errors_in_variables([1, 2, 3], y, noise)
