import tracemalloc

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

from riemdask.errors import InputError, RiemdaskWarning
from riemdask.learning import LocalLMNN
from riemdask.learning.classes import sample_classes

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
forms = pytest.mark.parametrize("form", ["diagonal", "full"])


def blobs(n=150):
    """Three classes that differ in the first of four columns only."""
    y = np.arange(n) % 3
    noise = np.random.default_rng(0).normal(size=(n, 4)) * [0.3, 1, 1, 1]
    return noise + np.outer(y, [1, 0, 0, 0]), y


def matrices(learner):
    tensors = learner.metric_.tensors
    return tensors if tensors.ndim == 3 else np.stack([np.diag(row) for row in tensors])


def assert_sound(learner, condition=1e4):
    assert learner.converged_
    assert np.linalg.cond(matrices(learner)).max() < condition
    assert np.linalg.eigvalsh(matrices(learner)).min() > 0
    assert 0 < learner.metric_.rho < np.inf


@forms
def test_stretches_the_column_that_separates(form):
    X, y = blobs()
    learner = LocalLMNN(form=form).fit(X, y)
    assert_sound(learner)
    diagonals = np.diagonal(matrices(learner), axis1=1, axis2=2)
    assert (diagonals[:, :1] > 2 * diagonals[:, 1:]).all()
    assert_allclose(learner.metric_.centers, [X[y == r].mean(axis=0) for r in range(3)])
    assert np.median(learner.metric_.weights(X).max(axis=1)) == pytest.approx(0.7)


def test_full_tensors_turn_and_scale_with_the_data():
    X, y = blobs()
    turn = 7 * np.linalg.qr(np.random.default_rng(1).normal(size=(4, 4)))[0]
    settings = {"form": "full", "standardize": False, "tol": 1e-7}
    plain, turned = LocalLMNN(**settings).fit(X, y), LocalLMNN(**settings).fit(X @ turn + 99, y)
    assert_allclose(turn @ matrices(turned) @ turn.T, matrices(plain), atol=1e-5)


@forms
@pytest.mark.parametrize("standardize", ["auto", True, False])
def test_converges_with_columns_in_units_far_apart(form, standardize):
    X, y = blobs()
    units = np.array([1e-3, 1e2, 1, 1e2])
    learner = LocalLMNN(form=form, standardize=standardize).fit(X * units, y)
    assert learner.converged_
    assert learner.standardize_ == bool(standardize)
    if standardize:
        expected = matrices(LocalLMNN(form=form, standardize=True).fit(X, y))
        assert_allclose(matrices(learner) * np.outer(units, units), expected, atol=1e-6)


def test_auto_leaves_faint_noise_faint():
    X, y = blobs()
    assert not LocalLMNN().fit(X * [1, 0.01, 0.01, 0.01], y).standardize_


@forms
def test_the_same_bits_from_any_input_and_chunks(form):
    X, y = blobs(300)
    learner = LocalLMNN(form=form, max_samples=120)
    expected = learner.fit(X, y).metric_
    assert learner.n_samples_used_ == 120
    assert learner.fit(X, y).metric_ == expected
    for data, labels in [
        (da.from_array(X, (41, 3)), da.from_array(y, 77)),
        (xr.DataArray(X.T, dims=("f", "s")).T.chunk(s=100), xr.DataArray(y, dims="s")),
        (pd.DataFrame(np.asfortranarray(X)), pd.Series(np.array(["a", "b", "c"])[y])),
    ]:
        found = learner.fit(data, labels).metric_
        assert_array_equal(found.tensors, expected.tensors)
        assert_allclose(found.centers, expected.centers, atol=1e-14)
        assert found.rho == pytest.approx(expected.rho, rel=1e-10)
    assert list(learner.classes_) == ["a", "b", "c"]
    assert learner.set_params(random_state=1).fit(X, y).metric_ != expected


@pytest.mark.services
def test_the_same_bits_on_a_cluster(on_cluster):
    X, y = blobs()
    X = da.from_array(X, (20, 4))
    expected = LocalLMNN(max_samples=90).fit(X, y).metric_
    with on_cluster():
        assert LocalLMNN(max_samples=90).fit(X, y).metric_ == expected


