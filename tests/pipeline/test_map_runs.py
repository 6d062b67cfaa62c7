"""The map without labels, in a run and in `riemdask predict`."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA
from sklearn.manifold import trustworthiness
from sklearn.neighbors import NearestNeighbors

import riemdask as rd
from riemdask.errors import Status
from riemdask.pipeline.analyses.map_analysis import share_kept
from riemdask.pipeline.commands.init import init
from riemdask.pipeline.config_file import load_config, parse_config
from riemdask.pipeline.publish import headlines
from riemdask.pipeline.run import run
from riemdask.statistics import passes
from riemdask.storage.options import InputOptions
from tests.pipeline import predicting
from tests.pipeline.conftest import make_table
from tests.pipeline.desk import KEEP, SPLIT, loans
from tests.pipeline.predicting import CSV, FEATURES, as_text, assert_as_exported
from tests.pipeline.test_report import SCRIPT, Page

predict = predicting.predict

MAP = '[metric]\nkind = "map"\nmax_iter = 10\nn_centers = 3\n'
BARE = 'drop = ["y", "kind"]'


def neighbors_in(points):
    return NearestNeighbors(n_neighbors=10).fit(points).kneighbors(return_distance=False)


def share_in_common(rows, places):
    pairs = zip(neighbors_in(rows), neighbors_in(places), strict=True)
    return np.mean([len(set(ours) & set(theirs)) for ours, theirs in pairs]) / 10


def test_the_share_of_neighbours_kept_is_that_which_both_sets_hold():
    rows = np.random.default_rng(0).normal(size=(80, 4))
    assert share_kept(rows, rows[:, :2], 10) == pytest.approx(share_in_common(rows, rows[:, :2]))
    assert share_kept(rows, 7 - 3 * rows, 10) == 1


def test_among_equally_near_rows_any_will_do():
    words = np.eye(12)
    assert share_kept(words, np.random.default_rng(0).normal(size=(12, 2)), 3) == 1


@pytest.mark.parametrize(
    ("shape", "kind", "width"),
    [
        ((120, 50), "map", None),
        ((120, 51), "map", 30),
        ((120, 8, 8), "map", 30),
        ((24, 40), "map", 12),
        ((19, 3), "euclidean", None),
    ],
)
def test_init_maps_rows_without_labels_unless_they_are_few(tmp_path, shape, kind, width):
    np.save(tmp_path / "d.npy", np.random.default_rng(0).normal(size=shape))
    message = init([tmp_path / "d.npy"], tmp_path / "run.toml", InputOptions())
    config = load_config(tmp_path / "run.toml")
    assert (config.metric.kind, config.prepare.n_components) == (kind, width)
    assert config.clusters is not None
    assert ("riemdask predict" in message) == (config.map is not None) == (kind == "map")


def test_a_map_is_refused_under_another_metric(project):
    with pytest.raises(rd.InputError, match=r'\[map\] needs metric\.kind = "map"'):
        project.run("[map]")
    assert not project.output.exists()


def page_of(neighbors=None, width=2, **variables):
    places = np.random.default_rng(0).normal(size=(90, width))
    results = xr.Dataset({"place": (("sample", "place_component"), places), **variables})
    summary = {"map": {"n_components": width, "n_placed": 90, "neighbors": neighbors}}
    return Page(results, summary)


@pytest.mark.parametrize("width", [1, 2, 3])
def test_a_label_colours_a_map_of_any_dimension_and_stays_text(width):
    page = page_of(width=width, label=("sample", np.resize([SCRIPT, "$elm"], 90).astype(object)))
    (figure,) = page.figures
    assert {SCRIPT, "$elm"} <= set(figure)
    assert "had no part in making it" in page.text
    assert "Too few of them differ to judge the map" in page.text


@pytest.mark.parametrize(("ours", "is_warned"), [(0.4, True), (0.6, False)])
def test_the_page_says_if_plain_pca_keeps_neighbours_better(ours, is_warned):
    judged = {"n": 90, "n_neighbors": 10, "held_out": True}
    for view, kept in (("map", ours), ("pca", 0.6)):
        judged[view] = {"kept": kept, "trustworthiness": 0.9}
    text = page_of(neighbors=judged).text
    assert "Plain PCA keeps 60%, among the same 90 held-out rows" in text
    assert ("With care" in text) == is_warned


@pytest.mark.slow
def test_a_run_judges_its_map_on_held_out_rows_beside_pca(project):
    summary = project.run(MAP + SPLIT, source=BARE, output=CSV).summary
    results = project.results()
    held = results["held_out"].values
    model = rd.load(project.output / "latest/map.zarr")
    assert_allclose(model.transform(project.table[FEATURES]), results["place"], atol=1e-9)

    rows = model[:-1].transform(project.table[FEATURES]).to_numpy()
    views = {"map": results["place"].values, "pca": PCA(2).fit(rows[~held]).transform(rows)}
    judged = summary["map"]["neighbors"]
    assert (judged["held_out"], judged["n"]) == (True, held.sum())
    for view, points in views.items():
        trust = trustworthiness(rows[held], points[held], n_neighbors=10)
        expected = {"kept": share_in_common(rows[held], points[held]), "trustworthiness": trust}
        assert judged[view] == pytest.approx(expected)

    assert headlines(summary)[-1].startswith("Map of 240 rows: it keeps")
    for text in (Page(results, summary).text, " ".join(headlines(summary))):
        assert "principal geodesic" not in text.lower()
        assert "PGA" not in text
    assert list(as_text(project.output / "places.csv"))[:3] == ["name", "map0", "map1"]
    assert not project.run(MAP + SPLIT, source=BARE, output=CSV).is_new


@pytest.mark.slow
def test_a_label_shapes_nothing_and_predict_gives_the_run_s_places(project, predict):
    table = loans(90).assign(name=range(90))
    project.write(table)
    sections = f"{MAP}[prepare]\nencode = true\n[clusters]\nn_clusters = 2\nn_neighbors = 0\n"
    project.run(sections, source='label = "kind"')
    labelled = project.results()
    summary = project.run(sections, source='drop = "kind"', output=CSV).summary
    assert_allclose(project.results()["place"], labelled["place"], atol=1e-9)
    page = Page(project.results(), summary)
    assert page.text.index("coloured by cluster") < page.text.index("The map")

    far = table[:1].assign(amount=1e9, age=900)
    found = predict(project, pd.concat([table, far])).table
    assert list(found) == ["name", "map0", "map1", "cluster", "unusual", "status"]
    assert_as_exported(found[:-1], as_text(project.output / "places.csv"))
    assert found["cluster"][:-1].equals(as_text(project.output / "clusters.csv")["cluster"])


@pytest.mark.slow
def test_a_kept_or_applied_map_leaves_every_row_in_its_place(project, predict):
    project.write(make_table(60))
    sections = f"{MAP}{KEEP}[map]\nn_components = 3\n"
    project.run(sections, source=BARE)
    first = project.results()["place"]
    assert first.shape == (60, 3)

    project.write(make_table(80))
    summary = project.run(sections, source=BARE).summary
    assert (summary["mode"], summary["solves"]) == ("keep", 20)
    kept = project.results()["place"]
    assert_allclose(kept[:60], first, atol=1e-9)

    store = project.output / "latest/map.zarr"
    text = f'[input]\npath = "trees.csv"\n{BARE}\n[model]\npath = "{store}"'
    applied = run(parse_config(text, project.folder)).summary
    results = rd.open_results(project.folder / "riemdask-results").compute()
    assert_allclose(results["place"], kept, atol=1e-9)
    assert "of each row's 10 nearest neighbours" in Page(results, applied).text
    assert_allclose(predict(store, project.table).table["map2"].map(float), kept[:, 2], atol=1e-9)

    warm = project.run(sections.replace('"keep"', '"warm"'), source=BARE).summary
    assert warm["mode"] == "fit"


@pytest.mark.slow
def test_a_map_of_images_shows_what_lies_where(tmp_path, in_process):
    random = np.random.default_rng(0)
    images = random.normal(0, 0.05, (80, 4, 5))
    images[:40, 0] += 1
    images[40:, :, 0] += 1
    np.save(tmp_path / "d.npy", images)
    summary = run(parse_config(f'[input]\npath = "d.npy"\n{MAP}', tmp_path)).summary
    results = rd.open_results(tmp_path / "riemdask-results").compute()
    model = rd.load(tmp_path / "riemdask-results/latest/map.zarr")
    expected = model.inverse_transform(results["place_image_at"].values)
    assert_allclose(results["place_images"], np.reshape(expected, (-1, 4, 5)), atol=1e-9)
    assert "turned back into images" in Page(results, summary).text


@pytest.mark.slow
def test_a_flagged_row_has_no_place_and_is_named_at_the_top(project, monkeypatch):
    project.table.loc[7, "a"] = 0.125
    project.write(project.table)
    solve = passes.solve_rows

    def stalling(metric, rows, *arguments):
        solved = solve(metric, rows, *arguments)
        stalls = rows[:, 0] == 0.125
        solved.log[stalls] = solved.distance[stalls] = np.nan
        solved.status[stalls] = Status.STALLED
        return solved

    monkeypatch.setattr(passes, "solve_rows", stalling)
    sections = f'{MAP}[prepare]\nstandardize = false\n[solver]\non_failure = "flag"\n[clusters]\n'
    summary = project.run(sections, source=BARE).summary
    results = project.results()
    assert np.flatnonzero(results["place"].isnull().any("place_component")).tolist() == [7]
    assert summary["map"]["n_placed"] == summary["map"]["neighbors"]["n"] == 239
    assert "1 row was flagged" in " ".join(headlines(summary))
    text = Page(results, summary).text
    assert text.index("tree0007") < text.index("Each row's place on the map")
