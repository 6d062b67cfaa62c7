import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from riemdask.chunked import Layout, as_samples
from riemdask.chunked.moments import Moments
from riemdask.errors import InputError

ROWS = np.random.default_rng(0).normal(size=(40, 6))


def doubled(X, **options):
    samples = as_samples(X, **options)
    return samples.wrap(samples.map(lambda x: 2 * x, name="double", width=6), samples.layout)


def test_output_type_and_labels_follow_the_input(no_compute):
    frame = pd.DataFrame(ROWS, columns=list("abcdef"), index=np.arange(40) * 3)
    images = xr.DataArray(
        ROWS.reshape(40, 2, 3),
        dims=("digit", "y", "x"),
        coords={"digit": np.arange(40) + 7, "x": list("pqr"), "kind": ("digit", np.arange(40) % 2)},
    )
    np.testing.assert_array_equal(doubled(ROWS), 2 * ROWS)
    pd.testing.assert_frame_equal(doubled(frame), 2 * frame)
    xr.testing.assert_equal(
        doubled(images.transpose("y", "digit", "x"), sample_dim="digit"), 2 * images
    )
    with no_compute():
        lazy = doubled(images.chunk(digit=7, x=1))
    assert isinstance(lazy.data, da.Array)
    xr.testing.assert_equal(lazy, 2 * images)


@pytest.mark.parametrize("convert", [np.asarray, lambda x: da.from_array(x, chunks=(7, 4))])
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_a_bad_value_is_named_by_its_row(convert, value, word):
    rows = ROWS.copy()
    rows[23, 5] = value
    with pytest.raises(InputError, match=f"{word} in row 23 .*column 5"):
        np.asarray(doubled(convert(rows)))


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (np.empty((0, 3)), "no rows"),
        (np.ones(3), "Reshape"),
        (np.ones((2, 2), complex), "Complex"),
        ([[1, 2], [3]], "rectangular"),
        (pd.DataFrame({"a": [1], "town": ["Oslo"]}), "column 'town'"),
        (np.ma.masked_equal([[1, 2]], 2), "NaN in row 0"),
    ],
)
def test_unusable_input_is_refused(X, message):
    with pytest.raises(InputError, match=message):
        as_samples(X)


def test_reduction_keeps_chunk_order_and_skips_empty_chunks():
    samples = as_samples(da.from_array(ROWS, chunks=((0, *[2] * 20), 6)))
    starts = samples.reduce(lambda x, first_row: [first_row], name="starts", offset=True)
    assert starts == list(range(0, 40, 2))


def test_take_gathers_rows_with_their_labels():
    samples = as_samples(da.from_array(ROWS, chunks=(7, 2)))
    rows, labels = samples.take(np.array([39, 0, 8]), samples.align(list(map(str, range(40))), "y"))
    np.testing.assert_array_equal(rows, ROWS[[0, 8, 39]])
    assert list(labels) == ["0", "8", "39"]


def test_rows_labelled_in_another_order_are_refused():
    frame = pd.DataFrame(ROWS)
    with pytest.raises(InputError, match="labelled differently"):
        as_samples(frame).align(frame[0][::-1], "y")


def test_reordered_features_are_refused():
    with pytest.raises(InputError, match="same order"):
        Layout.along("feature", "ab").require_same(Layout.along("feature", "ba"), "PGA")


def test_moments_merge_without_cancellation():
    total = as_samples(da.from_array(ROWS + 1e8, chunks=(3, 6))).reduce(Moments.of, name="moments")
    np.testing.assert_allclose(total.covariance(), np.cov(ROWS.T), atol=1e-7)
