"""An output folder touches only what it made, and mends what it made."""

import errno
import json
import os
import shutil

import numpy as np
import pandas as pd
import psutil
import pytest

import riemdask as rd
from riemdask.pipeline.commands.status import read_status
from tests.pipeline.conftest import make_table

pytestmark = pytest.mark.slow

FLAT = '[metric]\nkind = "euclidean"\n'
CSV = 'export = "csv"'
KEEP = '[model]\non_new_data = "keep"\n'
FLAG = '[solver]\non_failure = "flag"\n'


def put(file, text="mine"):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    return file


def scores(project):
    return project.results()["scores"].values


def test_the_users_dated_folders_are_neither_runs_nor_pruned(project):
    mine = [put(project.output / f"runs/{year}0301/notes.txt") for year in (2023, 2024)]
    mine.append(put(project.output / "runs/20240301/summary.json", '{"format_version": 7}'))
    for size in (30, 33):
        project.write(make_table(size))
        summary = project.run(FLAT, output="keep = 1").summary
        mine.append(put(project.output / f"runs/{summary['run']:06d}/notes.txt"))
    assert (summary["run"], len(scores(project))) == (2, 33)
    assert all(file.exists() for file in mine)
    assert os.listdir(project.output / "runs/000001") == ["notes.txt"]


def test_a_file_that_the_user_added_later_is_refused_before_any_work(project):
    project.run(FLAT)
    mine = put(project.output / "predictions.csv")
    assert not project.run(FLAT).is_new
    with pytest.raises(rd.InputError, match=r"predictions\.csv is in the way"):
        project.run(FLAT, output=CSV)
    assert mine.read_text() == "mine"
    assert read_status(project.output).attempt["run"] == 2


def test_an_edited_export_is_kept_under_another_name(project):
    project.run(FLAT, output=CSV)
    export = (project.output / "scores.csv").read_bytes()
    put(project.output / "scores.csv", "sorted by hand")
    project.run(FLAT, output=CSV)
    assert (project.output / "scores.csv").read_bytes() == export
    assert (project.output / "scores.edited-1.csv").read_text() == "sorted by hand"


@pytest.mark.parametrize("share", [None, 0.5])
def test_any_damaged_file_is_named_and_rebuilt(project, share):
    project.write(make_table(30))
    project.run(FLAT + KEEP, output=CSV)
    project.write(make_table(36))
    project.run(FLAT + KEEP, output=CSV)
    before, export = scores(project), (project.output / "scores.csv").read_bytes()
    for pattern in [
        *("attempts/*.json", ".riemdask-ledger", "summary.json", "scores.csv", "report.html"),
        *("latest/summary.json", "latest/scores.csv", "latest/results.zarr/scores/c/0/0"),
        *("latest/model.zarr/*.mean_/c/0", "stages/input.zarr/zarr.json", "stages/logs-*.json"),
        "stages/logs.*/logs.zarr/coordinates/c/0/0",
    ]:
        file = max(project.output.glob(pattern))
        content = file.read_bytes()
        file.unlink()
        if share is not None:
            file.write_bytes(content[: int(share * len(content))])
        project.run(FLAT + KEEP, output=CSV)
        assert "Found: " in str(read_status(project.output)), pattern
        np.testing.assert_array_equal(scores(project), before)
        for copy in ("scores.csv", "latest/scores.csv"):
            assert (project.output / copy).read_bytes() == export
    assert not project.run(FLAT + KEEP, output=CSV).is_new
    assert "Found: " not in str(read_status(project.output))


def test_a_kept_model_that_is_lost_is_an_error(project):
    project.run(FLAT + KEEP)
    shutil.rmtree(project.output / "stages")
    shutil.rmtree(project.output / "runs/000001/model.zarr")
    project.write(make_table(300))
    with pytest.raises(rd.StoreError, match="model of run 1 can't be read"):
        project.run(FLAT + KEEP)
    assert len(scores(project)) == 240


def test_a_failed_look_is_not_taken_for_absence(project, monkeypatch):
    project.run(FLAT)
    before, looks = scores(project), (os.stat, os.listdir, open)

    for module, look in zip(("os", "os", "builtins"), looks, strict=True):

        def failing(path, *arguments, look=look, **keywords):
            if "runs" in str(path):
                raise OSError(errno.ESTALE, "Stale file handle")
            return look(path, *arguments, **keywords)

        with monkeypatch.context() as patch:
            patch.setattr(f"{module}.{look.__name__}", failing)
            with pytest.raises(OSError, match="Stale"):
                project.run(FLAT)
        np.testing.assert_array_equal(scores(project), before)


