"""Users' files in, and checksummed zarr stores and tables out, on a disk or at any fsspec URL."""

from riemdask.storage.export import export_table
from riemdask.storage.fingerprints import fingerprint
from riemdask.storage.options import InputOptions
from riemdask.storage.stores import is_store, open_store, verify_store, write_store
from riemdask.storage.transaction import remove_store

__all__ = [
    "InputOptions",
    "export_table",
    "fingerprint",
    "is_store",
    "open_store",
    "remove_store",
    "verify_store",
    "write_store",
]
