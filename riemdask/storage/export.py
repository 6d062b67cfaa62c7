"""Results as CSV or Parquet, written a chunk at a time. Text stays text in a spreadsheet."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import xarray as xr

from riemdask.errors import InputError
from riemdask.storage.location import Location, Where

_BATCH_CELLS = 2_000_000
_NAMED_ALREADY = ("component", "map_component", "place_component")
_WHOLE = "holds_whole_numbers"
_FORMULA_STARTS = ("=", "+", "-", "@")


def export_table(data: xr.Dataset | xr.DataArray, where: Where) -> None:
    """Write one row for each sample to a .csv or .parquet file, which appears only when whole.

    The identifiers (or row numbers from 0) come first. A two-dimensional variable gives a column
    for each label of its second dimension. Variables that don't run along the samples are omitted.
    """
    file = Location.of(where)
    form = form_of(file)
    dataset = data if isinstance(data, xr.Dataset) else data.to_dataset(name=data.name or "value")
    with file.writing() as stream:
        write_frames(_frames(with_whole_labels(dataset)), stream, form)


def form_of(file: Location) -> str:
    """Whether a table of this name is written as "csv" or as "parquet"."""
    if not file.name.lower().endswith((".csv", ".parquet")):
        raise InputError(f"{file} must end in .csv or .parquet.")
    return file.name.lower().rpartition(".")[2]


def write_frames(frames: Iterator[pd.DataFrame], stream: IO[bytes], form: str) -> None:
    """Write one or more frames with the same columns as one table."""
    if form == "csv":
        for number, frame in enumerate(frames):
            rest = _csv_bytes(frame, first=number == 0)
            # An unbuffered stream may take only a part.
            while rest:
                rest = rest[stream.write(rest) :]
        return
    # Without pandas' own record of the types, a column without gaps reads back as a plain one.
    tables = (
        pa.Table.from_pandas(frame, preserve_index=False).replace_schema_metadata()
        for frame in frames
    )
    first = next(tables)
    with pq.ParquetWriter(stream, first.schema) as writer:
        for table in itertools.chain([first], tables):
            writer.write_table(table)


def with_whole_labels(rows: xr.Dataset) -> xr.Dataset:
    """Mark labels that are floats only to hold their gaps, so that class 1 isn't written as 1.0."""
    if "label" not in rows or rows["label"].dtype.kind != "f":
        return rows
    label = rows["label"]
    is_whole = (label % 1 == 0) & (abs(label) < 2**53)
    only_for_gaps = label.isnull().any() & (is_whole | label.isnull()).all()
    return rows.assign(label=label.assign_attrs({_WHOLE: bool(only_for_gaps)}))


def as_frame(
    rows: xr.Dataset, dim: Any = "sample", blanks: Mapping[str, np.ndarray] | None = None
) -> pd.DataFrame:
    """The lines of rows in memory. `blanks` says, for some variables, which rows are left empty."""
    labels = rows[dim].values
    if isinstance(rows.indexes.get(dim), xr.CFTimeIndex):
        labels = labels.astype(str)
    columns = {str(rows.attrs.get("id_name") or dim): labels}
    for name in _along(rows, dim):
        values = list(np.atleast_2d(rows[name].transpose(dim, ...).values.T))
        if rows[name].attrs.get(_WHOLE):
            values = [pd.array(column, "Int64") for column in values]
        if blanks and name in blanks:
            values = [_blanked(column, blanks[name]) for column in values]
        columns |= zip(_heads(rows[name].transpose(dim, ...), columns), values, strict=True)
    return pd.DataFrame(columns)


def write_csv(frame: pd.DataFrame, where: Where) -> None:
    """Write a table that is in memory, with its index unless that merely counts the rows."""
    if frame.index.name is not None or not pd.api.types.is_integer_dtype(frame.index):
        frame = frame.reset_index(allow_duplicates=True)
    Location.of(where).write(_csv_bytes(frame, first=True))


def _frames(dataset: xr.Dataset) -> Iterator[pd.DataFrame]:
    dim = "sample" if "sample" in dataset.dims else next(iter(dataset.values())).dims[0]
    dataset = dataset[_along(dataset, dim)]
    length = max(dataset.sizes[dim], 1)
    width = 1 + sum(dataset[name].size for name in _along(dataset, dim)) // length
    # Whole chunks at a time, so that none is computed twice.
    chunk = max((v.variable.chunksizes[dim][0] for v in dataset.values() if v.chunks), default=1)
    step = max(1, _BATCH_CELLS // (width * chunk)) * chunk
    for start in range(0, length, step):
        part = dataset.isel({dim: slice(start, start + step)}).compute()
        if dim not in part.coords:
            part.coords[dim] = start + part[dim].values
        yield as_frame(part, dim)


def _along(dataset: xr.Dataset, dim: Any) -> list[Any]:
    """The variables that give columns."""
    # The times of the samples stand beside them under their own name too.
    coords = [name for name in dataset.coords if name != dataset.attrs.get("id_name")]
    return [
        name
        for name in (*coords, *dataset.data_vars)
        if name != dim and dim in dataset[name].dims and dataset[name].ndim <= 2
    ]


def _blanked(column: np.ndarray, blank: np.ndarray) -> Any:
    """Whole numbers and booleans keep their spelling beside the gaps."""
    if column.dtype.kind == "f":
        return np.where(blank, np.nan, column)
    if column.dtype.kind in "OU":
        return np.where(blank, "", column).astype(object)
    cells = pd.array(column)
    cells[blank] = None
    return cells


def _heads(variable: xr.DataArray, taken: Iterable[str]) -> list[str]:
    """Column names: "label", "prediction_Age", and "pga0" rather than "scores_pga0"."""
    heads = [str(variable.name)]
    if variable.ndim == 2:
        labels = variable[variable.dims[1]].values.tolist()
        bare = variable.dims[1] in _NAMED_ALREADY and all(isinstance(x, str) for x in labels)
        heads = labels if bare else [f"{variable.name}_{label}" for label in labels]
    seen = set(taken)
    for at, head in enumerate(heads):
        while head in seen:
            head += "_"
        seen.add(head)
        heads[at] = head
    return heads


def _csv_bytes(frame: pd.DataFrame, first: bool) -> bytes:
    safe = frame.apply(lambda column: column if column.dtype.kind != "O" else column.map(_as_text))
    header = [_as_text(str(name)) for name in frame.columns] if first else False
    # With CRLF line ends, a cell that holds either character is quoted.
    return safe.to_csv(index=False, header=header, lineterminator="\r\n").encode()


def _as_text(cell: Any) -> Any:
    """A leading apostrophe keeps a spreadsheet from running the cell as a formula."""
    if isinstance(cell, str) and cell.lstrip().startswith(_FORMULA_STARTS):
        return f"'{cell}"
    return cell
