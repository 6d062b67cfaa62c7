import json
import sys
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import riemdask as rd
from riemdask.statistics import MeanState, passes, storable_passes
from tests.marks import slow


def true_residual(metric, X, mean):
    logs, matrix = metric.log(X, mean, tol=1e-9), metric.metric_matrix(mean[None])[0]
    pull = logs.mean(axis=0)
    return np.sqrt(pull @ matrix @ pull / np.einsum("ni,ij,nj", logs, matrix, logs) * len(X))


def test_reference_means_and_variances(reference):
    metric, points = rd.BlendedMetric(**reference["metric"]), np.array(reference["points"])
    assert_allclose(rd.KarcherMean(metric).fit(points).mean_, reference["mean"], atol=1e-5)
    variances = rd.PGA(metric=metric).fit(points).explained_variance_
    assert_allclose(variances, reference["explained_variance"], rtol=1e-5)


@pytest.mark.parametrize("tol", [1e-2, 1e-4, 1e-6, 1e-8])
def test_the_true_residual_is_within_tol(metric, X, tol):
    fitted = rd.KarcherMean(metric, tol=tol).fit(X)
    assert true_residual(metric, X, fitted.mean_) <= tol
    assert fitted.variance_ == pytest.approx(np.mean(metric.dist(X, fitted.mean_) ** 2), 1e-6 + tol)


def test_history_has_a_row_for_each_pass(metric, X, solved):
    fitted = rd.KarcherMean(metric).fit(X)
    history = fitted.history_
    assert len(history) == fitted.n_iter_ == len(solved)
    assert history["n_solves"].tolist() == solved
    assert history["step"].tolist()[:2] == [0, 1]
    assert history["variance"].iloc[0] > history["variance"].iloc[-1] == fitted.variance_
    assert history[["residual", "worst_error"]].iloc[-1].max() < 1e-6


def test_every_input_type_gives_one_mean(metric, X):
    expected = rd.KarcherMean(metric).fit(X).mean_
    lazy = da.from_array(X, chunks=(17, 3))
    for data in (lazy, pd.DataFrame(X), xr.DataArray(lazy), xr.DataArray(X)):
        assert_allclose(rd.KarcherMean(metric).fit(data).mean_, expected, rtol=0, atol=1e-9)
    across = xr.DataArray(X.T, dims=("band", "pixel"))
    assert_array_equal(rd.KarcherMean(metric, sample_dim="pixel").fit(across).mean_, expected)


@pytest.mark.services
def test_a_cluster_gives_the_same_mean(metric, X, on_cluster):
    lazy = da.from_array(X, chunks=(17, 3))
    expected, chunked = (rd.KarcherMean(metric).fit(data).mean_ for data in (X, lazy))
    with on_cluster():
        means = [rd.KarcherMean(metric).fit(data).mean_ for data in (lazy, xr.DataArray(lazy))]
    for mean in means:
        assert_array_equal(mean, chunked)
        assert_allclose(mean, expected, rtol=0, atol=1e-9)


def test_weights_count_as_repeats(metric, X):
    counts = np.arange(len(X)) % 4
    weighted = rd.KarcherMean(metric).fit(X, sample_weight=da.from_array(counts, 7))
    repeated = rd.KarcherMean(metric).fit(np.repeat(X, counts, axis=0))
    assert_allclose(weighted.mean_, repeated.mean_, atol=1e-9)
    assert weighted.variance_ == pytest.approx(repeated.variance_)
    assert set(weighted.history_["n_solves"]) == {np.count_nonzero(counts)}


@pytest.mark.parametrize("init", [None, [1, 1, 1, 1]])
def test_all_the_weight_on_one_point_gives_that_point(metric, X, init):
    fitted = rd.KarcherMean(metric, init=init).fit(X[:3], sample_weight=[0, 0, 0.3])
    assert_allclose(fitted.mean_, X[2], rtol=0 if init is None else 1e-15)
    assert fitted.variance_ < 1e-30


