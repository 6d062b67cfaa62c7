"""Runs that classify, under the tangent metric and under others."""

import re

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits
from sklearn.linear_model import LinearRegression

import riemdask as rd
from riemdask.pipeline.config_file import parse_config
from riemdask.pipeline.publish import headlines, render_report
from riemdask.pipeline.run import run
from tests.marks import slow
from tests.pipeline.conftest import make_table
from tests.pipeline.test_report import SCRIPT, Page

COLUMNS = ["a", "b", "c", "d"]
LABEL = 'label = "kind"\ndrop = "y"'
TEST = "[test]\nfraction = 0.25\n"
TANGENT = '[metric]\nkind = "tangent"\nmax_iter = 40\nn_centers = 3\n'
FLAT = '[metric]\nkind = "euclidean"\n[classification]\n'
LINEAR = '[baselines]\nmethods = "linear"\n'


def built(summary):
    return {stage["name"] for stage in summary["stages"] if not stage["reused"]}


def page_of(project, summary):
    classifier = rd.load(project.output / "latest/classifier.zarr")[-1]
    return Page(project.results(), summary, {"classifier.zarr": classifier})


def apply_to(project, table, source=""):
    table.to_csv(project.folder / "new.csv", index=False)
    text = f'[input]\npath = "new.csv"\n{source}\n[model]\npath = "out"\n[output]\nexport = "csv"'
    summary = run(parse_config(text, project.folder)).summary
    return summary, pd.read_csv(project.folder / "riemdask-results/classes.csv")


@pytest.mark.parametrize(("line", "teacher"), [('teacher = "none"', None), slow("", "auto")])
def test_a_tangent_run_classifies_at_its_base_point_and_serves_new_files(project, line, teacher):
    summary = project.run(TEST + TANGENT + line, LABEL, 'export = "csv"').summary
    results, table = project.results(), project.table
    held = results["held_out"].values
    model = rd.load(project.output / "latest/classifier.zarr")
    learner = rd.TangentLearner(n_centers=3, max_iter=40, target="classes", teacher=teacher)
    alone = rd.TangentClassifier(learner).fit(
        model[0].transform(table.loc[~held, COLUMNS]), table["kind"][~held]
    )
    np.testing.assert_allclose(results["base_point"], alone.mean_, atol=1e-6)
    np.testing.assert_allclose(results["prototypes"], alone.prototypes_, atol=1e-4)
    assert (summary["mean"], summary["logs_from"], summary["solves"]) == (None, "base point", 240)

    exported = pd.read_csv(project.output / "classes.csv")
    assert list(exported)[:6] == [
        "name",
        "predicted_class",
        "label",
        "map0",
        "map1",
        "probability_ash",
    ]
    assert exported["predicted_class"].tolist() == list(model.predict(table[COLUMNS]))
    np.testing.assert_allclose(results["map"], model.transform(table[COLUMNS]), atol=1e-6)
    np.testing.assert_allclose(results["probability"].sum("class"), 1)
    wrong = (exported["predicted_class"] != table["kind"])[held]
    (contest,) = summary["baselines"]
    assert summary["classification"]["test"]["error"] == pytest.approx(wrong.mean())
    assert contest["error"] == pytest.approx(wrong.mean())
    assert all(contest["against"][name]["error"] < 0.15 for name in ("constant", "boosting"))
    counts = pd.crosstab(table["kind"][held], exported["predicted_class"][held])
    np.testing.assert_array_equal(results["confusion"], counts)

    page = page_of(project, summary)
    parts = ["held-out rows misclassified", "Did the geometry pay?", "Classes", "Beside other"]
    assert sorted(parts, key=page.text.index) == parts
    assert "below the base point" in page.text
    assert {"map0", "oak"} <= set(page.figures[0])
    assert not project.run(TEST + TANGENT + line, LABEL, 'export = "csv"').is_new

    new = make_table(30, seed=1)
    applied, exported = apply_to(project, new[COLUMNS])
    assert exported["predicted_class"].tolist() == list(model.predict(new[COLUMNS]))
    assert (applied["logs_from"], applied["baselines"]) == ("base point", None)
    assert headlines(applied)[-1].endswith("30 rows classified.")

    new.loc[:4, "kind"] = "yew"
    applied, exported = apply_to(project, new, LABEL)
    scores = applied["classification"]["test"]
    assert scores["error"] == pytest.approx((exported["predicted_class"] != new["kind"]).mean())
    assert scores["unknown_labels"] == 5
    assert "never seen the label of 5 rows, such as 'yew'" in applied["warnings"][0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("on_new_data", "mode", "solves"), [("keep", "keep", 20), ("warm", "fit", 260)]
)
def test_new_rows_under_a_tangent_metric(project, on_new_data, mode, solves):
    sections = f'{TANGENT}[model]\non_new_data = "{on_new_data}"'
    project.run(sections, LABEL)
    before = project.results()["map"]
    project.write(make_table(260))
    summary = project.run(sections, LABEL).summary
    assert (summary["mode"], summary["solves"]) == (mode, solves)
    assert np.allclose(project.results()["map"][:240], before) == (mode == "keep")


