from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import StackingClassifier
from sklearn.model_selection import GridSearchCV, cross_val_score, cross_validate
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

import riemdask as rd

CLASSIFIER = rd.TangentClassifier(rd.TangentLearner(n_centers=3, max_iter=20, teacher=None))
MAP = rd.TangentMap(n_centers=3, max_iter=20)
NOT_LIKE_REPEATS = {
    f"check_sample_weight_equivalence_on_{kind}_data": "the rows are drawn at random, by weight"
    for kind in ("dense", "sparse")
}


@estimator_checks.parametrize_with_checks([rd.PGA(), rd.GeodesicNeighbors()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.slow
@estimator_checks.parametrize_with_checks(
    [
        rd.KarcherMean(),
        rd.TangentSpace(),
        rd.TangentRegressor(),
        rd.GeodesicNeighborsClassifier(),
        rd.GeodesicKMeans(2),
        rd.GeometricMedian(),
        rd.NeighborClusters(2),
        CLASSIFIER,
        MAP,
    ],
    expected_failed_checks=lambda estimator: (
        NOT_LIKE_REPEATS if estimator in (CLASSIFIER, MAP) else {}
    ),
)
def test_scikit_learn_checks_of_the_other_estimators(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", [rd.TangentSpace(), rd.PGA(), CLASSIFIER, MAP], ids=repr)
def test_scikit_learn_checks_of_names(estimator):
    for check in (
        estimator_checks.check_dataframe_column_names_consistency,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_set_output_transform,
    ):
        check(type(estimator).__name__, estimator)


def test_a_learner_is_fitted_within_each_fold(X):
    y, learner = X[:, 0] + X[:, 1] ** 2, rd.LocalLMNN(n_bins=2)
    model = rd.TangentRegressor(learner, tol=1e-4)
    folds = cross_validate(model, X, y, cv=2, return_estimator=True, return_indices=True)
    for fitted, rows in zip(folds["estimator"], folds["indices"]["train"], strict=True):
        assert fitted.metric_ == clone(learner).fit(X[rows], y[rows]).metric_
    model.fit(X, y)
    assert not hasattr(learner, "metric_")


def test_pipelines_and_searches(metric, X):
    labels = np.where(X[:, 1] > 0, "up", "down")
    pga = rd.PGA(metric=rd.LocalLMNN(), tol=1e-3)
    pipeline = make_pipeline(rd.Whitener(), pga, KNeighborsClassifier(3))
    grid = {"pga__metric__rho": [0.1], "pga__n_components": [1, 2]}
    search = GridSearchCV(pipeline, grid, cv=2, error_score="raise").fit(X, labels)
    assert search.best_score_ > 0.8
    assert search.best_estimator_["pga"].metric_.rho == 0.1
    assert clone(rd.PGA(metric=metric)).metric == metric
    assert cross_val_score(rd.TangentRegressor(metric), X, X[:, 0], cv=2).min() > 0.9


def test_awkward_arrays_give_the_plain_result(metric, X):
    whole = np.round(2 * X)
    expected = rd.PGA(metric=metric).fit_transform(whole)
    frozen = whole.copy()
    frozen.flags.writeable = False
    strided = np.repeat(whole, 2, axis=1)[:, ::2]
    for data in (whole.astype(np.int8), whole.astype("f4"), frozen, strided, whole.tolist()):
        assert_array_equal(rd.PGA(metric=metric).fit_transform(data), expected)
    assert_allclose(rd.PGA(metric=metric).fit_transform(np.asfortranarray(whole)), expected)


@pytest.mark.slow
@pytest.mark.parametrize("on_failure", ["raise", "flag"])
@pytest.mark.parametrize("kind", [rd.TangentClassifier, rd.GeodesicNeighborsClassifier])
def test_scikit_learns_tools_take_a_classifier_of_data_frames(kind, on_failure, X):
    frame, y = pd.DataFrame(X, columns=list("abcd")), (X[:, 0] > np.median(X[:, 0])).astype(int)
    model = kind(metric=None, on_failure=on_failure)
    for scoring in ("roc_auc", "neg_log_loss", "accuracy", None):
        score = partial(cross_val_score, model, y=y, cv=2, scoring=scoring, error_score="raise")
        assert_allclose(score(frame), score(X))
    for tool in (CalibratedClassifierCV(model, cv=2), StackingClassifier([("ours", model)], cv=2)):
        assert_allclose(tool.fit(frame, y).predict_proba(frame), tool.fit(X, y).predict_proba(X))


def test_a_transformed_target_comes_back_from_a_data_frame(X):
    frame, y = pd.DataFrame(X, columns=list("abcd")), np.exp(X[:, 0] - X[:, 1])
    model = TransformedTargetRegressor(rd.TangentRegressor(), func=np.log, inverse_func=np.exp)
    assert_allclose(model.fit(frame, y).predict(frame), y)


@pytest.mark.filterwarnings("ignore:.*could not be solved", "ignore::RuntimeWarning")
def test_a_flagged_row_earns_no_score(X):
    y, lost = X[:, 0] > np.median(X[:, 0]), X.copy()
    lost[0] = 1e200
    classifier = rd.TangentClassifier(None, on_failure="flag").fit(X, y)
    assert classifier.score(lost, y) == np.sum(classifier.predict(X)[1:] == y[1:]) / len(y)
    deviations = (X[:, 0] - X[:, 0].mean()) ** 2
    regressor = rd.TangentRegressor(on_failure="flag").fit(X, X[:, 0])
    assert regressor.score(lost, X[:, 0]) == pytest.approx(1 - deviations[0] / deviations.sum())


def test_duplicate_rows_keep_their_neighbours_in_a_symmetric_graph(X):
    search = rd.GeodesicNeighbors(4).fit(np.tile(X, (3, 1)))
    graph = search.kneighbors_graph(mode="distance")
    symmetric = graph.maximum(graph.T).astype(np.float32)
    assert (symmetric > 0).sum(axis=1).min() >= 4
    assert not symmetric.diagonal().any()
