"""Folders of every format open whole, and keep their models. Never remake the archives.

Each run in them read `make_table`'s first rows. The one without a ledger is from ca6e63f, with a
second attempt that died; those with one are from 3e5595b.
"""

import errno
import json
import os
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import riemdask as rd
from riemdask.pipeline.commands.status import read_status
from riemdask.pipeline.config_file import load_config
from riemdask.pipeline.run import run
from riemdask.storage.checksums import is_intact
from riemdask.storage.output.folder import OutputFolder
from tests.pipeline.conftest import make_table

FIRST = "output-format-1.tar.gz"
WITH_LEDGER = "output-format-1-with-ledger.tar.gz"
ARCHIVES = {
    "out": FIRST,
    "tangent": WITH_LEDGER,
    "density": WITH_LEDGER,
    "low-rank": WITH_LEDGER,
    "covariance": "output-format-2.tar.gz",
}
# A Log is solved to `solver.tol`, and another release may stop elsewhere within that.
ATOL = dict.fromkeys(ARCHIVES, 2e-4) | {"out": 1e-5}


def unpack(project, name):
    """The output folder, and a function that reruns it on a table of so many rows."""
    with tarfile.open(Path(__file__).parent / ARCHIVES[name]) as archive:
        archive.extractall(project.folder, filter="data")
    config = project.folder / f"{name}.toml"
    if name == "out":
        config = project.configure('[model]\non_new_data = "keep"', output='export = "csv"')

    def rerun(n_rows=70):
        project.write(make_table(n_rows))
        return run(load_config(config))

    return project.folder / name, rerun


def replace_in(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


@pytest.mark.parametrize("name", ARCHIVES)
def test_a_folder_opens_whole_and_its_model_scores_as_it_did(project, name):
    output, _ = unpack(project, name)
    results = rd.open_results(output).compute()
    X = make_table(results.sizes["sample"])[list("abcd")]
    scores = rd.load(output / "runs/000001/model.zarr").transform(X)
    np.testing.assert_allclose(scores, results["scores"], atol=ATOL[name])
    np.testing.assert_allclose(rd.open_dataset(output / "stages/input.zarr")["X"][: len(X)], X)
    learner = rd.load(output / "stages/metric.000001/fitted.zarr")
    assert learner.metric_.form == results.attrs["summary"]["metric"]["form"]
    assert "Results: run 1" in str(read_status(output))


def test_a_classifier_gives_the_probabilities_that_it_gave(project):
    output, _ = unpack(project, "tangent")
    X = make_table(45)[list("abcd")]
    atol = ATOL["tangent"]
    found = rd.load(output / "runs/000001/classifier.zarr").predict_proba(X)
    np.testing.assert_allclose(found, rd.open_results(output)["probability"], atol=atol)
    found = rd.load(project.folder / "TangentClassifier.zarr").predict_proba(X / [1, 1000, 0.01, 5])
    np.testing.assert_allclose(found, np.load(project.folder / "probabilities.npy"), atol=atol)


@pytest.mark.slow
@pytest.mark.parametrize("name", ARCHIVES)
def test_a_rerun_keeps_the_model_and_seals_the_folder(project, name):
    output, rerun = unpack(project, name)
    before = rd.open_results(output).compute()
    summary = rerun().summary
    assert (summary["mode"], summary["model"]["fitted_in_run"]) == ("keep", 1)
    assert "Found: " not in str(read_status(output))
    after = rd.open_results(output).isel(sample=slice(before.sizes["sample"]))
    for variable in {"scores", "prediction", "probability"} & set(before):
        np.testing.assert_allclose(after[variable], before[variable], atol=ATOL[name])
    assert len(pd.read_csv(output / "scores.csv")) == 70
    np.testing.assert_array_equal(rd.open_results(output, run=1)["scores"], before["scores"])
    patterns = ("*.json", ".riemdask-*", "*/*.json", "runs/*/*summary*")
    assert all(is_intact(file.read_bytes()) for each in patterns for file in output.glob(each))
    assert not rerun().is_new


@pytest.mark.slow
def test_what_the_first_runs_left_is_pruned_and_the_users_files_stay(project):
    output, rerun = unpack(project, "out")
    mine = output / "runs/20240301/notes.txt"
    mine.parent.mkdir()
    mine.write_text("mine")
    replace_in(project.config, 'export = "csv"', "keep = 1")
    rerun()
    assert sorted(os.listdir(output / "runs")) == ["000003", mine.parent.name]
    assert not list(output.glob("stages/*.00000[12]"))
    assert not list(output.glob("stages/mean-*"))


@pytest.mark.slow
@pytest.mark.parametrize("copy", ["runs/000001/summary.json", "summary.json"])
def test_an_unsealed_summary_is_outvoted_by_its_two_copies(project, copy):
    output, rerun = unpack(project, "low-rank")
    replace_in(output / copy, '"seed": 0', '"seed": 1')
    assert rd.open_results(output).attrs["summary"]["settings"]["seed"] == 0
    assert rerun().summary["mode"] == "keep"
    assert f"Found: {output / copy} was" in str(read_status(output))
    assert json.loads((output / "runs/000001/summary.json").read_text())["settings"]["seed"] == 0


@pytest.mark.slow
def test_of_two_unsealed_summaries_that_differ_neither_is_believed(project):
    output, rerun = unpack(project, "out")
    damaged = output / "runs/000001/summary.json"
    replace_in(damaged, '"seed": 0', '"seed": 1')
    top = (output / "summary.json").read_bytes()
    for use in (rerun, lambda: rd.open_results(output), lambda: read_status(output)):
        with pytest.raises(rd.StoreError, match=r"differ at line \d+.*Delete the wrong one"):
            use()
    assert (output / "summary.json").read_bytes() == top
    damaged.unlink()
    assert rerun().summary["mode"] == "keep"


@pytest.mark.slow
def test_a_changed_digit_in_an_unsealed_ledger_claims_no_file_of_the_users(project):
    output, rerun = unpack(project, "density")
    mine = output / "runs/000009/scores.csv"
    mine.parent.mkdir()
    mine.write_text("mine")
    replace_in(output / ".riemdask-ledger", "000001/scores.csv", "000009/scores.csv")
    rerun()
    assert mine.read_text() == "mine"
    assert "runs/000001/scores.csv" in OutputFolder(output).read(".riemdask-ledger")["names"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["out", "density"])
def test_a_migration_that_is_cut_off_is_finished_by_the_next_run(project, name, monkeypatch):
    output, rerun = unpack(project, name)
    write = OutputFolder.write
    written = set()

    def write_and_fail(folder, file, record):
        """Each time that it writes something new, other than a heartbeat."""
        write(folder, file, record)
        step = (file, sum(name.startswith("stages/") for name in record.get("names", ())))
        if not file.startswith("attempts/") and step not in written:
            written.add(step)
            raise OSError(errno.EIO, "Input/output error")

    with monkeypatch.context() as patch:
        patch.setattr(OutputFolder, "write", write_and_fail)
        while ("runs/000001/summary.json", 0) not in written:
            with pytest.raises(OSError, match="Input/output"):
                rerun()
            assert rd.open_results(output).attrs["summary"]["run"] == 1
    assert rerun().summary["model"]["fitted_in_run"] == 1
    assert not list(output.glob("*edited*"))
