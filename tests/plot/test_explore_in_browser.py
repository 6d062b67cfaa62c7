"""The interactive map, as a person uses it."""

import json

import numpy as np
import pandas as pd
import pytest
from bokeh.embed.notebook import notebook_content
from bokeh.io import save
from bokeh.resources import INLINE
from scipy.ndimage import gaussian_filter

import riemdask as rd
from riemdask.pipeline.config_file import parse_config
from riemdask.pipeline.run import run
from tests.browser import Browser

pytestmark = pytest.mark.slow

HOSTILE = [
    *("</script><b>", "<img src=x onerror=\"document.title='hit'\">", "@x", "@{a}{safe}"),
    *("$$x$$", r"\(x\)", "a}b", "&lt;i&gt;", "=cmd()", 'a,"b"', "日本", "__proto__"),
]
# Row 6 i + j lies at (j, i).
GRID = np.column_stack(np.divmod(np.arange(36.0), 6))[:, ::-1]
MOST_BYTES = 15e6


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    started = Browser(tmp_path_factory.mktemp("browser"))
    yield started
    started.driver.quit()


@pytest.fixture
def browser(chromium):
    yield chromium
    assert chromium.complaints() == []


def saved(folder, *arguments, **keywords):
    save(rd.plot.explore(*arguments, **keywords), folder / "a.html", resources=INLINE, title="map")
    return folder / "a.html"


def colour_of(browser, row):
    """On the canvas itself."""
    x, y = browser.place(row)
    code = """
        const canvas = view("map").canvas_view.primary.canvas;
        const { left, top } = canvas.getBoundingClientRect();
        const [x, y] = arguments;
        const copy = new OffscreenCanvas(1, 1).getContext("2d");
        copy.drawImage(canvas, Math.round(left - x), Math.round(top - y));
        return [...copy.getImageData(0, 0, 1, 1).data];"""
    return browser.js(code, x, y)[:3]


@pytest.mark.parametrize("width", [1200, 380])
def test_hover_colour_find_select_and_download(browser, tmp_path, width):
    table = pd.DataFrame(
        {
            "id": [f"p{row // 2}" for row in range(36)],
            "label": np.tile(["ash", "elm"], 18),
            "prediction": "ash",
            "mass": -np.arange(36) / 7,
            "single": np.float32(np.arange(36) / 7),
            "serial": 2**62 + np.arange(36),
            "seen": pd.date_range("2024-03-01", periods=36),
            "note": None,
        }
    )
    browser.open(saved(tmp_path, GRID, table, probabilities=np.full(36, 0.75)), width)
    assert browser.js("return document.documentElement.scrollWidth") <= width
    name, *card = browser.hover(7)
    assert name == "id p3"
    assert dict(zip(card[::2], card[1::2], strict=True)) == {
        **{"label": "elm", "prediction": "ash", "probability": "0.75", "mistake": "yes"},
        **{"mass": "-1", "single": "1", "serial": str(2**62 + 7), "seen": "2024-03-08"},
        "note": "missing",
    }

    assert colour_of(browser, 0) == colour_of(browser, 2) != colour_of(browser, 1)
    assert browser.colour_by("prediction") == "ash"
    assert colour_of(browser, 0) == colour_of(browser, 1)
    assert browser.colour_by("seen").split() == ["2024-03-01", "2024-03-18", "2024-04-05"]
    assert colour_of(browser, 0)[1] < colour_of(browser, 18)[1] < colour_of(browser, 35)[1]

    assert browser.find(" p4 ") == "Found 2 rows."
    assert browser.selected() == [8, 9]
    assert browser.find("oak") == "No row has the identifier “oak”."
    assert browser.selected() == []
    assert browser.find("ELM").endswith("It occurs under label, in 18 rows.")

    browser.drag_around(7, 15)
    rows = [7, 8, 9, 13, 14, 15]
    assert browser.selected() == rows
    assert browser.text("status") == "6 rows selected."
    assert len(browser.text("listing", "tbody").splitlines()) == 6
    header, *lines = browser.download()
    got = pd.DataFrame(lines, rows, header)
    for name in ("id", "mass", "single", "serial", "axis 0"):
        expected = table.assign(**{"axis 0": GRID[:, 0]})[name][rows]
        assert got[name].astype(expected.dtype).tolist() == expected.tolist()

    browser.mouse(browser.place(20), pressed=True)
    browser.until(lambda: browser.selected() == [20])
    assert browser.text("listing").startswith("id p10")


