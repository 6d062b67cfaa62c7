import copy
import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn.base import clone

import riemdask as rd

METRIC = rd.BlendedMetric([[0, 0, 0, 0], [1, 1, 0, 1]], [[1, 2, 3, 1], [3, 1, 1, 2]], rho=2)
X = np.random.default_rng(0).normal(size=(10, 4))
LOGS_AT = np.array([0.1, 0.2, 0.3, 0.4])
STEP = rd.BlendedMetric([[0.0], [1.0]], [[1.0], [100.0]], "global", gamma=1e18)


def test_pandas_labels_come_through():
    frame = pd.DataFrame(X, columns=list("abcd"), index=list("qrstuvwxyz"))
    logs = METRIC.log(frame, base_point=frame.mean())
    pd.testing.assert_frame_equal(logs, frame * 0 + METRIC.log(X, X.mean(0)), atol=1e-6)
    assert METRIC.dist(frame, LOGS_AT).index.equals(frame.index)
    assert list(METRIC.log(frame.iloc[0], LOGS_AT).index) == list("abcd")
    assert list(METRIC.geodesic(frame.iloc[0], frame.iloc[1], 3).index) == [0, 0.5, 1]
    assert list(METRIC.pairwise_dist(frame, frame[:2]).columns) == ["q", "r"]
    assert METRIC.metric_matrix(frame).sel(sample="q", feature="a", feature_other="b") == 0
    with pytest.raises(rd.InputError, match="same order"):
        METRIC.log(frame, base_point=frame.mean()[::-1])


def test_images_are_stacked_and_restored():
    images = xr.DataArray(
        X.reshape(10, 2, 2), dims=("digit", "y", "x"), coords={"digit": range(10)}
    )
    logs = METRIC.log(images.transpose("y", "x", "digit"), images[3], sample_dim="digit")
    assert logs.dims == images.dims
    np.testing.assert_array_equal(logs.values.reshape(10, 4), METRIC.log(X, X[3]))
    assert METRIC.geodesic(images[0], images[1], 5).dims == ("t", "y", "x")
    assert METRIC.exp(logs[0], images[3]).dims == ("y", "x")


CALLS = {
    "metric_matrix": lambda x: METRIC.metric_matrix(x),
    "weights": lambda x: METRIC.weights(x),
    "solve": lambda x: METRIC.solve(x, LOGS_AT)["distance"].data,
    "log": lambda x: METRIC.log(x, base_point=x[0]),
    "log to one point": lambda x: METRIC.log(LOGS_AT, base_point=x),
    "exp": lambda x: METRIC.exp(X, base_point=x[::-1]),
    "dist": lambda x: METRIC.dist(x, X[::-1]),
    "pairwise_dist": lambda x: METRIC.pairwise_dist(X[:3], x),
    "geodesic": lambda x: METRIC.geodesic(x[0], x[1]),
    "parallel_transport": lambda x: METRIC.parallel_transport(x, X[0], X[1]),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_dask_input_stays_lazy_and_gives_the_same(call, no_compute):
    with no_compute():
        lazy = call(da.from_array(X, chunks=(3, 3)))
    assert isinstance(lazy, da.Array)
    np.testing.assert_allclose(lazy.compute(), call(X), atol=1e-7)


def test_pairwise_distances_span_blocks():
    rows = np.random.default_rng(1).normal(size=(300, 4))
    flat = rd.BlendedMetric(np.zeros((1, 4)), np.ones((1, 4)))
    lazy = flat.pairwise_dist(da.from_array(rows), rows[:200])
    assert lazy.npartitions > 1
    np.testing.assert_allclose(lazy, np.linalg.norm(rows[:, None] - rows[:200], axis=2))
    with pytest.raises(rd.InputError, match=r"limit.*GiB"):
        flat.pairwise_dist(da.zeros((10**6, 4)))


def test_a_missed_tolerance_is_never_a_plain_number():
    rows = da.from_array(np.array([[0.1], [0.2], [0.3], [1.0]]), chunks=(2, 1))
    solved = STEP.solve(rows, [0.0]).compute()
    assert solved["converged"].values.tolist() == [True, True, True, False]
    assert np.isnan(solved["log"][3])
    assert np.isnan(STEP.dist([1.0], [0.0], on_failure="flag"))
    with pytest.raises(rd.SolverError, match=r"row 3 .*lower rho"):
        STEP.log(rows, [0.0]).compute()
    with pytest.raises(rd.SolverError, match="row 0 of X to row 3 of Y"):
        STEP.pairwise_dist(rows[:1], rows).compute()
    with pytest.raises(rd.SolverError):
        STEP.geodesic([0.0], [1.0])


def test_metrics_are_immutable_values():
    centers = np.zeros((1, 2))
    metric = rd.BlendedMetric(centers, [[1, 2]], rho=3)
    centers += 1
    assert clone(metric) is metric
    for same in (pickle.loads(pickle.dumps(metric)), copy.deepcopy(metric)):
        assert {same} == {rd.BlendedMetric([[0, 0]], [[1, 2]], rho=3)}
        assert not same.tensors.flags.writeable
    assert metric != rd.BlendedMetric([[0, 0]], [[1, 2]], rho=4)
    with pytest.raises(AttributeError, match="immutable"):
        metric.rho = 1
    assert repr(METRIC) == "BlendedMetric(2 diagonal tensors, 4 features, local weights, rho=2)"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"tensors": [[1, 1], [1, 0]]}, "Tensor 1 is not positive definite"),
        ({"tensors": [np.eye(2), [[1, 2], [2, 1]]]}, "Tensor 1 is not positive definite"),
        ({"tensors": [[[1, 0.5], [0, 1]], np.eye(2)]}, "Tensor 0 is not symmetric"),
        ({"tensors": np.ones((3, 2))}, "must have shape"),
        ({"centers": [[0, np.nan], [1, 1]]}, "NaN"),
        ({"centers": np.zeros((2, 10_001))}, "limit is 10,000.*GiB"),
        ({"rho": -1}, "rho must be"),
        ({"gamma": 1}, "belongs to"),
        ({"weighting": "global", "gamma": [1, -1]}, "gamma is not positive definite"),
        ({"weighting": "Local"}, "weighting must be"),
    ],
)
def test_bad_metrics_are_refused(change, message):
    with pytest.raises(rd.InputError, match=message):
        rd.BlendedMetric(**{"centers": np.eye(2), "tensors": np.ones((2, 2)), **change})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": X[:, :3]}, "X has 3 features, but the metric has 4"),
        ({"X": X[:0]}, "no rows"),
        ({"base_point": X[:3]}, "10 rows"),
        ({"base_point": [0, 0, np.inf, 0]}, "base_point contains infinity"),
        ({"tol": 0}, "tol must"),
        ({"search": "all"}, "search must"),
        ({"on_failure": "ignore"}, "on_failure must"),
    ],
)
def test_bad_arguments_are_refused(change, message):
    with pytest.raises(rd.InputError, match=message):
        METRIC.log(**{"X": X, "base_point": LOGS_AT, **change})
