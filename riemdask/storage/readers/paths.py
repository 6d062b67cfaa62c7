"""The files that users' paths stand for: patterns, and the folders of Parquet datasets."""

import contextlib
import fnmatch
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from riemdask.errors import InputError
from riemdask.storage.location import Location, Where
from riemdask.storage.readers.sources import is_parquet
from riemdask.wording import named

Paths = Where | Sequence[Where]

# Writers put the codec before the suffix or after it.
_PART = re.compile(r"\.(parquet|parq|pqt?)(\.(gz|gzip|snappy|zstd?|br|brotli|lz4|bz2|xz))?$", re.I)
_MANAGED_TABLES = {
    "Delta Lake": "_delta_log",
    "Apache Iceberg": "metadata/*.metadata.json*",
    "Apache Hudi": ".hoodie",
}


def find_files(paths: Paths) -> list[Location]:
    """The inputs in order, with patterns and folders of Parquet files expanded."""
    given = paths if isinstance(paths, Sequence) and not isinstance(paths, str) else [paths]
    found: list[Location] = []
    for location in map(Location.of, given):
        if location.exists():
            matches = [location]
        elif "*" in location.name and (matches := _matching(location.parent, location.name)):
            _refuse_managed_table(location.parent)
        else:
            raise InputError(f"{location} does not exist.")
        for match in matches:
            if match.is_file() or match.is_zarr():
                found.append(match)
            else:
                _refuse_managed_table(match)
                found += _dataset(match) or [match]
    if not found:
        raise InputError("No input file was given.")
    if len(set(found)) < len(found):
        twice = next(file for file in found if found.count(file) > 1)
        raise InputError(f"{twice} is given twice, which would count its rows twice.")
    return found


def _dataset(folder: Location) -> list[Location]:
    """A folder's Parquet files. The first of them names whatever else lies there."""
    entries = list(_entries(folder, ""))
    parts = list(filter(_is_part, entries))
    others = set(entries) - set(parts)
    # Writers keep their own records under a leading underscore.
    others = {each for each in others if not each.name.startswith("_") or _PART.search(each.name)}
    if parts and others:
        left_out = named(sorted(entry.partition + entry.name for entry in others), 5)
        note = f"Left out of {folder.name}, as no Parquet file or KEY=VALUE folder: {left_out}."
        parts[0] = replace(parts[0], note=note)
    return parts


def _is_part(entry: Location) -> bool:
    # Hive and Athena give their files no suffix.
    bare = "." not in entry.name and entry.is_file() and (entry.partition or is_parquet(entry))
    return bool(bare or _PART.search(entry.name)) and not entry.name.startswith("_")


def _entries(folder: Location, partition: str) -> Iterator[Location]:
    for child in _matching(folder, "*"):
        if "=" in child.name and not child.is_file():
            yield from _entries(child, f"{partition}{child.name}/")
        else:
            yield Location(child.url, partition)


def _refuse_managed_table(folder: Location) -> None:
    for name, marker in _MANAGED_TABLES.items():
        where, _, pattern = marker.rpartition("/")
        # A folder above may be closed to this user.
        with contextlib.suppress(OSError):
            if fnmatch.filter((folder / where if where else folder).children(), pattern):
                raise InputError(
                    f"{folder} is a table of {name}, whose files keep the rows that were deleted "
                    "or replaced. Export its current rows to Parquet with its own library."
                )
    if "=" in folder.name or folder.name == "data":
        _refuse_managed_table(folder.parent)


def natural_order(name: str) -> str:
    """A key that sorts numbers by size, so that part.10 follows part.9."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)


def _matching(folder: Location, pattern: str) -> list[Location]:
    names = sorted(folder.children(), key=natural_order)
    visible = (name for name in names if not name.startswith((".", "~$")))
    return [folder / name for name in visible if fnmatch.fnmatchcase(name, pattern)]
