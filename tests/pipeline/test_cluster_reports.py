"""The default clusters in a run: what is found, what is said of it, and new rows."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_moons
from sklearn.metrics import adjusted_rand_score

from riemdask.pipeline.analyses.clusters_analysis import ClustersAnalysis
from riemdask.pipeline.commands.predict.saved_run import SavedRun
from riemdask.pipeline.config_file import load_config
from riemdask.pipeline.publish import headlines
from riemdask.pipeline.run import run
from riemdask.statistics import GeodesicKMeans
from riemdask.storage.location import Location
from tests.pipeline.predicting import CSV, FLAT, as_text, predict  # noqa: F401
from tests.pipeline.test_report import SCRIPT, Page

pytestmark = pytest.mark.slow


def write(project, table):
    project.write(pd.DataFrame(table).rename(columns=str).assign(name=lambda t: t.index))


@pytest.mark.parametrize("metric", ["", '[metric]\nkind = "map"\nmax_iter = 20\nn_centers = 2\n'])
def test_moons_are_found_and_new_rows_get_the_same_clusters(project, predict, metric):  # noqa: F811
    X, moon = make_moons(240, noise=0.06, random_state=0)
    write(project, {"u": X[:, 0], "v": X[:, 1]})
    settings = (f"{metric}[test]\nfraction = 0.1\n[clusters]\n", "", CSV)
    summary = project.run(*settings).summary
    results = project.results()
    assert adjusted_rand_score(moon, results["cluster"]) > 0.95
    assert summary["clusters"]["agreement_with_kmeans"] < 0.7
    exported = as_text(project.output / "clusters.csv")["cluster"]
    assert predict(project, project.table).table["cluster"].equals(exported)
    text = Page(results, summary).text
    assert "Clear gaps part the rows into 2 groups" in text
    assert ("rows are ringed" in text) == (not metric)
    assert not project.run(*settings).is_new

    # The last release's results hold only the centers.
    earlier = results.drop_dims(["exemplar", "exemplar_axis"])
    model = SavedRun.at(Location.of(project.output)).model
    assert isinstance(ClustersAnalysis.estimator_for_new_rows(model, earlier), GeodesicKMeans)


@pytest.mark.parametrize("metric", ["", FLAT])
def test_a_cloud_is_said_to_have_no_clusters(project, metric):
    write(project, dict(zip("uv", np.random.default_rng(0).normal(size=(2, 150)), strict=True)))
    summary = project.run(f"{metric}[clusters]\n", "").summary
    assert summary["clusters"]["sizes"] == [150]
    assert any(line.startswith("No clusters") for line in headlines(summary))
    assert "The rows form one cloud" in Page(project.results(), summary).text


def test_clusters_that_are_asked_of_a_cloud_get_a_caution(project):
    write(project, dict(zip("uv", np.random.default_rng(0).normal(size=(2, 150)), strict=True)))
    summary = project.run("[clusters]\nn_clusters = 3\n", "").summary
    assert len(summary["clusters"]["sizes"]) == 3
    assert "their borders are arbitrary" in Page(project.results(), summary).text


def test_a_cluster_is_described_by_numbers_words_dates_and_gaps(project):
    random = np.random.default_rng(0)
    is_rare = np.arange(200) < 60
    days = pd.to_timedelta(400 * is_rare + random.integers(0, 20, 200), "D")
    columns = {
        "mass": 3000 + 2000 * is_rare + random.normal(0, 100, 200),
        "noise": random.normal(size=200),
        "home": np.where(is_rare, SCRIPT, "isle"),
        "seen": pd.Timestamp("2020-01-01") + days,
        "depth": np.where(is_rare, np.nan, random.normal(size=200)),
    }
    write(project, columns)
    sections = f"{FLAT}[prepare]\nencode = true\n[clusters]\nn_clusters = 2\n"
    summary = project.run(sections, "").summary
    found = summary["clusters"]
    traits = {each["column"]: each for each in found["traits"][found["sizes"].index(60)]}
    assert set(traits) == {"mass", "home", "seen", "depth"}
    mass = columns["mass"]
    assert traits["mass"]["mean"] == pytest.approx(mass[is_rare].mean())
    assert traits["mass"]["others_std"] == pytest.approx(mass[~is_rare].std(ddof=1))
    page = Page(project.results(), summary)
    for said in (
        f"{mass[is_rare].mean():,.0f} ± ",
        f"home is more often “{SCRIPT}”",
        "depth is more often missing",
        f"{columns['seen'][is_rare].mean():%Y-%m-%d} ± ",
    ):
        assert said in page.text
    assert "script" not in page.tags


def test_images_get_their_means_unless_those_would_show_a_row(project):
    images = np.random.default_rng(0).normal(0, 0.1, (63, 4, 4))
    images[:30, 0] += 1
    images[60:, 3] += 1.5
    np.save(project.folder / "images.npy", images)
    project.config.write_text(
        f'[input]\npath = "images.npy"\n[output]\npath = "out"\n{FLAT}[clusters]\nn_clusters = 3\n'
    )
    summary = run(load_config(project.config)).summary
    results = project.results()
    means = results["cluster_images"].values
    clusters = results["cluster"].values
    np.testing.assert_allclose(means[clusters[0]], images[:30].mean(axis=0))
    assert np.isnan(means[clusters[-1]]).all()
    assert "The mean image of 2 of the clusters" in Page(results, summary).text