def test_the_lasso(browser, tmp_path):
    browser.open(saved(tmp_path, GRID))
    browser.js(
        """return [...Bokeh.index.all_views()].find(
            (each) => each.model.tool?.type === "LassoSelectTool").el"""
    ).click()
    (a, b), (c, _), (_, d) = (browser.place(row) for row in (7, 9, 19))
    corners = [(a - 15, b + 15), (a, b + 15), (c + 60, b + 15), (a - 15, d - 40), (a - 15, b)]
    browser.mouse(*corners, pressed=True)
    assert browser.selected() == [7, 8, 9, 13, 14, 19]


def check_hostile_text(browser):
    rows = [browser.hover(row) for row in (0, 1)]
    assert [lines[0].removeprefix("id ") for lines in rows] == HOSTILE[:2]
    assert {*HOSTILE} <= {*rows[0]}
    for name in HOSTILE[:2]:
        assert sorted(browser.colour_by(name).splitlines()) == sorted(HOSTILE)
    assert browser.find(HOSTILE[0]) == "Found 3 rows."
    assert browser.text("listing", "thead").strip().split("\t")[:13] == ["id", *HOSTILE]
    header, first, *_ = browser.download()
    assert header[1:13] == first[1:13]
    assert first[1:13] == [f"'{text}" if text[0] in "=@" else text for text in HOSTILE]
    assert "“<b>absent</b>”" in browser.find("<b>absent</b>")
    browser.find(HOSTILE[1])
    assert not browser.tags() & {"b", "img", "script", "svg"}
    assert browser.driver.title != "hit"


def hostile_table():
    cells = {name: np.roll(HOSTILE * 3, -at) for at, name in enumerate(HOSTILE)}
    return pd.DataFrame({"id": HOSTILE * 3, **cells})


def test_text_stays_text_in_an_exported_notebook(browser, tmp_path):
    """The script is the one that `show` sends, and here it is not escaped again."""
    layout = rd.plot.explore(pd.DataFrame(GRID, columns=["$$x$$", HOSTILE[0]]), hostile_table())
    script, div, _ = notebook_content(layout)
    page = f"<!doctype html><meta charset=utf-8>{INLINE.render_js()}{div}<script>{script}</script>"
    (tmp_path / "notebook.html").write_text(page, encoding="utf-8")
    browser.open(tmp_path / "notebook.html")
    check_hostile_text(browser)


def test_the_page_of_a_run(browser, tmp_path, monkeypatch):
    monkeypatch.setattr("riemdask.pipeline.cluster.compute.Compute.start_cluster", lambda _: None)
    hostile_table().assign(x=GRID[:, 0] * 2, y=GRID[:, 1]).to_csv(tmp_path / "a&b.csv", index=False)
    text = '[input]\npath = "a&b.csv"\nid = "id"\n[metric]\nkind = "euclidean"\n'
    run(parse_config(f'{text}[output]\npath = "out"', tmp_path))
    browser.open(tmp_path / "out/explore.html", 380, is_phone=True)
    assert browser.js("return document.documentElement.scrollWidth") == 380
    browser.open(tmp_path / "out/explore.html")
    browser.driver.find_element("partial link text", "The report").click()
    browser.driver.find_element("partial link text", "Explore").click()
    browser.wait_for_map()
    assert "holds rows of your data" in browser.driver.find_element("tag name", "header").text
    check_hostile_text(browser)
    policy = browser.js("return document.querySelector('meta[http-equiv]').content")
    assert policy.startswith("default-src 'none'")
    assert json.loads((tmp_path / "out/summary.json").read_text())["explore"]["n_rows"] == 36


def test_sixty_thousand_images(browser, tmp_path):
    random = np.random.default_rng(0)
    n_rows = 60_000
    # Grainy all over, so that they compress worse than digits or clothes.
    some = gaussian_filter(random.normal(size=(3_000, 28, 28)), (0, 0.7, 0.7))
    images = np.tile(np.clip(128 + 150 * some, 0, 255).astype(np.uint8), (20, 1, 1))
    labels = np.arange(n_rows) % 10
    labels[0] = 10
    places = random.normal(size=(n_rows, 2))
    places[0] = 6
    page = saved(tmp_path, places, images, labels=labels, predictions=np.arange(n_rows) % 10)
    assert page.stat().st_size < MOST_BYTES
    browser.open(page)
    assert browser.text("notes").startswith("A sample of 20,000 of the 60,000 rows")
    assert browser.hover(0)[:5] == ["row 0", "label", "10", "prediction", "0"]
    assert browser.js("return inside('map', '.card img').naturalHeight") == 28
    drawn = browser.js(
        "return model('find').js_event_callbacks.value_submit[0].args.columns[0].texts"
    )
    hidden = next(str(row) for row in range(n_rows) if str(row) not in drawn)
    assert browser.find(hidden) == f"“{hidden}” is in the data, but not in the drawn sample."
    assert browser.find("60000") == "No row has the identifier “60000”."
    assert browser.find("0") == "Found 1 row."
