import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.compose import make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import KFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import LinearSVC

import riemdask as rd
from riemdask.geometry.blended import _solver_of
from riemdask.geometry.collocation import BlendCollocation
from riemdask.geometry.fields import field_of
from riemdask.geometry.solver import SolveOptions
from riemdask.learning.tangent.training import Training
from riemdask.learning.teaching.examples import Examples
from riemdask.learning.teaching.kernel_ridge import PENALTIES, fit_kernel_ridge
from riemdask.learning.teaching.made_up import make_up_rows
from riemdask.learning.teaching.mixture import fit_mixture
from riemdask.statistics import Tangents

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(1200, 4))
CHANCES = expit(2 * X[:, 0] - X[:, 1])
CLASSES = np.where(RANDOM.random(1200) < CHANCES, "yes", "no")


def taught(teacher, **arguments):
    return rd.TangentLearner(**{"teacher": teacher, "n_centers": 6, "max_iter": 200, **arguments})


class Product(BaseEstimator):
    """A teacher that knows a closed form of many columns."""

    def fit(self, X, y):
        return self

    def predict(self, X):
        return X[:, 3] * X[:, 17] + X.sum(axis=1) / 4


def test_a_linear_teacher_is_copied_exactly_in_any_units():
    rows = X * [0.01, 1, 50, 100] + [0, 3, -70, 1e4]
    targets = X[:, :2] @ [[3, 1], [-2, 5]] + 40 + np.random.default_rng(1).normal(size=(1200, 2))
    model = rd.TangentRegressor(taught(LinearRegression())).fit(rows[:60], targets[:60])
    wanted = LinearRegression().fit(X[:60], targets[:60]).predict(X[:60])
    assert_allclose(model.predict(rows[:60]), wanted, atol=1e-3)


def test_a_taught_head_serves_only_its_own_target():
    rows = X[:60]
    shrunk = Ridge(60)
    learner = taught(shrunk).fit(rows, rows[:, 0])
    space = rd.TangentSpace(learner.metric_, base_point=learner.base_point_).fit(rows)
    tangents = Tangents(space, space.transform(rows))
    own = rd.TangentRegressor(learner).fit(tangents, rows[:, 0]).predict(rows)
    assert_allclose(own, shrunk.fit(rows, rows[:, 0]).predict(rows), atol=1e-3)
    other = rd.TangentRegressor(learner).fit(tangents, rows[:, 1]).predict(rows)
    assert_allclose(other, rows[:, 1], atol=1e-3)


def test_a_frozen_model_is_mapped_whatever_the_labels_say():
    own = LogisticRegression().fit(X, CLASSES)
    shuffled = np.random.default_rng(2).permutation(CLASSES)
    model = rd.TangentClassifier(taught(FrozenEstimator(own))).fit(X[:400], shuffled[:400])
    assert np.abs(model.predict_proba(X[400:600]) - own.predict_proba(X[400:600])).mean() < 0.03


def test_a_teacher_gets_the_users_own_columns_and_only_real_codes():
    table = pd.DataFrame({"size": X[:300, 0], "code": np.arange(300) % 3 * 0.7 + 0.1})
    y = table["code"] == table["code"][1]
    # This encoder refuses any value that it has not seen.
    columns = make_column_transformer((OneHotEncoder(), ["code"]), remainder="passthrough")
    learner = taught(make_pipeline(columns, LinearSVC())).fit(table, y, np.arange(300) % 2 + 1)
    assert learner.teacher_shares_ == {"Pipeline": 1.0}
    logs = learner.metric_.log(table.to_numpy(), learner.base_point_)
    distances = np.linalg.norm((logs @ learner.projection_)[:, None] - learner.prototypes_, axis=2)
    assert np.mean(distances.argmin(axis=1) == y) > 0.95


