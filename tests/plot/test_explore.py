"""What `explore` puts into its layout. test_explore_in_browser.py has what it then does."""

import base64
import decimal
import html
import io
import subprocess
import sys

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
from bokeh.core.json_encoder import serialize_json
from bokeh.embed import json_item
from PIL import Image

import riemdask as rd
from riemdask.plot.explorer.thumbnails import compress

PLACES = np.random.default_rng(0).normal(size=(40, 2))


class Held:
    """The content of a layout."""

    def __init__(self, *arguments, **keywords):
        self.layout = rd.plot.explore(*arguments, **keywords)
        self.args = self.part("colour").js_property_callbacks["change:value"][0].args
        self.names = [html.unescape(column["name"]) for column in self.args["columns"]]
        self.notes = getattr(self.part("notes"), "text", "")

    def part(self, name):
        return self.layout.select_one({"name": name})

    def __getitem__(self, name):
        column = self.args["columns"][self.names.index(name)]
        if column["texts"] is None:
            return column["values"].tolist()
        return [html.unescape(column["texts"][at]) for at in column["values"]]

    def shading(self, name):
        return self.args["shadings"][self.names.index(name)]

    def image(self, row):
        found = self.args["thumbnails"]
        strip, at = divmod(row, found["per_strip"])
        file = io.BytesIO(base64.b64decode(found["strips"][strip].partition(",")[2]))
        return np.asarray(Image.open(file))[:, at * found["pitch"] :][:, : found["width"]]


@pytest.mark.slow
def test_importing_the_plots_leaves_bokeh_out():
    code = "import sys, riemdask.plot; assert 'bokeh.models' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("wrap", [np.asarray, pd.DataFrame, da.from_array, xr.DataArray])
@pytest.mark.parametrize("width", [1, 2, 3])
def test_any_container_gives_the_same_dots(wrap, width):
    places = np.tile(PLACES, 2)[:, :width]
    places[7] = np.nan
    held = Held(wrap(places), wrap(PLACES * 2))
    dots = held.part("dots").data
    np.testing.assert_array_equal(dots["x"], places[dots["row"], 0])
    assert held["1"] == (PLACES[:, 1] * 2).tolist()
    assert "lack of a place: 1 row" in held.notes
    assert ("Heights are random" in held.notes) == (width == 1)


def test_cells_keep_their_spelling():
    cells = {
        "words": (["a", None], ["a", ""]),
        "huge": ([2**63 + 1, 2**63 + 2], [str(2**63 + 1), str(2**63 + 2)]),
        "gappy": (pd.array([2**60 + 1, None], "Int64"), [str(2**60 + 1), ""]),
        "single": (np.float32([0.1, np.nan]), ["0.1", ""]),
        "nullable": (pd.array([0.5, None], "Float64"), ["0.5", ""]),
        "endless": ([np.inf, 1], ["inf", "1"]),
        "day": (pd.to_datetime(["2024-03-31", None]), ["2024-03-31", ""]),
        "ranked": (pd.Categorical(["low", None], ["low", "high"]), ["low", ""]),
        "truth": (pd.array([True, None], "boolean"), ["True", ""]),
        "money": ([decimal.Decimal("1.10"), None], ["1.10", ""]),
        "mixed": ([1, "one"], ["1", "one"]),
        "lists": ([[1, 2], None], ["[1, 2]", ""]),
        "wait": (pd.to_timedelta([1, None], "D"), ["1 days", ""]),
        "empty": ([np.nan, np.nan], ["", ""]),
    }
    table = pd.DataFrame({name: given for name, (given, _) in cells.items()})
    held = Held(PLACES, pd.concat([table] * 20, ignore_index=True))
    assert {name: held[name][:2] for name in cells} == {k: v for k, (_, v) in cells.items()}


