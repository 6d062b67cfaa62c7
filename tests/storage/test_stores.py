import json
import pickle
import shutil
import warnings
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from riemdask.errors import InputError, StoreError
from riemdask.storage.checksums import fingerprint
from riemdask.storage.location import Location
from riemdask.storage.stores import is_store, open_store, remove_store, verify_store, write_store

FIXTURES = Path(__file__).parent / "format1"


def every_type():
    return xr.Dataset(
        {
            "X": (("sample", "feature"), np.arange(15.0).reshape(5, 3) / 4, {"units": "mm"}),
            "zeros": ("sample", np.zeros(5, np.uint8)),
            "label": ("sample", np.array(["a", "", "é", "=1+1", "a"], object)),
            "flag": ("sample", np.arange(5) > 2),
            "gaps": ("sample", np.array([0, np.nan, 1, np.inf, 0], np.float32)),
            "scalar": 2.5,
            "word": np.array("text", object),
            "nothing": (("none", "feature"), np.empty((0, 3))),
        },
        coords={
            "feature": np.array(["x", "y", "z"], object),
            "day": ("sample", pd.date_range("2024-01-01", periods=5, unit="ns").to_numpy()),
        },
        attrs={"nested": {"list": [1, None]}},
    )


def numbers(seed=0, rows=10):
    values = np.random.default_rng(seed).normal(size=(rows, 3))
    return xr.Dataset({"X": (("sample", "feature"), values)}).chunk(sample=4)


def failing(dataset):
    def fail(block, block_id=None):
        if block_id[0] == 2:
            raise RuntimeError("worker died")
        return block

    return dataset.copy(data={"X": dataset.X.data.map_blocks(fail, meta=np.empty((0, 0)))})


@pytest.fixture(params=["disk", "memory"])
def url(request, tmp_path):
    return f"{'memory://' * (request.param == 'memory')}{tmp_path}/data [1].zarr"


@pytest.mark.parametrize("chunks", [None, {"sample": 2}, {"sample": (1, 3, 1), "feature": 2}])
def test_round_trip_in_both_slots(url, chunks):
    expected = every_type()
    for _ in range(2):
        write_store(expected.chunk(chunks) if chunks else expected, url)
        xr.testing.assert_identical(open_store(url).compute(), expected)
        xr.testing.assert_identical(open_store(url, lazy=False), expected)
    assert open_store(url).zeros.dtype == np.uint8


@pytest.mark.parametrize("consolidated", [None, False])
def test_plain_xarray_reads_it_without_warnings(tmp_path, consolidated):
    for _ in range(2):
        write_store(every_type().chunk(sample=2), tmp_path / "s")
        with warnings.catch_warnings(action="error"):
            plain = xr.open_zarr(tmp_path / "s", consolidated=consolidated, chunks=None).load()
        for name, variable in every_type().variables.items():
            np.testing.assert_equal(plain[name].values.tolist(), variable.values.tolist())
        assert "day" in plain.coords


def test_format_1_still_opens():
    xr.testing.assert_identical(open_store(FIXTURES / "store.zarr").compute(), every_type())


@pytest.mark.parametrize("name", ["X/c/1/0", "label/c/1", "zeros/c/1"])
@pytest.mark.parametrize("damage", ["deleted", "emptied", "truncated", "flipped", "zeroed"])
def test_a_damaged_chunk_is_named(tmp_path, name, damage):
    write_store(every_type().chunk(sample=2), tmp_path / "s")
    chunk = tmp_path / "s" / name
    content = chunk.read_bytes()
    chunk.unlink()
    damaged = {
        "emptied": b"",
        "truncated": content[:-5],
        "flipped": bytes([content[0] ^ 1]) + content[1:],
        "zeroed": bytes(len(content)),
    }
    if damage in damaged:
        chunk.write_bytes(damaged[damage])
    for read in (lambda s: open_store(s).compute(), lambda s: open_store(s, lazy=False)):
        with pytest.raises(StoreError, match=name):
            read(tmp_path / "s")
    with pytest.raises(StoreError, match=name) as raised:
        verify_store(tmp_path / "s")
    assert Path(pickle.loads(pickle.dumps(raised.value)).path) == tmp_path / "s"


def test_a_valid_chunk_in_the_wrong_place_is_named(tmp_path):
    write_store(numbers(), tmp_path / "s")
    shutil.copy(tmp_path / "s/X/c/0/0", tmp_path / "s/X/c/1/0")
    with pytest.raises(StoreError, match=r"X/c/1/0 .* not the one"):
        open_store(tmp_path / "s").compute()


@pytest.mark.parametrize("name", ["zarr.json", "X/zarr.json"])
def test_damaged_metadata_is_named(tmp_path, name):
    write_store(numbers(), tmp_path / "s")
    file = tmp_path / "s" / name
    file.write_text(file.read_text().replace("[10,3]", "[11,3]"))
    with pytest.raises(StoreError, match=name) as raised:
        open_store(tmp_path / "s")
    assert Path(raised.value.path) == tmp_path / "s"


def test_newer_formats_and_other_kinds_are_refused(tmp_path):
    write_store(numbers(), tmp_path / "s", kind="model")
    with pytest.raises(StoreError, match="holds a model, not a checkpoint"):
        open_store(tmp_path / "s", "checkpoint")
    root = json.loads((tmp_path / "s/zarr.json").read_text())
    root["attributes"]["riemdask_format"] = 2
    (tmp_path / "s/zarr.json").write_text(json.dumps(root))
    for use in (open_store, remove_store, lambda s: write_store(numbers(), s)):
        with pytest.raises(StoreError, match="format 2, from a newer release"):
            use(tmp_path / "s")


