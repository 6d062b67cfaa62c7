"""Keys of rows, and which equal rows are copies."""

import numpy as np
import pandas as pd
import pytest

from riemdask.chunked import as_samples
from riemdask.chunked.hashing import block_keys, label_keys
from riemdask.chunked.identity import Identity
from riemdask.chunked.repeats import units

RANDOM = np.random.default_rng(0)
FINE = RANDOM.normal(size=(200, 3))


def test_keys_never_change():
    """Saved models hold them."""
    assert block_keys(np.array([[1.0, -0.0, 2.5]])).tolist() == [10848194586842130371]
    assert label_keys(np.array([7, 7.0, "7"], object)).tolist() == [9407870976149377255] * 3


def test_rows_that_differ_only_in_signs_or_order_have_their_own_keys():
    signs = np.array(np.meshgrid(*[[-1.0, 1.0]] * 14)).reshape(14, -1).T
    assert len(set(block_keys(signs))) == 2**14


def test_rows_that_share_any_key_are_one_unit():
    assert units(np.array([5, 5, 6, 7, 8]), None, np.array([1, 2, 2, 3, 4])).tolist() == [
        0,
        0,
        0,
        1,
        2,
    ]


@pytest.mark.parametrize(
    ("rows", "count"),
    [
        pytest.param(np.tile(FINE, (3, 1)), 200, id="copies"),
        pytest.param(np.tile(FINE[:, :1], (3, 1)), 200, id="copies of one column"),
        pytest.param(np.tile(FINE.round(2), (3, 1)), 200, id="rounded copies"),
        pytest.param(np.r_[FINE, FINE[:4].repeat(50, axis=0)], 200, id="an oversampled few"),
        pytest.param(FINE.round(), 200, id="ratings"),
        pytest.param(FINE[:, :1].round(1), 200, id="one rounded column"),
        pytest.param(np.tile(FINE.round(), (3, 1)), 200, id="ratings listed thrice"),
        pytest.param(np.abs(FINE) * (FINE[:, :1] > 0), 200, id="half zeros"),
    ],
)
def test_copies_count_once_and_coincidences_each(rows, count):
    assert Identity.of(as_samples(rows)).units.max() + 1 == count


def test_new_rows_of_a_coarse_table_are_not_taken_for_the_old():
    old, new = (
        Identity.of(as_samples(pd.DataFrame((1.5 * half).round()))) for half in np.split(FINE, 2)
    )
    assert np.isin(new.values, old.values).sum() > 20
    assert not new.among(old.keys()).any()
    assert old.among(old.keys()).all()
