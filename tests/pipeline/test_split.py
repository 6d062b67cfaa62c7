import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from riemdask.chunked.blocks import take_rows
from riemdask.pipeline.analyses.neighbors_analysis import neighbor_errors
from riemdask.pipeline.split import drawn, latest, merge


def sides(keys, fraction=0.2, seed=0):
    return drawn(keys.astype(np.uint64), np.arange(len(keys)), fraction, seed)


@given(st.floats(0.05, 0.95), st.integers(500, 30_000), st.integers(0, 100))
def test_a_row_keeps_its_side_whatever_the_other_rows(fraction, size, seed):
    keys = np.arange(size)
    mask = sides(keys, fraction)
    assert abs(mask.sum() - fraction * size) < 4 * np.sqrt(fraction * (1 - fraction) * size)
    some = np.random.default_rng(seed).permutation(size)[: size // 2]
    np.testing.assert_array_equal(sides(keys[some], fraction), mask[some])


def test_the_seed_decides_and_no_period_is_favoured():
    first, second = (sides(np.arange(50_000), seed=seed) for seed in (0, 1))
    assert (first & second).mean() == pytest.approx(0.04, abs=0.004)
    np.testing.assert_allclose(first.reshape(-1, 5).mean(axis=0), 0.2, atol=0.015)


def test_of_two_sites_each_side_gets_one():
    units = np.arange(100) % 2
    assert {drawn(units.astype(np.uint64), units, 0.2, seed).sum() for seed in range(20)} == {50}


def test_the_latest_rows_are_cut_between_two_times():
    times = np.array([5, 1, 1, 9, 9, 9, 3, 2, 2, 2])
    assert times[latest(times, 0.2)].tolist() == [9, 9, 9]
    assert times[latest(times, 0.4)].tolist() == [5, 9, 9, 9]


@pytest.mark.parametrize("shares", [(0.9, 0.05, 0.05), (0.4, 0.5, 0.1), (0.05, 0.9, 0.05)])
def test_merging_undoes_selecting_even_where_a_chunk_has_no_row_of_a_side(shares):
    X = da.arange(120, chunks=-1).reshape(60, 2).rechunk((7, 2))
    owners = np.random.default_rng(0).choice(3, 60, p=shares)
    parts = [take_rows(X, owners == owner) for owner in range(3)]
    np.testing.assert_array_equal(parts[1], X.compute()[owners == 1])
    assert min(size for part in parts for size in part.chunks[0]) > 0
    np.testing.assert_array_equal(merge(parts, owners, X.chunks[0]), X)


def test_neighbours_vote_and_the_nearer_breaks_a_tie():
    rows = [np.array([[0.0], [1], [2], [10]]), np.array([[0.1], [9]])]
    labels = [np.array(["a", "b", "b", "c"], object), np.array(["b", "c"], object)]
    arrays = [[da.from_array(array, chunks=-1) for array in side] for side in (rows, labels)]
    assert [neighbor_errors(*arrays, [1], k) for k in (1, 2)] == [[0.5], [0.5]]
    assert neighbor_errors(*arrays, [1], 3) == [0.5]
    arrays[1][1] = da.from_array(np.array(["b", "b"], object), chunks=-1)
    assert [neighbor_errors(*arrays, [1], k) for k in (2, 3)] == [[1.0], [0.0]]