def test_a_teacher_sees_no_held_out_row_and_is_not_needed_to_predict(tmp_path):
    seen = []

    class Spy(ClassifierMixin, BaseEstimator):
        def fit(self, X, y):
            seen.append(X)
            self.model_ = KNeighborsClassifier().fit(X, y)
            self.classes_ = self.model_.classes_
            return self

        def predict_proba(self, X):
            return self.model_.predict_proba(X)

    model = rd.TangentClassifier(taught(Spy(), max_iter=10))
    cross_val_score(model, X[:100], CLASSES[:100], cv=KFold(2), error_score="raise")
    assert_array_equal(seen, [X[50:100], X[:50]])
    rd.save(model.fit(X[:100], CLASSES[:100]), tmp_path / "model.zarr")
    loaded = rd.load(tmp_path / "model.zarr")
    assert_array_equal(loaded.predict_proba(X[:9]), model.predict_proba(X[:9]))
    with pytest.raises(rd.InputError, match="give it the estimator"):
        loaded.fit(X[:100], CLASSES[:100])


@pytest.mark.slow
def test_a_wide_table_bends_in_few_directions_which_are_solved_alone():
    rows = np.random.default_rng(3).normal(size=(900, 40))
    truth = Product().predict(rows)
    learner = taught(Product(), n_centers=12, max_iter=1500)
    model = rd.TangentRegressor(learner).fit(rows[:700], truth[:700])
    assert LinearRegression().fit(rows[:700], truth[:700]).score(rows[700:], truth[700:]) < 0.8
    assert model.score(rows[700:], truth[700:]) > 0.95
    metric = model.metric_
    assert len(_solver_of(metric).back) == 12
    whole = BlendCollocation(field_of(metric._logits, metric.tensors))
    plain = whole.solve(model.mean_[None], rows[:20], SolveOptions(tol=1e-8, search="chord"))
    assert_allclose(metric.log(rows[:20], model.mean_, search="chord"), plain.log, atol=1e-4)


def test_only_a_fit_that_stays_far_from_its_teacher_starts_afresh(monkeypatch):
    fits = []
    follow = Training._follow
    monkeypatch.setattr(Training, "_follow", lambda *given: fits.append(follow(*given)) or fits[-1])
    monkeypatch.setattr("riemdask.learning.tangent.learner.usual_steps", lambda *_, **__: 10)
    learner = rd.TangentLearner(n_centers=2, teacher=KNeighborsClassifier())
    learner.fit(X[:300], X[:300, 0] * X[:300, 1] > 0)
    gaps = [gap for gap, _ in fits]
    assert len(set(gaps)) == 3
    assert_array_equal(learner.prototypes_, fits[np.argmin(gaps)][1].parameters["prototypes"])
    learner.set_params(teacher=LogisticRegression()).fit(X[:300], CLASSES[:300])
    assert len(fits) == 4


def test_kernel_ridge_solves_its_normal_equations_and_finds_the_column():
    x = X[:150]
    y = np.sin(2 * x[:, [2]])
    weights = 1.0 + np.arange(150) % 3
    fit = fit_kernel_ridge(x, y, weights, rotate=False)
    reach = np.linalg.norm(fit.stretch, axis=1)
    assert reach[2] > 3 * np.delete(reach, 2).max()
    r = np.linalg.norm((x[:, None] - x) @ fit.stretch, axis=2)
    gram = (1 + r) * np.exp(-r)
    coefficients = np.linalg.solve(gram + np.diag(PENALTIES[2] / weights), y - fit.mean)
    assert_allclose(fit(x)[2], gram @ coefficients + fit.mean, atol=1e-3)


def test_made_up_rows_keep_to_ranges_and_levels_and_pass_copies_by():
    pool = np.repeat(np.column_stack([X[:50, 0], np.arange(50) % 3]), 20, axis=0)
    rows = make_up_rows(pool, np.ones(1000), 5000, np.random.default_rng(0))
    assert set(rows[:, 1]) == {0, 1, 2}
    assert (rows[:, 0].min(), rows[:, 0].max()) == (pool[:, 0].min(), pool[:, 0].max())
    assert 0.5 < np.mean(~np.isin(rows[:, 0], pool[:, 0])) < 0.9