def test_memory_stays_far_below_all_pairs():
    X, y = blobs(6000)
    LocalLMNN().fit(X[:30], y[:30])  # compiles
    tracemalloc.start()
    try:
        LocalLMNN().fit(X, y)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * len(X) ** 2 / 4


def test_shrinkage_moves_linearly_to_its_target():
    X, y = blobs()
    none, some, whole = (LocalLMNN(form="full", shrinkage=s).fit(X, y) for s in (0, 0.3, 1))
    assert_allclose(matrices(whole), [np.diag(none.shrinkage_target_)] * 3)
    assert_allclose(matrices(some), 0.7 * matrices(none) + 0.3 * matrices(whole))


def test_shared_gives_one_constant_tensor():
    X, y = blobs()
    metric = LocalLMNN(shared=True, rho=2).fit(X, y).metric_
    assert (metric.tensors.shape, metric.rho) == ((1, 4), 2)
    assert metric.tensors[0, 0] > 2 * metric.tensors[0, 1:].max()


def test_stopping_early_is_flagged():
    with pytest.warns(ConvergenceWarning, match="raise max_iter"):
        learner = LocalLMNN(max_iter=2).fit(*blobs())
    assert (learner.converged_, learner.n_iter_) == (False, 2)


@forms
@pytest.mark.parametrize("members", [1, 3])
def test_a_tiny_class(form, members):
    X, y = blobs()
    y[:members] = 9
    with pytest.warns(RiemdaskWarning, match="such as 9"):
        learner = LocalLMNN(form=form).fit(X, y)
    assert_sound(learner)
    assert_allclose(learner.metric_.centers[-1], X[:members].mean(axis=0))


def test_a_rare_class_is_always_sampled():
    codes = np.repeat([0, 1, 2], [9000, 990, 10])
    rows, bounds = sample_classes(codes, 1000, np.random.RandomState(0))
    assert_array_equal(np.diff(bounds), [900, 99, 10])
    assert_array_equal(codes[rows], np.repeat([0, 1, 2], np.diff(bounds)))
    assert len(set(rows)) == len(rows)


@forms
@pytest.mark.parametrize("gap", [100, 1e6])
def test_classes_with_no_impostors(form, gap):
    X, y = blobs()
    learner = LocalLMNN(form=form, standardize=False).fit(X + gap * np.eye(4)[y], y)
    assert_sound(learner)
    assert_array_equal(learner.metric_.weights(X + gap * np.eye(4)[y]).argmax(axis=1), y)


AWKWARD = {
    "constant and duplicated": lambda X: np.column_stack([X, X[:, 0], np.full(len(X), 0.1)]),
    "wide": lambda X: np.hstack([X, np.random.default_rng(0).normal(size=(len(X), 30))]),
    "all rows equal": lambda X: np.full(X.shape, 0.1),
    "equal within each class": lambda X: np.eye(3)[np.arange(len(X)) % 3],
    "one column": lambda X: X[:, :1],
}


@forms
@pytest.mark.parametrize("case", AWKWARD)
def test_degenerate_tables(form, case):
    X, y = blobs(24)
    assert_sound(LocalLMNN(form=form).fit(AWKWARD[case](X), y))


def test_integer_float32_read_only_and_strided_arrays():
    X, y = blobs(60)
    X = np.round(X * 10)
    X.flags.writeable = False
    expected = LocalLMNN().fit(X, y).metric_
    for other in (X.astype(np.int8), X.astype(np.float32), np.repeat(X, 2, axis=1)[:, ::2]):
        assert LocalLMNN().fit(other, y).metric_ == expected


def test_bins_find_the_direction_of_a_continuous_target():
    X = np.random.default_rng(0).normal(size=(400, 4))
    direction = np.array([1, -1, 1, 0]) / np.sqrt(3)
    y = X @ direction
    learner = LocalLMNN(form="full", n_bins=5).fit(X, y)
    assert_array_equal(np.bincount(np.digitize(y, learner.bin_edges_)), [80] * 5)
    assert (np.abs(np.linalg.eigh(matrices(learner))[1][:, :, -1] @ direction) > 0.95).all()
    both = LocalLMNN(form="full", n_bins=5).fit(X, np.column_stack([y, -1e4 * y, 0 * y]))
    assert both.metric_ == learner.metric_


