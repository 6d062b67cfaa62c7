"""A new kind of metric is one file and one line."""

import re
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import riemdask as rd
from riemdask.learning.metric_learner import uses_labels
from riemdask.pipeline import learners
from riemdask.pipeline.analyses import all_analyses
from riemdask.pipeline.commands.init import init
from riemdask.pipeline.config_file import load_config, parse_config
from riemdask.pipeline.publish import render_report
from riemdask.pipeline.run import run
from riemdask.storage.options import InputOptions
from tests.pipeline.conftest import make_table
from tests.pipeline.plugging import manuals_example, plugged_into

POOLED = '[metric]\nkind = "pooled"\nridge = 0.5\n'
KEEP = '[model]\non_new_data = "keep"\n'
GROUPS = "[groups]\nn_permutations = 19\n"
LABEL = 'label = "kind"\ndrop = "y"'
BLIND = """
from dataclasses import dataclass
from riemdask.geometry import BlendedMetric
from riemdask.learning.metric_learner import MetricLearner
from riemdask.pipeline.learners import MetricKind, Proposal
from riemdask.pipeline.toml_lines import Setting

@dataclass(eq=False)
class Doubling(MetricLearner):
    uses_labels = False
    sample_dim: str | None = None

    def fit(self, X, y):
        assert y is None
        width = self._fit_samples(X).n_features
        self.metric_ = BlendedMetric([[0.0] * width], [[4.0] * width])
        return self

class DoublingKind(MetricKind):
    name = "doubling"
    Learner = Doubling

    @classmethod
    def propose(cls, survey):
        return Proposal([Setting("kind", cls.name)], [Setting("tol", 0.01)], most_features=3)
"""


@pytest.fixture
def add(tmp_path, monkeypatch):
    yield from plugged_into(learners, "KINDS", tmp_path, monkeypatch)


def test_the_manuals_learner_joins_a_run(project, add):
    add(*manuals_example("Adding a learner"))
    with pytest.raises(rd.InputError, match='ridge goes with kind = "pooled", not "auto"'):
        project.run("[metric]\nridge = 1")
    summary = project.run(POOLED + GROUPS, source=LABEL).summary

    X = project.table[list("abcd")].to_numpy()
    X = (X - X.mean(axis=0)) / X.std(axis=0, ddof=1)
    fisher = LinearDiscriminantAnalysis(store_covariance=True).fit(X, project.table["kind"])
    tensor = np.linalg.inv(fisher.covariance_ + 0.5 * np.eye(4))
    expected = cdist(X, np.zeros((1, 4)), "mahalanobis", VI=tensor)[:, 0]
    np.testing.assert_allclose(project.results()["distance"], expected, rtol=1e-9)
    assert summary["metric"]["kind"] == "pooled"
    assert summary["settings"]["metric"] == {"kind": "pooled", "ridge": 0.5}
    # Its labels shaped the metric, so only rows that another fit hasn't seen are tested.
    assert summary["groups"]["rows"] == "half"
    page = render_report(project.results()[[]], summary)
    assert "learned from these rows&#39; labels" in page


@pytest.mark.slow
def test_every_analysis_works_under_the_manuals_learner(project, add):
    add(*manuals_example("Adding a learner"))
    sections = "[test]\nfraction = 0.3\n[classification]\n[neighbors]\n[clusters]\nn_clusters = 3\n"
    summary = project.run(POOLED + GROUPS + sections + "[correlate]").summary
    # [map] alone needs a metric of its own.
    assert [kind.name for kind in all_analyses() if not summary[kind.summary_key()]] == ["map"]
    assert summary["classification"]["test"]["error"] < 0.15
    assert summary["groups"]["rows"] == "held out"


@pytest.mark.slow
def test_the_manuals_learner_is_kept_and_its_model_opens_without_it(project, add, monkeypatch):
    usual = learners.KINDS
    add(*manuals_example("Adding a learner"))
    with pytest.raises(rd.InputError, match=r"needs input\.label"):
        project.run(POOLED, source="")
    project.run(POOLED + KEEP, source=LABEL)
    first = project.results()["distance"].values

    project.write(make_table(300))
    summary = project.run(POOLED + KEEP + GROUPS, source=LABEL).summary
    assert summary["mode"] == "keep"
    assert (summary["groups"]["rows"], summary["groups"]["n_tested"]) == ("unseen", [20, 20, 20])
    np.testing.assert_allclose(project.results()["distance"][:240], first, rtol=1e-12)
    assert project.run(POOLED.replace("0.5", "0.25") + KEEP, source=LABEL).summary["mode"] == "fit"

    monkeypatch.setattr(learners, "KINDS", usual)
    applied = run(
        parse_config('[input]\npath = "trees.csv"\n[model]\npath = "out"', project.folder)
    )
    assert applied.summary["mode"] == "apply"


def test_a_learner_that_uses_no_labels_gets_none_and_all_rows_are_tested(project, add):
    add("doubling", BLIND, '"doubling:DoublingKind"')
    summary = project.run('[metric]\nkind = "doubling"\n' + GROUPS, source=LABEL).summary
    assert (summary["groups"]["rows"], summary["groups"]["n_tested"]) == ("all", [80, 80, 80])


def test_init_writes_the_first_kind_that_proposes_itself(project, add):
    add("doubling", BLIND, '"doubling:DoublingKind"')
    learners.KINDS.insert(0, learners.KINDS.pop())
    init(project.folder / "trees.csv", project.config, InputOptions())
    config = load_config(project.config)
    assert (config.metric.kind, config.solver.tol) == ("doubling", 0.01)
    assert config.prepare.n_components == 3


def test_which_learners_use_labels():
    kinds = learners.all_kinds()
    assert {name for name in kinds if kinds[name].learns_from_labels()} == {"lmnn", "tangent"}
    assert not kinds["saved"].is_blind()
    assert uses_labels(LinearDiscriminantAnalysis())


def test_only_the_kinds_and_the_baselines_name_a_learner():
    classes = [kind.Learner.__name__ for kind in learners.all_kinds().values() if kind.Learner]
    assert len(classes) == 5
    pipeline = Path(learners.__file__).parents[1]
    others = (file for file in pipeline.rglob("*.py") if file.parent.name != "learners")
    naming = [file.name for file in others if re.search("|".join(classes), file.read_text())]
    assert naming == ["rivals.py"]
