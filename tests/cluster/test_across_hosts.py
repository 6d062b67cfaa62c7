"""A run over a network, with default settings, on which one worker's link is cut midway."""

import os
import sys

import pytest
import xarray as xr

import riemdask as rd
from tests.cluster.hosts import hosts
from tests.cluster.processes import run_study, wait_until

pytestmark = [pytest.mark.services, pytest.mark.timeout(900)]

# Each worker notes the solves that it finishes. The far worker's second one waits for the cut:
# so its task is under way then, and the run can't end unless the other worker does it again.
NOTES_ITS_SOLVES = """
import pathlib, time
from distributed import get_worker
from riemdask.statistics import passes

def noting(*args, solve=passes.solve_rows, **kwargs):
    name = get_worker().name
    notes = pathlib.Path("notes")
    is_cut = (notes / "cut").exists()
    if name == "far" and not is_cut and (notes / "far").exists():
        (notes / "midway").touch()
        while not (notes / "cut").exists():
            time.sleep(0.05)
    solved = solve(*args, **kwargs)
    (notes / (f"{name}-after" if is_cut else name)).touch()
    return solved

passes.solve_rows = noting
"""


def start_dask(host, role, folder, *arguments):
    command = [sys.executable, "-m", f"distributed.cli.dask_{role}", "--host", host.address]
    command += ["--no-dashboard", "--dashboard-address", f"{host.address}:0", *arguments]
    with (folder / f"{host.address}.log").open("w") as log:
        return host.start(*command, cwd=folder, stderr=log)


def test_a_cut_link_loses_a_worker_and_no_bit_of_the_results(study):
    (notes := study / "notes").mkdir()
    (study / "noting.py").write_text(NOTES_ITS_SOLVES)
    with hosts(3) as (head, near, far):
        scheduler = f"tcp://{head.address}:8786"
        (study / "hosts.toml").write_text(
            f'{(study / "run.toml").read_text()}scheduler = "{scheduler}"\nworkers = 2\n'
        )
        start_dask(head, "scheduler", study, "--port", 8786)
        options = [scheduler, "--no-nanny", "--nthreads", 1, "--preload", "noting.py"]
        start_dask(near, "worker", study, *options, "--name", "near")
        doomed = start_dask(far, "worker", study, *options, "--name", "far")
        main = [sys.executable, "-c", "from riemdask.cli import main; main()"]
        with (log := study / "driver.log").open("w") as stream:
            words = ["run", "hosts.toml", "--output", "hosts"]
            driver = head.start(*main, *words, cwd=study, stdout=stream, stderr=stream)
        signs = [notes / name for name in ("near", "far", "midway")]
        wait_until(lambda: all(map(os.path.exists, signs)) or driver.poll() is not None, 400)
        assert driver.poll() is None, log.read_text()
        pids = ("self", driver.pid, doomed.pid)
        assert len({os.readlink(f"/proc/{pid}/ns/net") for pid in pids}) == len(pids)
        far.cut()
        (notes / "cut").touch()
        assert doomed.poll() is None

        # Meanwhile the cluster can only wait for the silence to last.
        local = run_study(study, "--workers", 1, "--output", "local")
        assert local.returncode == 0, local.stderr
        assert driver.wait(400) == 0, log.read_text()

    assert f"Lost worker far at tcp://{far.address}" in log.read_text()
    assert (notes / "near-after").exists()
    results = rd.open_results(study / "hosts")
    cluster = results.attrs["summary"]["cluster"]
    assert (cluster["n_workers"], cluster["workers_lost"]) == (2, 1)
    xr.testing.assert_equal(results, rd.open_results(study / "local"))
    tables = sorted((study / "local").glob("*.csv"))
    assert tables
    for table in tables:
        assert (study / "hosts" / table.name).read_bytes() == table.read_bytes()
