"""A column of labels or identifiers: whole numbers if they all are, and otherwise text."""

import contextlib
import unicodedata
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riemdask.errors import InputError
from riemdask.storage.options import InputOptions
from riemdask.storage.readers.advice import option, undecodable
from riemdask.storage.readers.columns import canonical
from riemdask.storage.readers.numbers import MISSING_WORDS, Cell, Notation
from riemdask.storage.readers.parts import UNDECODED
from riemdask.wording import listed, quoted

# No leading zeros, which 007 would lose, and few enough digits for 64 bits.
_WHOLE = r"^(0|-?[1-9]\d{0,17})$"


def read_names(
    pieces: list[pa.Array], role: str, options: InputOptions, place: Callable[[int], str]
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """The values, which rows have none, and notes on what deserves a look."""
    cells = pa.chunked_array([_as_text(piece) for piece in pieces]).cast(pa.large_string())
    encoded = cells.combine_chunks().dictionary_encode()
    distinct, codes = encoded.dictionary.cast(pa.string()), encoded.indices.to_numpy()
    if pc.string_is_ascii(distinct).false_count:
        # macOS may store an accent apart from its letter, which must not make another class.
        distinct = pa.array([unicodedata.normalize("NFC", cell) for cell in distinct.to_pylist()])
    if (garbled := pc.index(pc.match_substring(distinct, UNDECODED), True).as_py()) >= 0:
        raise InputError(
            f"The {role} {quoted(distinct[garbled].as_py())} in "
            f"{place(int(np.argmax(codes == garbled)))} {undecodable(options.encoding)}"
        )
    notation = Notation(options, None)
    notation.learn([distinct])
    numbers, kinds = notation.parse(distinct)
    absent = kinds == Cell.MISSING
    present = distinct.filter(pa.array(~absent))
    notes: list[str] = []
    if len(present) and pc.all(pc.match_substring_regex(present, _WHOLE)).as_py():
        values = pc.if_else(absent, "0", distinct).cast(pa.int64()).to_numpy()
    elif (
        role == "label" and kinds.max() <= Cell.MISSING and _are_numbers(present, numbers[~absent])
    ):
        values = np.where(absent, 0, numbers)
        values = values if (values % 1).any() else values.astype(np.int64)
    else:
        # Among words, NA may be North America, and None a treatment.
        absent = pc.is_in(distinct, pa.array(["", *options.missing_values])).to_numpy(False)
        values = distinct.to_numpy(zero_copy_only=False)
        notes = _doubts(values[~absent].tolist()) if role == "label" else []
    return values[codes], absent[codes], notes


def _as_text(piece: pa.Array) -> pa.Array:
    if pa.types.is_floating(piece.type):
        piece = pc.if_else(pc.is_nan(piece), None, piece.cast(pa.float64()))
        # A spreadsheet holds 123456789012 as a float, which would be spelled 1.23456789012e+11.
        with contextlib.suppress(pa.ArrowInvalid):
            piece = piece.cast(pa.int64())
    return piece.cast(pa.string()).fill_null("")


def _are_numbers(cells: pa.Array, numbers: np.ndarray) -> bool:
    """Codes such as 1.1 and 1.10, or 07 and 7, are different classes, though one number."""
    if not len(cells) or pc.match_substring_regex(cells, r"^0\d|\d{16}$").true_count:
        return False
    return len(np.unique(numbers)) == len(numbers) or not (numbers % 1).any()


def _doubts(classes: list[str]) -> list[str]:
    notes = []
    if vague := [repr(name) for name in classes if name in MISSING_WORDS]:
        notes.append(
            f"The label {listed(vague)} was kept as a class. If it means 'missing', add it to "
            f"{option('missing_values')}."
        )
    spellings: dict[str, list[str]] = {}
    for name in dict.fromkeys(classes):
        spellings.setdefault(canonical(name), []).append(repr(name))
    if alike := [" and ".join(names) for names in spellings.values() if len(names) > 1]:
        notes.append(
            f"Labels that differ only in case or spacing were kept apart: {listed(alike)}."
        )
    return notes
