"""A run's rows: their parts, and where each stands in the user's files."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from enum import IntEnum
from hashlib import sha256
from itertools import pairwise
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from riemdask.chunked import Layout
from riemdask.chunked.blocks import take_rows
from riemdask.chunked.coded import CodedTable
from riemdask.errors import SolverError
from riemdask.learning.classes import lacks_label
from riemdask.pipeline.split import merge
from riemdask.storage.checksums import digest
from riemdask.storage.lazy import at_hand
from riemdask.storage.options import INPUT_ROW
from riemdask.storage.readers.arrays import identifiers_of
from riemdask.wording import quoted

ROLES = ("label", "target")


class Side(IntEnum):
    """Rows that are set aside get their results, and take no part in any fit or error."""

    TRAIN = 0
    TEST = 1
    ASIDE = 2


@dataclass(frozen=True, eq=False)
class Places:
    """What the user calls each row. A *position* counts the rows that were read, of all sources.

    Attributes
    ----------
    spans : list of slice
        The positions of each source's rows.
    numbers : ndarray
        Each row's place in the input, with the dropped ones counted and the held-out input last.
    test_from : int
        The number at which the held-out input begins.
    identifiers : list of pandas.Index or None
        Of each source. One has a name if the user or the file gave it one.
    """

    spans: list[slice]
    numbers: np.ndarray
    test_from: int
    identifiers: list[pd.Index | None]

    @classmethod
    def of(cls, sources: list[xr.Dataset], is_named: bool) -> "Places":
        sizes = [source.sizes["sample"] for source in sources]
        spans = [slice(*ends) for ends in pairwise(np.cumsum([0, *sizes]).tolist())]
        test_from = sizes[0] + sources[0].attrs.get("dropped_rows", 0)
        numbers = []
        identifiers = []
        for source, size, first in zip(sources, sizes, (0, test_from), strict=False):
            own = source[INPUT_ROW].values if INPUT_ROW in source.coords else np.arange(size)
            numbers.append(first + own)
            index = identifiers_of(source)
            name = "id" if is_named else source.attrs.get("id_name")
            identifiers.append(None if index is None else index.rename(name))
        return cls(spans, np.concatenate(numbers), test_from, identifiers)

    @property
    def are_counted(self) -> bool:
        """Whether the rows have no other labels than their positions."""
        unnamed = all(index is None for index in self.identifiers)
        return unnamed and self.numbers[-1] == len(self.numbers) - 1

    def labels(self, positions: Any = slice(None)) -> pd.Index:
        """The identifiers, or else the numbers."""
        indexes = [
            pd.Index(self.numbers[span]) if index is None else index
            for index, span in zip(self.identifiers, self.spans, strict=True)
        ]
        if len({index.dtype.kind for index in indexes}) > 1:
            indexes = [index.astype(str) for index in indexes]
        return indexes[0].append(indexes[1:])[positions]

    def words(self, position: int) -> str:
        """The row as a message calls it."""
        source = int(position >= self.spans[0].stop)
        number = self.numbers[position]
        place = f"row {number} (counting from 0)"
        if source:
            own = f"row {number - self.test_from} of the held-out input"
            place = f"{own} (counting from 0; row {number} of the results)"
        if (index := self.identifiers[source]) is None:
            return place
        return f"{quoted(str(index[position - self.spans[source].start]))}, {place},"


@dataclass(frozen=True, eq=False)
class Part:
    """Lazy `X` (sample, feature), and `label` (sample) and `target` (sample, output) if given.

    Attributes
    ----------
    positions : ndarray, shape (n,)
        Among `places`.
    units : ndarray, shape (n,)
        Rows that share one are no independent evidence.
    seen : ndarray of bool, shape (n,)
        Whether a kept or saved model, or a saved metric, learned from the row.
    grid : Layout or None
        Where the features lie, if the source says.
    prefix : str
        Of the names of its stages.
    """

    data: xr.Dataset
    fingerprint: str
    side: Side
    places: Places
    positions: np.ndarray
    units: np.ndarray
    seen: np.ndarray
    grid: Layout | None
    prefix: str = ""

    @classmethod
    def of_all(
        cls, data: xr.Dataset, fingerprint: str, places: Places, grid: Layout | None
    ) -> "Part":
        every = np.arange(data.sizes["sample"])
        return cls(data, fingerprint, Side.TRAIN, places, every, every, every < 0, grid)

    @property
    def size(self) -> int:
        return self.data.sizes["sample"]

    @property
    def held_out(self) -> bool:
        return self.side == Side.TEST

    def stage_name(self, name: str) -> str:
        return self.prefix + name

    def labelled(self, role: str) -> np.ndarray:
        """Which rows (n,) have a "label", or a "target": every one of its columns."""
        if role not in self.data:
            return np.zeros(self.size, bool)
        if self.data[role].dtype.kind in "biu":  # these have no gaps, and needn't be read
            return np.ones(self.size, bool)
        return ~lacks_label(at_hand(self.data[role]).values)

    def where(self, keep: np.ndarray) -> "Part":
        return replace(
            self,
            data=rows_where(self.data, keep),
            positions=self.positions[keep],
            units=self.units[keep],
            seen=self.seen[keep],
        )


@dataclass(frozen=True, eq=False)
class Rows:
    """`sources` are the input, then any held-out file. `parts` are in the order of `Side`.

    Attributes
    ----------
    fingerprints : list of str
        Of each source.
    remarks : list of str
        What the user should know of how the rows were parted.
    is_sure : bool
        Whether the held-out rows are known to be new to the model.
    is_coded : bool
        Whether they were read for an encoder, and so may hold words, dates and gaps.
    kinds : dict or None
        The columns that an earlier encoder had them read with.
    date_examples : dict
        How that encoder's table spelled its dates.
    """

    sources: list[xr.Dataset]
    parts: list[Part]
    fingerprints: list[str]
    remarks: list[str]
    is_sure: bool = True
    is_coded: bool = False
    kinds: dict[str, str] | None = None
    date_examples: dict[str, list[str]] = field(default_factory=dict)

    @property
    def train(self) -> Part:
        """The first part: the fitted rows, if there are any."""
        return self.parts[0]

    @property
    def fingerprint(self) -> str:
        return digest(self.fingerprints)

    @property
    def places(self) -> Places:
        return self.train.places

    @property
    def attrs(self) -> dict[str, Any]:
        return self.sources[0].attrs

    @property
    def notes(self) -> list[str]:
        """What was left out, dropped or set aside."""
        prefixes = zip(("", "Held-out input: "), self.sources, strict=False)
        read = [prefix + note for prefix, rows in prefixes for note in rows.attrs.get("notes", [])]
        return read + self.remarks

    @property
    def field(self) -> Layout | None:
        grid = self.train.grid
        return grid if grid is not None and grid.is_field else None

    @property
    def stated_units(self) -> dict[str, str]:
        return self.attrs.get("stated_units", {})

    @property
    def image_shape(self) -> tuple[int, ...] | None:
        shape = self.attrs.get("image_shape")
        return tuple(shape) if shape else None

    def coded(self, X: Any) -> CodedTable:
        """Rows with the input's columns, and which of those hold words and dates."""
        return coded_table(X, self.sources[0])

    def count(self, side: Side) -> int:
        return sum(part.size for part in self.parts if part.side == side)

    def parted(self, sides: np.ndarray, units: np.ndarray, seen: np.ndarray) -> "Rows":
        """From one part of all rows, one for each side that has any."""
        whole = replace(self.train, units=units, seen=seen)
        parts: list[Part] = []
        for side in map(Side, np.unique(sides)):
            part = whole.where(sides == side)
            # Of the input alone where it can be, so that another test file refits nothing.
            in_first = part.positions[-1] < self.places.spans[0].stop
            chosen = sha256()
            for numbers in (part.positions, part.units, part.seen):
                chosen.update(numbers.astype("<i8").data)
            fingerprint = digest(self.fingerprints[: 1 if in_first else 2], chosen.hexdigest())
            prefix = f"{side.name.lower()}-" if parts else ""
            parts.append(replace(part, side=side, fingerprint=fingerprint, prefix=prefix))
        return replace(self, parts=parts)

    def join(self, arrays: list[da.Array]) -> da.Array:
        """One array for each part, as one array in the order of the sources' rows."""
        owners = np.empty(len(self.places.numbers), np.int8)
        for owner, part in enumerate(self.parts):
            owners[part.positions] = owner
        chunks = tuple(size for source in self.sources for size in source["X"].data.chunks[0])
        return merge(arrays, owners, chunks)


def coded_table(X: Any, source: xr.Dataset) -> CodedTable:
    """Rows with the columns of `source`."""
    return CodedTable(X, source.attrs.get("vocabulary", {}), source.attrs.get("date_columns", ()))


def rows_where(rows: xr.Dataset, keep: np.ndarray) -> xr.Dataset:
    """Of lazy variables whose first dimension is `sample`, and unlabelled."""
    picked = {name: (values.dims, take_rows(values.data, keep)) for name, values in rows.items()}
    return xr.Dataset(picked, rows.coords, rows.attrs)


def by_unit(X: Any, units: np.ndarray) -> xr.DataArray:
    """Rows (n, D) with their units as the index, by which a learner holds rows out."""
    return xr.DataArray(X, dims=getattr(X, "dims", ("sample", "feature"))).assign_coords(
        sample=units
    )


@contextmanager
def naming(*parts: Part) -> Iterator[None]:
    """A `SolverError` among these parts' rows, one after the other, gets the user's words."""
    try:
        yield
    except SolverError as error:
        if error.row is None:
            raise
        position = np.concatenate([part.positions for part in parts])[error.row]
        raise error.naming(parts[0].places.words(position), 'solver.on_failure = "flag"') from None
