"""The cells of table files as they are written, for people to read: names and free text too."""

import contextlib
import hashlib
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from riemdask.errors import InputError
from riemdask.storage.location import Location
from riemdask.storage.options import InputOptions
from riemdask.storage.readers.cells import Notation, gaps_among_words
from riemdask.storage.readers.choice import canonical, choose
from riemdask.storage.readers.formats import is_table_file, open_file
from riemdask.storage.readers.parts import TableFile, as_text
from riemdask.storage.readers.paths import find_files
from riemdask.storage.readers.table_columns import TableColumns
from riemdask.storage.readers.tally import CellTally, data_rows

_NO_ROWS = np.empty(0, int)


@dataclass(frozen=True, eq=False)
class Excerpt:
    """Some rows of a table of `n_rows` and `n_columns`.

    Attributes
    ----------
    texts : DataFrame
        The cells, empty where they are missing.
    numbers : DataFrame
        What they stand for, in the columns that hold numbers.
    digest : str
        Of those columns, in all rows.
    """

    texts: pd.DataFrame
    numbers: pd.DataFrame
    digest: str
    n_rows: int
    n_columns: int


def read_excerpt(
    paths: Sequence[str],
    options: InputOptions,
    but: Collection[str],
    most_columns: int,
    rows: np.ndarray = _NO_ROWS,
) -> Excerpt | None:
    """The ascending `rows`, in one streamed pass; None unless all of the files are local tables.

    Left out are the columns that are dropped, the files' row labels, and those named in `but`.
    """
    # A remote file's bytes are fetched only once, for the run's own copy.
    if not all(Location.of(path).is_local for path in paths):
        return None
    files = find_files(paths)
    opened: list[Any] = [open_file(file, options) for file in files if is_table_file(file)]
    if len(opened) < len(files):
        return None
    columns = TableColumns.of([table for table in opened if not table.is_empty] or opened)
    shown = _shown(columns, options, but)
    names = _names(columns.names, shown[:most_columns])
    tally = CellTally(len(names))
    gaps = pa.array(gaps_among_words(options))
    hashes = {at: hashlib.sha256(name.encode()) for at, name in names.items()}
    texts: dict[int, list[str]] = {at: [] for at in names}
    numbers = [np.empty((0, len(names)))]
    # A separator at the end of each line makes a column with neither a name nor a cell.
    blank = {at for at in names if not columns.names[at]}
    n_rows = 0
    for table, own in zip(columns.tables, columns.positions, strict=True):
        notation = Notation(options, table.delimiter)
        for batch in data_rows(table, options):
            keep = np.isin(n_rows + np.arange(len(batch.rows)), rows)
            n_rows += len(batch.rows)
            for at in names.keys() & own.keys():
                hashes[at].update(_hashed(batch.columns[own[at]]))
            for at in blank & own.keys():
                if pc.any(pc.not_equal(as_text(batch.columns[own[at]]), "")).as_py():
                    blank.remove(at)
            if not keep.any():
                continue
            batch = batch.where(keep)
            numbers.append(tally.read(batch, [own.get(at) for at in names], table, notation))
            for at, cells in texts.items():
                text = as_text(batch.columns[own[at]] if at in own else pa.nulls(len(batch.rows)))
                cells += pc.if_else(pc.is_in(text, gaps), "", text).to_pylist()
    values = pd.DataFrame(np.concatenate(numbers), columns=[*names.values()])
    written = {names[at]: cells for at, cells in texts.items() if at not in blank}
    return Excerpt(
        pd.DataFrame(written, values.index, dtype=object),
        values.iloc[:, [k for k in range(len(names)) if tally.holds_only_numbers(k)]],
        hashlib.sha256(b"".join(each.digest() for each in hashes.values())).hexdigest(),
        n_rows,
        len(shown) - len(blank),
    )


def _shown(columns: TableColumns, options: InputOptions, but: Collection[str]) -> list[int]:
    """Those that the user chose as features come first."""
    first: TableFile = columns.tables[0]

    def chosen(**selectors: list[str]) -> list[int]:
        # What was chosen or dropped for a saved model needn't be in this file.
        with contextlib.suppress(InputError):
            only = options.model_copy(update={"columns": [], "drop": []} | selectors)
            return choose(columns.names, columns.source, only, {}).candidates
        return []

    hidden = {at for selector in options.drop for at in chosen(columns=[selector])}
    taken = {canonical(name) for name in (*but, *first.levels)}
    if first.index is not None and not first.names[first.index]:
        hidden.add(first.index)
    ordered = dict.fromkeys([*chosen(columns=options.columns), *chosen()])
    return [at for at in ordered if at not in hidden and canonical(columns.names[at]) not in taken]


def _names(names: list[str], shown: list[int]) -> dict[int, str]:
    counts = Counter(names)
    numbered = {at: f"{names[at] or 'column'} {at + 1}" for at in shown}
    return {at: names[at] if names[at] and counts[names[at]] == 1 else numbered[at] for at in shown}


def _hashed(column: pa.Array) -> bytes:
    """The cells' values, which don't depend on how Arrow has laid them out."""
    if pa.types.is_floating(column.type):
        return column.to_numpy(zero_copy_only=False).tobytes()
    cells = pc.binary_join_element_wise(as_text(column), "", "\0")
    return cells.buffers()[2].to_pybytes()[: pc.sum(pc.binary_length(cells)).as_py()]
