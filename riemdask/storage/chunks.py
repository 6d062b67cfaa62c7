"""One array of a store: its zarr metadata, and its chunks as checksummed bytes.

Chunks bypass zarr's reader, which fills in a missing one and words damage differently in each
version. The bytes are plain zarr format 3 all the same.
"""

import itertools
import math
from dataclasses import dataclass
from typing import Any

import google_crc32c
import numpy as np
from numcodecs import VLenUTF8, Zstd

from riemdask.errors import InputError, StoreError
from riemdask.storage.location import Location

Index = tuple[int, ...]

_CRC_BYTES = 4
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
    """

    name: str
    dtype: str
    shape: Index
    chunk_shape: Index
    slot: int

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

    @property
    def compressed(self) -> bool:
        # Measurements barely shrink, and every pass of an iteration would pay to unpack them.
        return np.dtype(self.dtype).kind not in "fc"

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
    padded = np.full(spec.chunk_shape, "" if dtype.hasobject else 0, dtype)
    padded[_corner(shape)] = values
    content = bytes(VLenUTF8().encode(padded.ravel())) if dtype.hasobject else padded.tobytes()
    if spec.compressed:
        content = bytes(Zstd(_ZSTD_LEVEL).encode(content))
    crc = google_crc32c.value(content)
    (store / spec.key(index)).write(content + crc.to_bytes(_CRC_BYTES, "little"))
    return crc


def read_chunk(store: Location, spec: ArraySpec, index: Index, crc: int) -> np.ndarray:
    """Read one chunk, whose CRC-32C was `crc` when the store was committed."""
    chunk = f"Chunk {spec.key(index)} of {store}"
    try:
        content = (store / spec.key(index)).read()
    except FileNotFoundError:
        raise StoreError(
            f"{chunk} is missing. The store is damaged, was replaced after it was opened, or "
            "is out of this machine's reach."
        ) from None
    content, trailer = content[:-_CRC_BYTES], content[-_CRC_BYTES:]
    found = google_crc32c.value(content)
    if not content or found != int.from_bytes(trailer, "little"):
        raise StoreError(f"{chunk} is damaged: it is cut short or fails its checksum.")
    if found != crc:
        raise StoreError(
            f"{chunk} is not the one that was committed: the store was edited in place, or "
            "replaced after it was opened. Write changed data as a whole store."
        )
    if spec.compressed:
        content = Zstd().decode(content)
    dtype = np.dtype(spec.dtype).newbyteorder("<")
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