@pytest.mark.parametrize("copies", [1, 7])
def test_equal_points_are_their_own_mean(metric, X, copies):
    fitted = rd.KarcherMean(metric).fit(np.tile(X[0], (copies, 1)))
    assert_array_equal(fitted.mean_, X[0])
    assert (fitted.variance_, fitted.n_iter_) == (0, 1)


def test_the_mean_of_two_points_is_their_geodesic_midpoint(metric, X):
    midpoint = metric.geodesic(X[0], X[1], n_points=3)[1]
    assert_allclose(rd.KarcherMean(metric).fit(X[:2]).mean_, midpoint, atol=1e-5)


@pytest.mark.parametrize(("scale", "offset"), [(1e6, 0), (1e-6, 0), (1, 1e6)])
def test_the_mean_follows_a_change_of_units(metric, X, scale, offset):
    moved = rd.BlendedMetric(
        metric.centers * scale + offset, metric.tensors / scale**2, rho=metric.rho
    )
    mean = rd.KarcherMean(moved).fit(X * scale + offset).mean_
    assert_allclose((mean - offset) / scale, rd.KarcherMean(metric).fit(X).mean_, atol=1e-5)


def test_a_start_at_the_answer_takes_one_pass(metric, X):
    mean = rd.KarcherMean(metric).fit(X).mean_
    assert rd.KarcherMean(metric, init=mean).fit(X).n_iter_ == 1


def test_resuming_from_any_pass_gives_the_same_bits(metric, X, solved):
    texts = []
    whole = rd.KarcherMean(metric).fit(X, callback=lambda state: texts.append(state.to_json()))
    assert len(texts) == whole.n_iter_ > 3
    for done, text in enumerate(texts, 1):
        solved.clear()
        resumed = rd.KarcherMean(metric).fit(X, resume=MeanState.from_json(text))
        assert len(solved) == whole.n_iter_ - done
        assert_array_equal(resumed.mean_, whole.mean_)
        pd.testing.assert_frame_equal(resumed.history_, whole.history_, check_exact=True)


def test_rehearsing_on_a_sample_saves_passes_and_changes_nothing_else(metric, monkeypatch):
    X = np.random.default_rng(4).normal(size=(6000, 4))
    with monkeypatch.context() as patch:
        patch.setattr("riemdask.statistics.rehearsal.FEWEST_ROWS_TO_SAMPLE", np.inf)
        plain = rd.KarcherMean(metric).fit(X)
    states = []
    fitted = rd.KarcherMean(metric).fit(X, callback=states.append)
    assert fitted.n_iter_ < plain.n_iter_
    assert fitted.history_["n_solves"].min() > len(X)
    assert_allclose(fitted.mean_, plain.mean_, atol=2e-6)
    assert_array_equal(rd.KarcherMean(metric).fit(X, resume=states[0]).mean_, fitted.mean_)
    uneven = da.from_array(X, ((3, 5, 3001, 2991), (4,)))
    assert_allclose(rd.KarcherMean(metric).fit(uneven).mean_, fitted.mean_, rtol=0, atol=1e-9)


@pytest.mark.parametrize("cost_aside", [1.2, 0.01])
def test_drafts_skip_detours_only_where_the_sample_takes_none(cost_aside, monkeypatch):
    centers = np.zeros((2, 16))
    centers[:, :2] = [[4, 0], [4, 3]]
    tensors = np.outer([1, cost_aside], np.ones(16))
    metric = rd.BlendedMetric(centers, tensors, "global", gamma=np.full(16, 1.5))
    X = np.random.default_rng(0).normal(0, 0.1, (2000, 16))
    X[::40, 0] += 8
    asked = []
    solve_rows = passes.solve_rows

    def noting(metric, rows, base, options):
        asked.append(options)
        return solve_rows(metric, rows, base, options)

    monkeypatch.setattr(passes, "solve_rows", noting)
    states = []
    fitted = rd.KarcherMean(metric).fit(X, callback=states.append)
    assert states[0].direct == (cost_aside > 1)
    assert {options.search for options in asked if not options.draft} == {"detours"}
    assert true_residual(metric, X, fitted.mean_) <= 1e-6
    resumed = rd.KarcherMean(metric).fit(X, resume=MeanState.from_json(states[0].to_json()))
    assert_array_equal(resumed.mean_, fitted.mean_)


