"""A run ranks the table's own columns; and saved pipelines work under scikit-learn and shap."""

import base64
import re
import warnings
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn.inspection import permutation_importance
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline

import riemdask as rd
from riemdask.errors import InputError
from riemdask.pipeline.analyses.importance_analysis import ImportanceAnalysis
from riemdask.pipeline.config_file import parse_config
from riemdask.pipeline.publish import headlines
from riemdask.pipeline.report.chapter import Subject
from riemdask.pipeline.run import run
from riemdask.statistics import passes
from tests.pipeline.desk import APART, ENCODE, FLAT, SPLIT, Desk, loans

CLASSES = ENCODE + FLAT + "[classification]\n[baselines]\nmethods = []\n"
CAUSES = ["amount", "home"]
NOISE = ["age", "town", "day"]


@pytest.fixture
def desk(tmp_path, in_process):
    return Desk(tmp_path)


def chapter_of(desk, results):
    return ImportanceAnalysis.report(Subject(results, desk.summary))


def holds_zero(results, name, columns):
    chosen = results.sel(table_column=columns)
    return bool(((chosen[f"{name}_low"] <= 0) & (chosen[f"{name}_high"] >= 0)).all())


def test_causes_lead_by_default_and_noise_holds_0(desk):
    odd = "</svg>$a^$"
    results = desk.run(loans(600).assign(**{odd: 7}), CLASSES + SPLIT)
    assert results["table_column"].values.tolist() == ["amount", "age", "home", "town", "day", odd]
    assert (results["class_importance_low"].sel(table_column=CAUSES) > 0).all()
    assert holds_zero(results, "importance", NOISE)
    assert holds_zero(results, "class_importance", NOISE)
    assert results["importance_high"].sel(table_column=odd) == 0
    shares = results["confusion"].sum("class").values / results["confusion"].values.sum()
    np.testing.assert_allclose(results["class_importance"].values @ shares, results["importance"])
    ranking = desk.summary["importance"]["label"]
    assert sorted(entry["column"] for entry in ranking["columns"][:2]) == CAUSES
    assert ranking["loss"] == pytest.approx(desk.summary["classification"]["test"]["log_loss"])
    assert re.search(r"clearly depend on “(amount|home)” and “", "".join(headlines(desk.summary)))
    chapter = chapter_of(desk, results)
    assert chapter.answers[0].figure == "2 of 5"
    for picture in chapter.pictures:
        assert "&lt;/svg&gt;$a^$" in base64.b64decode(picture.source.partition(",")[2]).decode()


@pytest.mark.slow
def test_it_agrees_with_scikit_learn_under_class_weights_and_for_a_saved_model(desk):
    table = loans(500)
    table = table[(table["kind"] == "good") | (table.index % 3 == 0)]
    classifier = rd.TangentClassifier(None, class_weight="balanced")
    model = make_pipeline(rd.TableEncoder(), rd.Whitener(), classifier)
    rd.save(model.fit(table.drop(columns="kind"), table["kind"]), desk.folder / "saved.zarr")
    new = loans(900, 1)
    new = new[(new["kind"] == "good") | (new.index % 5 == 0)]
    results = desk.run(new, '[model]\npath = "saved.zarr"\n')

    def theirs(weights):
        def score(model, X, y):
            return -log_loss(y, model.predict_proba(X).clip(0.005, 0.995), sample_weight=weights)

        X = new.drop(columns="kind")
        repeats = {"n_repeats": 12, "random_state": 0}
        found = permutation_importance(model, X, new["kind"], scoring=score, **repeats)
        return found.importances_mean

    balanced = theirs(1 / new.groupby("kind")["kind"].transform("size"))
    np.testing.assert_allclose(results["importance"], balanced, rtol=0.1, atol=0.015)
    assert not np.allclose(results["importance"], theirs(None), rtol=0.1, atol=0.015)


def test_each_target_has_the_closed_form_through_a_rotation(desk):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(1_600, 3)) * [1, 100, 1], columns=list("abc"))
    table["y"] = table["a"] + random.normal(size=1_600)
    table["z"] = table["b"] + 10 * random.normal(size=1_600)
    results = desk.run(table, FLAT + SPLIT + "[prepare]\nwhiten = true\n", 'target = ["y", "z"]')
    # Twice the share of the variance that the column explains.
    expected = [[1, 0], [0, 2 / 1.01], [0, 0]]
    assert (results["target_importance_low"] <= expected).all()
    assert (results["target_importance_high"] >= expected).all()
    np.testing.assert_allclose(results["target_importance"], expected, atol=0.15)
    np.testing.assert_allclose(results["importance"], results["target_importance"].mean("output"))
    assert len(chapter_of(desk, results).pictures) == 2


@pytest.mark.slow
def test_subjects_lend_their_traits_to_each_other_and_count_once(desk):
    people = loans(200).rename_axis("person").reset_index()
    visits = people.loc[people.index.repeat(8)].assign(pulse=np.arange(1_600) % 37)
    results = desk.run(visits, CLASSES + SPLIT, 'label = "kind"\nid = "person"')
    once = desk.run(people, CLASSES + SPLIT, 'label = "kind"\nid = "person"', output="once")
    widths = [
        (each["importance_high"] - each["importance_low"]).sel(table_column=CAUSES).sum()
        for each in (results, once)
    ]
    assert 0.6 < widths[0] / widths[1] < 1.6
    assert (results["importance"].sel(table_column=CAUSES) > 0.1).all()
    assert holds_zero(results, "importance", [*NOISE, "pulse"])


