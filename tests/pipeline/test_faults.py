"""Real processes that are killed, cut off and starved of disk."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time
import uuid
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import xarray as xr

import riemdask as rd
from riemdask.pipeline.commands.status import read_status
from tests.pipeline.conftest import make_table

pytestmark = [pytest.mark.services, pytest.mark.timeout(1500)]

N_ROWS, N_TRAIN, N_KILLS, KILLS_IN_A_ROW = 4000, 3000, 20, 5
CONFIG = """
[input]
path = "trees.csv"
id = "name"
label = "kind"
target = "y"
chunk_rows = 500
[test]
fraction = 0.25
[metric]
max_samples = 600
[output]
export = "csv"
keep = 1
[cluster]
dashboard = false
"""
# Loaded into each worker: logs the rows that it solves, and the first to pass a mark dies.
COUNT_AND_DIE = """
import os, pathlib, signal
from riemdask.geometry.solver import solve_rows
from riemdask.statistics import passes

log = pathlib.Path({log!r})

def counting(metric, rows, *args):
    solved = solve_rows(metric, rows, *args)
    if len(metric.tensors) > 1:
        with log.open("a") as file:
            print(len(rows), file=file)
        if sum(map(int, log.read_text().split())) > {mark}:
            try:
                log.with_suffix(".died").touch(exist_ok=False)
            except FileExistsError:
                return solved
            os.kill(os.getpid(), signal.SIGKILL)
    return solved

