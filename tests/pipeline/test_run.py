"""What a run computes, against the library and against scikit-learn."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge
from sklearn.metrics import mean_absolute_error, r2_score, root_mean_squared_error
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler

import riemdask as rd
from riemdask.pipeline.config_file import load_config, parse_config
from riemdask.pipeline.run import run
from tests.pipeline.conftest import make_table

COLUMNS = ["a", "b", "c", "d"]
FLAT = '[metric]\nkind = "euclidean"\n'


def test_a_run_gives_what_the_library_gives(project, solved_rows):
    summary = project.run("[test]\nfraction = 0.25", output='export = ["csv", "parquet"]').summary
    results, table = project.results(), project.table
    n_train = int((~results["held_out"]).sum())
    passes = summary["mean"]["iterations"]
    shuffled = summary["importance"]["target"]["solves"]
    assert summary["solves"] == sum(solved_rows) - shuffled == n_train * passes + 240 - n_train
    assert results["sample"].values.tolist() == table["name"].tolist()
    assert results["label"].values.tolist() == table["kind"].tolist()
    assert summary["mean"]["residual"] < 1e-6
    assert 0 < summary["geodesics"]["worst_error"] == results["error"].max() <= 1e-6

    train = ~results["held_out"].values
    X = StandardScaler().fit(table[COLUMNS][train]).transform(table[COLUMNS])
    X *= np.sqrt(1 - 1 / n_train)
    model = rd.load(project.output / "latest/model.zarr")
    pga = rd.PGA(4, metric=model[-1].metric_).fit(X[train])
    np.testing.assert_allclose(results["scores"], pga.transform(X), atol=1e-5)
    np.testing.assert_allclose(model.transform(table[COLUMNS]), results["scores"], atol=1e-9)
    regressor = rd.load(project.output / "latest/regressor.zarr")
    np.testing.assert_allclose(regressor.predict(table[COLUMNS]), results["prediction"][:, 0])
    middle = results["geodesics"].sel(step=0)[0]
    np.testing.assert_allclose(model[0].transform(middle.values[None])[0], results["mean"])

    plain = xr.open_zarr(project.output / "latest/results.zarr")
    np.testing.assert_array_equal(plain["scores"], results["scores"])
    assert json.loads((project.output / "summary.json").read_text()) == results.attrs["summary"]
    scores = pd.read_csv(project.output / "scores.csv", index_col="name")
    np.testing.assert_allclose(scores["pga1"], results["scores"][:, 1])
    predictions = pd.read_parquet(project.output / "predictions.parquet")
    assert predictions["name"].tolist() == table["name"].tolist()
    np.testing.assert_allclose(predictions["target_y"], table["y"])


def test_evaluation_matches_scikit_learn(project, monkeypatch):
    monkeypatch.setattr("riemdask.pipeline.analyses.neighbors_analysis._TRAIN_ROWS", 19)
    monkeypatch.setattr("riemdask.pipeline.analyses.neighbors_analysis._TEST_ROWS", 50)
    summary = project.run(
        "[test]\nfraction = 0.3\n[regression]\nalpha = 20\n[neighbors]\ndimensions = [1, 3]"
    ).summary
    results, table = project.results(), project.table
    test, y, kind = results["held_out"].values, table["y"], table["kind"]
    predicted = results["prediction"].values[test, 0]
    assert summary["regression"][0]["test"] == pytest.approx(
        {
            "n": test.sum(),
            "n_units": test.sum(),
            "rmse": root_mean_squared_error(y[test], predicted),
            "mae": mean_absolute_error(y[test], predicted),
            "r2": r2_score(y[test], predicted),
        }
    )
    X = table[COLUMNS].to_numpy() / table[COLUMNS][~test].std().to_numpy()
    methods = {"PGA": results["scores"].values, "Euclidean PCA": PCA().fit(X[~test]).transform(X)}
    for method, scores in methods.items():
        for k in (1, 3):
            fit, new = scores[~test, :k], scores[test, :k]
            error = 1 - KNeighborsClassifier(1).fit(fit, kind[~test]).score(new, kind[test])
            assert results["neighbor_error"].sel(projection=method, dimension=k) == pytest.approx(
                error
            )
            rmse = root_mean_squared_error(y[test], Ridge(20).fit(fit, y[~test]).predict(new))
            found = results["regression_rmse"].sel(projection=method, regression_dimension=k)
            assert found.item() == pytest.approx(rmse)


@pytest.mark.slow
def test_a_held_out_file_may_order_and_spell_its_columns_differently(project):
    new = make_table(30, seed=1)
    new[new.columns[::-1]].rename(columns=str.upper).to_csv(project.folder / "new.csv", index=False)
    summary = project.run(FLAT + '[test]\npath = "new.csv"').summary
    assert (summary["input"]["n_train"], summary["input"]["n_test"]) == (240, 30)
    expected = rd.load(project.output / "latest/model.zarr").transform(new[COLUMNS])
    np.testing.assert_allclose(project.results()["scores"][240:], expected)


@pytest.mark.slow
def test_several_targets_and_no_label(project):
    summary = project.run(source='target = ["y", "d"]\ndrop = "kind"').summary
    assert summary["metric"]["kind"] == "lmnn"
    assert [fit["target"] for fit in summary["regression"]] == ["y", "d"]
    assert project.results()["prediction"].shape == (240, 2)


def test_without_label_or_target_the_metric_is_local_covariance(project):
    summary = project.run("[metric]\nn_centers = 3\nform = 'full'", source="").summary
    assert (summary["metric"]["kind"], summary["metric"]["n_centers"]) == ("covariance", 3)
    assert any("kind" in note for note in summary["input"]["notes"])


def test_images_are_not_standardised_and_come_back_as_images(tmp_path, in_process):
    images = np.random.default_rng(0).random((60, 5, 4)) * np.arange(1, 5)
    np.save(tmp_path / "images.npy", images)
    text = f'[input]\npath = "images.npy"\n[prepare]\ndeskew = true\nn_components = 6\n{FLAT}'
    run(parse_config(text, tmp_path))
    results = rd.open_results(tmp_path / "riemdask-results")
    assert results["geodesics"].shape == (4, 7, 5, 4)
    model = rd.load(tmp_path / "riemdask-results/latest/model.zarr")
    assert (model["whitener"].scale_ == 1).all()
    np.testing.assert_allclose(model.transform(images), results["scores"], atol=1e-12)


@pytest.mark.slow
def test_a_saved_model_is_applied_to_new_rows(project, solved_rows):
    project.run()
    new = make_table(50, seed=2)
    new.assign(extra=1.0).iloc[:, ::-1].to_csv(project.folder / "new.csv", index=False)
    solved_rows.clear()
    text = '[input]\npath = "new.csv"\ntarget = "y"\n[model]\npath = "out"'
    summary = run(parse_config(text, project.folder)).summary
    shuffled = summary["importance"]["target"]["solves"]
    assert (summary["mode"], summary["mean"], sum(solved_rows) - shuffled) == ("apply", None, 50)
    assert summary["regression"][0]["test"]["n"] == 50
    assert summary["warnings"] == ["The model doesn't use these columns: extra."]
    results = rd.open_results(project.folder / "riemdask-results")
    regressor = rd.load(project.output / "latest/regressor.zarr")
    np.testing.assert_allclose(results["prediction"][:, 0], regressor.predict(new[COLUMNS]))

    new.drop(columns="c").to_csv(project.folder / "new.csv", index=False)
    with pytest.raises(rd.InputError, match="lacks the columns 'c'"):
        run(parse_config(text, project.folder))


@pytest.mark.slow
def test_a_regressor_or_a_metric_from_the_library_can_be_used(project):
    X, y = project.table[COLUMNS], project.table["y"]
    metric = rd.BlendedMetric(np.zeros((1, 4)), 1 / X.var().to_numpy()[None], rho=1.0)
    regressor = rd.TangentRegressor(metric).fit(X, y)
    rd.save(regressor, project.folder / "regressor.zarr")
    project.run('[model]\npath = "regressor.zarr"', source='drop = "y"')
    np.testing.assert_allclose(project.results()["prediction"][:, 0], regressor.predict(X))

    rd.save(metric, project.folder / "metric.zarr")
    project.run('[metric]\nkind = "saved"\npath = "metric.zarr"')
    np.testing.assert_allclose(project.results()["mean"], X.mean())
    with pytest.raises(rd.InputError, match='kind = "saved"'):
        project.run('[model]\npath = "metric.zarr"')


def test_the_correlate_stage(project):
    project.run(FLAT + '[test]\nfraction = 0.2\n[correlate]\ncolumns = ["D", "a", "b"]')
    pearson = project.results()["pearson"]
    np.testing.assert_allclose(pearson, project.table[["d", "a", "b"]].corr(), atol=1e-12)
    assert len(pd.read_csv(project.output / "correlations.csv")) == 3

    project.run(FLAT + '[correlate]\non = "scores"\nagainst_target = true')
    results = project.results()
    expected = np.corrcoef(results["scores"][:, 1], project.table["y"])[0, 1]
    assert results["pearson"].sel(variable="pga1", variable_other="y") == pytest.approx(expected)


@pytest.mark.parametrize(
    ("sections", "source", "message"),
    [
        ("[prepare]\nn_components = 9", None, "n_components = 9, but the input has 4"),
        ("[test]\nfraction = 0.0001", None, "holds out 0 of the 240 rows"),
        ("[test]\nfraction = 0.2\n[neighbors]", 'target = "y"', "give input.label"),
        ("[test]\nfraction = 0.2\n[neighbors]\ndimensions = [7]", None, "goes up to 7"),
        ('[metric]\nkind = "lmnn"', "", "needs input.label"),
        ("[metric]\nn_bins = 4", 'label = "kind"', "needs input.target"),
        ("[regression]\nalpha = 1", 'label = "kind"', "give input.target"),
        ('[correlate]\ncolumns = ["a", "e"]', None, "lacks the columns 'e'"),
        ("[correlate]\nagainst_target = true", "", "one column as input.target"),
    ],
)
def test_settings_that_dont_fit_the_input_are_refused_before_any_work(
    project, monkeypatch, sections, source, message
):
    monkeypatch.setattr("riemdask.pipeline.cluster.compute.Compute.start_cluster", pytest.fail)
    config = project.configure(sections) if source is None else project.configure(sections, source)
    with pytest.raises(rd.InputError, match=message):
        run(load_config(config))


def test_a_bad_value_is_named_by_its_row_in_the_input(tmp_path, in_process):
    X = np.random.default_rng(0).normal(size=(100, 3))
    X[77, 1] = np.inf
    xr.Dataset({"X": (("sample", "feature"), X)}).to_zarr(tmp_path / "X.zarr", consolidated=False)
    with pytest.raises(rd.InputError, match=r"[Rr]ow 7[78]\b"):
        run(parse_config('[input]\npath = "X.zarr"\n[test]\nfraction = 0.5', tmp_path))


def test_held_out_rows_must_be_labelled_like_the_input(project):
    make_table(30).assign(kind=[0, 1] * 15).to_csv(project.folder / "new.csv", index=False)
    with pytest.raises(rd.InputError, match=r"label of the held-out input \(numbers\) is not like"):
        project.run(FLAT + '[test]\npath = "new.csv"')


@pytest.mark.slow
def test_a_held_out_row_that_cannot_be_solved_is_named(project):
    new = make_table(30, seed=1)
    new.loc[17, "a"] = 1e200
    new.to_csv(project.folder / "new.csv", index=False)
    with pytest.raises(rd.SolverError, match="row 17 of the held-out input"):
        project.run('[test]\npath = "new.csv"')
