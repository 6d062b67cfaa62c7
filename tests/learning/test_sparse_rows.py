"""Wide rows that are mostly zeros: the dense path's results, without making them dense."""

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import riemdask as rd
from riemdask.chunked import as_samples, nonzeros, tiled
from riemdask.chunked.hashing import block_keys, row_keys
from riemdask.learning import lanczos, products
from tests.learning.test_wide_and_weighted import assert_is_pca
from tests.marks import slow_except

WIDTH = 2100
RANDOM = np.random.default_rng(0)
# Three kinds of rows, so that two components are signal and the others noise.
COUNTS = RANDOM.poisson(0.05 * RANDOM.lognormal(size=(3, WIDTH))[np.arange(600) % 3])
LOGS = np.log1p(1e4 * COUNTS / COUNTS.sum(axis=1, keepdims=True))


def untidy(X):
    """Each value as two entries, in no order, and with a zero that is stored."""
    rows = scipy.sparse.csr_array(X[:, ::-1])
    halves = np.c_[rows.data - 1, np.ones_like(rows.data)].ravel()
    columns = np.repeat(WIDTH - 1 - rows.indices, 2)
    return scipy.sparse.csr_array((halves, columns, 2 * rows.indptr), X.shape)


FORMS = {
    "csr": scipy.sparse.csr_matrix,
    "csc": lambda X: scipy.sparse.csc_array(X, dtype="f4"),
    "coo": lambda X: scipy.sparse.coo_array(X, dtype="u1"),
    "untidy": untidy,
    "dask": lambda X: da.from_array(scipy.sparse.csr_matrix(X), (512, 1000)),
    "halves": lambda X: da.from_array(X.astype("f2"), (512, -1)),
}


@pytest.fixture(scope="module")
def fitted():
    return rd.Whitener(4).fit(COUNTS)


@pytest.fixture
def _never_dense(monkeypatch):
    monkeypatch.setattr(products, "_dense_times", None)
    monkeypatch.setattr("riemdask.chunked.samples.checked_rows", lambda *_, **__: 1 / 0)


def exact_scores(whitener, X):
    centered = (X - whitener.mean_) / whitener.scale_
    return centered @ whitener.components_.T / np.sqrt(whitener.explained_variance_)


@pytest.mark.usefixtures("_never_dense")
@pytest.mark.parametrize("form", slow_except(FORMS, "csr", "untidy", "dask"))
def test_every_form_stays_sparse_and_gives_the_same_bits(fitted, form):
    X = FORMS[form](COUNTS)
    stored = getattr(X, "nnz", None)
    whitener = rd.Whitener(4).fit(X)
    assert_array_equal(whitener.components_, fitted.components_)
    assert_allclose(whitener.transform(X), exact_scores(fitted, COUNTS), atol=1e-12)
    assert getattr(X, "nnz", None) == stored


@pytest.mark.parametrize("count", slow_except([20, 150, 0.2], 20))
def test_normalised_counts_give_the_exact_components(count):
    assert_is_pca(rd.Whitener(count, tol=1e-10).fit(scipy.sparse.csr_array(LOGS)), LOGS)


def test_columns_far_from_zero_lose_no_digits(monkeypatch):
    monkeypatch.setattr(nonzeros, "_TILE_ROWS", 100)
    near = COUNTS.astype(float)
    near[:, :3] = np.round(RANDOM.normal(size=(len(near), 3)) * 64) / 16
    near[:, 3] = 0
    far = near.copy()
    far[:, :4] += [1e9, -1e9, 1e5, 0.1]
    whitener = rd.Whitener(5, tol=1e-10).fit(scipy.sparse.csr_array(far))
    assert_is_pca(whitener, near)
    far[7, 0] = 0  # a new row needn't be like the fitted ones
    scores = whitener.transform(scipy.sparse.csr_array(far))
    assert_allclose(scores, exact_scores(whitener, far), 1e-12, 1e-12)


