"""Tables whose cells have types: Parquet, workbooks, and variables along one dimension."""

import datetime
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xarray as xr

from riemdask.errors import InputError
from riemdask.storage.location import Location
from riemdask.storage.options import InputOptions
from riemdask.storage.readers.advice import option
from riemdask.storage.readers.columns import find_name
from riemdask.storage.readers.files import opened, reading, require_extra
from riemdask.storage.readers.header import OPENING_ROWS, find_header
from riemdask.storage.readers.numbers import looks_like_number
from riemdask.storage.readers.parts import BATCH_CELLS, Batch, Table
from riemdask.wording import named


def open_parquet(file: Location) -> Table:
    with opened(file) as stream:
        schema = pq.ParquetFile(stream).schema_arrow
    marked = (schema.pandas_metadata or {}).get("index_columns", [])
    index = schema.names.index(marked[0]) if marked and marked[0] in schema.names else None
    names = ["" if name.startswith("__index_level_") else name.strip() for name in schema.names]

    def batches() -> Iterator[Batch]:
        with opened(file) as stream:
            parquet = pq.ParquetFile(stream, pre_buffer=False, buffer_size=2**16)
            done = 0
            for batch in parquet.iter_batches(_batch_rows(names), use_threads=False):
                yield _batch(batch.columns, done)
                done += batch.num_rows

    return Table(file.name, names, batches, index, has_blank_rows=False)


def variables_as_table(dataset: xr.Dataset, dim: Any, source: str) -> Table:
    """The variables that lie along `dim` alone, as columns."""
    names = [name for name, variable in dataset.variables.items() if variable.dims == (dim,)]

    def batches() -> Iterator[Batch]:
        step = _batch_rows(names)
        for start in range(0, dataset.sizes[dim], step):
            part = dataset[names].isel({dim: slice(start, start + step)})
            part = part.compute(scheduler="synchronous")
            yield _batch([pa.array(part[name].values) for name in names], start)

    index = names.index(dim) if dim in names else None
    return Table(source, list(map(str, names)), batches, index, has_blank_rows=False)


def open_workbook(file: Location, options: InputOptions) -> Table:
    require_extra("python_calamine", "excel", file)
    import python_calamine

    with opened(file) as stream, reading(file, python_calamine.CalamineError):
        book = python_calamine.CalamineWorkbook.from_filelike(stream)
        titles = book.sheet_names
        if options.sheet is not None:
            titles = [titles[find_name(options.sheet, titles, file.name, "sheet")]]
        sheets = {t: book.get_sheet_by_name(t).to_python(skip_empty_area=False) for t in titles}
    with_data = [title for title, rows in sheets.items() if _holds_data(rows)]
    if len(with_data) > 1:
        raise InputError(
            f"{file} has data in several sheets: {named(with_data)}. "
            f"Choose one with {option('sheet')}."
        )
    title = with_data[0] if with_data else max(sheets, key=lambda title: len(sheets[title]))
    source = file.name if len(book.sheet_names) == 1 else f"{file.name} (sheet {title!r})"
    # Empty columns to the left of the table are margin.
    margin = next(
        (at for at, cells in enumerate(zip(*sheets[title], strict=True)) if set(cells) != {""}), 0
    )
    rows = [row[margin:] for row in sheets[title]]
    mark = options.decimal or ("," if options.thousands == "." else ".")
    opening = rows[: (options.header or 0) + OPENING_ROWS]
    numbered = [(at + 1, [_text(cell, mark) for cell in row]) for at, row in enumerate(opening)]
    header = find_header(numbered, source, options)

    def batches() -> Iterator[Batch]:
        step = _batch_rows(header.names)
        for start in range(header.last_row, len(rows), step):
            columns = zip(*rows[start : start + step], strict=True)
            yield _batch([_sheet_column(cells, mark) for cells in columns], start)

    return Table(source, header.names, batches, header.index, notes=header.notes)


def _holds_data(rows: list[list[Any]]) -> bool:
    """A cover sheet or notes may have a number or two; data have several rows of them."""
    numbers = [
        sum(bool(looks_like_number(_text(cell, "."))) for cell in row[:50])
        for row in rows[:OPENING_ROWS]
    ]
    return sum(numbers) > 2 and sum(map(bool, numbers)) > 1


def _sheet_column(cells: tuple[Any, ...], mark: str) -> pa.Array:
    if all(type(cell) in (float, int) or cell == "" for cell in cells):
        return pa.array([None if cell == "" else cell for cell in cells], pa.float64())
    return pa.array([_text(cell, mark) for cell in cells], pa.string())


def _text(cell: Any, mark: str) -> str:
    if isinstance(cell, float):
        # With an exponent, 1.234 can't be taken for a thousand and more.
        spelled = repr(cell).removesuffix(".0")
        return (spelled + "e0" * (spelled[-4:-3] == "." and "e" not in spelled)).replace(".", mark)
    return cell.isoformat() if isinstance(cell, datetime.date) else str(cell)


def _batch_rows(names: list[Any]) -> int:
    return max(64, BATCH_CELLS // max(len(names), 1))


def _batch(columns: list[pa.Array], done: int) -> Batch:
    return Batch(list(map(_number_or_text, columns)), done + 1 + np.arange(len(columns[0])))


def _number_or_text(column: pa.Array) -> pa.Array:
    kind = column.type
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        return column
    if pa.types.is_decimal(kind):
        return column.cast(pa.string()).cast(pa.float64())
    try:
        return column.cast(pa.string()).fill_null("")
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return pa.repeat(f"a {kind}", len(column))
