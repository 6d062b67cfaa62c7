import logging

import dask
import numpy as np
import pandas as pd
import pytest


def make_table(n_rows=240, seed=0):
    """Three classes in four columns of unlike units; a longer table begins with the shorter."""
    noise = np.random.default_rng(seed).normal(size=(n_rows, 5))
    kind = np.arange(n_rows) % 3
    spreads = np.array([[1, 0.3, 1, 1], [0.3, 1, 1, 1], [1, 1, 0.3, 1]])
    values = noise[:, :4] * spreads[kind] + 2.5 * np.eye(3, 4)[kind]
    table = pd.DataFrame(values * [1, 1000, 0.01, 5], columns=["a", "b", "c", "d"])
    table["y"] = 3 * values[:, 0] - values[:, 3] + 0.1 * noise[:, 4]
    table["kind"] = np.array(["ash", "elm", "oak"])[kind]
    table.insert(0, "name", [f"tree{row:04d}" for row in range(n_rows)])
    return table


class Project:
    """A folder with a table and its configuration, run in this process."""

    def __init__(self, folder):
        self.folder, self.output = folder, folder / "out"
        self.config = folder / "run.toml"
        self.write(make_table())

    def write(self, table, name="trees.csv"):
        self.table = table
        table.to_csv(self.folder / name, index=False)

    def configure(self, sections="", source='label = "kind"\ntarget = "y"', output=""):
        self.config.write_text(
            f'[input]\npath = "trees.csv"\nid = "name"\nchunk_rows = 100\n{source}\n'
            f'[output]\npath = "out"\n{output}\n{sections}\n'
        )
        return self.config

    def run(self, *args, **kwargs):
        from riemdask.pipeline.config_file import load_config
        from riemdask.pipeline.run import run

        return run(load_config(self.configure(*args, **kwargs)))

    def results(self):
        import riemdask as rd

        return rd.open_results(self.output).compute()


@pytest.fixture
def in_process(monkeypatch):
    """Stages run in this thread, and the pages, which have tests of their own, are stubs."""
    # No test cuts the power, and a run would wait for the disk after each of its many files.
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
    monkeypatch.setattr(
        "riemdask.pipeline.cluster.compute.Compute.start_cluster", lambda self: None
    )
    monkeypatch.setattr("riemdask.pipeline.publish.render_report", lambda *args: "<p>report</p>")
    monkeypatch.setattr("riemdask.plot.explorer.standalone.page_of", lambda *args: "<p>map</p>")
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture
def terminal(tmp_path, monkeypatch):
    """Commands run in the test's folder, and their logging is undone afterwards."""
    monkeypatch.chdir(tmp_path)
    logger = logging.getLogger("riemdask")
    for name in ("handlers", "level", "propagate"):
        monkeypatch.setattr(logger, name, getattr(logger, name))
    yield
    logger.setLevel(logging.NOTSET)


@pytest.fixture
def project(tmp_path, in_process):
    return Project(tmp_path)


@pytest.fixture
def solved_rows(monkeypatch):
    """The number of rows in each call of the solver, on a metric that is curved."""
    from riemdask.statistics import passes

    counts, solve = [], passes.solve_rows

    def counting(metric, rows, *args):
        if len(metric.tensors) > 1:
            counts.append(len(rows))
        return solve(metric, rows, *args)

    monkeypatch.setattr(passes, "solve_rows", counting)
    return counts
