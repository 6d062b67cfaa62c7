"""The inputs and settings from which test_any_change.py starts, and its runs."""

import json
import os
import shutil

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

import riemdask as rd
from riemdask.models import content_hash
from riemdask.pipeline.config_file import parse_config
from riemdask.pipeline.run import run
from tests.pipeline.conftest import make_table

SEED = int(os.environ.get("RIEMDASK_SEED", "0"))
N_ROWS = 48

BARE = {"input.path": "trees.csv", "metric.kind": "euclidean", "output.export": ["csv"]}
NAMED = BARE | {"input.id": "name", "input.missing": "drop"}
FLAT = NAMED | {"input.label": "kind", "input.target": "y"}
SPLIT = FLAT | {"test.fraction": 0.25}
CURVED = NAMED | {"input.label": "kind", "solver.tol": 1e-3, "metric.kind": "auto"}
BASES = {
    "flat": FLAT,
    "split": SPLIT,
    "apart": FLAT | {"test.path": "test.csv"},
    "many": FLAT | {"input.path": "parts/*.csv"},
    "judged": SPLIT | {"classification": {}, "baselines.methods": "linear", "neighbors": {}},
    "explored": NAMED | {"input.label": "kind", "clusters.n_clusters": 2, "groups": {}},
    "paired": FLAT | {"correlate.given": "d"},
    "by label": NAMED | {"input.label": "kind", "correlate.against_target": True},
    "curved": CURVED,
    "low-rank": CURVED | {"metric.form": "low-rank", "metric.rank": 1, "input.target": "y"},
    "density": NAMED | {"metric.kind": "density", "metric.n_centers": 3, "solver.tol": 1e-2},
    "tangent": FLAT | {"metric.kind": "tangent", "metric.max_iter": 2, "metric.n_centers": 2},
    "map": NAMED | {"metric.kind": "map", "metric.max_iter": 2, "metric.n_centers": 2},
    "saved": NAMED | {"metric.kind": "saved", "metric.path": "metric.zarr", "input.drop": "y"},
    "applied": {"input.path": "trees.csv", "model.path": "model.zarr", "correlate": {}},
    "encoded": SPLIT | {"input.missing": "keep", "prepare.encode": True},
    "book": BARE | {"input.path": "trees.xlsx", "input.sheet": 1},
    "images": BARE | {"input.path": "images.npz", "input.variable": "day"},
    "field": BARE | {"input.path": "field.zarr"},
}


def trees(n_rows, seed):
    table = make_table(n_rows, seed)
    table["name"] += f"-{seed}"
    table["site"] = [f"plot{row // 4}" for row in range(n_rows)]
    table.loc[5, "a"] = 0.125
    return table


def write_inputs(folder):
    table = trees(N_ROWS, SEED)
    random = np.random.default_rng(SEED)
    (folder / "parts").mkdir()
    for name, rows in {
        "trees.csv": table,
        "copy.csv": table,
        "test.csv": trees(12, SEED + 1).assign(z=random.normal(size=12)),
        "other-test.csv": trees(16, SEED + 2),
        "parts/1.csv": table[:20],
        "parts/2.csv": with_an_incomplete_row(table[20:], 0),
    }.items():
        rows.to_csv(folder / name, index=False)
    X = table[list("abcd")]
    with pd.ExcelWriter(folder / "trees.xlsx") as book:
        X.to_excel(book, sheet_name="all", index=False)
        X[:30].to_excel(book, sheet_name="some", index=False)
    images = random.random((2, 20, 4, 4))
    np.savez(folder / "images.npz", day=images[0], night=images[1])
    values = random.normal(size=(12, 12))
    zarr.create_array(folder / "field.zarr", data=values, dimension_names=["time", "place"])
    for prefix, width in (("", 4), ("other-", 3)):
        rd.save(rd.PGA(2).fit(X.iloc[:, :width]), folder / f"{prefix}model.zarr")
        metric = rd.BlendedMetric(np.zeros((1, 4)), np.full((1, 4), width))
        rd.save(metric, folder / f"{prefix}metric.zarr")


def with_an_incomplete_row(table, row):
    return pd.concat([table, table.iloc[[row]].assign(a=np.nan, name="new")])


class Bench:
    """Every run has the same paths, so that nothing differs but what a test changes."""

    def __init__(self, root):
        self.root = root
        self.folder = root / "project"
        (root / "inputs").mkdir()
        write_inputs(root / "inputs")

    def start_from(self, base):
        snapshot = self.root / base
        shutil.rmtree(self.folder, ignore_errors=True)
        if not snapshot.exists():
            shutil.copytree(self.root / "inputs", self.folder)
            self.run(BASES[base])
            self.folder.rename(snapshot)
        shutil.copytree(snapshot, self.folder, symlinks=True)

    def run(self, settings):
        settings = {"output.path": "out"} | settings
        lines = [f"{key} = {json.dumps(value)}" for key, value in settings.items()]
        return run(parse_config("\n".join(lines), self.folder))

    def outcome(self):
        """The results, the exports and models, and the summary without times and run numbers."""
        output = self.folder / "out"
        results = rd.open_results(output).compute()
        del results.attrs["summary"]
        summary = json.loads((output / "summary.json").read_text())
        tables = [*output.glob("*.csv"), *output.glob("*.parquet")]
        files = {table.name: table.read_bytes() for table in tables}
        for name, path in summary["files"].items():
            if name.endswith(".zarr") and name != "results.zarr":
                files[name] = content_hash(rd.load(output / path))
        for key in ("run", "started", "finished", "seconds", "solves", "cluster"):
            del summary[key]
        del summary["riemdask_checksum"]
        summary["model"].pop("fitted_in_run", None)
        summary["files"] = sorted(summary["files"])
        summary["stages"] = [(stage["name"], stage["fingerprint"]) for stage in summary["stages"]]
        return results, files, summary

    def check_rerun(self, settings):
        assert self.run(settings).is_new
        results, files, summary = self.outcome()
        assert not self.run(settings).is_new
        shutil.rmtree(self.folder / "out")
        self.run(settings)
        clean_results, clean_files, clean_summary = self.outcome()
        xr.testing.assert_identical(results, clean_results)
        assert files == clean_files
        assert summary == clean_summary

    def mode_after_an_upgrade(self, settings):
        """Under "keep", and with other code, so that only the settings can tell."""

        def stop(config, rows, choice, stages):
            raise Chosen(choice.mode)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("riemdask.pipeline.reuse.code_version", lambda: "a later release")
            patch.setattr("riemdask.pipeline.run.part_rows", stop)
            with pytest.raises(Chosen) as chosen:
                self.run(settings | {"model.on_new_data": "keep"})
        return chosen.value.args[0]


class Chosen(Exception):
    """Ends a run as soon as it has chosen its model."""