@pytest.mark.slow
def test_repeated_subjects_do_not_flatter_the_teacher():
    random = np.random.default_rng(4)
    units = random.permutation(np.repeat(np.arange(60), 6))
    x = X[units] + 0.01 * random.normal(size=(360, 4))
    y = random.integers(2, size=60)[units]

    def loss(units):
        return fit_mixture(Examples(x, y, np.ones(360), units, 2, np.empty((0, 4)), 0)).loss

    assert loss(np.arange(360)) < 0.1
    assert loss(units) > 0.4  # a coin's Brier score is 0.5


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(20))
def test_a_hundred_noisy_rows_do_about_as_well_as_least_squares(seed):
    random = np.random.default_rng(seed)
    rows = random.normal(size=(600, 8))
    y = rows[:, 0] + random.normal(size=600)
    ours, plain = (
        model.fit(rows[:100], y[:100]).score(rows[100:], y[100:])
        for model in (rd.TangentRegressor(rd.TangentLearner()), LinearRegression())
    )
    assert ours > plain - 0.1


@pytest.mark.slow
def test_noisy_classes_get_nearly_their_true_probabilities_with_any_chunks():
    model = rd.TangentClassifier().fit(X[:600], CLASSES[:600])
    found = model.predict_proba(X[600:])[:, 1]
    assert np.abs(found - CHANCES[600:]).mean() < 0.05
    assert roc_auc_score(CLASSES[600:], found) > roc_auc_score(CLASSES[600:], CHANCES[600:]) - 0.01
    with dask.config.set(scheduler="threads"):
        lazy = rd.TangentLearner().fit(da.from_array(X[:600], (77, 4)), CLASSES[:600])
    assert lazy.metric_ == model.metric_
    assert sum(lazy.teacher_shares_.values()) == pytest.approx(1)


@pytest.mark.slow
def test_many_clean_labels_need_no_teacher_and_many_noisy_ones_do():
    rows = np.random.default_rng(5).normal(size=(3000, 4))
    clean = rows[:, 0] * rows[:, 1] > 0
    learner = taught("auto").fit(rows, clean)
    assert learner.teacher_shares_ == {}
    assert learner.metric_ == taught(None).fit(rows, clean).metric_
    assert taught("auto").fit(rows, clean ^ (np.arange(3000) % 4 == 0)).teacher_shares_


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_a_checkerboard_of_four_is_learned_with_room_to_bend_and_never_overrated(seed):
    rows = np.random.default_rng(seed).uniform(-1, 1, (2500, 4))
    y = rows[:, 0] * rows[:, 1] > 0
    assert rd.TangentClassifier().fit(rows[:1500], y[:1500]).score(rows[1500:], y[1500:]) > 0.93
    model = rd.TangentClassifier(rd.TangentLearner(max_iter=2000))
    accuracy = model.fit(rows[:1500, :2], y[:1500]).score(rows[1500:, :2], y[1500:])
    assert accuracy > 0.7
    assert model.predict_proba(rows[1500:, :2]).max(axis=1).mean() < accuracy + 0.06


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::riemdask.RiemdaskWarning")
@pytest.mark.parametrize("form", ["full", "diagonal", "low-rank"])
@pytest.mark.parametrize(
    ("rows", "y"),
    [
        (X[:3], [0, 1, 1]),
        (X[:12], np.arange(12) // 11),
        (X[:12, :1], X[:12, 1]),
        (np.ones((40, 20)), np.arange(40) % 2),
        (np.tile(X[:40, :1], 20), X[:40, 0]),
        (np.tile(X[:40], 6), np.arange(40) % 20),
        (np.random.default_rng(6).normal(size=(20, 60)), X[:20, :3]),
    ],
)
def test_odd_tables_are_fitted(rows, y, form):
    kind = rd.TangentClassifier if np.asarray(y).dtype.kind == "i" else rd.TangentRegressor
    model = kind(rd.TangentLearner(form=form, max_iter=20)).fit(rows, y)
    assert np.isfinite(model.predict(rows)).all()
