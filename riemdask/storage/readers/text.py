"""Delimited text (CSV, TSV and their kin) as a stream of batches."""

import contextlib
import csv
import io
import itertools
from collections.abc import Iterable, Iterator
from functools import partial
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from riemdask.errors import InputError
from riemdask.storage.location import Location
from riemdask.storage.options import InputOptions
from riemdask.storage.readers.advice import option, undecodable
from riemdask.storage.readers.files import opened, reading
from riemdask.storage.readers.header import OPENING_ROWS, find_header
from riemdask.storage.readers.numbers import looks_like_number
from riemdask.storage.readers.parts import MAX_FEATURES, Batch, Table

BLOCK_CHARACTERS = 4 * 2**20
_LONGEST_LINE = 160 * MAX_FEATURES
_DELIMITERS = "\t;|, "
_ROWS_EXAMINED = 40
_CELLS_EXAMINED = 50
_BYTE_ORDER_MARK = "\ufeff"
_END_OF_FILE_MARK = "\x1a"


def open_text(file: Location, options: InputOptions) -> Table:
    with _decoded(file, options) as stream:
        lines = _opening_lines(stream, file, options)
    if 2 * sum("\0" in line for line in lines) > len(lines):
        raise InputError(f"{file} {undecodable(options.encoding)}")
    delimiter = options.delimiter or _find_delimiter(lines[options.header or 0 :] or lines)
    with reading(file):
        records = list(_records(lines, delimiter, 1))
    header = find_header([(first, cells) for first, _, cells in records], file.name, options)
    if delimiter == "," and not options.delimiter and not any(header.names):
        _require_real_commas(lines, header.last_row, file)
    skipped = max((last for first, last, _ in records if first <= header.last_row), default=0)
    batches = partial(_batches, file, options, delimiter, skipped, len(header.names))
    return Table(file.name, header.names, batches, header.index, delimiter, header.notes)


@contextlib.contextmanager
def _decoded(file: Location, options: InputOptions) -> Iterator[IO[str]]:
    # A byte that doesn't decode is marked, and refused only if its cell or name is used.
    with opened(file) as stream, reading(file, UnicodeError):
        yield io.TextIOWrapper(stream, options.encoding, errors="replace")


def _opening_lines(stream: IO[str], file: Location, options: InputOptions) -> list[str]:
    lines: list[str] = []
    filled = size = 0
    while line := stream.readline(_LONGEST_LINE):
        if len(line) == _LONGEST_LINE:
            raise InputError(
                f"Row {len(lines) + 1} of {file} is over {_LONGEST_LINE:,} characters long. "
                f"Each row must be one sample, of at most {MAX_FEATURES:,} features."
            )
        lines.append(line.rstrip(_END_OF_FILE_MARK))
        if len(lines) > (options.header or 0):
            filled, size = filled + bool(line.strip()), size + len(line)
        if filled >= OPENING_ROWS or (filled >= 8 and size > BLOCK_CHARACTERS):
            break
    return [line.lstrip(_BYTE_ORDER_MARK) for line in lines[:1]] + lines[1:]


