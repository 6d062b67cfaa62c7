"""Permutation importance and its intervals, with formulas for models."""

import numpy as np
import pytest

from riemdask.pipeline.analyses.near_copies import near_copies
from riemdask.pipeline.shuffles import Swaps, mean_rise, most_swaps, spend


def ranked(X, y, slopes, units, budget=40_000, seed=0):
    """(D, 3) for a linear model under squared error, and the swaps that each column got."""
    width = X.shape[1]
    swaps = Swaps.draw(np.zeros(len(X), int), most_swaps(budget, width), seed)
    misses = X @ slopes - y

    def rises(columns, some):
        own = swaps[some]
        moves = (X[own.donors] - X[own.rows])[:, columns] * slopes[columns]
        return (moves**2 + 2 * moves * misses[own.rows, None]).T[:, :, None]

    found = spend(budget, width, swaps, np.ones(1), rises)
    means = [mean_rise(d[:, 0], np.ones(len(d)), swaps[: len(d)], units, width) for d in found]
    return np.array(means), [len(each) for each in found]


def table(random, n_rows, width, repeats=1):
    """Column 0 is the cause. It, the error and the even columns are constant within a subject."""
    units = np.arange(n_rows) // repeats
    X = random.normal(size=(n_rows, width))
    X[:, ::2] = X[units, ::2]
    return X, X[:, 0] + random.normal(size=n_rows)[units], units


@pytest.mark.parametrize(("n_rows", "repeats"), [(200, 1), (400, 10), (20_000, 1)])
def test_one_interval_holds_the_true_rise_about_95_times_in_100(n_rows, repeats):
    """Shuffling a cause of variance 1 and slope 1 raises the squared error by 2."""
    held = []
    for seed in range(300):
        X, y, units = table(np.random.default_rng(seed), n_rows, 1, repeats)
        ((_, low, high),), _ = ranked(X, y, np.ones(1), units, 1_500, seed)
        held.append(low <= 2 <= high)
    assert 0.9 <= np.mean(held) <= 0.985


@pytest.mark.slow
@pytest.mark.parametrize(("repeats", "budget"), [(1, 40_000), (10, 40_000), (1, 4_000)])
def test_all_columns_of_noise_hold_0_at_once_though_the_model_uses_them(repeats, budget):
    missed = []
    for seed in range(150):
        random = np.random.default_rng(seed)
        X, y, units = table(random, 200, 31, repeats)
        slopes = np.append(1, random.normal(size=30) / 20)
        found, _ = ranked(X, y, slopes, units, budget, seed)
        assert found[:, 0].argmax() == 0
        missed.append((found[1:, 1] > 0).any() or (found[1:, 2] < 0).any())
    assert np.mean(missed) <= 0.06


@pytest.mark.parametrize("width", [1, 24, 25, 400])
def test_the_budget_is_kept_and_the_leaders_get_most(width):
    X, y, units = table(np.random.default_rng(0), 6_000, width)
    found, counts = ranked(X[:, ::-1], y, np.append(np.full(width - 1, 0.01), 1), units)
    assert 39_500 < sum(counts) <= 40_000
    assert counts[-1] == max(counts) > 1_000
    assert found[-1, 1] < 2 < found[-1, 2]


def test_a_rare_class_gets_more_than_its_share_of_swaps_but_not_of_the_weight():
    strata = np.repeat([0, 2], [99_900, 100])
    swaps = Swaps.draw(strata, 1_000, 0)
    assert (strata[swaps.rows] == swaps.strata).all()
    assert np.count_nonzero(swaps.strata) > 25
    assert np.count_nonzero(strata[swaps.donors]) < 6
    weights = swaps.weights(np.bincount(strata) / len(strata))
    assert weights[swaps.strata == 2].sum() == pytest.approx(0.001)


def test_a_few_subjects_give_no_interval():
    X, y, units = table(np.random.default_rng(0), 500, 2, 100)
    found, _ = ranked(X, y, np.ones(2), units)
    assert np.isfinite(found[:, 0]).all()
    assert np.isinf(found[:, 1:]).all()


def test_near_copies_are_found_among_numbers_and_words():
    random = np.random.default_rng(0)
    size, other, blur = random.normal(size=(3, 200))
    word, unrelated = random.integers(5, size=(2, 200))
    rare = np.arange(200) == 7
    gappy = np.where(other > 1, np.nan, -np.exp(size + blur / 10))
    coded = np.column_stack([size, other, gappy, word, word * 3 % 5, unrelated, rare, rare])
    assert near_copies(coded, np.isin(np.arange(8), [3, 4, 5])) == [(0, 2), (3, 4)]
