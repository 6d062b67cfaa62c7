"""Change any one setting, or any one part of the input: the rerun gives what a clean run gives.

RIEMDASK_SEED=7 draws other rows, and other cells to change.
"""

import shutil
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
import zarr

from riemdask.pipeline.config_file import _keys, config_model
from tests.pipeline.bench import BASES, FLAT, N_ROWS, SEED, Bench, with_an_incomplete_row


class Change(NamedTuple):
    """A setting's new value. It `refits` if a kept model must give way to it."""

    base: str
    value: object
    refits: bool = False


SETTINGS = {
    "seed": Change("split", 1, True),
    "input.path": Change("flat", "copy.csv"),
    "input.columns": Change("flat", ["a", "b"], True),
    "input.drop": Change("flat", "b", True),
    "input.label": Change("flat", "site", True),
    "input.target": Change("flat", "a", True),
    "input.id": Change("split", "site"),
    "input.missing": Change("flat", "error"),
    "input.missing_values": Change("flat", "0.125"),
    "input.variable": Change("images", "night"),
    "input.sample_dim": Change("field", "place"),
    "input.sheet": Change("book", 2),
    "input.header": Change("flat", 1),
    "input.skip_rows": Change("flat", -1),
    "input.delimiter": Change("flat", ","),
    "input.decimal": Change("flat", "."),
    "input.thousands": Change("flat", ","),
    "input.encoding": Change("flat", "cp1252"),
    "input.allow_missing_chunks": Change("field", True),
    "input.chunk_rows": Change("flat", 20),
    "test.fraction": Change("judged", 0.4, True),
    "test.by": Change("split", "site", True),
    "test.after": Change("split", "d", True),
    "test.path": Change("apart", "other-test.csv"),
    "test.label": Change("apart", "site"),
    "test.target": Change("apart", "z"),
    "prepare.encode": Change("split", True, True),
    "prepare.deskew": Change("images", True, True),
    "prepare.standardize": Change("flat", False, True),
    "prepare.n_components": Change("flat", 2, True),
    "prepare.whiten": Change("flat", True, True),
    "prepare.weights": Change("flat", [1.0, 2.0, 3.0, 4.0], True),
    "prepare.tol": Change("flat", 1e-4, True),
    "metric.kind": Change("curved", "covariance", True),
    "metric.form": Change("tangent", "diagonal", True),
    "metric.rank": Change("low-rank", 2, True),
    "metric.rho": Change("curved", 0.25, True),
    "metric.n_neighbors": Change("curved", 2, True),
    "metric.n_bins": Change("low-rank", 2, True),
    "metric.shared": Change("curved", True, True),
    # The default, but no key of LMNN: to give it asks for the covariance metric.
    "metric.n_centers": Change("curved", 10, True),
    "metric.shrinkage": Change("curved", 0.5, True),
    "metric.max_samples": Change("curved", 30, True),
    "metric.void_cost": Change("density", 5, True),
    "metric.max_iter": Change("tangent", 3, True),
    "metric.learn_from": Change("tangent", "target", True),
    "metric.teacher": Change("tangent", "none", True),
    "metric.class_weight": Change("tangent", "balanced", True),
    "metric.path": Change("saved", "other-metric.zarr", True),
    "solver.tol": Change("curved", 1e-2, True),
    "solver.search": Change("curved", "chord", True),
    "solver.on_failure": Change("flat", "flag"),
    "model.path": Change("applied", "other-model.zarr"),
    "model.on_new_data": Change("flat", "warm"),
    "output.export": Change("flat", "parquet"),
    "output.explore": Change("flat", False),
    "output.performance_report": Change("flat", True),
    "pga.n_components": Change("judged", 2, True),
    "pga.coordinates": Change("curved", "rescaled", True),
    "regression.alpha": Change("judged", 5, True),
    "regression.n_components": Change("flat", 2, True),
    "classification.n_components": Change("judged", 1, True),
    "map.n_components": Change("map", 1, True),
    "baselines.methods": Change("judged", []),
    "baselines.max_samples": Change("judged", 100),
    "importance.max_solves": Change("judged", 0),
    "neighbors.n_neighbors": Change("judged", 3),
    "neighbors.dimensions": Change("judged", [3]),
    "clusters.n_clusters": Change("explored", 3),
    "clusters.n_neighbors": Change("explored", 2),
    "groups.n_permutations": Change("explored", 99),
    "correlate.on": Change("paired", "scores"),
    "correlate.columns": Change("paired", ["a", "b"]),
    "correlate.against_target": Change("paired", True),
    "correlate.given": Change("paired", "kind"),
    "correlate.split": Change("paired", "blocked"),
}
# These, and all of [cluster], say where and how patiently the same results are made.
NO_CHANGE = {"solver.max_iter": 50, "output.keep": 1, "output.path": "./out", "cluster.workers": 3}
SPELLED_OUT = [
    ("curved", {"metric.kind": "lmnn", "metric.rho": "auto", "metric.n_neighbors": 3}),
    ("flat", {"prepare.standardize": True, "pga.n_components": 20, "seed": 0}),
    ("tangent", {"classification": {}, "metric.form": "full", "metric.learn_from": "label"}),
    ("map", {"map.n_components": 2}),
    ("flat", {"input.columns": "a:d"}),
    ("flat", {"prepare.encode": False}),
    ("tangent", {"metric.teacher": "auto"}),
    ("encoded", {"prepare.standardize": False, "input.columns": ["a:d", "site"]}),
]


