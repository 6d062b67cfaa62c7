"""Hashes of content, never of names, sizes or times, which changed data can keep."""

import hashlib
import json
from collections.abc import Iterable
from typing import Any

import dask
import numpy as np
import xarray as xr

from riemdask.storage import sealed
from riemdask.storage.lazy import per_chunk
from riemdask.storage.location import Location


def fingerprint(dataset: xr.Dataset) -> str:
    """SHA-256 of every variable's name, dimensions, type and values, from one parallel pass.

    Chunks count too, as they decide the last bits of a sum. Attributes of variables count, but
    the Dataset's own don't: they say where the data came from.
    """
    variables = {str(name): variable for name, variable in dataset.variables.items()}
    digests = {
        name: per_chunk(v.data, _digest, "fingerprint") if v.chunks else _digest((), v.values)
        for name, v in variables.items()
    }
    if any(variable.chunks for variable in variables.values()):
        (digests,) = dask.compute(digests)
    described = [
        [name, v.dims, v.shape, repr(v.attrs), np.ravel(digests[name]).tolist()]
        for name, v in sorted(variables.items())
    ]
    return hashlib.sha256(sealed.to_json(described)).hexdigest()


def fingerprint_files(files: Iterable[Location], settings: Any) -> str:
    """SHA-256 of the files' bytes, in order, and of the JSON `settings` that they are read with."""
    digests = []
    for file in files:
        with file.fs.open(file.path, "rb") as stream:
            digests.append(hashlib.file_digest(stream, "sha256").hexdigest())
    return hashlib.sha256(sealed.to_json([digests, settings])).hexdigest()


def _digest(index: tuple[int, ...], block: np.ndarray) -> str:
    if block.dtype.kind in "OUT":
        return hashlib.sha256(repr(block.tolist()).encode()).hexdigest()
    digest = hashlib.sha256(f"{block.dtype.str}{block.shape}".encode())
    digest.update(np.ascontiguousarray(block).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def digest(*parts: Any) -> str:
    """A fingerprint of JSON values and configuration sections."""
    text = json.dumps(parts, sort_keys=True, default=lambda section: section.model_dump())
    return hashlib.sha256(text.encode()).hexdigest()[:32]
