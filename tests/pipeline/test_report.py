import base64
import copy
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from dask.callbacks import Callback

from riemdask.chunked import as_samples
from riemdask.correlation import Correlating
from riemdask.pipeline.analyses.correlation_analysis import measure_pairs
from riemdask.pipeline.analyses.regression_analysis import RegressionAnalysis
from riemdask.pipeline.publish import render_report
from riemdask.pipeline.report.chapter import Subject, number
from riemdask.plot import _drawing

SCRIPT = "<script>alert(1)</script>"
NAMES = [SCRIPT, "$x_{", "=1+1", '"><b>$y_{$']
SCORES = {"n": 100, "rmse": 2.0, "mae": 1.5, "r2": 0.9}
NEIGHBORS = {"n_neighbors": 1, "dimensions": [2], "error": {"PGA": [0], "Euclidean PCA": [0.1]}}
SUMMARY = {
    "mode": "fit",
    "input": {"paths": ["/data/<i>.csv"], "n_samples": 1200, "n_test": 100, "notes": [SCRIPT]},
    "metric": {"kind": "lmnn", "converged": True},
    "mean": {"iterations": 4, "residual": 2e-7, "tol": 1e-6, "converged": True},
    "geodesics": {"count": 1200, "converged": 1200, "tol": 1e-6, "worst_error": 9e-7},
    "regression": [{"target": SCRIPT, "train": SCORES, "test": SCORES}],
    "stages": [{"name": "mean", "seconds": 3.0, "reused": False}],
    "settings": {"seed": 0, "input": {"drop": NAMES}, "metric": {"n_bins": 5, "n_centers": 10}},
}


class Page(HTMLParser):
    """A report as a browser would read it."""

    def __init__(self, *subject):
        super().__init__()
        self.tags, self.links, self.words = set(), [], []
        self.feed(render_report(*subject))
        self.text = re.sub(r"\s+", " ", " ".join(self.words))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for key, value in attributes if key in ("src", "href")]

    def handle_data(self, data):
        self.words.append(data)

    @property
    def figures(self):
        """The words in each figure."""
        prefix = "data:image/svg+xml;base64,"
        sources = [link for link in self.links if link != "explore.html"]
        assert all(link.startswith(prefix) for link in sources)
        images = (ElementTree.fromstring(base64.b64decode(x[len(prefix) :])) for x in sources)
        return [[node.text for node in image.iterfind(".//{*}text")] for image in images]


def results_of_a_run(rows, chunk):
    rng = da.random.default_rng(0)

    def column(*shape):
        return rng.random((rows, *shape), chunks=(chunk, *shape))

    walk = np.linspace(-1, 1, 3)[None, :, None] * [1.0, 100.0, 3.0, 0.0]
    return xr.Dataset(
        {
            "scores": (("sample", "component"), column(2)),
            "error": ("sample", column() * 1e-7),
            "held_out": ("sample", da.arange(rows, chunks=chunk) % 12 == 0),
            "target": (("sample", "output"), column(1)),
            "prediction": (("sample", "output"), column(1)),
            "explained_variance_ratio": ("component", [0.5, 0.25]),
            "geodesics": (("geodesic_component", "step", "input_feature"), walk),
            "input_std": ("input_feature", [1.0, 1000.0, 1.0, 0.0]),
        },
        {"output": [SCRIPT], "input_feature": NAMES, "step": [-2.0, 0.0, 2.0]},
    )


@pytest.fixture(scope="module")
def page():
    return Page(results_of_a_run(1200, 500), SUMMARY)


def test_the_answer_and_the_verdict_come_before_figures_settings_and_timings(page):
    parts = ["R² = 0.900 on 100 held-out rows", "75.0%", "Yes: every check passed"]
    parts += ["Regression", "Principal geodesics", "Accuracy of the solves", "Settings", "Timings"]
    places = [page.text.index(part) for part in parts]
    assert places == sorted(places)


