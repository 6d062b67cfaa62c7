"""on_failure: a flagged fit is the fit without those rows, and an error names its row."""

import pickle
from dataclasses import replace

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import riemdask as rd
from riemdask.errors import Status, require_few_flagged
from riemdask.statistics import MeanState, Tangents, passes, rehearsal

WILD = [77, 150]
METRIC = rd.BlendedMetric([[-1, 0], [1, 0.5]], [[1, 3], [2, 1]], rho=0.5)
CLEAN = np.random.default_rng(0).normal(size=(200, 2)) * [1.5, 0.7]
Y = CLEAN[:, 0] - CLEAN[:, 1] ** 2
NAMES = [f"p{row}" for row in range(200)]


def spoiled(size=1e200, rows=WILD):
    """By default with squares that overflow, so that the solver gives up at once."""
    X = CLEAN.copy()
    X[rows] = size, -size
    return X


def rest(values, rows=WILD):
    return np.delete(values, rows, axis=0)


def flagged_in(values):
    return np.flatnonzero(np.isnan(np.asarray(values).reshape(200, -1)).all(axis=1)).tolist()


def flagging(count=2):
    return pytest.warns(rd.RiemdaskWarning, match=f"^{count} of 200 rows")


@pytest.fixture
def fail_row_7(monkeypatch):
    """Makes that row fail wherever `when(base, tol)` holds."""
    solve_rows = passes.solve_rows

    def install(when):
        def failing(metric, rows, base, options):
            solved = solve_rows(metric, rows, base, options)
            broken = (rows == CLEAN[7]).all(axis=1) & when(base, options.tol)
            solved.log[broken] = solved.distance[broken] = np.nan
            return replace(solved, status=np.where(broken, Status.TOO_SHARP, solved.status))

        monkeypatch.setattr(passes, "solve_rows", failing)

    return install


@pytest.mark.parametrize(("metric", "size"), [(METRIC, 1e308), (None, 1e200)])
@pytest.mark.parametrize("weights", [None, np.linspace(0.5, 3, 200)], ids=["equal", "weighted"])
def test_a_flagged_fit_is_the_fit_without_those_rows(metric, size, weights):
    X, kept = da.from_array(spoiled(size), (70, 2)), None if weights is None else rest(weights)
    for kind, names in [
        (rd.KarcherMean, ["variance_"]),
        (rd.PGA, ["components_", "explained_variance_"]),
        (rd.TangentRegressor, ["coef_", "intercept_"]),
    ]:
        with flagging() as caught:
            fitted = kind(metric=metric, on_failure="flag").fit(X, Y, weights)
        expected = kind(metric=metric).fit(rest(CLEAN), rest(Y), kept)
        assert (len(caught), fitted.n_flagged_, expected.n_flagged_) == (1, 2, 0)
        for name in ["mean_", *names]:
            assert_allclose(getattr(fitted, name), getattr(expected, name), atol=1e-5)


def test_a_huge_row_that_can_be_solved_stays_in_the_fit():
    fitted = rd.PGA(on_failure="flag").fit(spoiled(1e150))
    assert fitted.n_flagged_ == 0
    assert_allclose(fitted.mean_, [1e148, -1e148])
    assert_allclose(fitted.explained_variance_[0], np.trace(np.cov(spoiled(1e150).T)))


def test_flagging_changes_no_bit_of_a_fit_that_needs_none():
    fits = [rd.PGA(metric=METRIC, on_failure=way).fit_transform(CLEAN) for way in ("raise", "flag")]
    assert_array_equal(*fits)


def test_a_wild_row_among_those_rehearsed_on_does_no_harm(monkeypatch):
    monkeypatch.setattr(rehearsal, "FEWEST_ROWS_TO_SAMPLE", 100)
    X = np.random.default_rng(2).normal(size=(1700, 2))
    expected = rd.KarcherMean(METRIC).fit(X[1:])
    X[0] = 1e200, -1e200
    with pytest.warns(rd.RiemdaskWarning, match="^1 of 1,700"):
        fitted = rd.KarcherMean(METRIC, on_failure="flag").fit(X)
    assert_allclose(fitted.mean_, expected.mean_, atol=1e-5)
    assert fitted.n_iter_ <= expected.n_iter_ + 1


@pytest.mark.parametrize("coordinates", ["normal", "rescaled"])
def test_flagged_rows_are_nan_there_and_back(coordinates):
    shared = {"metric": METRIC, "on_failure": "flag", "coordinates": coordinates}
    for model in (rd.TangentSpace(**shared), rd.PGA(**shared)):
        with flagging() as caught:
            there = model.fit_transform(spoiled())
        assert len(caught) == 1
        with flagging():
            assert_array_equal(model.transform(spoiled()), there)
        assert flagged_in(model.transform(da.from_array(spoiled(), (70, 2)))) == WILD
        with flagging():
            back = model.inverse_transform(there)
        assert flagged_in(there) == flagged_in(back) == WILD
        assert_allclose(rest(back), rest(CLEAN), atol=1e-4)
    with flagging():
        assert flagged_in(rd.TangentRegressor(**shared).fit(CLEAN, Y).predict(spoiled())) == WILD