@pytest.mark.slow
def test_a_saved_learner_brings_its_base_point_and_its_head(project):
    X = project.table[COLUMNS]
    learner = rd.TangentLearner(n_centers=3, max_iter=40).fit(X, project.table["kind"])
    rd.save(learner, project.folder / "learner.zarr")
    project.run('[metric]\nkind = "saved"\npath = "learner.zarr"\n[classification]', LABEL)
    np.testing.assert_array_equal(project.results()["base_point"], learner.base_point_)


@pytest.mark.slow
def test_a_regression_is_set_beside_models_of_the_same_rows(project):
    project.write(project.table.assign(z=project.table["a"] ** 2))
    sections = f'{TEST}{TANGENT}learn_from = "target"\n{LINEAR}'
    summary = project.run(sections, 'label = "kind"\ntarget = ["y", "z"]').summary
    assert summary["metric"]["learned_from"] == "target"
    held, X, y = project.results()["held_out"].values, project.table[COLUMNS], project.table["z"]
    misses = LinearRegression().fit(X[~held], y[~held]).predict(X[held]) - y[held]
    contest = summary["baselines"][2]
    assert contest["against"]["linear"]["error"] == pytest.approx(np.sqrt((misses**2).mean()))
    assert contest["error"] == pytest.approx(summary["regression"][1]["test"]["rmse"])
    assert headlines(summary)[-3].startswith("For “z”, ")


@pytest.mark.slow
def test_baselines_outlast_a_change_of_metric_and_are_seeded(project):
    sections = f"{TEST}[classification]\n{LINEAR}max_samples = 100\n[metric]\n"
    first = project.run(sections + 'kind = "euclidean"', LABEL).summary
    n_train = int((~project.results()["held_out"]).sum())
    page = render_report(project.results()[[]], first)
    assert re.search(rf"a sample of (9\d|100) of the {n_train}", page)
    second = project.run(sections + "shared = true", LABEL).summary
    assert second["metric"]["n_centers"] == 1
    assert "label-comparison" in built(second)
    assert "label-linear" not in built(second)
    project.output.rename(project.folder / "earlier")
    assert (
        project.run(sections + "shared = true", LABEL).summary["baselines"] == second["baselines"]
    )


@pytest.mark.slow
def test_an_old_configuration_with_a_label_classifies_nothing(project):
    summary = project.run(TEST).summary
    assert (summary["metric"]["kind"], summary["logs_from"]) == ("lmnn", "mean")
    assert (summary["classification"], summary["baselines"]) == (None, None)