def test_a_failed_first_write_never_opens(url):
    with pytest.raises(RuntimeError):
        write_store(failing(numbers()), url, scheduler="synchronous")
    assert not is_store(url)
    with pytest.raises(StoreError, match="incomplete"):
        open_store(url)
    write_store(numbers(), url)
    xr.testing.assert_equal(open_store(url), numbers())


def test_dying_before_any_file_operation_leaves_the_old_or_the_new(tmp_path, monkeypatch):
    old, new = numbers(0).assign(gone=1), numbers(1, rows=6).assign(added=2)
    write_store(old, tmp_path / "old")
    write_store(new, tmp_path / "clean")
    snapshots = []

    def snapshot_first(operation):
        def wrapped(*args):
            snapshots.append(shutil.copytree(tmp_path / "old", tmp_path / f"at{len(snapshots)}"))
            return operation(*args)

        return wrapped

    with monkeypatch.context() as patch, dask.config.set(scheduler="synchronous"):
        patch.setattr(Location, "write", snapshot_first(Location.write))
        patch.setattr(Location, "remove", snapshot_first(Location.remove))
        write_store(new, tmp_path / "old")
    states = [open_store(path, lazy=False) for path in snapshots]
    is_new = [state.equals(new) for state in states]
    assert all(fresh or state.equals(old) for fresh, state in zip(is_new, states, strict=True))
    assert is_new == sorted(is_new)
    assert 0 < sum(is_new) < len(is_new)
    for path in snapshots[::3]:
        write_store(new, path)
        assert len(Location.of(path).files()) == len(Location.of(tmp_path / "clean").files())


def test_a_failed_replacement_keeps_the_earlier_store(url):
    write_store(numbers(0), url)
    with pytest.raises(RuntimeError):
        write_store(failing(numbers(1)), url)
    xr.testing.assert_equal(open_store(url), numbers(0))


def test_a_store_can_be_replaced_by_a_function_of_itself(url):
    write_store(numbers(), url)
    write_store(open_store(url) * 2, url)
    xr.testing.assert_equal(open_store(url), numbers() * 2)


def test_an_earlier_view_never_serves_later_data(url):
    write_store(numbers(0), url)
    earlier = open_store(url)
    for seed in (1, 2):
        write_store(numbers(seed), url)
        assert open_store(url).X.data.name != earlier.X.data.name
        with pytest.raises(StoreError, match="replaced after it was opened"):
            earlier.compute()


def test_a_second_writer_cannot_commit_as_well(url):
    def intrude(block):
        write_store(numbers(2).compute(), url)
        return block

    write_store(numbers(0), url)
    racing = xr.Dataset({"Y": ("n", da.ones(1).map_blocks(intrude, meta=np.empty(0)))})
    with pytest.raises(StoreError, match="Another process"):
        write_store(racing, url, scheduler="synchronous")
    xr.testing.assert_equal(open_store(url), numbers(2 if "://" in url else 0))


def test_other_peoples_files_are_never_deleted(tmp_path):
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder/thesis.txt").write_text("mine")
    (tmp_path / "file").write_text("mine")
    numbers().to_zarr(tmp_path / "theirs", consolidated=False)
    write_store(numbers(), tmp_path / "ours")
    xr.open_zarr(tmp_path / "ours").to_zarr(tmp_path / "copy", consolidated=False)
    before = Location.of(tmp_path).files()
    for name in ("folder", "file", "theirs", "copy"):
        with pytest.raises(StoreError, match="left alone"):
            write_store(numbers(), tmp_path / name)
        with pytest.raises(StoreError, match="left alone"):
            remove_store(tmp_path / name)
    assert Location.of(tmp_path).files() == before
    (tmp_path / "ours/notes.txt").write_text("mine")
    write_store(numbers(), tmp_path / "ours")
    remove_store(tmp_path / "ours")
    assert Location.of(tmp_path / "ours").children() == ["notes.txt"]


def test_removal_leaves_nothing(url):
    write_store(numbers(), url)
    remove_store(url)
    assert not Location.of(url).files()


def test_opening_computes_nothing_and_a_chunk_is_one_task(tmp_path, no_compute):
    write_store(numbers(), tmp_path / "s")
    with no_compute():
        X = open_store(tmp_path / "s").X.data
    assert len(dask.optimize(X + 1)[0].dask) <= 2 * X.npartitions
    assert len(X.dask) == X.npartitions == 3


def test_work_shared_by_variables_runs_once(tmp_path):
    calls = []
    base = da.ones((8, 2), chunks=(4, 2))
    shared = base.map_blocks(lambda block: calls.append(1) or block, meta=np.empty((0, 0)))
    write_store(xr.Dataset({"a": ("n", shared[:, 0]), "b": (("n", "k"), shared)}), tmp_path / "s")
    assert len(calls) == 2


@pytest.mark.parametrize(
    "dataset",
    [
        xr.Dataset({"a/b": 1}),
        xr.Dataset({"a": ("n", np.array([1, "x"], object))}),
        xr.Dataset(attrs={"a": object()}),
    ],
)
def test_what_cannot_be_stored_is_refused(tmp_path, dataset):
    with pytest.raises(InputError):
        write_store(dataset, tmp_path / "s")
    assert not is_store(tmp_path / "s")


def test_fingerprints_follow_content_alone(tmp_path):
    prints = []
    changed = numbers()
    changed["X"][7, 1] += 1e-12
    for name, dataset in enumerate([numbers(), numbers(), changed, numbers(rows=11)]):
        write_store(dataset.assign_attrs(source=name), tmp_path / "s")
        prints.append(fingerprint(open_store(tmp_path / "s")))
    assert prints[0] == prints[1]
    assert len(set(prints)) == 3
    assert fingerprint(every_type()) != fingerprint(every_type().assign_coords(feature=[*"xzy"]))
