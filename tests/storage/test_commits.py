from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from riemdask.errors import InputError, StoreError
from riemdask.storage.commits import (
    Commit,
    CommitConflict,
    commit,
    drop_commit,
    latest_commit,
    list_commits,
)
from riemdask.storage.location import Location


def test_readers_follow_the_highest(tmp_path):
    assert latest_commit(tmp_path / "log") is None
    for after in range(11):
        commit(tmp_path / "log", {"n": after}, after)
    drop_commit(tmp_path / "log", 1)
    assert list_commits(tmp_path / "log") == list(range(2, 12))
    assert latest_commit(tmp_path / "log") == Commit(11, {"n": 10})
    with pytest.raises(CommitConflict):
        commit(tmp_path / "log", {}, after=0)


def test_one_of_many_rivals_wins(tmp_path):
    file = Location.of(tmp_path / "prize")
    with ThreadPoolExecutor(8) as pool:
        won = list(pool.map(lambda rival: file.create(bytes([rival])), range(8)))
    assert sum(won) == 1
    assert file.read() == bytes([won.index(True)])
    assert Location.of(tmp_path).children() == ["prize"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [("17", "16", "checksum"), ("}}", "", "whole JSON"), ('format":1', 'format":2', "newer")],
)
def test_a_bad_commit_is_named(tmp_path, old, new, message):
    commit(tmp_path, {"run": 17}, after=0)
    file = tmp_path / "00000001.json"
    file.write_text(file.read_text().replace(old, new))
    with pytest.raises(StoreError, match=f"00000001.json.*{message}"):
        latest_commit(tmp_path)


def test_format_1_still_opens():
    assert latest_commit(Path(__file__).parent / "format1/commits") == Commit(1, {"run": "first"})


def test_a_password_in_a_url_is_refused_and_not_repeated():
    with pytest.raises(InputError, match="password") as raised:
        Location.of("memory://me:hunter2@bucket/data.zarr")
    assert "hunter2" not in str(raised.value)