@forms
def test_bins_agree_on_the_length_of_the_target(form):
    X = np.random.default_rng(0).normal(size=(300, 8))
    learner = LocalLMNN(form=form, n_bins=5).fit(X, X[:, 0])
    step = learner.metric_.centers[-1] - learner.metric_.centers[0]
    lengths = matrices(learner) @ step @ step
    assert_allclose(lengths, lengths[0])
    assert not np.allclose(*matrices(learner)[:2], rtol=0.01)


@pytest.mark.parametrize("sign", [1, -1])
def test_heavy_ties_share_a_bin(sign):
    X, _ = blobs(100)
    y = sign * np.maximum(X[:, 1] - np.quantile(X[:, 1], 0.7), 0)
    with pytest.warns(RiemdaskWarning, match="using 3"):
        learner = LocalLMNN(n_bins=5).fit(X, y)
    assert_sound(learner)
    assert_array_equal(np.bincount(np.digitize(y, learner.bin_edges_))[::sign], [70, 10, 20])


@pytest.mark.parametrize(
    ("arguments", "y", "message"),
    [
        ({}, ["a"] * 6, "only 1 class, 'a'"),
        ({}, None, "LocalCovariance"),
        ({}, [0.5, 1, 2, 3, 4, 5], "n_bins"),
        ({}, ["a", "b", "a", None, "a", "b"], "row 3"),
        ({}, [0, 1, 0, 1, np.nan, 1], "row 4"),
        ({}, [0, 1, 0], "inconsistent"),
        ({}, np.eye(6), "one label for each row"),
        ({"n_bins": 2}, [2.5] * 6, "the same in all"),
        ({"n_bins": 2}, [0, 1, np.inf, 1, 0, 1], "row 2"),
        ({"n_bins": 2}, list("ababab"), "must hold numbers"),
        ({"n_bins": 1}, range(6), "at least 2"),
        ({"form": "diag"}, range(6), "'diagonal' or 'full'"),
        ({"rho": -1}, range(6), "positive"),
        ({"shrinkage": 2}, range(6), "at most 1"),
    ],
)
def test_bad_input_names_its_cause(arguments, y, message):
    with pytest.raises(InputError, match=message):
        LocalLMNN(**arguments).fit(blobs(6)[0], y)


@pytest.mark.parametrize(("form", "n_features"), [("full", 20_000), ("diagonal", 10_000)])
def test_an_oversized_job_is_refused_before_reading_the_data(form, n_features):
    X = da.zeros((20_000, n_features)).map_blocks(lambda _: 1 / 0, meta=np.empty((0, 0)))
    with pytest.raises(InputError, match=r"\d GB|\d GiB"):
        LocalLMNN(form=form).fit(X, np.arange(20_000) % 2)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (np.arange(24_000) // 2, "y has 12,000 classes in 24,000 rows, and the limit is 10,000"),
        (np.arange(500).astype(str), "500 classes in 500 rows, so it looks like an identifier"),
        (np.arange(500) * 7.0, "identifier.* If it is a quantity, set n_bins"),
    ],
)
def test_labels_that_are_no_classes_are_refused_before_x_is_read(y, message):
    X = da.zeros((len(y), 2)).map_blocks(lambda _: 1 / 0, meta=np.empty((0, 0)))
    with pytest.raises(InputError, match=message):
        LocalLMNN().fit(X, y)


@pytest.mark.slow
@forms
@pytest.mark.parametrize("skew", ["lognormal", "counts"])
def test_heavily_skewed_columns_converge(form, skew):
    rng = np.random.default_rng(0)
    y = rng.integers(0, 3, 600)
    normal = rng.normal(size=(600, 6)) + 1.5 * np.outer(y, np.eye(6)[0])
    X = np.exp(3 * normal) if skew == "lognormal" else rng.poisson(np.exp(2.5 * normal - 4))
    learner = LocalLMNN(form=form, max_iter=500).fit(X, y)
    assert_sound(learner, condition=1e4 if form == "diagonal" else np.inf)
    if form == "full":
        # The loss is convex, and this is the condition at its minimum, from tol=1e-6.
        at_the_minimum = {"lognormal": 10_490, "counts": 5_050}[skew]
        assert np.linalg.cond(matrices(learner)).max() == pytest.approx(at_the_minimum, rel=0.05)
