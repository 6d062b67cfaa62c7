"""All that a page shows, gathered for the drawn rows alone and held to a budget."""

import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd

from riemdask.chunked.blocks import take_rows
from riemdask.errors import InputError
from riemdask.plot.explorer.findings import MOST_ROWS, Findings
from riemdask.plot.explorer.shading import bulk
from riemdask.plot.explorer.thumbnails import Thumbnails, compress, gather_images
from riemdask.plot.explorer.variables import Variable, spelled
from riemdask.wording import counted, listed

MOST_COLUMNS = 200
# For cells and images, in a page of up to `MOST_ROWS` rows. Bokeh itself adds 2 MB.
_MOST_BYTES = 10_000_000
# Of that, what columns may take beside images.
_SHARE_BESIDE_IMAGES = 0.3
_MOST_KNOWN_UNDRAWN = 200_000
_REACH_OF_VIEW = 20
_MARGIN = 0.05


@dataclass(frozen=True)
class OwnColumns:
    """A table of `count` columns. `read` gives at most `MOST_COLUMNS`, at some ascending rows."""

    count: int = 0
    read: Callable[[np.ndarray], Iterable[Variable]] = lambda rows: ()

    @classmethod
    def of_array(cls, values: Any, names: Sequence[str], chosen: Sequence[int]) -> "OwnColumns":
        """The `chosen` columns of NumPy's or Dask's (n, D), which have these `names`."""

        def read(rows: np.ndarray) -> Iterator[Variable]:
            return map(Variable.of, names, cells_at(values, rows, chosen).T)

        return cls(values.shape[1], read)


@dataclass(frozen=True, eq=False)
class Exhibit:
    """The m rows of a page, in the order of the data.

    Attributes
    ----------
    places : ndarray, shape (m, 2)
        NaN for a row that has none.
    axes : list of str
        The names of the places' columns: one, if the second only spreads the rows out.
    view : ndarray, shape (2, 2)
        The lowest and the highest place that are seen at first.
    colour : int or None
        The one of the `variables` that colours the rows at first.
    undrawn : ndarray or None
        The CRC-32 of each other row's identifier, unless they are too many.
    """

    places: np.ndarray
    axes: list[str]
    view: np.ndarray
    identifiers: Variable
    variables: list[Variable]
    thumbnails: Thumbnails | None
    colour: int | None
    n_rows: int
    undrawn: np.ndarray | None
    notes: list[str]


def gather(
    places: np.ndarray,
    axes: list[str],
    index: pd.Index,
    findings: Findings,
    columns: OwnColumns,
    images: Any = None,
    colour: str | None = None,
    max_rows: int = MOST_ROWS,
    seed: int = 0,
) -> Exhibit:
    """From all n rows' `places`, (n, 1) or (n, 2), and identifiers. `images` may be lazy."""
    placed = np.isfinite(places).all(axis=1)
    if not placed.any():
        raise InputError("No row has a place to draw: each has a NaN or an infinity.")
    rows = findings.sample(placed, max_rows, seed)
    points = np.where(placed[rows, None], places[rows], np.nan)
    notes = [*_row_notes(placed, rows, findings)]
    if len(axes) == 1:
        points = np.column_stack([points, np.random.default_rng(seed).random(len(rows))])
        notes.append("The map has one dimension. Heights are random, to keep the rows apart.")
    view = _view(points[placed[rows]])
    if far := int(((points < view[0]) | (points > view[1])).any(axis=1).sum()):
        notes.append(f"Far outside this view: {counted(far, 'row')}. Zoom out to see all.")

    identifiers = _identifiers(index[rows])
    found = findings.variables(rows)
    room = int(_MOST_BYTES * max(len(rows) / MOST_ROWS, 1))
    taken = sum(variable.n_bytes for variable in (identifiers, *found))
    share = 1 if images is None else _SHARE_BESIDE_IMAGES
    own = _within(columns.read(rows), room * share - taken, colour)
    if len(own) < columns.count:
        notes.append(f"To stay small, it holds {len(own):,} of the {columns.count:,} columns.")
    thumbnails = None
    if images is not None:
        left = room - taken - sum(variable.n_bytes for variable in own)
        thumbnails = compress(gather_images(images, rows), max(left, room // 2))

    # The table's own columns keep their names.
    identifiers, *others = _named_apart([identifiers, *own, *found])
    variables = [*others[len(own) :], *others[: len(own)]]
    first = _position(colour, variables) if colour is not None else 0 if found else None
    undrawn = _checksums(index, rows)
    return Exhibit(
        points, axes, view, identifiers, variables, thumbnails, first, len(index), undrawn, notes
    )


def cells_at(values: Any, rows: np.ndarray, columns: Sequence[int]) -> np.ndarray:
    """Of NumPy's or Dask's (n, D), at ascending rows."""
    if not isinstance(values, da.Array):
        return values[np.ix_(rows, np.array(columns))]
    return take_rows(values[:, list(columns)], np.isin(np.arange(len(values)), rows)).compute()


def _row_notes(placed: np.ndarray, rows: np.ndarray, findings: Findings) -> Iterator[str]:
    if len(rows) < placed.sum():
        note = f"A sample of {len(rows):,} of the {len(placed):,} rows is drawn."
        if favoured := findings.favoured(rows):
            kept = " and ".join(filter(None, [", ".join(favoured[:-1]), favoured[-1]]))
            note += f" It keeps {kept}, so those look commoner than they are."
        yield note
    if lost := int(np.sum(~placed)):
        yield f"Not drawn, for lack of a place: {counted(lost, 'row')}."


def _view(points: np.ndarray) -> np.ndarray:
    """A wild row mustn't squeeze all others into one dot."""
    low, high = np.transpose([bulk(column, _REACH_OF_VIEW) for column in points.T])
    margin = np.where(high > low, (high - low) * _MARGIN, 1)
    return np.array([low - margin, high + margin])


def _identifiers(index: pd.Index) -> Variable:
    name = ", ".join(str(name) for name in index.names if name is not None) or "row"
    variable = Variable.of(name, pd.Categorical(spelled(index)))
    return replace(variable, is_numeric=index.dtype.kind in "iuf")


def _within(variables: Iterable[Variable], room: float, wanted: str | None) -> list[Variable]:
    """The first that fit. One column of long texts doesn't crowd out the rest."""
    kept = []
    for variable in variables:
        if variable.n_bytes <= room or variable.name == wanted:
            kept.append(variable)
            room -= variable.n_bytes
    return kept


def _named_apart(variables: list[Variable]) -> list[Variable]:
    counts: Counter[str] = Counter()
    renamed = []
    for variable in variables:
        name = variable.name
        while counts[name]:
            counts[variable.name] += 1
            name = f"{variable.name} ({counts[variable.name]})"
        counts[name] += 1
        renamed.append(replace(variable, name=name))
    return renamed


def _position(name: str, variables: list[Variable]) -> int:
    names = [variable.name for variable in variables]
    if name not in names:
        known = listed(map(repr, names), 12) or "none"
        raise InputError(f"There is no column {name!r} to colour by. The columns are: {known}.")
    return names.index(name)


def _checksums(index: pd.Index, rows: np.ndarray) -> np.ndarray | None:
    """They tell a row that isn't drawn from one that doesn't exist, in four bytes."""
    if len(index) - len(rows) > _MOST_KNOWN_UNDRAWN:
        return None
    texts = spelled(index.delete(rows))
    sums = [zlib.crc32(text.strip().encode(errors="replace")) for text in texts]
    return np.sort(np.array(sums, np.uint32))
