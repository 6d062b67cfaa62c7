"""Sample weights reach every learner and k-means, and a learner holds out whole units."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.cluster import KMeans

import riemdask as rd

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(120, 3)) * [3, 1, 0.3]
Y = (X[:, 0] > 0).astype(int)
JUNK = RANDOM.normal(40, 1, (40, 3))
LEARNERS = [
    rd.LocalCovariance(3),
    rd.LocalDensity(3),
    rd.LocalLMNN(),
    rd.TangentLearner(n_centers=3, max_iter=20),
]


@pytest.mark.parametrize("weight", [0, 1e-9])
@pytest.mark.parametrize("learner", LEARNERS, ids=repr)
def test_rows_without_weight_shape_nothing(learner, weight):
    rows, labels = da.from_array(np.r_[JUNK, X], (30, 3)), np.r_[np.full(40, -999), Y]
    weights = np.repeat([weight, 2.5], [40, 120])
    found = rd.TangentSpace(learner, base_point=X[0]).fit(rows, labels, weights).metric_
    plain = clone(learner).fit(X, Y).metric_
    assert_allclose(found.centers, plain.centers)
    assert_allclose(found.tensors, plain.tensors)


def test_a_weighted_covariance_is_that_of_repeated_rows():
    weights = RANDOM.integers(1, 5, 120)
    learner = rd.LocalCovariance(1, standardize=False)
    repeated = learner.fit(X.repeat(weights, axis=0)).metric_
    weighted = learner.fit(X, sample_weight=weights).metric_
    assert_allclose(weighted.centers, repeated.centers)
    assert_allclose(weighted.tensors, repeated.tensors)


@pytest.mark.parametrize("heavy", [0, 1])
def test_the_heavier_rows_decide_which_column_counts(heavy):
    """Two far halves, whose classes follow one column each."""
    half = np.arange(300) % 2
    rows = np.column_stack([np.random.default_rng(1).normal(size=(300, 2)), 20 * half])
    labels, weights = rows[np.arange(300), half] > 0, np.where(half == heavy, 10, 1)
    tensor = rd.LocalLMNN(10, shared=True).fit(rows, labels, weights).metric_.tensors[0]
    assert tensor[heavy] > 1.5 * tensor[1 - heavy]
    learner = rd.TangentLearner(1, 1, max_iter=150).fit(rows, labels, weights)
    along = np.abs(learner.projection_[:, 0])
    assert along[heavy] > 2 * along[1 - heavy]


def test_weighted_k_means_is_scikit_learns():
    rows, weights = np.r_[X, JUNK], np.r_[RANDOM.random(120), np.zeros(40)]
    ours = rd.GeodesicKMeans(3, init=X[:3]).fit(rows, sample_weight=weights)
    theirs = KMeans(3, init=X[:3], tol=0).fit(rows, sample_weight=weights)
    assert_allclose(ours.cluster_centers_, theirs.cluster_centers_)
    assert ours.inertia_ == pytest.approx(theirs.inertia_)
    assert rd.GeodesicKMeans(3).fit(rows, sample_weight=weights).cluster_centers_.max() < 10


@pytest.mark.parametrize("jitter", [0, 0.01])
def test_a_learner_is_not_judged_by_the_repeats_of_its_training_rows(jitter):
    random, subjects = np.random.default_rng(2), np.arange(60).repeat(5)
    rows = random.normal(size=(60, 12))[subjects] + jitter * random.normal(size=(300, 12))
    frame = pd.DataFrame(rows, subjects if jitter else None)
    learner = rd.TangentLearner(max_iter=200).fit(frame, random.integers(2, size=60)[subjects])
    assert learner.history_["held_out_error"].dropna().median() > 0.25