def test_odd_names_and_indexes():
    index = pd.MultiIndex.from_product([["a", "b"], range(20)], names=["site", "visit"])
    held = Held(PLACES, pd.DataFrame(np.zeros((40, 4)), index, ["x", "x", 3, ("t", 1)]))
    assert held.names == ["site, visit", "x", "x (2)", "3", "('t', 1)"]
    assert held["site, visit"][21] == "b, 1"
    held = Held(PLACES, pd.DataFrame({"subject": 2**62 + np.arange(40)}), id="subject")
    assert held.names == ["subject"]
    assert held["subject"][1] == str(2**62 + 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"table": PLACES[1:]}, r"table has shape \(39, 2\), but places has 40 rows"),
        ({"table": pd.DataFrame(PLACES)[::-1]}, "labelled differently"),
        ({"labels": "kind"}, "no such column"),
        ({"labels": PLACES}, "one value a row"),
        ({"images": PLACES}, "images must have shape"),
        ({"table": PLACES, "color": "age"}, "no column 'age' to colour by"),
        ({"max_rows": 0}, "max_rows"),
        ({"places": PLACES * np.nan}, "No row has a place"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(rd.InputError, match=message):
        rd.plot.explore(**{"places": pd.DataFrame(PLACES)} | arguments)


def test_a_class_has_one_colour_however_it_is_typed():
    labels = np.tile([1, 2, 10, np.nan], 10)
    held = Held(PLACES, labels=labels, predictions=np.tile([2, 2, 10, 2], 10))
    assert held["mistake"][:4] == ["yes", "no", "no", ""]
    assert held.shading("label")["shades"][:4].tolist() == [0, 1, 2, 3]
    assert held.shading("prediction")["shades"][:4].tolist() == [1, 1, 2, 1]


def test_columns_with_a_role_keep_their_names():
    table = pd.DataFrame({"UserId": np.arange(40) // 2, "leiden": 1, "y": "a", "guess": "b"})
    held = Held(PLACES, table, labels=table["y"], predictions="guess", clusters="leiden")
    assert held.names == ["UserId", "y", "guess", "mistake", "leiden"]
    assert [name for _, name in held.part("colour").options] == [*held.names, "none"]


def test_numbers_have_errors_and_no_mistakes():
    held = Held(PLACES, labels=PLACES[:, 0], predictions=PLACES[:, 1])
    assert held["error"] == (PLACES[:, 1] - PLACES[:, 0]).tolist()
    assert "mistake" not in held.names


def test_an_outlier_spoils_neither_the_colours_nor_the_view():
    values = np.append(np.arange(39), 1e9)
    held = Held(np.column_stack([values, values]), pd.DataFrame({"x": values}))
    assert len(set(held.shading("x")["shades"])) == 39
    assert "≥ 38" in held.shading("x")["legend"]
    assert 38 < held.part("map").x_range.end < 45
    assert "Far outside this view: 1 row" in held.notes


def test_many_words_share_a_colour():
    words = ["usual"] * 100 + [f"rare {at}" for at in range(300)]
    shading = Held(np.tile(PLACES, (10, 1)), pd.Series(words, name="w")).shading("w")
    assert "usual" in shading["legend"]
    assert "283 others" in shading["legend"]
    assert len(set(shading["shades"])) == 19


def test_a_sample_keeps_what_is_rare():
    random = np.random.default_rng(0)
    n_rows = 30_000
    table = pd.DataFrame({"label": random.choice(["a", "b"], n_rows), "site": "here", "cluster": 0})
    table.loc[100:104, "label"] = "rare"
    table["prediction"] = table["label"]
    table.loc[200:299, "prediction"] = "rare"
    table.loc[400:402, "cluster"] = 1
    table.loc[500:501, "site"] = "there"
    places = random.normal(size=(n_rows, 2))
    held = Held(places, table, max_rows=500)
    rows = list(map(int, held["row"]))
    assert len(set(rows)) == len(rows) == 500
    assert {*range(100, 105), *range(200, 300), 400, 401, 402, 500, 501} <= set(rows)
    assert held["label"] == table["label"][rows].tolist()
    assert "A sample of 500 of the 30,000 rows" in held.notes
    assert "mistakes (all 100)" in held.notes
    assert Held(places, table, max_rows=500)["row"] == held["row"]
    assert Held(places, table, max_rows=500, random_state=1)["row"] != held["row"]


def test_chunks_without_a_drawn_row_are_not_read():
    read = []

    def block(values):
        read.append(len(values))
        return values

    table = da.from_array(PLACES, (1, 2)).map_blocks(block, meta=PLACES[:0])
    held = Held(PLACES, table, max_rows=5)
    assert held["0"] == PLACES[list(map(int, held["row"])), 0].tolist()
    assert sum(read) == 5


@pytest.mark.parametrize("wrap", [pd.DataFrame, scipy.sparse.csr_array])
def test_a_wide_table_is_cut_but_for_the_first_colour(wrap):
    held = Held(PLACES, wrap(np.eye(40, 3000)), color=2500)
    assert len(held.names) == 201
    assert held.names[1] == "2500"
    assert "200 of the 3,000 columns" in held.notes


def test_long_texts_give_way_to_other_columns():
    table = pd.DataFrame({"essay": [f"{at}" * 200_000 for at in range(40)], "age": 1})
    held = Held(PLACES, table)
    assert held.names == ["row", "age"]
    assert "1 of the 2 columns" in held.notes


@pytest.mark.parametrize("wrap", [np.asarray, lambda images: da.from_array(images, 7)])
@pytest.mark.parametrize("shape", [(9, 13), (9, 13, 3)])
def test_each_row_has_its_own_image(wrap, shape):
    images = np.random.default_rng(0).integers(256, size=(40, *shape), dtype=np.uint8)
    held = Held(PLACES, wrap(images), max_rows=30)
    for at, row in enumerate(held["row"]):
        np.testing.assert_array_equal(held.image(at), images[int(row)])


def test_large_images_shrink_and_floats_share_a_scale():
    images = np.linspace(-1, 1, 40)[:, None, None] * np.ones((200, 100))
    held = Held(PLACES, images=da.from_array(images, (10, -1, -1)))
    assert held.image(0).shape == (96, 48)
    assert [held.image(row).max() for row in (0, 13, 39)] == [0, 85, 255]


def test_images_that_compress_badly_still_fit():
    noise = np.random.default_rng(0).integers(256, size=(300, 32, 32, 3), dtype=np.uint8)
    assert 50_000 < compress(noise, 100_000).n_bytes <= 100_000


def test_no_text_can_end_a_script_element():
    text = "</script><!--"
    table = pd.DataFrame({text: text, "x": PLACES[:, 0]}, pd.Index([text] * 40, name=text))
    layout = rd.plot.explore(table[["x"]].set_axis([text], axis=1), table, labels=text)
    content = serialize_json(json_item(layout))
    assert "&lt;/script" in content
    assert "</script" not in content
    assert "<!--" not in content
