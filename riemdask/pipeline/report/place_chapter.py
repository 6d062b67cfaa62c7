"""The report's chapter on a map without labels: where the rows lie, and if neighbours are kept."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from riemdask.pipeline.report.chapter import (
    Answer,
    Chapter,
    Check,
    Picture,
    Subject,
    Table,
    fixed,
    picture,
)
from riemdask.pipeline.report.map_images import MapImages
from riemdask.plot._drawing import INK, MUTED, PALETTE, Cloud
from riemdask.plot.map_frame import MapFrame
from riemdask.storage.output.folder import Record
from riemdask.wording import counted

IMAGES = MapImages("place_images", "place_image_at", ("place_image", "place_component"))
_HOW_TO_READ = (
    "Read only what lies next to what: the axes, the gaps between groups and the room that a "
    "group takes mean little."
)
# In the share of neighbours that is kept.
_CLEARLY_BETTER = 0.05


def place_chapter(subject: Subject) -> Chapter | None:
    if not (found := subject.part("map")):
        return None
    return Chapter(
        "The map",
        answers=[_answer(found)],
        checks=[*_checks(subject, found)],
        pictures=[*_pictures(subject), *IMAGES.pictures(subject.results, frame_of)],
        tables=[*_tables(found)],
        rank=13,
    )


def frame_of(places: np.ndarray) -> MapFrame:
    """Round every row: a small group far out is what such a map is drawn to show."""
    return MapFrame.around(places, places)


def headline(found: Record) -> str:
    head = f"Map of {counted(found['n_placed'], 'row')}"
    if not (judged := found["neighbors"]):
        return f"{head}: too few differ to judge it."
    whose = "held-out row" if judged["held_out"] else "row"
    return (
        f"{head}: it keeps {judged['map']['kept']:.0%} of each {whose}'s {_nearest(judged)}, "
        f"and plain PCA {judged['pca']['kept']:.0%}."
    )


def _nearest(judged: Record) -> str:
    count = judged["n_neighbors"]
    return f"{count} nearest neighbours" if count > 1 else "nearest neighbour"


def _rows(judged: Record) -> str:
    return counted(judged["n"], "held-out row" if judged["held_out"] else "row")


def _answer(found: Record) -> Answer:
    if not (judged := found["neighbors"]):
        sentence = f"Too few of them differ to judge the map. {_HOW_TO_READ}"
        return Answer(f"{found['n_placed']:,}", "rows placed on a map", sentence)
    return Answer(
        f"{judged['map']['kept']:.0%}",
        f"of each row's {_nearest(judged)} stay so on the map",
        f"Plain PCA keeps {judged['pca']['kept']:.0%}, among the same {_rows(judged)}. "
        f"{_HOW_TO_READ}",
    )


def _checks(subject: Subject, found: Record) -> Iterator[Check]:
    if not (judged := found["neighbors"]):
        return
    width = subject.part("input").get("n_prepared", np.inf)
    if width <= found["n_components"]:
        yield Check(
            "note",
            f"The prepared rows have only {counted(width, 'feature')}, so a plain plot of them "
            "keeps every neighbour.",
        )
    elif judged["pca"]["kept"] > judged["map"]["kept"] + _CLEARLY_BETTER:
        yield Check(
            "caution",
            "Plain PCA keeps these rows' neighbours better than the map does. For its picture, "
            'set metric.kind = "euclidean".',
        )
    if subject.summary.get("mode") in ("keep", "apply"):
        return
    if not judged["held_out"]:
        advice = "" if subject.part("settings").get("test") else " A [test] section holds rows out."
        yield Check(
            "note",
            "The map is judged on rows that it was learned from, and may keep the neighbours of "
            f"new rows less well.{advice}",
        )


def _tables(found: Record) -> Iterator[Table]:
    if not (judged := found["neighbors"]):
        return
    rows = [
        [name, f"{judged[view]['kept']:.1%}", fixed(judged[view]["trustworthiness"], 3)]
        for view, name in (("map", "this map"), ("pca", "plain PCA"))
    ]
    caption = (
        f"Each row's {_nearest(judged)} among {_rows(judged)} that all differ, by the Euclidean "
        "distance between prepared rows. Trustworthiness falls as rows from farther off come "
        "near on the map: 1 is the best, and 0.5 is chance."
    )
    header = [f"in {counted(found['n_components'], 'dimension')}", "kept", "trustworthiness"]
    yield Table(caption, header, rows)


def _pictures(subject: Subject) -> Iterator[Picture]:
    results = subject.results
    if "place" not in results:
        return
    colourings: list[tuple[str, xr.DataArray | None, str]] = [*_colourings(subject)]
    for name, values, caption in colourings or [("", None, "")]:
        columns = results[["place"]] if values is None else results[["place"]].assign(by=values)
        drawn = subject.drawn(columns, unlabelled=subject.n_unlabelled("label") > 0)
        colours = None if values is None else drawn["by"].rename(name)
        cloud = Cloud.of(drawn["place"].data, range(results.sizes["place_component"]), colours)
        draw = _draw_clusters if values is not None and values.name == "cluster" else _draw
        yield picture(partial(draw, cloud), f"Each row's place on the map{caption}.", (6.2, 4.9))


def _colourings(subject: Subject) -> Iterator[tuple[str, xr.DataArray, str]]:
    """The name of each, its values, and what the caption says of it."""
    results = subject.results
    if "label" in results:
        name = results.attrs.get("label_name") or "label"
        yield name, results["label"], f", coloured by “{name}”, which had no part in making it"
    elif "target" in results:
        name = results["output"].values[0]
        target = results["target"].isel(output=0, drop=True)
        yield name, target, f", coloured by “{name}”, which had no part in making it"
    if "cluster" in results and subject.part("clusters").get("n_clusters", 0) > 1:
        yield "cluster", results["cluster"], ", coloured by cluster"


def _draw(cloud: Cloud, ax: Axes) -> np.ndarray:
    """Returns the points (m, 2) that it drew."""
    frame = frame_of(cloud.points)
    points = frame.points_of(cloud.points)
    replace(cloud, points=points, names=[]).draw(ax)
    frame.draw_ground(ax)
    # The scale means nothing.
    ax.set(xticks=[], yticks=[])
    return points


def _draw_clusters(cloud: Cloud, ax: Axes) -> None:
    clusters = np.asarray(cloud.labels)
    # As objects they count as classes however many they are, and still sort as numbers.
    labels = clusters.astype(object)
    labels[clusters < 0] = None
    points = _draw(replace(cloud, labels=labels), ax)
    numbers = np.unique(clusters[clusters >= 0])
    if len(numbers) > len(PALETTE):
        return
    for number in numbers:
        own = points[clusters == number]
        x, y = own[np.linalg.norm(own - np.median(own, axis=0), axis=1).argmin()]
        box = {"boxstyle": "round,pad=0.2", "fc": (1, 1, 1, 0.85), "ec": MUTED, "lw": 0.8}
        ax.text(x, y, str(number), ha="center", va="center", size="small", color=INK, bbox=box)