def test_the_first_screen_has_the_answer_s_picture_and_only_what_calls_for_care():
    summary = SUMMARY | {"pga": {"is_answer": False}, "warnings": ["Class 7 has two rows."]}
    summary["metric"] = {"kind": "tangent", "teacher_shares": {"linear": 1.0}}
    text = Page(results_of_a_run(1200, 500), summary).text
    top, _, rest = text.partition(" Principal geodesics ")
    assert "Class 7 has two rows." in top
    assert "On the line, a prediction is exact." in top
    for detail in ("75.0%", "tolerance", "plain models taught", "no part of the fit has seen"):
        assert detail not in top
        assert detail in rest


@pytest.mark.parametrize(("miss", "verdict"), [(0, "Yes:"), (6, "With care"), (60, "No:")])
def test_a_few_large_misses_call_for_care_and_fail_if_they_are_all_of_the_error(miss, verdict):
    results = results_of_a_run(1200, 1200)[["held_out", "target", "prediction"]].compute()
    results["prediction"][0] += miss
    assert f"Can it be trusted? {verdict}" in Page(results, SUMMARY).text


def test_a_trained_metric_that_fits_its_rows_closely_gets_no_advice():
    summary = copy.deepcopy(SUMMARY) | {"metric": {"kind": "tangent"}}
    summary["regression"][0]["test"] = {**SCORES, "rmse": 9.0}
    text = Page(xr.Dataset(), summary).text
    assert "Can it be trusted? Yes" in text
    assert "9.00 on held-out ones. Trust the second." in text


def test_the_page_is_self_contained_and_names_stay_text(page):
    assert not page.tags & {"script", "i", "link"}
    assert all(name in page.words for name in NAMES)
    assert f"observed {SCRIPT}" in page.figures[0]


def test_settings_of_another_kind_of_metric_are_left_out(page):
    assert "n_bins" in page.words
    assert "n_centers" not in page.words


def test_columns_are_ranked_by_their_movement_in_their_own_deviations(page):
    words = page.words[: page.words.index("Checks and notes")]
    assert [word for word in words if word in NAMES][-4:] == [NAMES[k] for k in (2, 0, 1, 3)]


def test_a_walk_is_cut_where_it_leaves_the_data():
    results = results_of_a_run(10, 10)[["geodesics"]]
    results["input_min"] = ("input_feature", [-1.0, -200.0, -5.0, 0.0])
    results["input_max"] = ("input_feature", [1.0, 200.0, 2.0, 0.0])
    page = Page(results, {})
    assert [word for word in page.words if word.startswith("†")] == ["† 2.000"]
    assert "† The walk is cut here" in page.text
    assert "3.000" not in page.words

    images = np.zeros((1, 3, 2, 2))
    results = xr.Dataset({"input_min": 0.0, "input_max": 1.0}, {"step": [-2.0, 0.0, 2.0]})
    for pixel, marked in ((1.2, False), (2.0, True)):
        images[0, 2, 0, 0] = pixel
        results["geodesics"] = (("geodesic_component", "step", "row", "column"), images)
        assert ("red frame" in Page(results, {}).text) == marked


def test_no_task_gathers_more_rows_than_a_chunk_or_a_sample(monkeypatch):
    monkeypatch.setattr(_drawing, "MOST_POINTS", 200)
    monkeypatch.setattr("riemdask.storage.lazy._BYTES_HELD", 0)
    lengths = []

    def measure(key, value, *_):
        parts = value if isinstance(value, tuple) else [value]
        lengths.extend(part.size for part in parts if isinstance(part, np.ndarray))

    results = results_of_a_run(12_000, 2_000).drop_vars("explained_variance_ratio")
    with Callback(posttask=measure):
        predictions, scores, errors = Page(results, SUMMARY).figures
    assert max(lengths) <= 2 * 2_000
    assert "200 of 1,000 rows" in predictions
    assert "200 of 12,000 rows" in scores
    assert "0 of 12,000 above the tolerance" in errors


@pytest.mark.slow
def test_tiny_chunks_cost_the_cluster_nothing_and_give_the_same_page(monkeypatch):
    results = results_of_a_run(240, 5).drop_vars("explained_variance_ratio")
    with dask.config.set(scheduler=lambda graph, keys, **_: tasks(graph, keys)):
        sizes = []

        def tasks(graph, keys):
            sizes.append(len(graph.__dask_graph__()))
            return dask.get(graph, keys)

        page = render_report(results, SUMMARY)
        assert sum(sizes) < 48
        monkeypatch.setattr("riemdask.storage.lazy._BYTES_HELD", 0)
        assert render_report(results, SUMMARY) == page
        assert sum(sizes) > 5 * 48


