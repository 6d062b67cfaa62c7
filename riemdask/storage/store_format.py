"""A store's bytes: its arrays' metadata, their checksummed chunks, and the root document.

Chunks bypass zarr's reader, which fills in a missing one and words damage differently in each
version. The bytes are plain zarr format 3 all the same.
"""

import itertools
import json
import math
import operator
from dataclasses import dataclass
from typing import Any

import google_crc32c
import numpy as np
from numcodecs import VLenUTF8, Zstd

from riemdask.errors import InputError, StoreError
from riemdask.storage.checksums import FORMAT, is_intact, seal, stamp, to_json
from riemdask.storage.location import Location

ROOT = "zarr.json"
# Present from a writer's first byte to its last; lists the arrays that it may have touched.
CLAIM = ".riemdask-writing"
LOCK = ".riemdask-lock"

Index = tuple[int, ...]

# How `Manifest.to_bytes` begins. zarr, which rewrites the root for other programs, indents it.
_OPENING = b'{"zarr_format":3,"node_type":"group","attributes":{"riemdask_format":1,'
_CRC_BYTES = 4
# The CRC-32C of any bytes that end in their own. Checking this spares a copy of the rest.
_CRC_OF_SEALED = 0x48674BC7
_ZSTD_LEVEL = 1
_TIME_UNITS = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}


@dataclass(frozen=True)
class ArraySpec:
    """What it takes to find and decode the chunks of one array.

    Attributes
    ----------
    dtype : str
        NumPy's name; "object" is text.
    slot : int
        0 or 1: which of zarr's two spellings of a chunk's name is used. A store's replacement
        takes the other, so both fit in one folder until a single file switches between them.
    compressed : bool
    """

    name: str
    dtype: str
    shape: Index
    chunk_shape: Index
    slot: int
    compressed: bool

    @property
    def chunks(self) -> tuple[Index, ...]:
        """The sizes of the chunks along each axis, as Dask spells them."""
        return tuple(
            tuple(min(step, size - start) for start in range(0, size, step))
            for size, step in zip(self.shape, self.chunk_shape, strict=True)
        )

    def indices(self) -> list[Index]:
        return list(itertools.product(*(range(len(sizes)) for sizes in self.chunks)))

    def region(self, index: Index) -> tuple[slice, ...]:
        return tuple(
            slice(at * step, min((at + 1) * step, size))
            for at, step, size in zip(index, self.chunk_shape, self.shape, strict=True)
        )

    def key(self, index: Index) -> str:
        numbers = [str(at) for at in index]
        chunk = ".".join(numbers or "0") if self.slot else "/".join(["c", *numbers])
        return f"{self.name}/{chunk}"

    def metadata(self, dims: list[str], attributes: dict[str, Any]) -> dict[str, Any]:
        """The array's zarr.json."""
        dtype = np.dtype(self.dtype)
        data_type = {"O": "string", "M": "int64", "m": "int64"}.get(dtype.kind, dtype.name)
        fill = {"O": "", "b": False, "f": "NaN", "c": ["NaN", "NaN"]}.get(dtype.kind, 0)
        codecs: list[Any] = [{"name": "bytes", "configuration": {"endian": "little"}}]
        if dtype.kind == "O":
            codecs = [{"name": "vlen-utf8", "configuration": {}}]
        if self.compressed:
            codecs += [{"name": "zstd", "configuration": {"level": _ZSTD_LEVEL, "checksum": False}}]
        if dtype.kind in "Mm":
            unit = _TIME_UNITS[np.datetime_data(dtype)[0]]
            since = {"units": f"{unit} since 1970-01-01", "calendar": "proleptic_gregorian"}
            span = {"units": unit, "dtype": dtype.name}
            attributes = attributes | (since if dtype.kind == "M" else span)
        return {
            "zarr_format": 3,
            "node_type": "array",
            "shape": self.shape,
            "data_type": data_type,
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": self.chunk_shape}},
            "chunk_key_encoding": {
                "name": "v2" if self.slot else "default",
                "configuration": {"separator": "." if self.slot else "/"},
            },
            "fill_value": fill,
            "codecs": [*codecs, {"name": "crc32c"}],
            "attributes": attributes,
            "dimension_names": dims,
        }


