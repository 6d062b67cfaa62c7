"""The interactive page of a run: what it holds, and how it lives in the output folder."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from riemdask.pipeline import run as running
from riemdask.pipeline.config_file import parse_config
from riemdask.plot.explorer import standalone
from riemdask.plot.explorer.standalone import page_of
from tests.pipeline.desk import APART, ENCODE, FLAT, Desk, loans

OFF = "explore = false\n"


@pytest.fixture
def desk(tmp_path, in_process):
    return Desk(tmp_path)


@pytest.fixture
def shown(in_process, monkeypatch):
    """The exhibit of each page."""
    exhibits = []
    monkeypatch.setattr(standalone, "page_of", lambda each, *_: exhibits.append(each) or "<p>map")
    return exhibits


def cells(exhibit):
    def of(variable):
        return (
            variable.values if variable.texts is None else np.take(variable.texts, variable.values)
        )

    return pd.DataFrame({each.name: of(each) for each in (exhibit.identifiers, *exhibit.variables)})


def named(n_rows=40, seed=0):
    table = loans(n_rows, seed).assign(person=[f"P {seed} {row}" for row in range(n_rows)])
    return table.assign(day=table["day"].dt.strftime("%d %b %Y"), secret="hush")


def run_arrays(folder, name):
    running.run(parse_config(f'[input]\npath = "{name}"\n{FLAT}[output]\npath = "out"', folder))


def test_rows_are_as_in_the_files(desk, shown):
    tables = [named(), named(20, seed=1)]
    source = 'label = "kind"\ndrop = "secret"\nmissing = "drop"'
    results = desk.run(tables[0], ENCODE + FLAT + APART, source, test=tables[1])
    table = pd.concat(tables, ignore_index=True).dropna()
    found = cells(shown[0])
    assert found["row"].astype(int).tolist() == table.index.tolist()
    for name in ("kind", "person", "day", "home", "town"):
        assert found[name].tolist() == table[name].tolist()
    assert found["amount"].astype(float).tolist() == table["amount"].tolist()
    assert (found["held out"] == "yes").tolist() == (table.index >= 40).tolist()
    assert "secret" not in found
    places = results[desk.summary["explore"]["places"]]
    np.testing.assert_array_equal(shown[0].places, places[:, :2])


def test_a_change_to_a_column_that_is_only_shown_renews_the_page(desk, shown):
    table = named()
    for _ in range(2):
        desk.run(table, ENCODE + FLAT)
    assert len(shown) == 1
    desk.run(table.replace("P 0 3", "Ada"), ENCODE + FLAT)
    assert cells(shown[1])["person"][3] == "Ada"
    assert desk.summary["solves"] == 0


def test_a_file_that_changes_during_the_run_lends_no_cells(desk, shown, monkeypatch):
    table = named()
    write_run = running.write_run

    def reverse_and_write(*arguments):
        table[::-1].to_csv(desk.folder / "loans.csv", index=False)
        return write_run(*arguments)

    monkeypatch.setattr(running, "write_run", reverse_and_write)
    desk.run(table, ENCODE + FLAT)
    found = cells(shown[0])
    assert "changed during the run" in desk.said
    assert found["home"].tolist() == table["home"].fillna("").tolist()
    assert pd.to_datetime(found["day"]).tolist() == pd.to_datetime(table["day"]).tolist()


def test_an_applied_model_shows_the_new_rows(desk, shown):
    desk.run(named(), ENCODE + FLAT, 'target = "amount"')
    new = named(12, seed=1).drop(columns="amount")
    results = desk.run(new, '[model]\npath = "out"', 'id = "person"', output="applied")
    found = cells(shown[1])
    assert found["person"].tolist() == new["person"].tolist()
    assert found["prediction"].astype(float).tolist() == results["prediction"].values[:, 0].tolist()


def test_arrays_images_and_fields(tmp_path, shown):
    values = np.random.default_rng(0).normal(size=(20, 3, 4))
    np.save(tmp_path / "rows.npy", values[:, 0])
    np.save(tmp_path / "images.npy", values)
    field = xr.DataArray(values, {"time": range(20), "lat": [0, 5, 9], "lon": [1, 2, 4, 8]})
    field.where(field["lat"] + field["lon"] > 1).to_dataset(name="heat").to_netcdf(
        tmp_path / "a.nc"
    )
    for name in ("rows.npy", "images.npy", "a.nc"):
        run_arrays(tmp_path, name)
    rows, images, fields = shown
    assert cells(rows)["x2"].tolist() == values[:, 0, 2].tolist()
    assert (images.thumbnails.height, images.thumbnails.width, images.variables) == (3, 4, [])
    assert cells(fields)["lat 5, lon 4"].tolist() == values[:, 1, 2].tolist()
    assert fields.thumbnails.width == 4


def test_turning_it_off_leaves_no_stale_copy(desk):
    desk.run(named(), ENCODE + FLAT)
    assert (desk.folder / "out/explore.html").exists()
    desk.run(named(), OFF + ENCODE + FLAT)
    assert desk.summary["explore"] is None
    assert not [*desk.folder.glob("out/explore*"), *desk.folder.glob("out/latest/explore*")]


def test_a_users_own_file_of_that_name_stays(desk):
    desk.run(named(), OFF + ENCODE + FLAT)
    (desk.folder / "out/explore.html").write_text("mine")
    for n_rows in (40, 41):
        desk.run(named(n_rows), ENCODE + FLAT)
        assert desk.summary["explore"]["file"] == "explore-2.html"
    pages = {file.name: file.read_text() for file in desk.folder.glob("out/explore*")}
    assert pages == {"explore.html": "mine", "explore-2.html": "<p>map</p>"}


def test_the_same_rows_give_the_same_bytes(desk, shown):
    for output in ("one", "two"):
        desk.run(named(), ENCODE + FLAT, output=output)
    assert len({page_of(exhibit, "title", "caption", "report.html") for exhibit in shown}) == 1