@pytest.mark.parametrize(
    ("path", "value", "verdict", "reason"),
    [
        (("geodesics", "converged"), 1199, "No:", "1,199 of 1,200 geodesics"),
        (("geodesics", "worst_error"), 2e-6, "No:", "error is 2e-6"),
        (("mean", "converged"), False, "No:", "did not converge"),
        (("metric", "converged"), False, "With care", "limit of iterations"),
        (("regression", 0, "test"), None, "With care", "rows that it was fitted to"),
        (("regression", 0, "test"), {**SCORES, "n": 5}, "With care", "only 5 rows"),
        (("regression", 0, "test"), {**SCORES, "r2": -0.1}, "With care", "no better than"),
        (("regression", 0, "test"), {**SCORES, "rmse": 9.0}, "With care", "far better than"),
        (("warnings",), ["Class 7 has two rows."], "With care", "Class 7 has two rows."),
        (("neighbors",), NEIGHBORS, "Yes:", "from 0.0% to 4.6%"),
        (("cluster",), {"workers_lost": 2}, "Yes:", "2 workers were lost"),
    ],
)
def test_the_verdict_follows_the_evidence(path, value, verdict, reason):
    part = summary = copy.deepcopy(SUMMARY)
    for key in path[:-1]:
        part = part[key]
    part[path[-1]] = value
    text = Page(xr.Dataset(), summary).text
    assert f"Can it be trusted? {verdict}" in text
    assert reason in text


def test_an_empty_result_claims_nothing():
    assert "nothing to check" in Page(xr.Dataset(), {}).text


@pytest.mark.parametrize("related", [True, False])
def test_correlations_lead_with_the_pairs_that_are_related(related):
    x, y, z = np.random.default_rng(1).uniform(-1, 1, (3, 300))
    table = pd.DataFrame({NAMES[0]: x, NAMES[3]: x**2 + y / 50 if related else y, NAMES[1]: z})
    result, _ = measure_pairs(Correlating.of(as_samples(table), None, None, "random", 0))
    page = Page(result.rename(feature="variable", feature_other="variable_other").chunk(), {})
    assert f"{int(related)} of 3 pairs are related" in page.text
    assert ("understates 1 pair" if related else "No pair shows") in page.text
    assert len(page.figures) == 1 + 2 * related
    assert all({NAMES[0], NAMES[3]} <= set(words) for words in page.figures[related:])
    assert (f"{NAMES[0]} – {NAMES[3]}" in page.figures[0]) == related
    assert "script" not in page.tags


def test_numbers_keep_their_significant_digits():
    values = (17.84, 12345.6, 0.01234, 3.21e-7, 1e-6, 0, None, np.nan)
    assert " ".join(map(number, values)) == "17.8 12,346 0.0123 3.2e-7 1e-6 0 – –"


def test_the_baseline_is_set_beside_as_many_principal_geodesics():
    results = xr.Dataset(
        {
            "regression_rmse": (
                ("projection", "regression_dimension", "output"),
                [[[9], [5]], [[8], [4]]],
            )
        },
        coords={"projection": ["PGA", "Euclidean PCA"], "regression_dimension": [1, 2]},
    )
    (answer,) = RegressionAnalysis.report(Subject(results, SUMMARY)).answers
    assert answer.sentence.endswith(
        "2 components, the error is 5.00 with PGA and 4.00 with Euclidean PCA."
    )


def test_the_page_says_what_taught_the_metric_and_how_many_rows_are_far():
    summary = copy.deepcopy(SUMMARY)
    summary["metric"] = {"kind": "tangent", "teacher_shares": {"linear": 0.25, "boosting": 0.75}}
    summary["input"]["n_unusual"] = 3
    text = Page(xr.Dataset(), summary).text
    assert "plain models taught the metric: boosting (75%), linear (25%)" in text
    assert "3 rows lie beyond the training data" in text