@pytest.mark.slow
def test_labels_of_noise_are_called_chance_and_stay_text(project):
    names = np.array([SCRIPT, "=1+1", "$x_{"])
    project.write(project.table.assign(kind=np.random.default_rng(0).choice(names, 240)))
    summary = project.run(TEST + FLAT + LINEAR, LABEL, 'export = "csv"').summary
    assert all("no better than chance" in line for line in headlines(summary)[-3:-1])
    assert headlines(summary)[-1].startswith("No column clearly matters")
    page = page_of(project, summary)
    assert "The map may show nothing real" in page.text
    assert "script" not in page.tags
    assert {name.split()[0] for name in page.figures[1]} >= set(names)
    assert "'=1+1" in set(pd.read_csv(project.output / "classes.csv")["predicted_class"])


@pytest.mark.slow
@pytest.mark.parametrize("numbers", [False, True])
def test_an_unsolved_row_gets_no_class(project, numbers):
    if numbers:
        project.write(project.table.assign(kind=np.arange(240) % 3))
    project.table[:60].assign(a=project.table["a"].mask(project.table.index == 7, 1e200)).to_csv(
        project.folder / "test.csv", index=False
    )
    sections = f'[test]\npath = "test.csv"\n{FLAT}{LINEAR}[solver]\non_failure = "flag"'
    summary = project.run(sections, LABEL, 'export = ["csv", "parquet"]').summary
    exported = pd.read_csv(project.output / "classes.csv")
    blank = exported[["predicted_class", "map0", exported.columns[5]]].isna()
    assert blank.sum().tolist() == blank.loc[247].tolist() == [1, 1, 1]
    assert exported["status"][247] != 0
    assert summary["classification"]["test"]["n"] == summary["baselines"][0]["n"] == 59


@pytest.mark.slow
def test_places_on_the_map_become_images(project):
    digits = load_digits(n_class=3)
    np.savez(project.folder / "digits.npz", X=digits.images[:150], label=digits.target[:150])
    text = (
        f'[input]\npath = "digits.npz"\n[prepare]\nn_components = 6\n{FLAT}[output]\npath = "out"'
    )
    summary = run(parse_config(text, project.folder)).summary
    results, model = project.results(), rd.load(project.output / "latest/classifier.zarr")
    back = model.transform(results["map_images"].values.reshape(-1, 64))
    np.testing.assert_allclose(back, results["image_place"], atol=1e-6)
    assert "turned back into images by Exp" in page_of(project, summary).text


@pytest.mark.parametrize(
    ("sections", "source", "message"),
    [
        (TANGENT, "", "needs input.label or input.target"),
        (TANGENT + 'learn_from = "target"', LABEL, "needs input.target"),
        (TANGENT + "rho = 1.0", LABEL, 'rho goes with kind = "lmnn"'),
        ('[metric]\nn_centers = "auto"', LABEL, 'goes with kind = "tangent"'),
        (TANGENT, 'label = "one"', "only 1 class"),
        (TANGENT, 'target = "one"', "the same in all 240 training rows"),
        (FLAT, 'label = "one"', "only 1 class"),
        (FLAT, 'target = "y"', "give input.label"),
        (FLAT + LINEAR, LABEL, "needs held-out rows"),
        (TEST + LINEAR, LABEL, r"needs input.target or \[classification\]"),
    ],
)
def test_what_cannot_work_is_refused_before_any_work(project, sections, source, message):
    project.write(project.table.assign(one=1))
    with pytest.raises(rd.InputError, match=message):
        project.run(sections, source)
    assert not list(project.output.glob("stages/features*"))


def test_too_many_features_for_the_tangent_metric_name_the_setting(project):
    np.savez(project.folder / "wide.npz", X=np.eye(20, 300), label=np.arange(20) % 2)
    with pytest.raises(rd.InputError, match=r"prepare\.n_components"):
        run(parse_config(f'[input]\npath = "wide.npz"\n{TANGENT}', project.folder))