def test_latest_is_right_after_a_copy_that_followed_links(project):
    project.run(FLAT, output=CSV)
    shutil.copytree(project.output.rename(project.folder / "old"), project.output)
    project.write(make_table(250))
    project.run(FLAT, output=CSV)
    assert len(pd.read_csv(project.output / "latest/scores.csv")) == 250


def test_failed_runs_are_pruned(project):
    for size in range(60, 66):
        project.write(make_table(size))
        with pytest.raises(rd.SolverError):
            project.run("[solver]\nmax_iter = 1", output="keep = 2")
    assert len(list(project.output.glob("stages/features.*"))) == 2
    assert len(list(project.output.glob("stages/*.checkpoint.json"))) == 2


def test_runs_need_no_links_no_locks_and_replace_no_open_file(project, monkeypatch):
    def unsupported(*arguments, **keywords):
        raise OSError(errno.EOPNOTSUPP, "Operation not supported")

    def unless_open(operation):
        def guarded(*paths, **keywords):
            if {file.path for file in psutil.Process().open_files()} & set(map(str, paths)):
                raise PermissionError(errno.EACCES, "The file is in use")
            return operation(*paths, **keywords)

        return guarded

    def files_only(descriptor, fsync=os.fsync):
        return unsupported() if os.path.isdir(descriptor) else fsync(descriptor)

    for name in ("os.link", "os.symlink", "fcntl.flock"):
        monkeypatch.setattr(name, unsupported)
    for name in ("replace", "remove", "unlink"):
        monkeypatch.setattr(os, name, unless_open(getattr(os, name)))
    monkeypatch.setattr(os, "fsync", files_only)
    project.run(FLAT, output=CSV)
    project.write(make_table(250))
    with open(project.output / "scores.csv"):  # in a spreadsheet
        project.run(FLAT, output=CSV)
    assert len(scores(project)) == 250
    assert not project.run(FLAT, output=CSV).is_new
    assert len(pd.read_csv(project.output / "scores.csv")) == 250
    assert json.loads((project.output / "summary.json").read_text())["run"] == 2


def test_a_wild_row_is_named_or_flagged(project):
    project.run("[test]\nfraction = 0.5\n")
    clean, table = scores(project), project.table
    project.output.rename(project.folder / "fitted")
    table.loc[77, ["a", "b"]] = 1e150, -1e150
    project.write(table)
    apply = '[model]\npath = "fitted"\n[test]\nfraction = 0.5\n[neighbors]\n'
    with pytest.raises(rd.SolverError, match=r"'tree0077', row 77 .*solver\.on_failure = .flag"):
        project.run(apply)
    summary = project.run(apply + FLAG, output=CSV).summary
    assert (summary["geodesics"]["converged"], summary["geodesics"]["flagged"]) == (239, 1)
    assert summary["regression"][0]["test"]["r2"] > 0.9
    results = project.results()
    for flags in (results["status"], results["scores"].isnull().all("component")):
        assert np.flatnonzero(flags).tolist() == [77]
    np.testing.assert_allclose(
        np.delete(scores(project), 77, 0), np.delete(clean, 77, 0), atol=1e-9
    )
    assert pd.read_csv(project.output / "predictions.csv")["status"].ne(0).sum() == 1

    # Too many to be wild.
    table.loc[:14, "a"] = 1e200
    project.write(table)
    with pytest.raises(rd.SolverError, match=r"1[56] of 2[34]. rows"):
        project.run(apply + FLAG)


def test_flagged_rows_take_no_part_in_a_fit(project):
    project.run()
    rd.save(rd.load(project.output / "latest/model.zarr")[-1].metric_, project.folder / "m.zarr")
    saved = '[metric]\nkind = "saved"\npath = "m.zarr"\n[correlate]\non = "scores"\n' + FLAG
    table = project.table.assign(b=project.table["b"] / 1000, c=project.table["c"] * 100)
    project.write(table.drop(77))
    without = project.run(saved).summary["regression"], project.results()
    table.loc[77, "a"] = 1e200
    project.write(table)
    errors, results = project.run(saved).summary["regression"], project.results()
    assert errors[0]["train"] == pytest.approx(without[0][0]["train"], rel=1e-4)
    for name in ("mean", "components", "input_std"):
        np.testing.assert_allclose(results[name], without[1][name], atol=1e-4)


def test_a_sound_folder_draws_no_warning(project, caplog):
    for settings in ("", "", "[pga]\nn_components = 2"):
        project.run(FLAT + settings)
    assert [record.message for record in caplog.records if record.levelname == "WARNING"] == []
