"""The size of an interactive map of many images, and the browser's time for each action.

python -m benchmarks.explore train-images-idx3-ubyte.gz train-labels-idx1-ubyte.gz
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from bokeh.io import save
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import riemdask as rd
from tests.browser import Browser

_FITTED_ROWS = 5_000


def write_page(images: str, labels: str, page: Path) -> None:
    """Linear discriminants stand in for a map: the page's cost doesn't depend on the places."""
    data = rd.open_dataset(images, label=labels).compute()
    X = data["X"].values
    y = data["label"].values
    model = LinearDiscriminantAnalysis().fit(X[:_FITTED_ROWS], y[:_FITTED_ROWS])
    found = {"predictions": model.predict(X), "probabilities": model.predict_proba(X)}
    places = model.transform(X)
    started = time.process_time()
    layout = rd.plot.explore(places, data["X"], labels=y, **found)
    save(layout, page, resources="inline", title="Images")
    print(f"{len(X):,} images: {page.stat().st_size / 1e6:.1f} MB")
    print(f"written in {time.process_time() - started:.1f} CPU seconds")


def drive(page: Path) -> None:
    browser = Browser(page.parent)

    def busy() -> float:
        metrics = browser.driver.execute_cdp_cmd("Performance.getMetrics", {})["metrics"]
        return next(each["value"] for each in metrics if each["name"] == "TaskDuration")

    def timed(name: str, action: Callable[[], object]) -> None:
        before = busy()
        action()
        browser.settle()
        print(f"{name}: {busy() - before:.2f} CPU seconds of the page's thread")

    try:
        browser.driver.execute_cdp_cmd("Performance.enable", {"timeDomain": "threadTicks"})
        timed("open", lambda: browser.open(page))
        timed("hover", lambda: browser.hover(0))
        timed("colour", lambda: browser.colour_by("mistake"))
        name = browser.hover(1)[0].split()[-1]
        timed("find", lambda: browser.find(name))
        timed("select", lambda: browser.drag_around(0, 0, margin=30))
        print(browser.text("status"), browser.complaints())
    finally:
        browser.driver.quit()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images")
    parser.add_argument("labels")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        write_page(given.images, given.labels, Path(folder, "images.html"))
        drive(Path(folder, "images.html"))
