import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LinearRegression

import riemdask as rd
from riemdask.chunked import Samples
from riemdask.learning.tangent.descent import _is_stalled

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(400, 3))
NUMBERS = np.abs(X[:, 0]) + 0.5 * X[:, 1] * X[:, 2]
CLASSES = np.where(X[:, 0] * X[:, 1] > 0, "alike", "unlike")


def quick(**arguments):
    return rd.TangentLearner(**{"n_centers": 6, "max_iter": 60, "teacher": None, **arguments})


@pytest.mark.slow
def test_regression_on_its_logs_bends_where_a_constant_metric_cannot():
    def score(model):
        return model.fit(X[:300], NUMBERS[:300]).score(X[300:], NUMBERS[300:])

    line = score(LinearRegression())
    assert line < 0.1
    assert score(rd.TangentRegressor(quick(n_centers=1))) == pytest.approx(line, abs=0.01)
    # The descent magnifies a CPU's last bits as it does a seed: single fits score 0.6 to 0.9.
    bent = [score(rd.TangentRegressor(quick(max_iter=1000, random_state=s))) for s in range(5)]
    assert np.median(bent) > 0.7


@pytest.mark.parametrize("y", [CLASSES, NUMBERS], ids=["classes", "numbers"])
def test_the_columns_units_change_no_distance(y):
    scale, shift = np.array([1e-6, 3.0, 1e7]), np.array([0.0, -40.0, 1e9])
    plain, other = quick().fit(X, y), quick().fit(X * scale + shift, y)
    assert_allclose(other.base_point_, plain.base_point_ * scale + shift)
    assert_allclose(
        other.metric_.dist(other.base_point_, X[:20] * scale + shift),
        plain.metric_.dist(plain.base_point_, X[:20]),
        rtol=1e-4,
    )


def test_the_seed_alone_decides_the_bits():
    metric = quick().fit(X, CLASSES).metric_
    with dask.config.set(scheduler="threads"):
        assert quick().fit(da.from_array(X, (37, 3)), da.from_array(CLASSES, 90)).metric_ == metric
    assert quick(random_state=1).fit(X, CLASSES).metric_ != metric


@pytest.mark.parametrize("teacher", [None, "auto"])
def test_the_number_of_cores_changes_no_bit(teacher):
    def metric(cores):
        with dask.config.set(num_workers=cores):
            return quick(teacher=teacher, max_iter=300).fit(X, CLASSES).metric_

    assert metric(1) == metric(3)


def test_a_center_without_weight_is_dropped_unless_their_number_is_given(monkeypatch):
    def centers(x, count, random):
        return np.vstack([x[:4], np.full((2, 3), 50.0)])

    monkeypatch.setattr("riemdask.learning.tangent.training.first_centers", centers)
    model = rd.TangentRegressor(quick(n_centers="auto", max_iter=450, teacher="auto")).fit(
        X, NUMBERS
    )
    assert len(model.metric_.centers) == 4
    assert np.abs(model.metric_.centers).max() < 25
    assert model.score(X, NUMBERS) > 0.5
    assert len(quick(max_iter=450, teacher="auto").fit(X, NUMBERS).metric_.centers) == 6


@pytest.mark.parametrize("form", ["full", "low-rank"])
def test_wide_labels_find_the_directions_that_matter(form):
    random = np.random.default_rng(0)
    rows = random.normal(size=(3000, 60))
    direction = random.normal(size=60) / np.sqrt(60)
    y = np.abs(rows @ direction) > 0.6  # no linear model does better than chance
    learner = quick(form=form, n_centers=8, max_iter=450)
    model = rd.TangentClassifier(learner).fit(rows[:2500], y[:2500])
    assert model.score(rows[2500:], y[2500:]) > 0.85
    tensors = model.metric_.tensors
    assert np.linalg.matrix_rank(np.vstack(tensors - tensors[0]), rtol=1e-9) == 20


@pytest.mark.parametrize(
    ("gaps", "learned"),
    [
        ({0: 1.0, 100: 0.2, 200: 0.2}, False),  # a wide gap that stalls so early may be a saddle
        ({0: 1.0, 100: 0.004, 200: 0.004, 300: 0.003}, True),
        ({0: 1.0, 300: 0.205, 400: 0.3, 600: 0.2}, True),
        ({0: 1.0, 300: 0.21, 400: 0.2, 600: 0.2}, False),
    ],
)
def test_descent_stops_when_twice_the_steps_gain_little(gaps, learned):
    assert _is_stalled(gaps, max(gaps), teachers_loss=0.1, small_gain=0.03) == learned


