"""A table's rows of data: what each column turned out to hold, and where it first went wrong."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riemdask.errors import InputError
from riemdask.storage.options import INCOMPLETE_ROWS, InputOptions, option
from riemdask.storage.readers.cells import Cell, Notation
from riemdask.storage.readers.parts import Batch, TableFile
from riemdask.storage.readers.totals import refuse_totals
from riemdask.wording import quoted

_SURELY_NUMERIC = 1000
_MOST_ODD_CELLS = 200
_TRUE = pa.array(["true", "1", "1.0"])
_FALSE = pa.array(["false", "0", "0.0"])


def data_rows(table: TableFile, options: InputOptions) -> Iterator[Batch]:
    """The batches without the rows that the user skips. No row may be wider than the header."""
    skipped = [row for row in options.skip_rows if row > 0]
    if from_end := [row for row in options.skip_rows if row < 0]:
        tail = np.empty(0, int)
        for batch in table.batches():
            tail = np.concatenate([tail, batch.rows])[min(from_end) :]
        skipped += [tail[row] for row in from_end if -row <= len(tail)]

    def batches() -> Iterator[Batch]:
        kept = (batch.where(~np.isin(batch.rows, skipped)) for batch in table.batches())
        return (batch for batch in kept if len(batch.rows))

    last = None
    for batch in batches():
        if batch.widths is not None and (wide := batch.widths > len(table.names)).any():
            raise InputError(
                f"Row {batch.rows[wide][0]} of {table.source} has {batch.widths[wide][0]} cells, "
                f"but the table has {len(table.names)} columns. Quote a cell that holds the "
                f"delimiter, or check {option('delimiter')} and {option('header')}."
            )
        last = batch
        yield batch
    if last is None:
        raise InputError(f"{table.source} has no rows of data.")
    refuse_totals(last, batches, table, options)


@dataclass(frozen=True, order=True)
class Fault:
    """`position` counts rows over all the files, so that the first fault can be reported."""

    position: int
    message: str = field(compare=False)


class CellTally:
    """Counts of each kind of cell in some columns, over all batches of all files."""

    def __init__(self, n_columns: int, n_flags: int = 0) -> None:
        """In the first `n_flags` columns, true and false may stand for 1 and 0."""
        self.n_flags = n_flags
        self.n_rows = 0
        self.counts = np.zeros((len(Cell), n_columns), np.int64)
        # For each column, the first different cells of either kind that isn't a plain number.
        self.odd: dict[int, dict[str, Cell]] = {}
        self.unusable: dict[int, Fault] = {}
        self.missing: dict[int, Fault] = {}

    def read(
        self, batch: Batch, positions: list[int | None], table: TableFile, notation: Notation
    ) -> np.ndarray:
        """The values, (rows, columns), of the batch's columns at `positions`; None is absent."""
        n_rows = len(batch.rows)
        values = np.full((len(positions), n_rows), np.nan)
        kinds = np.full(values.shape, Cell.MISSING, np.int8)
        columns = {k: batch.columns[at] for k, at in enumerate(positions) if at is not None}
        notation.learn([column for column in columns.values() if _is_text(column)])
        if notation.heeds_every_column:
            notation.learn([column for column in batch.columns if _is_text(column)])
        # Columns that are alike are parsed as one array, since a table can be very wide.
        groups: dict[tuple[pa.DataType, bool], list[int]] = {}
        for k, column in columns.items():
            clean = k not in self.unusable and not _starts_with_a_letter(column)
            groups.setdefault((column.type, clean), []).append(k)
        for (_, clean), group in groups.items():
            parsed = notation.parse(pa.concat_arrays([columns[k] for k in group]), clean)
            values[group], kinds[group] = (array.reshape(-1, n_rows) for array in parsed)
        for k in np.flatnonzero((kinds[: self.n_flags] == Cell.WORD).any(axis=1)).tolist():
            _read_flags(columns[k], values[k], kinds[k])
        self.counts += np.array([np.count_nonzero(kinds == kind, axis=1) for kind in Cell])
        for k in np.flatnonzero(kinds.any(axis=1)).tolist():
            if (at := positions[k]) is not None:
                self._note_faults(k, kinds[k], batch, at, table, notation)
        self.n_rows += n_rows
        return values.T

    def is_numeric(self, k: int) -> bool:
        """Mostly numbers; or numbers and one word, which then stands in for missing ones."""
        numbers = self.counts[Cell.NUMBER, k] + self.counts[Cell.UNCLEAR, k]
        return numbers > 0 and (numbers >= self.counts[Cell.WORD, k] or self._n_odd(k) == 1)

    def holds_only_numbers(self, k: int) -> bool:
        """But for gaps, and for one word that may stand for them."""
        return self.counts[Cell.NUMBER, k] > 0 and self._n_odd(k) <= 1

    def is_surely_numeric(self, k: int) -> bool:
        """Whether a fault in the column can be reported without reading on."""
        return self.counts[Cell.NUMBER, k] >= max(_SURELY_NUMERIC, 10 * self.counts[Cell.WORD, k])

    def _n_odd(self, k: int, kind: Cell = Cell.WORD) -> int:
        return list(self.odd.get(k, {}).values()).count(kind)

    def _note_faults(
        self, k: int, kinds: np.ndarray, batch: Batch, at: int, table: TableFile, notation: Notation
    ) -> None:
        column = batch.columns[at]

        def note(faults: dict[int, Fault], row: int, what: str) -> None:
            fault = Fault(self.n_rows + row, f"{place_of(table, batch.rows[row], at)}: {what}")
            faults[k] = min(faults.get(k, fault), fault)

        if (bad := np.flatnonzero(kinds >= Cell.UNCLEAR)).size:
            note(self.unusable, bad[0], notation.objection(str(column[bad[0]].as_py())))
        if short := cut_short(batch, at, table):
            note(self.unusable, *short)
        if (gaps := np.flatnonzero(kinds == Cell.MISSING)).size:
            cell = column[gaps[0]].as_py()
            what = "the cell is empty" if cell in ("", None) else f"{cell!r} is a missing value"
            note(self.missing, gaps[0], f"{what}. {INCOMPLETE_ROWS}")
        for kind in (Cell.UNCLEAR, Cell.WORD):
            if (kinds == kind).any() and self._n_odd(k, kind) < _MOST_ODD_CELLS:
                found = column.filter(pa.array(kinds == kind)).unique()[:_MOST_ODD_CELLS]
                self.odd.setdefault(k, {}).update(dict.fromkeys(map(str, found.tolist()), kind))