def test_scales_and_weights_are_those_of_the_dense_path(monkeypatch):
    model = rd.Whitener(3, standardize=True, feature_weights=np.arange(WIDTH) % 3)
    X = LOGS[:100].astype("f4")
    scores = model.fit_transform(scipy.sparse.csr_array(X))
    monkeypatch.setattr(tiled, "MOST_FILLED", 0)
    assert_allclose(scores, model.fit_transform(X), atol=1e-6)


def test_a_variance_that_repeats_more_often_than_a_block_is_wide():
    # 30 categories of one size have 29 equal variances, above those of the rarer ones.
    categories = np.r_[np.arange(300) % 30, 30 + np.arange(40).repeat(1 + np.arange(40) % 5)]
    X = np.eye(WIDTH)[categories]
    exact = np.linalg.svd(X[:, :70] - X[:, :70].mean(axis=0), compute_uv=False) ** 2 / (len(X) - 1)
    assert_allclose(rd.Whitener(24, tol=1e-4).fit(X).explained_variance_, exact[:24], 1e-4)


@pytest.mark.parametrize("rank", [0, 2])
def test_empty_rows_and_low_rank(rank):
    X = np.zeros((1100, WIDTH))
    X[:rank] = COUNTS[:rank]
    with pytest.warns(rd.RiemdaskWarning, match=f"only {rank} direction"):
        scores = rd.Whitener(3).fit_transform(scipy.sparse.csr_array(X))
    assert_allclose(scores.std(axis=0, ddof=1), np.arange(3) < rank)


def test_a_bad_value_is_named(fitted):
    X = LOGS.copy()
    X[555, 9] = np.nan
    for step in (rd.Whitener(2).fit, fitted.transform):
        with pytest.raises(rd.InputError, match="NaN in row 555"):
            step(scipy.sparse.csr_array(X))


def test_a_missed_tolerance_is_an_error(monkeypatch):
    monkeypatch.setattr(lanczos, "_MOST_PASSES", 2)
    with pytest.raises(rd.SolverError, match="residual"):
        rd.Whitener(5).fit(COUNTS)


def test_chunks_are_read_once_if_they_fit_and_give_the_same_bits_if_not(monkeypatch):
    reads = []

    def read(block, block_id=None):
        reads.append(block_id[0])
        return block

    X = da.from_array(COUNTS[:120], (30, -1)).map_blocks(read, meta=COUNTS[:0])
    held = rd.Whitener(2).fit(X)
    assert reads.count(1) == 1
    monkeypatch.setattr(tiled, "_TASKS_AT_ONCE", 1)
    monkeypatch.setattr(tiled, "_SHARE_OF_MEMORY", 0)
    assert_array_equal(rd.Whitener(2).fit(X).components_, held.components_)
    assert reads.count(1) == 2
    assert reads.count(3) > 6


@pytest.mark.parametrize("values", [COUNTS, -COUNTS, COUNTS * (2**40 + 1), LOGS, LOGS.astype("f4")])
def test_tiles_and_keys_are_exact(values):
    values = values[:50]
    (tile,) = nonzeros.tiles_of(nonzeros.nonzeros(values))
    back = np.zeros(values.shape)
    back[tile.rows, tile.by_nonzero(np.arange(WIDTH))] = tile.values
    assert_array_equal(back, values)
    keys = row_keys(as_samples(scipy.sparse.csr_array(values)))
    assert_array_equal(keys, block_keys(values.astype(float)))


@pytest.mark.services
def test_tiles_on_workers_give_the_same_bits(on_cluster, monkeypatch):
    X = da.from_array(scipy.sparse.csr_matrix(LOGS), (100, -1))
    with dask.config.set(scheduler="synchronous"):
        alone = rd.Whitener(4).fit(X)
    with on_cluster() as client:
        assert_array_equal(rd.Whitener(4).fit(X).components_, alone.components_)
        monkeypatch.setattr(tiled, "_MOST_GATHERED", 0)
        held = []

        def split(*arguments, real=lanczos._split):
            held.append("tile" in str(client.has_what()))
            return real(*arguments)

        monkeypatch.setattr(lanczos, "_split", split)
        assert_array_equal(rd.Whitener(4).fit(X).components_, alone.components_)
        assert set(held) == {True}