def write_chunk(store: Location, spec: ArraySpec, index: Index, values: np.ndarray) -> int:
    """Write one whole chunk, which no other task touches, and return its CRC-32C."""
    dtype = np.dtype(spec.dtype).newbyteorder("<")
    shape = _shape(spec, index)
    if np.shape(values) != shape:
        raise InputError(f"A chunk of {spec.name} has shape {np.shape(values)}, not {shape}.")
    if dtype.hasobject and not all(isinstance(value, str) for value in np.ravel(values)):
        raise InputError(f"{spec.name} can't be stored: it mixes text with other objects.")
    padded = values
    if shape != spec.chunk_shape:
        padded = np.full(spec.chunk_shape, "" if dtype.hasobject else 0, dtype)
        padded[_corner(shape)] = values
    flat = np.asarray(padded, dtype).ravel()
    packed = VLenUTF8().encode(flat.copy()) if dtype.hasobject else flat.view(np.uint8).data
    content = bytes(Zstd(_ZSTD_LEVEL).encode(packed) if spec.compressed else packed)
    crc = google_crc32c.value(content)
    (store / spec.key(index)).write(content + crc.to_bytes(_CRC_BYTES, "little"))
    return crc


def read_chunk(store: Location, spec: ArraySpec, index: Index, crc: int) -> np.ndarray:
    """Read one chunk, whose CRC-32C was `crc` when the store was committed."""
    chunk = f"Chunk {spec.key(index)} of {store}"
    try:
        whole = (store / spec.key(index)).read()
    except FileNotFoundError:
        raise StoreError(
            f"{chunk} is missing. The store is damaged, was replaced after it was opened, or "
            "is out of this machine's reach.",
            store,
        ) from None
    found = int.from_bytes(whole[-_CRC_BYTES:], "little")
    content: Any = memoryview(whole)[:-_CRC_BYTES]
    if not content or google_crc32c.value(whole) != _CRC_OF_SEALED:
        raise StoreError(f"{chunk} is damaged: it is cut short or fails its checksum.", store)
    if found != crc:
        raise StoreError(
            f"{chunk} is not the one that was committed: the store was edited in place, or "
            "replaced after it was opened. Write changed data as a whole store.",
            store,
        )
    dtype = np.dtype(spec.dtype).newbyteorder("<")
    if spec.compressed:
        # NumPy asks for large pages, where a large `bytes` would fault its small ones in singly.
        size = math.prod(spec.chunk_shape) * dtype.itemsize
        content = Zstd().decode(content, None if dtype.hasobject else np.empty(size, np.uint8))
    if dtype.hasobject:
        values = VLenUTF8().decode(content)
    else:
        values = np.frombuffer(content, dtype, math.prod(spec.chunk_shape))
    return values.reshape(spec.chunk_shape)[_corner(_shape(spec, index))]


def _corner(shape: Index) -> tuple[Any, ...]:
    """The part of a chunk that lies inside the array; the Ellipsis keeps a scalar an array."""
    return (*map(slice, shape), ...)


def _shape(spec: ArraySpec, index: Index) -> Index:
    return tuple(part.stop - part.start for part in spec.region(index))


@dataclass(frozen=True)
class Entry:
    """One variable of a store, with the CRC-32C of each chunk in row-major order."""

    spec: ArraySpec
    dims: list[str]
    attrs: dict[str, Any]
    is_coordinate: bool
    crcs: list[int]

    @property
    def metadata(self) -> dict[str, Any]:
        return self.spec.metadata(self.dims, self.attrs)


