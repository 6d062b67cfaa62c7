"""A run's rows, as the part that is fitted and the part that is held out."""

import re
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from riemdask.errors import InputError, SolverError
from riemdask.pipeline.stages.split import Split
from riemdask.storage.readers.columns import canonical
from riemdask.wording import named


@dataclass(frozen=True, eq=False)
class Part:
    """Lazy `X` (sample, feature), and `label` (sample) and `target` (sample, output) if given.

    Rows are unlabelled here: identifiers come back in the results.
    """

    data: xr.Dataset
    fingerprint: str
    held_out: bool
    split: Split | None = None

    @property
    def size(self) -> int:
        return self.data.sizes["sample"]

    def stage_name(self, name: str) -> str:
        return f"test-{name}" if self.held_out else name

    def renumbered(self, error: SolverError) -> SolverError:
        """The error with its row counted as in the user's file, not as in this part."""

        def in_source(match: re.Match[str]) -> str:
            row = int(match[1])
            if self.split is not None:
                return f"row {self.split.source_row(row, self.held_out)} (counting from 0)"
            source = " of the held-out input" if self.held_out else ""
            return f"row {row}{source} (counting from 0)"

        return SolverError(re.sub(r"(?<=geodesic of )row (\d+)", in_source, str(error)))


@dataclass(frozen=True, eq=False)
class Rows:
    """`sources` are the input, then any held-out file; `parts` are fitted, then held out."""

    sources: list[xr.Dataset]
    parts: list[Part]
    split: Split | None
    fingerprint: str

    @property
    def train(self) -> Part:
        return self.parts[0]

    @property
    def attrs(self) -> dict[str, Any]:
        return self.sources[0].attrs

    @property
    def notes(self) -> list[str]:
        """What the readers left out or dropped."""
        prefixes = zip(("", "Held-out input: "), self.sources, strict=False)
        return [prefix + note for prefix, rows in prefixes for note in rows.attrs.get("notes", [])]

    @property
    def image_shape(self) -> tuple[int, ...] | None:
        shape = self.attrs.get("image_shape")
        return tuple(shape) if shape else None

    def join(self, arrays: list[da.Array]) -> da.Array:
        """One array for each part, as one array in the order of the sources' rows."""
        if self.split is None:
            return da.concatenate(arrays)
        return self.split.merge(arrays[0], arrays[1], self.sources[0]["X"].data.chunks[0])

    def identifiers(self) -> pd.Index | None:
        """Of all the sources' rows; None where they are only counted."""
        if not any("sample" in source.coords for source in self.sources):
            return None
        indexes = [source.get_index("sample") for source in self.sources]
        if len({index.dtype.kind for index in indexes}) > 1:
            indexes = [index.astype(str) for index in indexes]
        return indexes[0].append(indexes[1:])


def select_features(X: xr.DataArray, names: np.ndarray | None, owner: str) -> xr.DataArray:
    """The columns called `names`, in that order and that spelling, whatever their letter case."""
    if names is None or "feature" not in X.coords:
        return X
    own = [str(name) for name in X["feature"].values]
    if own == list(names):
        return X
    folded = [canonical(name) for name in own]
    places = {name: at for at, name in enumerate(folded) if folded.count(name) == 1}
    exact = {name: at for at, name in enumerate(own)}
    found = [exact.get(name, places.get(canonical(name))) for name in names]
    if missing := [name for name, at in zip(names, found, strict=True) if at is None]:
        raise InputError(f"{owner} lacks the columns {named(missing, 5)}.")
    return X.isel(feature=found).assign_coords(feature=names).chunk(feature=-1)