def edited(edit, name="trees.csv"):
    def change(folder, row):
        table = pd.read_csv(folder / name, float_precision="round_trip")
        edit(table, row % len(table)).to_csv(folder / name, index=False)

    return change


def cell(column, value, name="trees.csv"):
    def edit(table, row):
        return table.assign(**{column: table[column].mask(table.index == row, value)})

    return edited(edit, name)


def renamed(**names):
    return edited(lambda table, row: table.rename(columns=names))


def replaced(name):
    def change(folder, row):
        shutil.rmtree(folder / name)
        shutil.copytree(folder / f"other-{name}", folder / name)

    return change


def renamed_file(folder, row):
    (folder / "parts/2.csv").rename(folder / "parts/3.csv")


def written_in_place(folder, row):
    zarr.open_array(folder / "field.zarr")[row % 12, 0] += 1


# The base, what is done to its files, and the settings that have to follow.
INPUTS = {
    "a feature": ("judged", cell("c", 0.001), {}),
    "a label": ("explored", edited(lambda t, row: t.assign(kind=np.roll(t["kind"], 1))), {}),
    "a target": ("judged", cell("y", 0.5), {}),
    "an identifier": ("split", cell("name", "another"), {}),
    "a cell that is only shown": ("flat", cell("site", "heath"), {}),
    "a row less": ("split", edited(lambda table, row: table.drop(row)), {}),
    "the rows' order": ("split", edited(lambda table, row: table[::-1]), {}),
    "the columns' order": ("paired", edited(lambda table, row: table.iloc[:, ::-1]), {}),
    "a gap": ("flat", cell("b", np.nan), {}),
    "an incomplete last row": ("flat", edited(with_an_incomplete_row), {}),
    "one more of those": ("many", edited(with_an_incomplete_row, "parts/2.csv"), {}),
    "a column of words": ("flat", edited(lambda table, row: table.assign(remark="tall")), {}),
    "a column of numbers": ("applied", edited(lambda table, row: table.assign(e=table["a"])), {}),
    "the name of a column of words": ("flat", renamed(site="plot"), {}),
    "a feature's name": ("paired", renamed(a="girth"), {}),
    "the identifier's name": ("flat", renamed(name="tag"), {"input.id": "tag"}),
    "the label's name": ("by label", renamed(kind="species"), {"input.label": "species"}),
    "the label's letter case": ("by label", renamed(kind="Kind"), {}),
    "the identifier's letter case": ("flat", renamed(name="Name"), {}),
    "the target's name": ("judged", renamed(y="height"), {"input.target": "height"}),
    "a word": ("encoded", cell("site", "heath"), {}),
    "a word's spelling": ("encoded", edited(lambda t, row: t.replace("plot3", "glade")), {}),
    "a gap to fill": ("encoded", cell("b", np.nan), {}),
    "a label less": ("encoded", cell("kind", None), {}),
    "a constant column": ("encoded", edited(lambda table, row: table.assign(e=1)), {}),
    "a held-out feature": ("apart", cell("a", 0.5, "test.csv"), {}),
    "an incomplete held-out row": ("apart", edited(with_an_incomplete_row, "test.csv"), {}),
    "a file's name": ("many", renamed_file, {}),
    "a store's value": ("field", written_in_place, {}),
    "the saved metric": ("saved", replaced("metric.zarr"), {}),
    "the saved model": ("applied", replaced("model.zarr"), {}),
}


@pytest.fixture(scope="module")
def shared_bench(tmp_path_factory):
    return Bench(tmp_path_factory.mktemp("changes"))


@pytest.fixture
def bench(shared_bench, in_process):
    return shared_bench


def with_setting(base, key, value):
    """TOML takes no key of a section that is given as an empty table."""
    section = key.partition(".")[0]
    return {name: given for name, given in BASES[base].items() if name != section} | {key: value}


def test_every_setting_has_a_case():
    keys = {".".join(key) for key in _keys(config_model()) if key[0] != "cluster"}
    sections = {key.rpartition(".")[0] for key in keys}
    assert keys - sections == {*SETTINGS, *NO_CHANGE} - {"cluster.workers"}


@pytest.mark.slow
@pytest.mark.parametrize("key", SETTINGS)
def test_a_changed_setting(bench, key):
    base, value, refits = SETTINGS[key]
    settings = with_setting(base, key, value)
    bench.start_from(base)
    if base != "applied":
        assert bench.mode_after_an_upgrade(settings) == ("fit" if refits else "keep")
    bench.check_rerun(settings)


@pytest.mark.slow
@pytest.mark.parametrize("part", INPUTS)
def test_a_changed_input(bench, part):
    base, change, settings = INPUTS[part]
    bench.start_from(base)
    change(bench.folder, np.random.default_rng([SEED, *part.encode()]).integers(N_ROWS))
    bench.check_rerun(BASES[base] | settings)


@pytest.mark.slow
def test_what_changes_no_result_publishes_no_run(bench):
    bench.start_from("flat")
    for key, value in (NO_CHANGE | {"solver.tol": 1e-6, "prepare.whiten": False}).items():
        assert not bench.run(FLAT | {key: value}).is_new, key
    table = bench.folder / "trees.csv"
    table.write_bytes(table.read_bytes().replace(b"\n", b"\r\n"))
    assert not bench.run(FLAT).is_new


@pytest.mark.slow
@pytest.mark.parametrize(("base", "settings"), SPELLED_OUT)
def test_a_model_is_kept_however_its_settings_are_spelled(bench, base, settings):
    bench.start_from(base)
    assert bench.mode_after_an_upgrade(BASES[base] | settings) == "keep"
