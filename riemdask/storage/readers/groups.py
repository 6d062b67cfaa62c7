"""Which group of a NetCDF file or a zarr store holds the samples."""

import os
import posixpath
from collections.abc import Mapping
from typing import Any

from riemdask.errors import InputError
from riemdask.storage.options import option
from riemdask.storage.readers.choice import canonical
from riemdask.wording import named

# The CF attributes by which a variable names others as its own description.
_LINKS = ("bounds", "climatology", "coordinates", "cell_measures")


def choose_group(
    arrays: Mapping[str, Any], indexes: set[str], variable: str | None, source: object
) -> str:
    """The group of `variable`, or else the root or the only one with data, as "/model/run".

    `arrays` are h5py's or zarr's, by their paths from "/". `indexes` label dimensions.
    """
    links = [array.attrs.get(key) for array in arrays.values() for key in _LINKS]
    words = " ".join(os.fsdecode(link) for link in links if isinstance(link, str | bytes))
    describing = set(map(posixpath.basename, words.split()))
    data = [path for path in arrays if posixpath.basename(path) not in describing]
    tables = [path for path in data if arrays[path].ndim > 1 and arrays[path].dtype.kind != "S"]
    columns = [p for p in data if arrays[p].ndim and p not in indexes]
    paths = tables or columns
    if variable:
        tail = "/" + variable.removeprefix("/")
        asked = [path for path in arrays if path == tail]
        asked = asked or [path for path in arrays if canonical(path) == canonical(tail)]
        if "/" in variable and not asked:
            known = named([path[1:] for path in paths])
            raise InputError(f"{source} has no variable {variable!r}. It has {known}.")
        paths = asked or [p for p in arrays if canonical(p).endswith(canonical(tail))] or paths
    groups = set(map(posixpath.dirname, paths))
    if len(groups) > 1 and "/" not in groups:
        raise InputError(
            f"{source} has data in several groups: {named([path[1:] for path in paths])}. "
            f"Choose one of these with {option('variable')}."
        )
    return min(groups, default="/")
