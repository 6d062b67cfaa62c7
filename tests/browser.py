"""An interactive map in headless Chromium, with the network off, under a real mouse and keys."""

import csv
import io
import os
import shutil

import pytest

FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
    "--host-resolver-rules=MAP * ~NOTFOUND",
)
PRELUDE = """
const model = (name) => Bokeh.documents.at(-1).get_model_by_name(name);
const view = (name) => Bokeh.index.find_one(model(name));
const inside = (name, selector) => view(name).el.shadowRoot.querySelector(selector);
"""
PLACE = """
const [plot, dots] = [view("map"), model("dots").data];
const dot = dots.row.indexOf(arguments[0]);
const { left, top } = plot.el.getBoundingClientRect();
const { x_scale, y_scale } = plot.frame;
return [left + x_scale.compute(dots.x[dot]), top + y_scale.compute(dots.y[dot])];
"""
TAGS = """
const below = (root) => [...root.querySelectorAll("*")].flatMap((node) =>
  [node.localName, ...(node.shadowRoot ? below(node.shadowRoot) : [])]);
return below(view("map").root.el.shadowRoot);
"""


class Browser:
    def __init__(self, folder):
        webdriver = pytest.importorskip("selenium.webdriver")
        program = shutil.which("chromium") or shutil.which("chromium-browser")
        driver = shutil.which("chromedriver")
        if not (program and driver):
            pytest.skip("needs chromium and chromedriver on the PATH")
        self.downloads = folder / "downloads"
        options = webdriver.ChromeOptions()
        options.binary_location = program
        is_root = hasattr(os, "geteuid") and os.geteuid() == 0
        for flag in (*FLAGS, f"--user-data-dir={folder}/profile", *["--no-sandbox"][:is_root]):
            options.add_argument(flag)
        options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
        # Given a driver, Selenium neither downloads one nor sends statistics.
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("SE_OFFLINE", "true")
            patch.setenv("SE_AVOID_STATS", "true")
            self.driver = webdriver.Chrome(options, webdriver.ChromeService(driver))
        self.driver.set_network_conditions(offline=True, latency=0, throughput=0)
        saving = {"behavior": "allow", "downloadPath": str(self.downloads)}
        self.driver.execute_cdp_cmd("Browser.setDownloadBehavior", saving)

    def open(self, path, width=1200, height=900, is_phone=False):
        screen = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": is_phone}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
        self.driver.get(path.as_uri())
        self.wait_for_map()

    def wait_for_map(self):
        self.until(lambda: self.js("return window.Bokeh?.index?.roots.length"))
        self.until(
            lambda: self.js("return Bokeh.documents[0].is_idle && model('find').placeholder")
        )

    def js(self, code, *arguments):
        return self.driver.execute_script(PRELUDE + code, *arguments)

    def until(self, condition):
        from selenium.webdriver.support.wait import WebDriverWait

        return WebDriverWait(self.driver, 30, 0.02).until(lambda _: condition())

    def settle(self):
        """Callbacks and drawing are done within a few frames."""
        frames = "requestAnimationFrame(() => requestAnimationFrame(() => setTimeout(done, 30)))"
        self.driver.execute_async_script(f"const [done] = arguments; {frames}")

    def part(self, name, selector):
        return self.js("return inside(...arguments)", name, selector)

    def text(self, name, selector=".bk-clearfix"):
        self.settle()
        return self.js("return inside(...arguments)?.innerText", name, selector)

    def place(self, row):
        self.js("view('map').el.scrollIntoView({block: 'nearest'})")
        return self.js(PLACE, row)

    def mouse(self, *points, pressed=False):
        from selenium.webdriver.common.actions.action_builder import ActionBuilder

        actions = ActionBuilder(self.driver, duration=30)
        pointer = actions.pointer_action
        for at, (x, y) in enumerate(points):
            pointer.move_to_location(round(x), round(y))
            if pressed and at == 0:
                pointer.pointer_down()
        if pressed:
            pointer.pointer_up()
        actions.perform()
        self.settle()

    def hover(self, row):
        """The lines of the card."""
        x, y = self.place(row)
        self.mouse((x + 1, y), (x, y))
        return self.until(lambda: self.text("map", ".card")).splitlines()

    def drag_around(self, first, last, margin=6):
        """A box from the lower left of one row to the upper right of another."""
        (left, bottom), (right, top) = self.place(first), self.place(last)
        middle = ((left + right) / 2, (top + bottom) / 2)
        corners = [(left - margin, bottom + margin), middle, (right + margin, top - margin)]
        self.mouse(*corners, pressed=True)

    def colour_by(self, name):
        """The legend's text."""
        self.settle()
        options = self.js("return [...inside('colour', 'select').options]")
        (option,) = [each for each in options if each.get_attribute("textContent") == name]
        option.click()
        return self.text("legend")

    def find(self, query):
        from selenium.webdriver import Keys

        field = self.part("find", "input")
        field.send_keys(Keys.CONTROL, "a", Keys.NULL, query, Keys.ENTER)
        return self.text("found")

    def selected(self):
        rows = "model('dots').selected.indices, (dot) => model('dots').data.row[dot]"
        return sorted(self.js(f"return Array.from({rows})"))

    def download(self):
        """The file's cells."""
        file = self.downloads / "selected-rows.csv"
        file.unlink(missing_ok=True)
        self.part("download", "button").click()
        self.until(lambda: file.exists() and file.stat().st_size)
        return list(csv.reader(io.StringIO(file.read_bytes().decode(), newline="")))

    def tags(self):
        return set(self.js(TAGS))

    def complaints(self):
        log = self.driver.get_log("browser")
        return [entry["message"] for entry in log if entry["level"] in ("WARNING", "SEVERE")]
