import decimal
import gzip
import uuid

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from riemdask import open_dataset
from riemdask.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore::riemdask.RiemdaskWarning")

X = np.random.default_rng(0).normal(size=(4, 2))


def frame():
    return pd.DataFrame(X, columns=["a", "b"])


def test_hive_partitions_are_columns(tmp_path):
    sites = ["007", "a b/c", "007", "a b/c"]
    frame().assign(site=sites, year=[1, 1, 2, 2]).to_parquet(
        tmp_path / "t", partition_cols=["year", "site"]
    )
    (tmp_path / "t/year=1/_SUCCESS").touch()
    file = next((tmp_path / "t/year=2/site=007").iterdir())
    file.rename(file.with_name("000000_0"))
    found = open_dataset(tmp_path / "t", label="site")
    assert found["label"].values.tolist() == sites
    assert_array_equal(found["X"], np.c_[X, [1, 1, 2, 2]])
    assert open_dataset(tmp_path / "t/year=1/site=007")["feature"].values.tolist() == ["a", "b"]


def test_a_partition_without_a_value_is_missing(tmp_path):
    table = pa.table({"a": X[:, 0], "site": ["n", None, "n", "s"]})
    pq.write_to_dataset(table, tmp_path, partition_cols=["site"])
    with pytest.raises(InputError, match="missing in row 1 of site=__HIVE"):
        open_dataset(tmp_path, label="site")


@pytest.mark.parametrize(
    "column",
    [
        pa.FixedSizeListArray.from_arrays(X.ravel(), 2),
        pa.array(X.tolist()),
        pa.array(X.tolist(), pa.large_list(pa.float64())),
        pa.FixedShapeTensorArray.from_numpy_ndarray(X),
    ],
)
def test_a_list_column_is_features(tmp_path, column):
    pq.write_table(
        pa.table({"n": range(4), "e": column, "tags": [["x"]] * 4}), tmp_path / "t.parquet"
    )
    found = open_dataset(tmp_path / "t.parquet", columns="E")
    assert_array_equal(found["X"], X)
    assert found["feature"].values.tolist() == ["e[0]", "e[1]"]
    assert open_dataset(tmp_path / "t.parquet", drop="e")["feature"].values.tolist() == ["n"]


def test_absent_and_ragged_lists(tmp_path):
    lists = {"e": [[1, 2], None, [3, None], [5, 6]], "ragged": [[1], [1, 2], [], [3]]}
    pl.DataFrame(lists).write_parquet(tmp_path / "t.parquet")
    found = open_dataset(tmp_path / "t.parquet", missing="drop")
    assert found["X"].values.tolist() == [[1, 2], [5, 6]]
    assert "'ragged'" in found.attrs["notes"][0]


@pytest.mark.parametrize(
    ("index", "expected"),
    [
        (pd.RangeIndex(500, 504, name="plot"), [500, 501, 502, 503]),
        (pd.RangeIndex(0, 8, 2), [0, 2, 4, 6]),
        (pd.MultiIndex.from_product([["n", "s"], [1, 2]]), ["n / 1", "n / 2", "s / 1", "s / 2"]),
        (
            pd.MultiIndex.from_product([[7], range(4)], names=[*"pq"]),
            [f"7 / {n}" for n in range(4)],
        ),
        (pd.period_range("2020-01", periods=4, freq="M"), [f"2020-0{n}" for n in range(1, 5)]),
        (pd.interval_range(0, 4), ["(0, 1]", "(1, 2]", "(2, 3]", "(3, 4]"]),
    ],
)
def test_a_saved_index_identifies_the_rows_and_is_no_feature(tmp_path, index, expected):
    frame().set_axis(index).to_parquet(tmp_path / "t.parquet")
    found = open_dataset(tmp_path / "t.parquet")
    assert found["sample"].values.tolist() == expected
    assert_array_equal(found["X"], X)


def test_slices_of_one_frame_keep_its_row_numbers_and_a_level_can_be_the_label(tmp_path):
    frame()[:3].to_parquet(tmp_path / "0.parquet")
    frame()[3:].to_parquet(tmp_path / "1.parquet")
    assert open_dataset(tmp_path)["sample"].values.tolist() == [0, 1, 2, 3]
    assert "sample" not in open_dataset(tmp_path / "0.parquet").coords
    index = pd.MultiIndex.from_product([["n", "s"], [1, 2]], names=["site", "visit"])
    frame().set_axis(index).to_parquet(tmp_path / "0.parquet")
    found = open_dataset(tmp_path / "0.parquet", label="site", id="visit")
    assert (found["label"].values.tolist(), found["X"].shape) == ([*"nnss"], (4, 2))


def test_uuids_bytes_durations_and_booleans(tmp_path):
    ids = [uuid.UUID(int=2**100 + n) for n in range(2)]
    for unit, second in (("s", 1), ("ms", 1000)):
        columns = {
            "id": pa.array([each.bytes for each in ids], pa.uuid()),
            "hash": [b"\xff\x00", b"\xff\x01"],
            "wait": pa.array([second, 90 * second], pa.duration(unit)),
            "sick": [True, False],
            "place": [{"x": 1}, {"x": 2}],
        }
        pq.write_table(pa.table(columns), tmp_path / f"{unit}.parquet")
    found = open_dataset(tmp_path, id="id", label="hash")
    assert found["sample"].values.tolist() == 2 * list(map(str, ids))
    assert found["label"].values.tolist() == 2 * ["0xff00", "0xff01"]
    assert found["X"].values.tolist() == 2 * [[1, 1], [90, 0]]
    assert open_dataset(tmp_path, label="place")["label"][1] == "{'x': 2}"
    assert open_dataset(tmp_path, label="sick")["label"].values.tolist() == 2 * ["true", "false"]