def test_stored_logs_carry_a_status_and_serve_later_fits():
    space = rd.TangentSpace(METRIC, on_failure="flag")
    with flagging():
        logs = space.fit_solve(da.from_array(spoiled(), (70, 2)), keep=lambda s: s.persist())
    assert logs["status"].dtype == np.int8
    assert np.flatnonzero(logs["status"]).tolist() == flagged_in(logs["distance"]) == WILD
    with flagging():
        xr.testing.assert_equal(space.solve(spoiled()), logs)
    tangents = Tangents(space, logs["coordinates"].values)
    with flagging():
        model = rd.TangentRegressor(on_failure="flag").fit(tangents, Y)
    with flagging():
        predicted = model.predict(tangents)
    expected = rd.TangentRegressor(METRIC).fit(rest(CLEAN), rest(Y))
    assert (model.n_flagged_, flagged_in(predicted)) == (2, WILD)
    assert_allclose(rest(predicted), expected.predict(rest(CLEAN)), atol=1e-5)
    with pytest.raises(rd.InputError, match="NaN in row 77"):
        rd.PGA().fit(tangents)


def test_more_than_a_hundredth_of_the_rows_is_an_error():
    X = spoiled(rows=[1, 2, 3])
    space = rd.TangentSpace(METRIC, on_failure="flag").fit(CLEAN)
    for data in (X, Tangents(space, space.transform(da.from_array(X)))):
        with pytest.raises(rd.SolverError, match=r"3 of 200 rows.*1%"):
            rd.PGA(metric=METRIC, on_failure="flag").fit(data)
    with pytest.raises(rd.SolverError, match="1 of 99 rows"):
        require_few_flagged(1, 99)


def test_a_row_that_fails_only_at_the_final_tolerance(fail_row_7):
    expected = rd.KarcherMean(METRIC).fit(rest(CLEAN, 7))
    fail_row_7(lambda base, tol: tol <= 1e-6)
    with flagging(1):
        fitted = rd.KarcherMean(METRIC, on_failure="flag").fit(CLEAN)
    assert_allclose(fitted.mean_, expected.mean_, atol=1e-5)


def test_a_row_that_fails_only_at_the_start_comes_back(fail_row_7):
    expected = rd.KarcherMean(METRIC).fit(CLEAN)
    fail_row_7(lambda base, tol: base[0] > 0.9)
    fitted = rd.KarcherMean(METRIC, init=[1, 1], on_failure="flag").fit(CLEAN)
    assert fitted.n_flagged_ == 0
    assert_allclose(fitted.mean_, expected.mean_, atol=1e-5)


def test_a_row_that_fails_only_near_the_mean_that_includes_it_stays_out(fail_row_7):
    inside, outside = (rd.KarcherMean(METRIC).fit(X).mean_ for X in (CLEAN, rest(CLEAN, 7)))
    fail_row_7(lambda base, tol: np.linalg.norm(base - inside) < np.linalg.norm(base - outside))
    model, states = rd.PGA(metric=METRIC, on_failure="flag"), []
    with flagging(1):
        mean = model.fit(CLEAN, callback=states.append).mean_
    assert_allclose(mean, outside, atol=1e-5)
    assert states[-1].left_out == (7,)
    for state in states:
        with flagging(1):
            model.fit(CLEAN, resume=MeanState.from_json(state.to_json()))
        assert_array_equal(model.mean_, mean)
    with pytest.raises(rd.InputError, match="flagged rows"):
        rd.PGA(metric=METRIC).fit(CLEAN, resume=states[-1])


@pytest.mark.parametrize(
    ("X", "words"),
    [
        (spoiled(), "77"),
        (pd.DataFrame(spoiled(), index=NAMES), "'p77'"),
        (pd.DataFrame(spoiled(), index=np.arange(200) + 1000), "1077"),
        (xr.DataArray(spoiled(), {"id": NAMES}, ("id", "x")).chunk(id=70)[:140], "'p77'"),
    ],
    ids=["array", "names", "numbers", "lazy"],
)
def test_the_error_names_the_row_and_the_option(X, words):
    space = rd.TangentSpace(METRIC).fit(CLEAN)
    fits = rd.PGA(metric=METRIC).fit, rd.KarcherMean().fit
    for call in (*fits, space.transform, lambda X: METRIC.dist(X, [0, 0])):
        with pytest.raises(rd.SolverError, match=f'of row {words} .*on_failure="flag"') as caught:
            np.asarray(call(X))
        assert caught.value.row == 77


def test_errors_keep_their_fields_through_a_pickle():
    error = rd.SolverError.of_row("The geodesic of", 3, "failed.", "this")
    error = pickle.loads(pickle.dumps(error.naming("row {x}"))).naming("row 'p3'", option="that")
    assert str(error).startswith("The geodesic of row 'p3' failed.")
    assert (error.row, str(error)[-9:]) == (3, "set that.")
    assert str(rd.SolverError("No row 3.").naming("row 'p3'")) == "No row 3."
    stored = pickle.loads(pickle.dumps(rd.StoreError("Damaged.", "a.zarr")))
    assert (str(stored), stored.path) == ("Damaged.", "a.zarr")


def test_the_choices_of_on_failure():
    assert flagged_in(METRIC.log(spoiled(), [0, 0], on_failure="flag")) == WILD
    with pytest.raises(rd.InputError, match="'raise' or 'flag'"):
        rd.KarcherMean(on_failure="skip").fit(CLEAN)