@dataclass(frozen=True)
class Manifest:
    """A store's root zarr.json: its arrival commits the store, and it vouches for the rest."""

    kind: str
    slot: int
    attrs: dict[str, Any]
    entries: list[Entry]

    def chunk_keys(self) -> set[str]:
        return {entry.spec.key(index) for entry in self.entries for index in entry.spec.indices()}

    def array_documents(self) -> dict[str, bytes]:
        return {f"{e.spec.name}/{ROOT}": to_json(e.metadata) for e in self.entries}

    def to_bytes(self) -> bytes:
        arrays = {
            entry.spec.name: {
                "dtype": entry.spec.dtype,
                "coordinate": entry.is_coordinate,
                "attrs": list(entry.attrs),
                "crc32c": entry.crcs,
            }
            for entry in self.entries
        }
        own = {"slot": self.slot, "attrs": list(self.attrs), "arrays": arrays}
        attributes = stamp() | self.attrs
        # As text, so that a copy made with xarray can still be saved as NetCDF.
        attributes |= {
            "riemdask_kind": self.kind,
            "riemdask_manifest": to_json(own).decode(),
        }
        extra = [e.spec.name for e in self.entries if e.is_coordinate and e.dims != [e.spec.name]]
        if extra:
            attributes["coordinates"] = " ".join(extra)
        consolidated = {
            "kind": "inline",
            "must_understand": False,
            "metadata": {entry.spec.name: entry.metadata for entry in self.entries},
        }
        group = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
        return seal(to_json(group | {"consolidated_metadata": consolidated}))


class NotOurStore(StoreError):
    """Something is there, but riemdask didn't write it, or didn't write it last."""


def read_manifest(store: Location) -> Manifest | None:
    """The committed manifest, or None if the folder has no root document."""
    try:
        content = (store / ROOT).read()
    except FileNotFoundError:
        return None
    document = parse_document(content, store, ROOT)
    is_whole = is_intact(content)
    # Or it would pass for another program's store, and be read unchecked.
    if not is_whole and _begins_like_ours(content):
        raise StoreError(f"{store / ROOT} is damaged: it fails its checksum.", store)
    attributes = document.get("attributes", {})
    if "riemdask_format" not in attributes:
        raise NotOurStore(f"{store} is a zarr store, but riemdask didn't write it.", store)
    if isinstance(version := attributes["riemdask_format"], int) and version > FORMAT:
        raise StoreError(
            f"{store} has format {version}, from a newer release; this one reads formats up to "
            f"{FORMAT}. Upgrade riemdask.",
            store,
        )
    if not is_whole:
        raise NotOurStore(f"{store / ROOT} is damaged, or another program has rewritten it.", store)
    own = json.loads(attributes["riemdask_manifest"])
    entries = []
    for name, array in own["arrays"].items():
        metadata = document["consolidated_metadata"]["metadata"][name]
        chunk_shape = tuple(metadata["chunk_grid"]["configuration"]["chunk_shape"])
        shape = tuple(metadata["shape"])
        packed = any(c["name"] == "zstd" for c in metadata["codecs"])
        spec = ArraySpec(name, array["dtype"], shape, chunk_shape, own["slot"], packed)
        attrs = {key: metadata["attributes"][key] for key in array["attrs"]}
        dims = metadata["dimension_names"]
        entries.append(Entry(spec, dims, attrs, array["coordinate"], array["crc32c"]))
    attrs = {key: attributes[key] for key in own["attrs"]}
    return Manifest(attributes["riemdask_kind"], own["slot"], attrs, entries)


def _begins_like_ours(content: bytes) -> bool:
    """One byte may differ, since the damage may lie just there."""
    opening = content[: len(_OPENING)].ljust(len(_OPENING))
    return sum(map(operator.ne, opening, _OPENING)) <= 1


def parse_document(content: bytes, store: object, name: str) -> dict[str, Any]:
    try:
        document = json.loads(content)
    except ValueError:
        document = None
    if not isinstance(document, dict):
        raise StoreError(f"{store}/{name} is damaged: it is not a whole JSON document.", store)
    return document
