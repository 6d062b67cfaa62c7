"""A new analysis is one file and one line."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import riemdask as rd
from riemdask.pipeline import analyses
from riemdask.pipeline.config_file import parse_config
from riemdask.pipeline.publish import headlines, render_report
from riemdask.pipeline.run import run
from tests.pipeline.conftest import make_table
from tests.pipeline.plugging import manuals_example, plugged_into

FLAT = '[metric]\nkind = "euclidean"\n'
WITH_AN_ESTIMATOR = """
import xarray as xr
import riemdask as rd
from riemdask.pipeline.analyses import Analysis
from riemdask.pipeline.report.chapter import Answer, Chapter
from riemdask.pipeline.sections import Section

class Place(Analysis):
    name = "place"
    Settings = Section
    store = "space.zarr"
    Estimator = rd.TangentSpace
    tables = {"spots": ["spot"]}

    def fit(self, estimator, train, learner):
        return estimator.set_params(metric=learner.metric_).fit(train.features["X"])

    def results(self, data, found):
        space = data.model.estimators[self.store]
        place = data.per_row(lambda part: space.transform(part.features["X"]).data[:, 0])
        return xr.Dataset({"spot": place})

    @staticmethod
    def report(subject):
        return Chapter("Places", answers=[Answer("1", "place for each row", "")], rank=0)
"""
WITH_A_TABLE = """
from riemdask.pipeline.analyses import Analysis
from riemdask.pipeline.sections import Section

class Listing(Analysis):
    name = "listing"
    Settings = Section
    tables = {"listing": ["distance"]}
"""


@pytest.fixture
def add(tmp_path, monkeypatch):
    yield from plugged_into(analyses, "ANALYSES", tmp_path, monkeypatch)


def test_the_manuals_analysis_joins_a_run(project, add):
    add(*manuals_example("Adding an analysis"))
    assert project.run(FLAT).summary["quantiles"] is None
    with pytest.raises(rd.InputError, match=r"quantiles\.level\. Did you mean levels"):
        project.run("[quantiles]\nlevel = 0.5")

    sections = FLAT + "[quantiles]\nlevels = [0.25, 0.75]"
    summary, results = project.run(sections).summary, project.results()
    expected = np.quantile(results["distance"], [0.25, 0.75])
    np.testing.assert_array_equal(results["distance_quantile"], expected)
    assert summary["quantiles"]["distances"] == expected.tolist()
    assert headlines(summary)[-1] == "Quantiles of the distance: {:.2f}, {:.2f}.".format(*expected)
    page = render_report(xr.Dataset(), summary)
    assert "<h2>Distances</h2>" in page
    assert f'<td>75%</td><td class="number">{expected[1]:.2f}</td>' in page
    assert not project.run(sections).is_new


@pytest.mark.slow
def test_an_analysis_s_estimator_is_saved_and_applied_to_new_files(project, add):
    add("place", WITH_AN_ESTIMATOR, '"place:Place"')
    keep = '[model]\non_new_data = "keep"\n'
    project.run(keep)
    assert project.run(keep + "[place]").summary["mode"] == "fit"

    new = make_table(20, seed=1)
    new.to_csv(project.folder / "new.csv", index=False)
    text = '[input]\npath = "new.csv"\n[model]\npath = "out"\n[output]\nexport = "csv"'
    summary = run(parse_config(text, project.folder)).summary
    expected = rd.load(project.output / "latest/space.zarr").transform(new[["a", "b", "c", "d"]])
    exported = pd.read_csv(project.folder / "riemdask-results" / summary["files"]["spots.csv"])
    np.testing.assert_allclose(exported["spot"], np.asarray(expected)[:, 0], atol=1e-9)
    shares = project.results()[["explained_variance_ratio"]]
    page = render_report(shares, summary)
    assert page.index("place for each row") < page.index("of the variance in")


@pytest.mark.slow
def test_an_analysis_s_table_is_copied_checked_and_withdrawn(project, add):
    add("listing", WITH_A_TABLE, '"listing:Listing"')
    top = project.output / "listing.csv"
    project.output.mkdir()
    top.write_text("mine")
    with pytest.raises(rd.InputError, match=r"listing\.csv"):
        project.run(FLAT + "[listing]", output='export = "csv"')
    assert top.read_text() == "mine"

    top.unlink()
    project.run(FLAT + "[listing]", output='export = "csv"')
    written = top.read_bytes()
    assert len(pd.read_csv(top)) == len(project.table)
    (project.output / "latest/listing.csv").unlink()
    assert not project.run(FLAT + "[listing]", output='export = "csv"').is_new
    assert (project.output / "latest/listing.csv").read_bytes() == written
    project.run(FLAT, output='export = "csv"')
    assert not top.exists()


def test_storage_and_reuse_name_no_analysis_s_files():
    package = Path(rd.__file__).parent
    kinds = analyses.all_analyses()
    names = {name for kind in kinds for name in (kind.store, *kind.files(["csv"])) if name}
    assert {"model.zarr", "scores.csv", "correlations.csv"} <= names
    files = [*package.glob("storage/**/*.py"), package / "pipeline/reuse.py"]
    naming = [file.name for file in files if any(name in file.read_text() for name in names)]
    # It knows what the first format wrote, which never changes.
    assert naming == ["migration.py"]