@pytest.mark.parametrize("version", [1, 2])
def test_a_checkpoint_of_each_format_resumes(metric, X, version):
    text = (Path(__file__).parent / f"checkpoint-format-{version}.json").read_text()
    resumed = rd.KarcherMean(metric).fit(X, resume=MeanState.from_json(text))
    assert true_residual(metric, X, resumed.mean_) <= 1e-6
    with pytest.raises(rd.InputError, match=r"init=state\.mean"):
        rd.KarcherMean(metric).fit(X[1:], resume=MeanState.from_json(text))
    with pytest.raises(rd.InputError, match="resume takes a state"):
        rd.KarcherMean(metric).fit(X, resume=True)
    with pytest.raises(rd.StoreError, match="upgrade"):
        MeanState.from_json(json.dumps(json.loads(text) | {"format_version": 3}))
    with pytest.raises(rd.StoreError, match="damaged"):
        MeanState.from_json(text[:-20])


def test_too_few_passes_are_an_error_and_leave_nothing_fitted(metric, X):
    estimator = rd.KarcherMean(metric).fit(X)
    with pytest.raises(rd.SolverError, match=r"max_iter=2 passes: its residual is"):
        estimator.set_params(max_iter=2).fit(X)
    assert not hasattr(estimator, "mean_")


def test_progress_shows_only_when_asked(metric, X, capsys, monkeypatch):
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    rd.KarcherMean(metric).fit(X)
    assert capsys.readouterr() == ("", "")
    fitted = rd.KarcherMean(metric, progress=True).fit(X)
    assert f"pass {fitted.n_iter_} " in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "weights", "message"),
    [
        ({}, np.zeros(60), "Every sample_weight is zero"),
        ({}, np.r_[1, -1, np.ones(58)], "negative in row 1"),
        ({}, np.r_[1, 1, np.nan, np.ones(57)], "NaN in row 2"),
        ({}, np.ones(59), "inconsistent numbers of samples"),
        ({"metric": "euclidean"}, None, "metric must be"),
        ({"metric": rd.LocalLMNN}, None, "metric must be"),
        ({"metric": rd.BlendedMetric([[0.0]], [[1.0]])}, None, "4 features, but the metric has 1"),
        ({"tol": 0}, None, "tol must"),
        ({"max_iter": 0}, None, "max_iter must be"),
        ({"search": "far"}, None, "search"),
        ({"init": [0, 0]}, None, "init has 2 features"),
    ],
)
def test_bad_arguments_are_named(X, arguments, weights, message):
    with pytest.raises(rd.InputError, match=message):
        rd.KarcherMean(**arguments).fit(X, sample_weight=weights)


def test_a_nan_in_lazy_input_is_found_before_any_solve(metric, X, solved):
    X[41, 2] = np.nan
    with pytest.raises(rd.InputError, match="NaN in row 41"):
        rd.KarcherMean(metric).fit(da.from_array(X, 10))
    assert not solved


@pytest.mark.parametrize("error", [slow(0), 0.02, slow(1)])
def test_a_shift_from_similar_rows_saves_solves_and_a_wrong_one_still_finds_the_mean(error):
    random = np.random.default_rng(0)
    X, centers = random.normal(size=(9000, 5)), random.normal(size=(3, 5))
    metric = rd.BlendedMetric(centers, random.uniform(0.5, 3, (3, 5)), rho=0.3)
    cold, warm = rd.TangentSpace(metric).fit(X), rd.TangentSpace(metric)
    for _ in storable_passes(warm, X, shift=cold.mean_ - X.mean(axis=0) + error):
        pass
    np.testing.assert_allclose(warm.mean_, cold.mean_, atol=1e-5)
    assert error == 1 or warm.history_["n_solves"].sum() < cold.history_["n_solves"].sum()