def _find_delimiter(lines: list[str]) -> str:
    """The delimiter that leaves the most characters in whole numbers, and then the most cells."""
    starts = [line[: 40 * _CELLS_EXAMINED].rstrip("\n") for line in lines if line.strip()]
    starts = starts[:: 1 + len(starts) // _ROWS_EXAMINED]

    def merit(delimiter: str) -> tuple[bool, int, int]:
        rows = [next(_records([start], delimiter, 1))[2] for start in starts]
        split = sum(len(row) > 1 for row in rows)
        if delimiter == " " and 2 * sum(any(map(_joins_cells, row)) for row in rows) > len(rows):
            return False, 0, 0
        cells = (cell.strip() for row in rows for cell in row)
        digits = sum(len(cell) for cell in cells if looks_like_number(cell))
        # Words are split at spaces too, so those count only between numbers.
        plausible = 2 * split > len(rows) and (digits > 0 or delimiter != " ")
        return (
            (True, digits * (1 if delimiter == " " else 2), split) if plausible else (False, 0, 0)
        )

    merits = {delimiter: merit(delimiter) for delimiter in _DELIMITERS}
    best = max(merits, key=merits.__getitem__)
    return best if merits[best][0] else ","


def _joins_cells(word: str) -> bool:
    """As "cm,3" does, when "170 cm,3" is split at its space."""
    return any(mark in word for mark in ",;|") and not looks_like_number(word)


def _require_real_commas(lines: list[str], title_rows: int, file: Location) -> None:
    """One name above rows such as 1,5 may head a single column with decimal commas."""
    body = [line.strip() for line in lines[title_rows:] if line.strip()]
    if title_rows and any("," in line for line in body) and all(map(looks_like_number, body)):
        raise InputError(
            f"The commas in {file} could part two columns or be decimal marks. Set "
            f"{option('delimiter')}: ',' for two columns, or ';' for one."
        )


def _records(
    lines: Iterable[str], delimiter: str, first_line: int
) -> Iterator[tuple[int, int, list[str]]]:
    """The first line, last line and cells of each record; a quoted cell may span lines."""
    if delimiter == " ":
        lines = map(_single_spaced, lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    done = 0
    for cells in reader:
        yield first_line + done, first_line + reader.line_num - 1, cells
        done = reader.line_num


def _single_spaced(line: str) -> str:
    return (line.strip() if '"' in line else " ".join(line.split())) + "\n"


def _batches(
    file: Location, options: InputOptions, delimiter: str, skipped: int, width: int
) -> Iterator[Batch]:
    with _decoded(file, options) as stream:
        for _ in range(skipped):
            stream.readline()
        first_line = skipped + 1
        while lines := stream.readlines(BLOCK_CHARACTERS):
            lines[0] = lines[0].lstrip(_BYTE_ORDER_MARK)
            lines[-1] = lines[-1].rstrip(_END_OF_FILE_MARK) or "\n"
            batch, n_lines = _regular_block(lines, delimiter, first_line), len(lines)
            if batch is None:
                records = _records(itertools.chain(lines, stream), delimiter, first_line)
                block = _until(records, first_line + n_lines - 1, file, delimiter, width)
                batch, n_lines = _ragged_block(block, width), block[-1][1] - first_line + 1
            yield batch
            first_line += n_lines


def _regular_block(lines: list[str], delimiter: str, first_line: int) -> Batch | None:
    """Arrow's far quicker reading, where each line is one row and all rows are equally wide."""
    block = "".join(map(_single_spaced, lines) if delimiter == " " else lines).encode()
    if b'"' in block and (delimiter == " " or not _quotes_are_simple(block, delimiter)):
        return None
    _, _, cells = next(_records(lines[:1], delimiter, 1))
    names = [str(at) for at in range(max(len(cells), 1))]
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(block),
            pyarrow.csv.ReadOptions(
                column_names=names, use_threads=False, block_size=len(block) + 1
            ),
            pyarrow.csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    columns = [column.combine_chunks() for column in table.columns]
    return Batch(columns, first_line + np.arange(len(lines)), np.full(len(lines), len(names)))


def _quotes_are_simple(block: bytes, delimiter: str) -> bool:
    """Whether every pair of quotation marks encloses a whole cell, within one line."""
    ends = rf"\x{ord(delimiter):02x}\n"
    cell = rf'(?:"(?:[^"\n]|"")*"|[^"{ends}]*)'
    return pc.match_substring_regex(block, f"^{cell}(?:[{ends}]{cell})*$").as_py()


def _until(
    records: Iterator[tuple[int, int, list[str]]],
    last_line: int,
    file: Location,
    delimiter: str,
    width: int,
) -> list[tuple[int, int, list[str]]]:
    """The records up to and including the one that holds `last_line`."""
    block: list[tuple[int, int, list[str]]] = []
    row = None
    try:
        for first, last, cells in records:
            block.append((first, last, cells))
            if last > first and any(_holds_a_row(cell, delimiter, width) for cell in cells):
                row = first
            if row or last >= last_line:
                break
    except csv.Error:
        row = block[-1][1] + 1 if block else last_line
    if row:
        raise InputError(
            f"Row {row} of {file} opens a quotation mark that it doesn't close, and so would "
            "swallow the rows after it."
        )
    return block


def _holds_a_row(cell: str, delimiter: str, width: int) -> bool:
    for line in cell.split("\n")[1:]:
        parts = line.split(delimiter)
        if len(parts) >= width and any(looks_like_number(part.strip()) for part in parts):
            return True
    return False


def _ragged_block(block: list[tuple[int, int, list[str]]], width: int) -> Batch:
    """Rows padded to the table's width, with whatever lies past it in one more column."""
    cells: list[str] = []
    for _, _, row in block:
        cells += row[:width]
        cells += [""] * (width - len(row))
        cells.append("".join(row[width:]))
    columns = [pa.array(cells[at :: width + 1], pa.string()) for at in range(width + 1)]
    rows, widths = np.array([(first, len(row)) for first, _, row in block]).T
    return Batch(columns, rows, widths)
