"""Runs on gridded fields, single cells and Parquet datasets."""

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import PCA

import riemdask as rd
from riemdask.learning.axes import orient
from riemdask.pipeline.commands.init import init
from riemdask.pipeline.config_file import load_config
from riemdask.pipeline.publish import render_report
from riemdask.pipeline.report import fields
from riemdask.pipeline.run import run
from riemdask.storage.options import InputOptions
from tests.marks import slow

pytestmark = pytest.mark.usefixtures("in_process")

FLAT = '[metric]\nkind = "euclidean"\n'


def ocean(calendar="360_day"):
    random = np.random.default_rng(0)
    values = 280 + random.normal(size=(40, 5, 6)) + 3 * random.normal(size=(40, 1, 1))
    values[:, 1:3, 2] = np.nan
    coords = {
        "time": xr.date_range("2000-01-01", periods=40, freq="MS", calendar=calendar),
        "lat": ("lat", np.linspace(80, -80, 5), {"units": "degrees_north"}),
        "lon": np.arange(6) * 60.0,
    }
    return xr.DataArray(values, coords, name="sst", attrs={"units": "K"})


def results_of(folder, source, sections, output="out"):
    config = folder / f"{output}.toml"
    config.write_text(
        f'[input]\n{source}\n[output]\npath = "{output}"\nexport = "parquet"\n{sections}'
    )
    run(load_config(config))
    return rd.open_results(folder / output).compute()


@pytest.mark.parametrize("reduce", ["", slow("n_components = 4")])
def test_a_weighted_field_gives_its_eofs_with_every_label(tmp_path, reduce):
    (field := ocean()).to_netcdf(tmp_path / "t.nc")
    found = results_of(tmp_path, 'path = "t.nc"', f'{FLAT}[prepare]\nweights = "coslat"\n{reduce}')
    root, sea = np.sqrt(np.cos(np.deg2rad(field.lat))), field[0].notnull().values
    exact = PCA(4).fit((field * root).values[:, sea])
    assert_allclose(found["input_variance_ratio"][:4], exact.explained_variance_ratio_, 1e-9)
    eofs = (found["patterns"] * root / np.sqrt(found["explained_variance"])).values[:4, sea]
    assert_allclose(orient(eofs), orient(exact.components_), atol=1e-9)
    mean = found["geodesics"].isel(geodesic_component=0).sel(step=0).reset_coords(drop=True)
    xr.testing.assert_allclose(mean, field.mean("time"))
    assert (mean.attrs, mean["lat"].attrs) == (field.attrs, field["lat"].attrs)
    assert_array_equal(found["time"], field["time"])
    table = pd.read_parquet(tmp_path / "out/scores.parquet")
    assert (table.columns[:2].tolist(), table["time"][1]) == (
        ["time", "pga0"],
        "2000-02-01 00:00:00",
    )
    model = rd.load(tmp_path / "out/latest/model.zarr")
    assert_allclose(model.transform(field), found["scores"], atol=1e-9)
    with pytest.warns(rd.RiemdaskWarning, match="Left out 2 of 30 cells"):
        flat = rd.open_dataset(tmp_path / "t.nc")["X"]
    assert_allclose(model.transform(flat), found["scores"], atol=1e-9)
    assert model.inverse_transform(model.transform(field)).dims == field.dims


@pytest.mark.slow
def test_under_a_curved_metric_a_share_is_what_a_score_explains(tmp_path):
    (field := ocean()).to_netcdf(tmp_path / "t.nc")
    sections = '[prepare]\nn_components = 3\n[metric]\nkind = "covariance"\nn_centers = 2'
    found, X = results_of(tmp_path, 'path = "t.nc"', sections), field.values[:, field[0].notnull()]
    for share, score in zip(found["input_variance_ratio"], found["scores"].values.T, strict=True):
        assert_allclose(
            share, np.var(np.outer(score, np.polyfit(score, X, 1)[0]), 0).sum() / X.var(0).sum()
        )


@pytest.mark.slow
def test_held_out_files_and_a_saved_model_go_by_coordinates(tmp_path):
    ocean().to_netcdf(tmp_path / "t.nc")
    ocean().fillna(0).transpose("time", "lon", "lat")[:, :, ::-1].to_netcdf(tmp_path / "turned.nc")
    both = results_of(tmp_path, 'path = "t.nc"', f'{FLAT}[test]\npath = "turned.nc"')["scores"]
    assert_allclose(both[40:], both[:40], atol=1e-9)
    applied = results_of(tmp_path, 'path = "turned.nc"', '[model]\npath = "out"', "applied")
    assert_allclose(applied["scores"], both[:40], atol=1e-9)
    assert_array_equal(applied["geodesics"][0, 0].isnull(), ocean()[0].isnull())
    ocean().assign_coords(lon=np.arange(6.0)).to_netcdf(tmp_path / "other.nc")
    ocean().where(lambda x: x.lon > 0).to_netcdf(tmp_path / "less.nc")
    for name, fault in (("other", "other values of lon"), ("less", "no values at lat 80.0, lon 0")):
        with pytest.raises(rd.InputError, match=fault):
            results_of(tmp_path, f'path = "{name}.nc"', '[model]\npath = "out"', name)