@pytest.mark.parametrize(
    ("marker", "name"),
    [
        ("_delta_log/0.json", "Delta"),
        ("metadata/v1.metadata.json", "Iceberg"),
        (".hoodie/x", "Hudi"),
    ],
)
@pytest.mark.parametrize("path", ["", "data", "data/site=n", "data/site=n/*.parquet"])
def test_a_table_with_a_log_is_refused_by_name(tmp_path, marker, name, path):
    frame().assign(site="n").to_parquet(tmp_path / "data", partition_cols=["site"])
    (tmp_path / marker).parent.mkdir()
    (tmp_path / marker).touch()
    with pytest.raises(InputError, match=name):
        open_dataset(tmp_path / path)


@pytest.mark.parametrize("scale", [0, 10])
def test_decimals_keep_their_digits_as_keys_and_their_value_as_features(tmp_path, scale):
    keys = [0, 10**17 + 1, 10**17 + 10]
    prices = list(map(decimal.Decimal, ["1.234", "0.100", "-999.900"]))
    table = pa.table({"key": pa.array(keys, pa.decimal128(38, scale)), "price": prices})
    pq.write_table(table, file := tmp_path / "t.parquet")
    found = open_dataset(file, id="key", label="key", missing_values=-999.9, missing="keep")
    assert found["sample"].values.tolist() == found["label"].values.tolist() == keys
    assert_array_equal(found["X"][:, 0], [1.234, 0.1, np.nan])
    assert open_dataset(file, id="price")["sample"].values.tolist() == ["1.234", "0.1", "-999.9"]


def test_spark_s_timestamps_go_past_2262(tmp_path):
    table = pa.table({"a": [1.0], "end": np.array(["9999-12-31"], "M8[us]")})
    pq.write_table(table, tmp_path / "t", use_deprecated_int96_timestamps=True, store_schema=False)
    assert open_dataset(tmp_path / "t", id="end")["sample"].item().startswith("9999-12-31")


def test_every_part_is_read_and_whatever_else_is_named(tmp_path):
    names = ["a.parquet.gzip", "b.PARQUET", "c.snappy.parquet", "d.parquet.gz", "e_00012"]
    others = ["_f.parquet", "a.parquet.bak", "old/g.parquet"]
    (tmp_path / "old").mkdir()
    for at, name in enumerate([*names, *others, "_metadata"]):
        pq.write_table(pa.table({"v": [float(at)]}), tmp_path / name)
    (tmp_path / "README").write_text("rows")
    found = open_dataset(tmp_path)
    assert found["X"].values.ravel().tolist() == [0, 1, 2, 3, 4]
    assert found.attrs["notes"][0].endswith(": 'README', '_f.parquet', 'a.parquet.bak', 'old'.")


def test_gz_may_name_the_pages_codec_or_the_file_s(tmp_path):
    frame().to_parquet(tmp_path / "pages.parquet.gz", compression="gzip")
    (tmp_path / "whole.parquet.gz").write_bytes(gzip.compress(frame().to_parquet()))
    assert_array_equal(open_dataset(tmp_path / "*.gz")["X"], np.r_[X, X])


@pytest.mark.parametrize("column", ["a", "lists"])
def test_a_changed_page_fails_its_checksum(tmp_path, column):
    table = pa.table({"a": X[:, 0], "lists": X[:, 1:].tolist()})
    pq.write_table(
        table, file := tmp_path / "t.parquet", compression="none", write_page_checksum=True
    )
    assert_array_equal(open_dataset(file)["X"], X)
    value = X[2, table.column_names.index(column)]
    file.write_bytes(file.read_bytes().replace(value.tobytes(), (2 * value).tobytes()))
    with pytest.raises(InputError, match=r"t\.parquet can't be read.*checksum"):
        open_dataset(file)


@pytest.mark.parametrize("key", ["cell type", "größe", "per cent (%)"])
def test_partition_keys_are_spelled_as_in_the_table(tmp_path, key):
    pq.write_to_dataset(pa.table({key: ["B 1", "T"], "v": [1, 2]}), tmp_path, partition_cols=[key])
    assert open_dataset(tmp_path, label=key)["label"].values.tolist() == ["B 1", "T"]


@pytest.mark.parametrize("empty", [0, 1, 2])
def test_an_empty_part_adds_nothing_whatever_its_types(tmp_path, empty):
    table = frame().assign(e=X.tolist(), kind=[*"abab"]).set_axis([*"wxyz"])
    parts = [table[:1], table[1:]]
    parts.insert(empty, table[:0])
    for at, part in enumerate(parts):
        part.to_parquet(tmp_path / f"{at}.parquet")
        part.drop(columns="e").to_csv(tmp_path / f"{at}.csv")
    found = open_dataset(tmp_path / "*.parquet", label="kind")
    assert_array_equal(found["X"], np.c_[X, X])
    assert found["sample"].values.tolist() == [*"wxyz"]
    found = open_dataset(tmp_path / "*.csv", label="kind")
    assert_array_equal(found["X"], X)
    assert f"{empty}.csv has no rows of data." in found.attrs["notes"]
    with pytest.raises(InputError, match="no rows"):
        open_dataset(tmp_path / f"{empty}.parquet")


def test_labels_in_single_precision_are_spelled_as_they_were_typed(tmp_path):
    frame().assign(dose=np.float32([0.1, -99.9, 2, 0.1])).to_parquet(tmp_path / "t.parquet")
    found = open_dataset(tmp_path / "t.parquet", label="dose", missing_values=-99.9, missing="drop")
    assert found["label"].values.tolist() == [0.1, 2, 0.1]
