"""The rows of a table that hold data, trimmed and checked against its header."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riemdask.errors import InputError
from riemdask.storage.options import InputOptions
from riemdask.storage.readers.advice import option
from riemdask.storage.readers.parts import Batch, Table

_SUMMARY = re.compile(r"(grand |sub)?(totals?|sums?|mean|average)\s*:?", re.IGNORECASE)


def data_rows(table: Table, options: InputOptions) -> Iterator[Batch]:
    """Batches as wide as the header, without empty rows or those that the user skips."""
    skipped = [row for row in options.skip_rows if row > 0]
    if from_end := [row for row in options.skip_rows if row < 0]:
        tail = np.empty(0, int)
        for batch in _filled(table):
            tail = np.concatenate([tail, batch.rows])[min(from_end) :]
        skipped += [tail[row] for row in from_end if -row <= len(tail)]
    last = None
    for batch in _filled(table):
        batch = batch.where(~np.isin(batch.rows, skipped))
        if len(batch.rows):
            last = _as_wide_as_header(batch, table)
            yield last
    if last is None:
        raise InputError(f"{table.source} has no rows of data.")
    _refuse_totals(last, table)


def is_text(column: pa.Array) -> bool:
    return pa.types.is_string(column.type)


def _filled(table: Table) -> Iterator[Batch]:
    for batch in table.batches():
        columns = [pc.utf8_trim_whitespace(c) if is_text(c) else c for c in batch.columns]
        blank = np.full(len(batch.rows), table.has_blank_rows)
        for column in columns:
            if not blank.any():
                break
            blank &= _empty(column)
        yield Batch(columns, batch.rows, batch.widths).where(~blank)


def _empty(column: pa.Array) -> np.ndarray:
    empty = pc.equal(column, "") if is_text(column) else column.is_null()
    return empty.to_numpy(zero_copy_only=False)


def _as_wide_as_header(batch: Batch, table: Table) -> Batch:
    width = len(table.names)
    for column in batch.columns[width:]:
        if (extra := np.flatnonzero(~_empty(column))).size:
            cells = "more" if batch.widths is None else batch.widths[extra[0]]
            raise InputError(
                f"Row {batch.rows[extra[0]]} of {table.source} has {cells} cells, but the table "
                f"has {width} columns. Quote a cell that holds the delimiter, or check "
                f"{option('delimiter')} and {option('header')}."
            )
    padding = [pa.repeat("", len(batch.rows))] * (width - len(batch.columns))
    return Batch(batch.columns[:width] + padding, batch.rows, batch.widths)


def _refuse_totals(batch: Batch, table: Table) -> None:
    """A last row that is headed "Total" would pass for one more sample."""
    for column in filter(is_text, batch.columns[:3]):
        # A class that is called "average" comes up more than once.
        if _SUMMARY.fullmatch(column[-1].as_py()) and pc.equal(column, column[-1]).true_count == 1:
            raise InputError(
                f"Row {batch.rows[-1]} of {table.source}, {column[-1].as_py()!r}, looks like a "
                f"summary of the rows above it. Leave it out with {option('skip_rows = -1')}, "
                "or rename it if it is a sample."
            )