def curved(x):
    lat, lon = xr.broadcast(x.lat, x.lon)
    places = {
        "nav_lat": (("y", "x"), lat.values, lat.attrs),
        "nav_lon": (("y", "x"), lon.values, {"units": "degrees_east"}),
    }
    return x.drop_vars(["lat", "lon"]).rename(lat="y", lon="x").assign_coords(places)


@pytest.mark.parametrize(
    "shape",
    [
        lambda x: x.transpose("time", "lon", "lat"),
        slow(
            lambda x: x.convert_calendar("standard", align_on="date").expand_dims(
                step=[1, 2], axis=1
            )
        ),
        slow(lambda x: x.stack(cell=["lat", "lon"]).reset_index("cell")),
        slow(lambda x: x.isel(lon=2, drop=True)),
        slow(lambda x: x.drop_vars(["lat", "lon"])),
        slow(lambda x: x.rename(lat="Y", lon="X")),
        slow(curved),
    ],
)
def test_every_kind_of_grid_reaches_the_report(tmp_path, shape):
    shape(ocean()).to_netcdf(tmp_path / "t.nc")
    found = results_of(
        tmp_path, 'path = "t.nc"', f"{FLAT}[prepare]\nn_components = 2\nstandardize = false"
    )
    page = render_report(found, found.attrs["summary"])
    for words in ("Component 1: the anomaly", "against time", "own units"):
        assert words in page


def test_a_map_is_north_up_centered_on_zero_and_whole_across_the_seam():
    pattern = xr.DataArray([[3.0, 3, 3], [-1, -1, np.nan]], {"lat": [50, 40], "lon": [0, 10, 350]})
    ax = fields._draw_field(pattern, "lat", "lon", Figure().add_subplot())
    (mesh,) = ax.collections
    assert (ax.get_ylim(), ax.get_xlim(), mesh.get_clim()) == ((35, 55), (-15, 15), (-3, 3))
    assert_array_equal(mesh.get_array().filled(np.nan), [[np.nan, -1, -1], [3, 3, 3]])


@pytest.mark.slow
def test_sparse_counts_give_their_principal_components(tmp_path):
    counts = np.random.default_rng(0).poisson(np.linspace(0.01, 0.3, 9000), (50, 9000))
    counts[:, -1] += 10**9
    with anndata.settings.override(allow_write_nullable_strings=True):
        anndata.AnnData(scipy.sparse.csr_matrix(counts, dtype="i4")).write_h5ad(tmp_path / "t.h5ad")
    found = results_of(tmp_path, 'path = "t.h5ad"', f"{FLAT}[prepare]\nn_components = 3")
    exact = PCA(3, svd_solver="full").fit(counts)
    assert_allclose(abs(found["scores"]), abs(exact.transform(counts)), atol=1e-6)
    assert_allclose(found["input_variance_ratio"], exact.explained_variance_ratio_, 1e-9)
    patterns = exact.components_ * np.sqrt(exact.explained_variance_)[:, None]
    assert_allclose(abs(found["patterns"]), abs(patterns), atol=1e-7)
    assert_array_equal(found["input_min"], counts.min(axis=0))
    assert_array_equal(found["input_max"], counts.max(axis=0))
    assert_allclose(found["input_std"], counts.std(axis=0), 1e-9)


def test_init_weights_a_field_and_keeps_a_dataset_as_its_folder(tmp_path):
    ocean().to_netcdf(tmp_path / "t.nc")
    assert "5 lat × 6 lon" in init(tmp_path / "t.nc", tmp_path / "a.toml", InputOptions())
    config = load_config(tmp_path / "a.toml")
    assert (config.prepare.weights, config.metric.kind) == ("coslat", "euclidean")
    table = pd.DataFrame({"a": range(8), "site": [*"ns"] * 4})
    table.to_parquet(tmp_path / "lake", partition_cols=["site"])
    init(tmp_path / "lake", tmp_path / "b.toml", InputOptions(label=["site"]))
    assert load_config(tmp_path / "b.toml").input.path == [str(tmp_path / "lake")]


@pytest.mark.slow
def test_stations_in_other_units_are_neither_held_out_nor_scored(tmp_path):
    stations = xr.DataArray(ocean().values[:, 0], {"time": range(40), "station": [*"abcdef"]})
    stations.assign_attrs(units="K").to_netcdf(tmp_path / "K.nc")
    (stations - 273.15).assign_attrs(units="degC").to_netcdf(tmp_path / "C.nc")
    keep = FLAT + '[model]\non_new_data = "keep"\n'
    results_of(tmp_path, 'path = "K.nc"', keep)
    for source, sections, output in (
        ("C.nc", keep, "out"),
        ("C.nc", '[model]\npath = "out"\n', "applied"),
        ("K.nc", FLAT + '[test]\npath = "C.nc"\n', "tested"),
    ):
        with pytest.raises(rd.InputError, match="is in 'degC', not 'K'"):
            results_of(tmp_path, f'path = "{source}"', sections, output)
