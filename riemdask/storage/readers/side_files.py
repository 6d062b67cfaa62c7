"""Labels or targets that come in files of their own, in the order of the samples."""

import numpy as np

from riemdask.errors import InputError
from riemdask.storage.location import Location
from riemdask.storage.options import InputOptions
from riemdask.storage.readers.advice import INCOMPLETE_ROWS
from riemdask.storage.readers.arrays import one_array
from riemdask.storage.readers.files import find_files
from riemdask.storage.readers.formats import open_file
from riemdask.storage.readers.missing import guarded
from riemdask.storage.readers.names import read_names
from riemdask.storage.readers.parts import Part, Table, stack
from riemdask.storage.readers.rows import data_rows
from riemdask.storage.readers.tables import read_tables
from riemdask.wording import listed

_SHARED_OPTIONS = {"missing", "missing_values", "decimal", "thousands", "encoding"}


def attach_files(parts: list[Part], role: str, options: InputOptions) -> None:
    """Give each part its rows of the files of `role`, if the options name any."""
    if not (files := options.files(role)):
        return
    shared = InputOptions(**options.model_dump(include=_SHARED_OPTIONS))
    pieces = [_read(file, role, shared) for file in find_files(files)]
    found, needed = [len(values) for values, _, _ in pieces], [len(part.X) for part in parts]
    # Files that were given in another order than the samples can still add up.
    if sum(found) != sum(needed) or (len(found) == len(needed) and found != needed):
        raise InputError(
            f"The {role}s in {listed(file.name for file in files)} have "
            f"{' + '.join(f'{n:,}' for n in found)} rows, but the samples have "
            f"{' + '.join(f'{n:,}' for n in needed)}."
        )
    values = stack([values for values, _, _ in pieces], role)
    gaps = np.concatenate([gaps for _, gaps, _ in pieces])
    names = pieces[0][2]
    for part, stop in zip(parts, np.cumsum(needed), strict=True):
        rows = slice(stop - len(part.X), stop)
        part.roles[role] = values[rows]
        part.gaps = gaps[rows] if part.gaps is None else part.gaps | gaps[rows]
        part.attrs |= {"target_names": names} if role == "target" else {"label_name": names[0]}


def _read(
    file: Location, role: str, options: InputOptions
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """The values, which of them are missing though they aren't NaN, and the columns' names."""

    def place(row: int) -> str:
        return f"entry {row + 1} of {file.name}"

    content = open_file(file, options)
    names = None
    if not isinstance(content, Table):
        values = guarded(one_array(content, file.name, role), role, None, place, options)
    elif role == "target":
        part = read_tables([content], options, {})
        values = part.X.compute(scheduler="synchronous")
        names = None if part.features is None else part.features.tolist()
    else:
        columns = [at for at in range(len(content.names)) if at != content.index]
        if len(columns) != 1:
            raise InputError(f"{file} must have one column to be the label, not {len(columns)}.")
        cells = [batch.columns[columns[0]] for batch in data_rows(content, options)]
        values, gaps, _ = read_names(cells, role, options, place)
        if gaps.any() and options.missing != "drop":
            raise InputError(
                f"The label is missing in {place(int(gaps.argmax()))}. {INCOMPLETE_ROWS}"
            )
        return values, gaps, [content.names[columns[0]] or role]
    width = values.shape[1] if values.ndim == 2 else 1
    numbered = [role] if width == 1 else [f"{role} {at + 1}" for at in range(width)]
    return values, np.zeros(len(values), bool), names or numbered
