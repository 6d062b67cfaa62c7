import json
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import riemdask as rd
from riemdask.errors import OutputInUseError
from riemdask.pipeline.commands.status import read_status
from riemdask.statistics import MeanState
from riemdask.storage.checksums import SEAL, seal
from riemdask.storage.output import lock
from riemdask.storage.output.folder import OutputFolder
from riemdask.storage.output.lock import Attempt, last_attempt

FIXTURE = Path(__file__).parent / "format1/output"


@pytest.fixture(params=["disk", "url"])
def folder(request, tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "HEARTBEAT_SECONDS", 0.02)
    return OutputFolder(tmp_path if request.param == "disk" else f"memory://{tmp_path}")


def from_another_host(monkeypatch):
    monkeypatch.setattr(lock, "_process_table", lambda: "another host")


def abandoned(folder, **fields):
    """The record that a killed run leaves."""
    attempt = Attempt(folder)
    attempt.finish("running", **fields)
    return attempt


def test_one_of_many_rivals_gets_the_folder(tmp_path):
    def claim(_):
        try:
            return Attempt(OutputFolder(tmp_path))
        except OutputInUseError:
            return None

    with ThreadPoolExecutor(8) as pool:
        (winner,) = filter(None, pool.map(claim, range(8)))
    winner.finish("succeeded")
    Attempt(OutputFolder(tmp_path)).finish("succeeded")


def test_a_dead_process_holds_no_lock(folder):
    with subprocess.Popen([sys.executable, "-c", ""]) as process:
        pass
    abandoned(folder, pid=process.pid)
    assert last_attempt(folder)["state"] == "died"
    successor = Attempt(folder)
    assert last_attempt(folder)["state"] == "running"
    successor.finish("succeeded")


def test_a_live_run_on_another_host_is_respected(folder, monkeypatch):
    owner = Attempt(folder)
    from_another_host(monkeypatch)
    with pytest.raises(OutputInUseError, match="in use by the run that started"):
        Attempt(folder)
    owner.require_held()
    owner.finish("succeeded")


def test_a_silent_run_on_another_host_is_replaced_and_may_not_go_on(folder, monkeypatch):
    silent = abandoned(folder)
    from_another_host(monkeypatch)
    monkeypatch.setattr(lock, "LEASE_SECONDS", 0.1)
    Attempt(folder).finish("succeeded")
    with pytest.raises(OutputInUseError, match="taken over"):
        silent.require_held()


def test_a_long_dead_run_on_another_host_is_not_waited_for(folder, monkeypatch):
    record = abandoned(folder).record
    folder.write("attempts/000001.json", record | {"heartbeat": time.time() - 86_400})
    from_another_host(monkeypatch)
    monkeypatch.setattr(time, "sleep", pytest.fail)
    assert last_attempt(folder)["state"] == "died"
    Attempt(folder).finish("succeeded")


def test_format_1_results_and_checkpoints_open():
    results = rd.open_results(FIXTURE)
    assert results["sample"].values.tolist() == list("pqrstu")
    X = np.array([[0, 0], [1, 2], [2, 1], [4, 4], [5, 3], [6, 6]], float)
    model = rd.load(FIXTURE / "runs/000001/model.zarr")
    np.testing.assert_allclose(model.transform(X), results["scores"], atol=1e-5)
    assert "Run 2 failed" in str(read_status(FIXTURE))

    (checkpoint,) = FIXTURE.glob("stages/*.checkpoint.json")
    record = OutputFolder(FIXTURE).read(f"stages/{checkpoint.name}")
    state = MeanState.from_json(record["state"])
    resumed = rd.KarcherMean(model[-1].metric_, tol=state.tol).fit(X, resume=state)
    assert state.n_iter == 1 < resumed.n_iter_
    np.testing.assert_allclose(resumed.mean_, results["mean"], atol=1e-4)


def test_newer_damaged_and_unfinished_runs_are_refused(tmp_path):
    output = shutil.copytree(FIXTURE, tmp_path / "out")
    summary = output / "runs/000001/summary.json"
    shutil.copytree(summary.parent, output / "runs/000009", ignore=lambda *_: ["summary.json"])
    assert rd.open_results(output).attrs["summary"]["run"] == 1
    with pytest.raises(rd.StoreError, match="not a finished run"):
        rd.open_results(output / "runs/000009")
    with pytest.raises(rd.InputError, match=r"no run 9; it keeps \[1\]"):
        rd.open_results(output, run=9)
    newer = json.loads(summary.read_text()) | {"format_version": 3, SEAL: ""}
    summary.write_bytes(seal(json.dumps(newer).encode()))
    with pytest.raises(rd.StoreError, match="upgrade riemdask"):
        rd.open_results(output)
    summary.write_text("{")
    with pytest.raises(rd.StoreError, match="damaged"):
        rd.open_results(output)
