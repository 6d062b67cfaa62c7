"""Hashes of content: of JSON, of files and of Datasets; and JSON documents that carry their own.

Never of names, sizes or times, which changed data can keep.
"""

import hashlib
import json
import re
from operator import methodcaller
from typing import Any

import dask
import numpy as np
import xarray as xr

from riemdask.errors import InputError
from riemdask.storage.lazy import per_chunk
from riemdask.storage.location import Location

FORMAT = 1

SEAL = "riemdask_checksum"

_BLANK = re.compile(rb'"%b": ?"()"' % SEAL.encode())
_CHECKSUM = re.compile(rb'"%b": ?"([0-9a-f]{64})"' % SEAL.encode())


def to_json(document: Any, **spelling: Any) -> bytes:
    """Compact, unless `spelling` gives `json.dumps` other options."""
    compact: dict[str, Any] = {"separators": (",", ":"), "default": _plain}
    return json.dumps(document, **compact | spelling).encode()


def json_checksum(document: Any, **spelling: Any) -> str:
    return _sha256(to_json(document, **spelling))


def digest(*parts: Any) -> str:
    """A fingerprint of JSON values and configuration sections, short enough for a file's name."""
    return json_checksum(parts, sort_keys=True, default=methodcaller("model_dump"))[:32]


def file_checksum(file: Location) -> str:
    with file.fs.open(file.path, "rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def fingerprint(dataset: xr.Dataset) -> str:
    """SHA-256 of every variable's name, dimensions, type and values, from one parallel pass.

    Chunks count too, as they decide the last bits of a sum. Attributes of variables count, but
    the Dataset's own don't: they say where the data came from.
    """
    variables = {str(name): variable for name, variable in dataset.variables.items()}
    digests = {
        name: per_chunk(v.data, _of_chunk, "fingerprint") if v.chunks else _of_chunk((), v.values)
        for name, v in variables.items()
    }
    if any(variable.chunks for variable in variables.values()):
        (digests,) = dask.compute(digests)
    described = [
        [name, v.dims, v.shape, repr(v.attrs), np.ravel(digests[name]).tolist()]
        for name, v in sorted(variables.items())
    ]
    return json_checksum(described)


def stamp() -> dict[str, Any]:
    """The entries that a document needs, at any depth, before it is sealed."""
    return {"riemdask_format": FORMAT, SEAL: ""}


def seal(content: bytes) -> bytes:
    """A JSON document whose `SEAL` is empty, with the SHA-256 of these bytes filled in there."""
    blank = _BLANK.search(content)
    assert blank is not None
    return content[: blank.start(1)] + _sha256(content).encode() + content[blank.end(1) :]


def is_intact(content: bytes) -> bool:
    """Whether these are the very bytes that `seal` returned."""
    if (found := _CHECKSUM.search(content)) is None:
        return False
    return found[1].decode() == _sha256(content[: found.start(1)] + content[found.end(1) :])


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _of_chunk(index: tuple[int, ...], block: np.ndarray) -> str:
    if block.dtype.kind in "OUT":
        return _sha256(repr(block.tolist()).encode())
    state = hashlib.sha256(f"{block.dtype.str}{block.shape}".encode())
    state.update(np.ascontiguousarray(block).reshape(-1).view(np.uint8).data)
    return state.hexdigest()


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise InputError(f"{value!r} can't be stored: attributes must be JSON values.")
