"""A run's interactive page: its places and findings, beside the rows as the user has them."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from operator import methodcaller
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from riemdask.chunked.coded import word_codes
from riemdask.errors import InputError
from riemdask.pipeline.columns import column_names
from riemdask.pipeline.prepared import Prepared
from riemdask.pipeline.reading import source_sections
from riemdask.pipeline.report.chapter import Subject
from riemdask.pipeline.report.page import title_of
from riemdask.pipeline.rows import Rows
from riemdask.pipeline.sections import RunConfig
from riemdask.plot._drawing import is_image
from riemdask.plot.explorer.exhibit import MOST_COLUMNS, OwnColumns, cells_at, gather
from riemdask.plot.explorer.findings import Findings, Forecast
from riemdask.plot.explorer.variables import Variable
from riemdask.storage.lazy import at_hand
from riemdask.storage.output import runs
from riemdask.storage.output.copies import TopCopies
from riemdask.storage.output.folder import OutputFolder, Record
from riemdask.storage.readers.verbatim import Excerpt, read_excerpt
from riemdask.wording import counted

# The variables of the results that place the rows, the most telling first.
_CAPTIONS = {
    "place": "on the map",
    "map": "on the map of the classes",
    "scores": "by their first two components",
    "cluster_view": "as the clusters were drawn",
}
_FLAGS = {"held_out": "held out", "unusual": "unusual", "set_aside": "set aside"}
# Beside a field's picture, a few cells' values are enough.
_CELLS_BESIDE_PICTURE = 20


@dataclass(frozen=True, eq=False)
class MapPage:
    """A page to come. It reads the user's files: the run's copy lacks columns, and codes words.

    Attributes
    ----------
    name : str
        Of its file.
    rows : Rows
        Still in one part, in the order of the results.
    first : list of Excerpt, or None
        Of each source, without rows, as it was when the run began. None unless all are local
        tables.
    """

    name: str
    config: RunConfig
    rows: Rows
    first: list[Excerpt] | None

    @classmethod
    def of(cls, config: RunConfig, rows: Rows, folder: OutputFolder) -> "MapPage":
        return cls(
            TopCopies(folder).free_name(runs.EXPLORE),
            config,
            rows,
            _excerpts(config, rows, np.empty(0, int)),
        )

    @property
    def digests(self) -> list[str]:
        return [excerpt.digest for excerpt in self.first or []]

    def read(self, positions: np.ndarray) -> list[Variable] | None:
        """None if the files have changed since, and so may hold other rows."""
        found = _excerpts(self.config, self.rows, self.rows.places.numbers[positions])
        if found is None or [excerpt.digest for excerpt in found] != self.digests:
            return None
        texts = pd.concat([each.texts for each in found], ignore_index=True)
        numbers = pd.concat([each.numbers for each in found], ignore_index=True)
        return [
            Variable.of(name, texts[name], numbers[name].to_numpy() if name in numbers else None)
            for name in found[0].texts
        ]


def draw_map_page(page: MapPage, subject: Subject, data: Prepared) -> tuple[str, Record] | None:
    """Its text, and what the summary says of it; None if the run places no rows."""
    from riemdask.plot.explorer.standalone import page_of

    results = subject.results
    if (name := _placing(subject)) is None:
        return None
    places = at_hand(results[name][:, :2]).compute()
    if not np.isfinite(places.values).all(axis=1).any():
        return None
    labels = places[places.dims[1]].values
    axes = [label if isinstance(label, str) else f"axis {label}" for label in labels]
    rows = data.rows
    index = rows.places.labels()
    if rows.places.identifiers[0] is not None:
        index = index.rename(rows.attrs.get("id_name") or "id")
    X = page.rows.train.data["X"].data
    images = _images(X, data)
    columns = _columns(X, data, page, has_images=images is not None)
    exhibit = gather(
        places.values, axes, index, _findings(results), columns, images, seed=data.seed
    )
    caption = f"{counted(len(index), 'row')}, {_CAPTIONS[name]}."
    text = page_of(exhibit, title_of(subject), caption, runs.REPORT)
    return text, {"file": page.name, "places": name, "n_rows": len(exhibit.places)}


def _placing(subject: Subject) -> str | None:
    results = subject.results
    names = [name for name in _CAPTIONS if name in results]
    if not subject.part("pga").get("is_shown", True):
        names.sort(key=lambda name: name == "scores")
    # A single axis is a picture only where it was made to be one.
    return next((n for n in names if results[n].shape[1] > 1 or n in ("place", "map")), None)


def _findings(results: xr.Dataset) -> Findings:
    names = ("label", "predicted_class", "target", "prediction", "cluster", *_FLAGS)
    wanted = results[[name for name in names if name in results]]
    if "probability" in results:
        wanted["probability"] = results["probability"].max("class", skipna=False)
    found: dict[Any, Any] = {name: each.values for name, each in at_hand(wanted).compute().items()}
    outcomes = []
    if "label" in found or "predicted_class" in found:
        name = results.attrs.get("label_name", "label")
        classes = (found.get("label"), found.get("predicted_class"))
        outcomes.append(Forecast(name, *classes, True, found.get("probability")))
    if "target" in found or "prediction" in found:
        for at, name in enumerate(results["output"].values):
            given, predicted = (
                found[key][:, at] if key in found else None for key in ("target", "prediction")
            )
            outcomes.append(Forecast(str(name), given, predicted, False))
    flags = {name: found[key] for key, name in _FLAGS.items() if key in found and found[key].any()}
    return Findings(outcomes, found.get("cluster"), flags)


def _images(X: da.Array, data: Prepared) -> da.Array | None:
    """Also of a field of two dimensions, with the north at the top."""
    if (grid := data.rows.field) is None:
        shape = data.image_shape
        if not (shape and is_image(shape)):
            return None
        # Unlike Dask's own reshape, this joins the task that reads the chunk.
        chunks = (X.chunks[0], *((size,) for size in shape))
        meta = np.empty((0,) * len(chunks), X.dtype)
        unfold = methodcaller("reshape", -1, *shape)
        added = list(range(2, len(chunks)))
        return X.rechunk({1: -1}).map_blocks(unfold, chunks=chunks, new_axis=added, meta=meta)
    if len(grid.shape) != 2:
        return None
    pictures = grid.unstack(X)
    north = grid.geographic("latitude")
    if north == grid.dims[1]:
        pictures = pictures.transpose(0, 2, 1)
    rises = north in grid.coords and grid.coords[north][0] < grid.coords[north][-1]
    return pictures[:, ::-1] if rises else pictures


def _columns(X: da.Array, data: Prepared, page: MapPage, has_images: bool) -> OwnColumns:
    rows = data.rows
    grid = rows.field
    if page.first is None and has_images and grid is None:
        return OwnColumns()
    count = min(X.shape[1], _CELLS_BESIDE_PICTURE if has_images else MOST_COLUMNS)
    names = column_names(rows.train.data["X"][:, :count])
    if grid is not None:
        names = [grid.place(at) for at in range(count)]
    from_copy = partial(_from_copy, X, names, rows.attrs)
    if page.first is None:
        return OwnColumns(X.shape[1], from_copy)

    def read(positions: np.ndarray) -> Iterator[Variable]:
        if (found := page.read(positions)) is None:
            data.stages.warn(
                "The input changed during the run, so the interactive map has only the columns "
                "that the run had copied."
            )
        yield from from_copy(positions) if found is None else found

    return OwnColumns(page.first[0].n_columns, read)


def _from_copy(
    X: da.Array, names: list[str], attrs: dict[str, Any], positions: np.ndarray
) -> Iterator[Variable]:
    for name, cells in zip(names, cells_at(X, positions, range(len(names))).T, strict=True):
        if name in attrs.get("date_columns", ()):
            cells = pd.to_datetime(cells, unit="s")
        elif (words := attrs.get("vocabulary", {}).get(name)) is not None:
            known = dict(zip(word_codes(words), words, strict=True))
            cells = [None if np.isnan(code) else known.get(code, "(a rare word)") for code in cells]
        yield Variable.of(name, cells)


def _excerpts(config: RunConfig, rows: Rows, numbers: np.ndarray) -> list[Excerpt] | None:
    """Of each source, the rows with these `numbers`. Columns that have a role are shown apart."""
    attrs = rows.attrs
    roles = [attrs.get("id_name"), attrs.get("label_name"), *attrs.get("target_names", [])]
    found = []
    before = 0
    for section, source in zip(source_sections(config).values(), rows.sources, strict=True):
        size = source.sizes["sample"] + source.attrs.get("dropped_rows", 0)
        excerpt = None
        with contextlib.suppress(InputError, FileNotFoundError):
            wanted = numbers - before
            excerpt = read_excerpt(
                section.path, section, [*filter(None, roles)], MOST_COLUMNS, wanted
            )
        if excerpt is None or excerpt.n_rows != size:
            return None
        found.append(excerpt)
        before += size
    return found