def test_noisy_classes_take_far_fewer_steps_than_are_allowed():
    noisy = np.where(np.random.default_rng(1).random(len(X)) < 0.2, "alike", CLASSES)
    assert 0 < quick(teacher="auto", max_iter=6000).fit(X, noisy).n_iter_ < 4000


def test_large_data_are_read_a_draw_at_a_time(monkeypatch):
    taken, take = [], Samples.take
    monkeypatch.setattr("riemdask.learning.tangent.draws._DRAW", 100)
    monkeypatch.setattr(Samples, "take", lambda self, rows: taken.append(rows) or take(self, rows))
    lazy = quick().fit(da.from_array(X, (50, 3)), NUMBERS)
    assert max(map(len, taken)) <= 100 + 60  # a draw, and the held-out rows
    assert len(np.unique(np.concatenate(taken))) == len(X)
    assert lazy.metric_ == quick().fit(X, NUMBERS).metric_


@pytest.mark.slow
def test_held_out_rows_stop_a_fit_to_noise():
    noise = np.random.default_rng(1).integers(2, size=len(X))
    learner = quick(max_iter=5000).fit(X, noise)
    assert learner.n_iter_ < 2500
    assert learner.history_["held_out_error"].min() > 0.25


def test_other_estimators_use_its_base_point():
    pga = rd.PGA(2, metric=quick()).fit(X, CLASSES)
    assert_array_equal(pga.mean_, np.median(X, axis=0))
    assert pga.metric_ == quick().fit(X, CLASSES).metric_
    elsewhere = rd.TangentSpace(quick(), base_point=X[0]).fit(X, CLASSES)
    assert_array_equal(elsewhere.mean_, X[0])


def test_the_diagonal_form_is_diagonal_and_learns():
    learner = quick(form="diagonal", max_iter=300).fit(X, np.tanh(2 * X[:, 0]))
    assert learner.metric_.tensors.shape == (6, 3)
    errors = learner.history_["held_out_error"]
    assert errors.min() < errors[0] / 2


@pytest.mark.parametrize(
    ("y", "classes"),
    [
        (CLASSES, True),
        (NUMBERS > 1, True),
        (np.arange(400) % 26, True),
        (pd.Categorical(CLASSES), True),
        (NUMBERS, False),
        (np.round(1000 * NUMBERS), False),
        (np.column_stack([NUMBERS, X[:, 0]]), False),
    ],
)
def test_classes_are_told_from_numbers(y, classes):
    assert (quick(max_iter=2).fit(X, y).classes_ is not None) == classes


def test_progress_shows_the_held_out_error(capsys):
    quick(progress=True).fit(X, CLASSES)
    assert "held-out error" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("learner", "rows", "y", "cause"),
    [
        (quick(), X, None, "requires y"),
        (quick(), X, np.full(400, 0.5), "same in all 400"),
        (quick(), X, np.where(np.arange(400) == 7, np.inf, NUMBERS), "row 7"),
        (quick(), X, np.full(400, np.nan), "missing .* in all 400"),
        (quick(teacher="forest"), X, CLASSES, "teacher must be"),
        (quick(teacher=LinearRegression()), X, CLASSES, "must be a classifier"),
        (quick(class_weight="balanced"), X, NUMBERS, "needs classes"),
        (quick(class_weight={"alkie": 2}), X, CLASSES, "names 'alkie'"),
        (quick(class_weight={"alike": -1}), X, CLASSES, "positive"),
        (quick(), np.zeros((400, 257)), CLASSES, "at most 256 features"),
        (quick(n_centers=0), X, CLASSES, "n_centers"),
        (quick(max_iter="long"), X, CLASSES, "max_iter"),
    ],
)
def test_a_refusal_names_its_cause(learner, rows, y, cause):
    with pytest.raises(rd.InputError, match=cause):
        learner.fit(rows, y)


@pytest.mark.parametrize("wrap", [lambda learner: learner, rd.TangentClassifier])
def test_too_many_centers_are_refused_before_any_row_is_read(wrap):
    unread = da.from_array(X).map_blocks(lambda _: pytest.fail("X was read."), meta=X[:0])
    with pytest.raises(rd.InputError, match="10,001 centers, and the limit is 10,000"):
        wrap(rd.TangentLearner(n_centers=10_001)).fit(unread, CLASSES)