passes.solve_rows = counting
"""


class Command:
    """A process in a group of its own, whose descendants can be found after it is gone."""

    def __init__(self, *arguments, **environment):
        self.mark, self.lines = uuid.uuid4().hex, []
        self.process = subprocess.Popen(
            [sys.executable, *map(str, arguments)],
            env=os.environ | environment | {"TEST_MARK": self.mark},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )

    def __enter__(self):
        return self

    def __exit__(self, *failure):
        for process in self.family():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.stdout.close()
        self.process.wait()

    def family(self):
        processes = psutil.process_iter(["environ"])
        return [p for p in processes if (p.info["environ"] or {}).get("TEST_MARK") == self.mark]

    def reaches(self, text):
        for line in self.process.stdout:
            self.lines.append(line)
            if text in line:
                return True
        return False

    def ends(self):
        """The exit code, once nothing of the command is left running."""
        self.process.wait(timeout=400)
        assert not psutil.wait_procs(self.family(), timeout=30)[1]
        self.lines += self.process.stdout
        assert "Traceback" not in self.log, self.log
        return self.process.returncode

    @property
    def log(self):
        return "".join(self.lines)


def riemdask_run(config, output, *options, **environment):
    main = "from riemdask.cli import main; main()"
    return Command("-c", main, "run", config, "--output", output, *options, **environment)


def finish(config, output, *options):
    with riemdask_run(config, output, *options) as command:
        assert command.ends() == 0, command.log
    return loaded(output)


def loaded(output):
    return rd.open_results(output).compute(scheduler="synchronous")


def same_bits(left, right):
    return left.drop_attrs().identical(right.drop_attrs())


@contextlib.contextmanager
def standing_cluster(folder):
    """A scheduler and a worker that outlive any run."""
    file, loopback = folder / "scheduler.json", ("--host", "127.0.0.1", "--no-dashboard")
    shared = (*loopback, "--dashboard-address", "127.0.0.1:0", "--scheduler-file", file)
    quiet = {"DASK_LOGGING__DISTRIBUTED": "critical"}
    with (
        Command("-m", "dask", "scheduler", "--port", 0, *shared, **quiet) as scheduler,
        Command("-m", "dask", "worker", "--nthreads", 1, "--no-nanny", *shared, **quiet),
    ):
        yield SimpleNamespace(options=("--scheduler", file), scheduler=scheduler.process)


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """A configuration with its uninterrupted results, and an output that holds earlier ones."""
    folder = tmp_path_factory.mktemp("job")
    config, table = folder / "run.toml", make_table(N_ROWS)
    config.write_text(CONFIG)
    with standing_cluster(folder) as cluster:
        table[:1000].to_csv(folder / "trees.csv", index=False)
        earlier = finish(config, folder / "earlier", *cluster.options)
        table.to_csv(folder / "trees.csv", index=False)
        whole = finish(config, folder / "whole", *cluster.options)
        yield SimpleNamespace(
            folder=folder, config=config, earlier=earlier, whole=whole, standing=cluster.options
        )


def used_output(job, output):
    return shutil.copytree(job.folder / "earlier", output, symlinks=True)


def assert_all_that_reads_is_whole(job, output):
    def is_whole(results):
        return same_bits(results, job.earlier) or same_bits(results, job.whole)

    assert is_whole(loaded(output))
    expected = [job.earlier["scores"].values, job.whole["scores"].values]
    for store in [*output.glob("runs/*/results.zarr"), output / "latest/results.zarr"]:
        try:
            scores = xr.open_zarr(store, consolidated=False)["scores"].values
        except (FileNotFoundError, KeyError):
            assert store.parent.name != "latest"
        else:
            assert any(np.array_equal(scores, whole) for whole in expected)
    assert json.loads((output / "summary.json").read_text())["mean"]["converged"]
    assert (output / "report.html").read_text().rstrip().endswith("</html>")
    assert len((output / "scores.csv").read_text().splitlines()) - 1 in (1000, N_ROWS)


def test_a_worker_killed_in_mid_iteration(job, tmp_path):
    log, preload = tmp_path / "solved.log", tmp_path / "count_and_die.py"
    preload.write_text(COUNT_AND_DIE.format(log=str(log), mark=2.6 * N_TRAIN))
    preloads = {"DASK_DISTRIBUTED__WORKER__PRELOAD": repr([str(preload)])}
    with riemdask_run(job.config, tmp_path / "out", "--workers", 2, **preloads) as command:
        assert command.ends() == 0, command.log
    results = loaded(tmp_path / "out")
    summary = results.attrs["summary"]
    assert same_bits(results, job.whole)
    assert summary["cluster"]["workers_lost"] == 1
    needed = summary["solves"] + summary["importance"]["target"]["solves"]
    assert 0 < sum(map(int, log.read_text().split())) - needed <= N_TRAIN
    assert all(worker["peak_memory"] for worker in summary["cluster"]["workers"][-1:])


def test_the_driver_killed_at_seeded_moments(job, tmp_path):
    """Each output suffers several kills in a row. Local workers must go with the driver; standing
    ones outlive it, and go on writing."""
    seconds = {f"{s['name']}: ": s["seconds"] for s in job.whole.attrs["summary"]["stages"]}
    seconds["report: done"] = 0.03  # publishing and pruning
    marks, random, kills = list(seconds), np.random.default_rng(6), 0
    while kills < N_KILLS:
        output = used_output(job, tmp_path / f"after-{kills}")
        # Always one in the mean and one while publishing, where most can go wrong.
        others = [mark for mark in marks if mark not in ("mean: ", "report: done")]
        chosen = {"mean: ", "report: done", *random.choice(others, KILLS_IN_A_ROW - 2, False)}
        for mark in sorted(chosen, key=marks.index):
            delay = random.random() * min(seconds[mark], 2.0)
            options = ("--workers", 1) if kills % 7 == 1 else job.standing
            with riemdask_run(job.config, output, *options) as command:
                if command.reaches(mark):
                    time.sleep(delay)
                    command.process.kill()
                assert command.ends() in (0, -signal.SIGKILL), command.log
            kills += command.process.returncode != 0
            assert read_status(output).attempt["state"] != "running"
            assert_all_that_reads_is_whole(job, output)
        assert same_bits(finish(job.config, output, *job.standing), job.whole)
        assert len(list(output.glob("runs/*"))) == len(list(output.glob("stages/mean.*"))) == 1
        assert (output / "scores.csv").read_bytes() == (
            job.folder / "whole/scores.csv"
        ).read_bytes()


def test_sigterm_then_ctrl_c_and_a_second_run_meanwhile(job, tmp_path):
    output = used_output(job, tmp_path / "out")
    with riemdask_run(job.config, output, "--workers", 1) as command:
        assert command.reaches("mean: iteration 1")
        command.process.send_signal(signal.SIGSTOP)
        with riemdask_run(job.config, output) as second:
            assert second.ends() == 5
        assert "mean          running" in str(read_status(output))
        command.process.terminate()
        command.process.send_signal(signal.SIGCONT)
        assert command.ends() == 143, command.log
    with riemdask_run(job.config, output, "--workers", 2) as command:
        assert command.reaches("mean: resuming after iteration")
        os.killpg(command.process.pid, signal.SIGINT)  # as a terminal does
        assert command.ends() == 130, command.log
    assert read_status(output).attempt["state"] == "stopped"
    assert same_bits(loaded(output), job.earlier)
    assert same_bits(finish(job.config, output, *job.standing), job.whole)


def test_loss_of_the_scheduler(job, tmp_path):
    output = used_output(job, tmp_path / "out")
    with (
        standing_cluster(tmp_path) as cluster,
        riemdask_run(job.config, output, *cluster.options) as command,
    ):
        assert command.reaches("mean: iteration 1")
        cluster.scheduler.kill()
        assert command.ends() == 4, command.log
    assert "scheduler" in read_status(output).attempt["error"]
    assert same_bits(loaded(output), job.earlier)
    assert same_bits(finish(job.config, output, *job.standing), job.whole)


@pytest.mark.skipif(sys.platform != "linux", reason="sets the limits of running processes")
def test_a_disk_that_fills_up(job, tmp_path):
    """Under a file size limit the kernel cuts writes short, then fails them, as on a full disk."""
    output = used_output(job, tmp_path / "out")
    for mark, room in (("features: done", 0), ("mean: iteration 1", 6000), ("export: done", 6000)):
        with riemdask_run(job.config, output, "--workers", 1) as command:
            assert command.reaches(mark), command.log
            for process in command.family():
                process.rlimit(psutil.RLIMIT_FSIZE, (room, room))
            assert command.ends() == 1, command.log
        assert "make room" in command.log
        assert read_status(output).exit_code == 1
        assert same_bits(loaded(output), job.earlier)
        assert_all_that_reads_is_whole(job, output)
    assert same_bits(finish(job.config, output, *job.standing), job.whole)


def test_the_demo_with_a_performance_report_and_on_a_terminal(tmp_path):
    main = "from riemdask.cli import main; main()"
    # A new terminal has no rows, and so no room for a bar.
    sized = f"import termios; termios.tcsetwinsize(2, (24, 100)); {main}"
    on_terminal = (
        f"import pty, sys; sys.exit(pty.spawn([sys.executable, '-c', {sized!r}, *sys.argv[1:]]))"
    )
    with Command("-c", main, "demo", "--output", tmp_path, "--workers", 2) as command:
        assert command.ends() == 0, command.log
    assert "Dashboard: http://127.0.0.1:" in command.log
    assert "tasks [" not in command.log
    assert loaded(tmp_path).attrs["summary"]["classification"]["test"]["error"] < 0.05

    config = tmp_path / "demo.toml"
    changed = config.read_text().replace("[metric]", "[metric]\nmax_iter = 60")
    config.write_text(changed + "performance_report = true\n")
    with Command("-c", on_terminal, "run", config, "--workers", 1) as command:
        assert command.ends() == 0, command.log
    assert "prepare: unchanged" in command.log
    assert "tasks [" in command.log
    assert "Learning the metric" in command.log
    assert "Bokeh" in (tmp_path / "performance.html").read_text()