@pytest.mark.slow
def test_a_label_and_a_target_are_ranked_apart_and_near_copies_are_named(desk):
    table = loans(400)
    table["months"] = 12 * table["age"].fillna(40) + np.arange(400) % 12
    table["pension"] = table["months"] + np.arange(400) % 7
    results = desk.run(table, CLASSES + SPLIT, 'label = "kind"\ntarget = "pension"')
    assert results["importance"].idxmax().item() in CAUSES
    assert results["target_importance"].idxmax("table_column").item() == "months"
    chapter = chapter_of(desk, results)
    assert [len(chapter.answers), len(chapter.pictures)] == [2, 3]
    assert re.search("“(age|months)” and “(age|months)”", chapter.checks[0].text)


@pytest.mark.slow
@pytest.mark.parametrize(("n_rows", "said"), [(100, "No column clearly"), (4, "Too few")])
def test_without_evidence_no_column_is_named(desk, n_rows, said):
    held = loans(n_rows, 1)
    held["kind"] = np.resize(["good", "bad", "good", "unheard of"], n_rows)
    results = desk.run(loans(), CLASSES + APART, test=held)
    assert chapter_of(desk, results).answers[0].sentence.startswith(said)


@pytest.mark.slow
def test_rows_that_fail_are_counted_and_stop_nothing(desk, monkeypatch):
    solve = passes.solve_rows

    def failing(metric, rows, base, options):
        solved = solve(metric, rows, base, options)
        if options.tol > 1e-6:
            solved.log[::50] = np.nan
        return solved

    monkeypatch.setattr(passes, "solve_rows", failing)
    results = desk.run(loans(), CLASSES + SPLIT)
    count = desk.summary["importance"]["label"]["unsolved"]
    assert count > 10
    assert f"In ranking the columns, {count} of" in desk.said
    assert np.isfinite(results["importance_low"]).all()


@pytest.mark.slow
def test_it_can_be_turned_off_and_says_why_it_is_skipped(desk):
    results = desk.run(loans(), CLASSES + SPLIT + "[importance]\nmax_solves = 0\n")
    assert desk.summary["importance"] is None
    assert "importance" not in results
    results = desk.run(loans(), CLASSES + SPLIT + "[importance]\nmax_solves = 499\n")
    assert "for 5 columns, importance.max_solves must be at least 500" in str(
        chapter_of(desk, results).checks
    )
    with pytest.raises(InputError, match=r"\[importance\] needs"):
        desk.run(loans(), ENCODE + FLAT + SPLIT + "[importance]\n")
    random = np.random.default_rng(0)
    np.savez(desk.folder / "images.npz", X=random.random((40, 3, 3)), y=random.random(40))
    text = f'[input]\npath = "images.npz"\nvariable = "X"\ntarget = "y"\n{FLAT}{SPLIT}'
    lines = headlines(run(parse_config(text, desk.folder)).summary)
    assert "Columns are not ranked: the input is images, and not a table." in lines


@pytest.mark.slow
def test_the_chunks_of_the_input_change_nothing(desk):
    first = desk.run(loans(), CLASSES + SPLIT)
    other = desk.run(loans(), CLASSES + SPLIT, 'label = "kind"\nchunk_rows = 16', output="other")
    xr.testing.assert_allclose(first["importance_low"], other["importance_low"], atol=1e-6)


def shapley_values(predict, row, background):
    """By their definition: each column's gain, on average over the orders of revealing them."""
    orders = list(permutations(row.columns))
    worths = {}
    values = pd.Series(0.0, row.columns)
    for order in orders:
        for count in range(len(order) + 1):
            known = frozenset(order[:count])
            if known not in worths:
                worths[known] = predict(background.assign(**row.iloc[0][list(known)])).mean()
            if count:
                values[order[count - 1]] += worths[known] - worths[known - {order[count - 1]}]
    return values / len(orders)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:X has no values in 1 column")
@pytest.mark.parametrize("origin", ["classifier.zarr", "regressor.zarr", "python"])
def test_shap_gives_one_row_s_reasons(desk, origin):
    import shap

    table = loans(300)
    X = table.drop(columns="kind")
    if origin == "python":
        learner = rd.TangentLearner(n_centers=3, max_iter=100, teacher=None, random_state=0)
        model = make_pipeline(rd.TableEncoder(), rd.TangentClassifier(learner))
        rd.save(model.fit(X, table["kind"]), desk.folder / "saved.zarr")
        model = rd.load(desk.folder / "saved.zarr")
    else:
        table["risk"] = np.log(table["amount"]) + 2 * (table["home"] == "rent")
        desk.run(table, CLASSES + SPLIT, 'label = "kind"\ntarget = "risk"')
        model = desk.load(origin)
    predict = getattr(model, "predict_proba", model.predict)

    def first_output(rows):
        return predict(rows).reshape(len(rows), -1)[:, 0]

    row = X[:1].assign(home="rent", amount=1.0, age=np.nan)
    background = X.sample(20, random_state=0)
    with warnings.catch_warnings(action="error", category=UserWarning):
        reasons = shap.KernelExplainer(predict, background, keep_index=True)(row, silent=True)[0]
    reasons = reasons[:, 0] if reasons.values.ndim > 1 else reasons
    values = pd.Series(reasons.values, reasons.feature_names)
    assert values.idxmax() == "home"
    assert reasons.base_values + values.sum() == pytest.approx(first_output(row)[0])
    np.testing.assert_allclose(values, shapley_values(first_output, row, background), atol=1e-5)