def place_of(table: TableFile, row: int, at: int) -> str:
    name = quoted(table.names[at]) if table.names[at] else at + 1
    return f"{table.source}, row {row}, column {name}"


def cut_short(batch: Batch, at: int, table: TableFile) -> tuple[int, str] | None:
    """The first row that ends before column `at`, if there is one, and the complaint."""
    if batch.widths is None or not (short := batch.widths <= at).any():
        return None
    row = int(short.argmax())
    return row, (
        f"the row ends after {batch.widths[row]} of {len(table.names)} cells. The "
        f"file may be cut short; if the row is a note, use {option('skip_rows')}."
    )


def _read_flags(column: pa.Array, values: np.ndarray, kinds: np.ndarray) -> None:
    """Turn true and false into 1 and 0, in place, if the column holds nothing else."""
    if pc.max(pc.binary_length(column.filter(pa.array(kinds == Cell.WORD)))).as_py() > len("false"):
        return
    cells = pc.ascii_lower(column)
    true = pc.is_in(cells, _TRUE).to_numpy(zero_copy_only=False)
    known = true | pc.is_in(cells, _FALSE).to_numpy(zero_copy_only=False)
    if (known | (kinds == Cell.MISSING)).all():
        present = kinds != Cell.MISSING
        values[present] = true[present]
        kinds[present] = Cell.NUMBER


def _starts_with_a_letter(column: pa.Array) -> bool:
    return _is_text(column) and column[0].as_py()[:1].isalpha()


def _is_text(column: pa.Array) -> bool:
    return pa.types.is_string(column.type)
