"""Tell a file's format from its first bytes, and hand it to its reader."""

import zipfile

import xarray as xr

from riemdask.errors import InputError
from riemdask.storage.location import Location
from riemdask.storage.options import InputOptions
from riemdask.storage.readers import binary, labelled, text, typed
from riemdask.storage.readers.files import opened
from riemdask.storage.readers.parts import Table

_NOT_DATA = (".json", ".jsonl", ".pkl", ".pickle", ".toml", ".xml", ".html", ".pdf", ".mat")


def open_file(file: Location, options: InputOptions) -> Table | xr.Dataset:
    """A file's cells, or its arrays."""
    if not file.is_file():
        return labelled.open_zarr(file, options)
    if file.name.lower().endswith(_NOT_DATA):
        raise InputError(
            f"{file} is not in a format that riemdask reads: CSV, TSV, Parquet, Excel, "
            ".npy, .npz, IDX, NetCDF or zarr."
        )
    with opened(file) as stream:
        start = stream.read(8)
        members = zipfile.ZipFile(stream).namelist() if start.startswith(b"PK\x03\x04") else []
    if not start:
        raise InputError(f"{file} is empty.")
    if start.startswith(b"\x93NUMPY"):
        return binary.open_npy(file)
    if start.startswith(b"\0\0") and start[2:3] in binary.IDX_TYPES:
        return binary.open_idx(file)
    if members and all(name.endswith(".npy") for name in members):
        return binary.open_npz(file)
    if members or start.startswith(b"\xd0\xcf\x11\xe0"):
        return typed.open_workbook(file, options)
    if start.startswith(b"PAR1\x15"):
        return typed.open_parquet(file)
    if start.startswith((b"\x89HDF", b"CDF\x01", b"CDF\x02")):
        return labelled.open_netcdf(file, classic=start.startswith(b"CDF"))
    if file.name.lower().endswith((".npy", ".npz", ".parquet", ".xlsx", ".nc", "ubyte")):
        raise InputError(f"{file} is damaged, or is not in the format that its name says.")
    return text.open_text(file, options)
