"""The formats that are read, and which of them a file has."""

import contextlib
import zipfile
from collections.abc import Callable
from dataclasses import dataclass

import xarray as xr

from riemdask.errors import InputError
from riemdask.storage.location import Location
from riemdask.storage.options import InputOptions
from riemdask.storage.readers.binary import IDX_TYPES, open_idx, open_npy, open_npz
from riemdask.storage.readers.delimited import open_text
from riemdask.storage.readers.netcdf import open_cdf5, open_classic, open_hdf5
from riemdask.storage.readers.parquet import open_parquet
from riemdask.storage.readers.parts import TableFile
from riemdask.storage.readers.sources import is_plain, opened
from riemdask.storage.readers.workbook import open_workbook
from riemdask.storage.store_format import NotOurStore
from riemdask.storage.stores import open_store

Content = TableFile | xr.Dataset

_START_BYTES = 8
_ZIP = b"PK\x03\x04"
_OLD_WORKBOOK = b"\xd0\xcf\x11\xe0"
_HDF5 = b"\x89HDF"
_IDX = tuple(b"\0\0" + code for code in IDX_TYPES)


def open_zarr(store: Location, options: InputOptions) -> xr.Dataset:
    """Our own store if it is one, which is read without zarr's slow import."""
    with contextlib.suppress(NotOurStore):
        dataset = open_store(store)
        dataset.encoding["checked"] = True
        return dataset
    from riemdask.storage.readers.zarr_nodes import open_nodes

    return open_nodes(store, options)


@dataclass(frozen=True)
class Format:
    """One row of `FORMATS`.

    Attributes
    ----------
    open : callable or None
        None for a format that is only recognised, so that the refusal can name it.
    starts : tuple of bytes
        Its files begin with one of these.
    suffixes : tuple of str
        A file of such a name that begins otherwise is damaged; or, if the format isn't read,
        is refused unseen.
    members : str
        In a zip file, the ending of every member's name.
    in_place : bool
        Whether only the header is read until the rows are computed.
    """

    name: str
    open: Callable[[Location, InputOptions], Content] | None
    starts: tuple[bytes, ...] = ()
    suffixes: tuple[str, ...] = ()
    members: str = ""
    in_place: bool = False


# Text has no first bytes of its own, so it is whatever no other format claims.
_TEXT = Format("CSV, TSV", open_text, suffixes=(".csv", ".tsv", ".txt"))
# The first that fits is taken.
FORMATS = [
    Format("Parquet", open_parquet, (b"PAR1\x15",), (".parquet",)),
    Format(".npy", open_npy, (b"\x93NUMPY",), (".npy",), in_place=True),
    Format(".npz", open_npz, (_ZIP,), (".npz",), members=".npy"),
    Format("Excel", open_workbook, (_ZIP, _OLD_WORKBOOK), (".xlsx",)),
    Format("IDX", open_idx, _IDX, ("ubyte",), in_place=True),
    Format("NetCDF", open_classic, (b"CDF\x01", b"CDF\x02"), (".nc",), in_place=True),
    Format("NetCDF", open_cdf5, (b"CDF\x05",), (".nc",), in_place=True),
    Format("NetCDF", open_hdf5, (_HDF5,), (".nc",), in_place=True),
    Format(".h5ad", open_hdf5, (_HDF5,), (".h5ad",), in_place=True),
    Format("GRIB", None, (b"GRIB",)),
    Format("HDF4", None, (b"\x0e\x03\x13\x01",)),
    Format("encrypted Parquet", None, (b"PARE",)),
    Format("JSON", None, suffixes=(".json", ".jsonl")),
    Format("a pickle", None, suffixes=(".pkl", ".pickle")),
    Format("a MATLAB file", None, suffixes=(".mat",)),
    Format("a document", None, suffixes=(".toml", ".xml", ".html", ".pdf")),
]


def open_file(file: Location, options: InputOptions) -> Content:
    """A file's cells, or its arrays."""
    if not file.is_file():
        return open_zarr(file, options)
    found = _format_of(file)
    if found.open is None:
        readable = dict.fromkeys(each.name for each in (_TEXT, *FORMATS) if each.open)
        raise InputError(
            f"{file} is {found.name}, which riemdask doesn't read. "
            f"It reads {', '.join(readable)} or zarr."
        )
    return found.open(file, options)


def is_table_file(file: Location) -> bool:
    """Whether it has rows of cells, and not arrays."""
    return file.is_file() and _format_of(file).open in (open_text, open_parquet, open_workbook)


def is_read_in_place(file: Location) -> bool:
    if not is_plain(file):
        return False
    with opened(file) as stream:
        start = stream.read(_START_BYTES)
    return any(each.in_place and start.startswith(each.starts) for each in FORMATS)


def _format_of(file: Location) -> Format:
    name = file.name.lower()
    by_name = next((each for each in FORMATS if name.endswith(each.suffixes)), None)
    if by_name is not None and by_name.open is None:
        return by_name
    by_content = _format_by_content(file)
    # A table's first column may well be called GRIB.
    if by_content is not None and (by_content.open or not name.endswith(_TEXT.suffixes)):
        return by_content
    if by_name is not None:
        raise InputError(f"{file} is damaged, or is not in the format that its name says.")
    return _TEXT


def _format_by_content(file: Location) -> Format | None:
    with opened(file) as stream:
        start = stream.read(_START_BYTES)
        members = zipfile.ZipFile(stream).namelist() if start.startswith(_ZIP) else []
    if not start:
        raise InputError(f"{file} is empty.")
    for each in FORMATS:
        if start.startswith(each.starts) and all(name.endswith(each.members) for name in members):
            return each
    return None
