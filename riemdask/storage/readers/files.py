"""Find users' files and open them, with failures worded for users."""

import contextlib
import csv
import errno
import fnmatch
import importlib.util
import lzma
import re
import shutil
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from typing import IO

import fsspec.utils
import pyarrow as pa
from fsspec.compression import compr

from riemdask.errors import InputError, MissingExtraError, RiemdaskError
from riemdask.storage.location import Location, Where
from riemdask.storage.readers.spool import LocalFile

Paths = Where | Sequence[Where]

_DAMAGE = (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, csv.Error, pa.ArrowException)


def find_files(paths: Paths) -> list[Location]:
    """The inputs in order, with patterns and folders of Parquet files expanded."""
    given = paths if isinstance(paths, Sequence) and not isinstance(paths, str) else [paths]
    found: list[Location] = []
    for location in map(Location.of, given):
        if location.exists():
            parts = [] if location.is_file() else _matching(location, "*.parquet")
            found += parts or [location]
            continue
        matches = _matching(location.parent, location.name) if "*" in location.name else []
        if not matches:
            raise InputError(f"{location} does not exist.")
        found += matches
    if not found:
        raise InputError("No input file was given.")
    if len(set(found)) < len(found):
        twice = next(file for file in found if found.count(file) > 1)
        raise InputError(f"{twice} is given twice, which would count its rows twice.")
    return found


def is_compressed(file: Location) -> bool:
    return fsspec.utils.infer_compression(file.name) is not None


@contextlib.contextmanager
def opened(file: Location) -> Iterator[IO[bytes]]:
    """The file's bytes, unpacked if its name ends in .gz, .bz2, .xz or .zip."""
    with reading(file), file.fs.open(file.path, "rb") as raw:
        compression = fsspec.utils.infer_compression(file.name)
        if compression == "zip" and len(zipfile.ZipFile(raw).namelist()) != 1:
            raise InputError(f"{file} must hold exactly one file. Unpack it first.")
        with compr[compression](raw, mode="r") as stream:
            yield stream


@contextlib.contextmanager
def reading(file: object, *damage: type[Exception]) -> Iterator[None]:
    """Turn a library's complaint about `file` into an `InputError` that names it."""
    try:
        yield
    except RiemdaskError:
        raise
    except (OSError, *_DAMAGE, *damage) as error:
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            raise
        doubt = "" if isinstance(error, PermissionError) else " It may be cut short or damaged."
        raise InputError(f"{file} can't be read: {str(error).rstrip('.')}.{doubt}") from None


def on_this_machine(file: Location) -> LocalFile:
    """The file itself, or an unpacked temporary copy, for a library that needs a path."""
    if file.is_local and not is_compressed(file):
        return LocalFile(file.url)
    copy = LocalFile.temporary()
    with opened(file) as source, open(copy.path, "wb") as target:
        shutil.copyfileobj(source, target)
    return copy


def require_extra(module: str, extra: str, file: Location) -> None:
    if importlib.util.find_spec(module) is None:
        raise MissingExtraError(f"Reading {file} needs an extra: pip install 'riemdask[{extra}]'")


def natural_order(name: str) -> str:
    """A key that sorts numbers by size, so that part.10 follows part.9."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)


def _matching(folder: Location, pattern: str) -> list[Location]:
    names = sorted(folder.children(), key=natural_order)
    visible = (name for name in names if not name.startswith((".", "~$")))
    return [folder / name for name in visible if fnmatch.fnmatchcase(name, pattern)]
