"""Users' files in, and checksummed zarr stores and tables out, on a disk or at any fsspec URL."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from riemdask.storage.export import export_table
    from riemdask.storage.fingerprints import fingerprint
    from riemdask.storage.options import InputOptions
    from riemdask.storage.readers import open_dataset, read_input
    from riemdask.storage.runs import open_results
    from riemdask.storage.stores import is_store, open_store, verify_store, write_store
    from riemdask.storage.transaction import remove_store

__all__ = [
    "InputOptions",
    "export_table",
    "fingerprint",
    "is_store",
    "open_dataset",
    "open_results",
    "open_store",
    "read_input",
    "remove_store",
    "verify_store",
    "write_store",
]

# Loaded on first use: the command line needs the options long before it needs Dask or Arrow.
_MODULES = {
    "export": ("export_table",),
    "fingerprints": ("fingerprint",),
    "options": ("InputOptions",),
    "readers": ("open_dataset", "read_input"),
    "runs": ("open_results",),
    "stores": ("is_store", "open_store", "verify_store", "write_store"),
    "transaction": ("remove_store",),
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
