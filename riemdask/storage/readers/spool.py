"""Bytes that can only be read once, in order, made into an array that is read chunk by chunk."""

import contextlib
import math
import os
import tempfile
import weakref
from dataclasses import dataclass
from functools import partial
from typing import IO, Any, Literal

import dask.array as da
import numpy as np

from riemdask.chunked import default_chunk_rows
from riemdask.chunked.blocks import map_blocks
from riemdask.errors import InputError
from riemdask.storage.lazy import lazy_array

MEMORY_BYTES = 32 * 2**20


class LocalFile:
    """A file on this machine as it is now. A temporary one lasts as long as this object."""

    def __init__(self, path: str, temporary: bool = False) -> None:
        self.path = path
        self._state = None if temporary else self._current_state()
        if temporary:
            weakref.finalize(self, _discard, path, os.getpid())

    @classmethod
    def temporary(cls, suffix: str = "") -> "LocalFile":
        descriptor, path = tempfile.mkstemp(suffix, "riemdask-")
        os.close(descriptor)
        return cls(path, temporary=True)

    def require_unchanged(self) -> None:
        if not os.path.exists(self.path):
            raise InputError(
                f"{self.path} is gone, or out of this worker's reach. Use `riemdask ingest` to "
                "put the data in a store that every worker can read."
            )
        if self._state not in (None, self._current_state()):
            raise InputError(f"{self.path} has changed since it was opened. Open it again.")

    def _current_state(self) -> tuple[int, int]:
        status = os.stat(self.path)
        return status.st_size, status.st_mtime_ns


@dataclass(frozen=True)
class RawArray:
    """How an array's values lie in a run of bytes."""

    dtype: np.dtype
    shape: tuple[int, ...]
    order: Literal["C", "F"] = "C"

    @property
    def n_bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def in_memory(self, content: Any) -> da.Array:
        values = np.frombuffer(content, self.dtype).reshape(self.shape, order=self.order)
        values = values.astype(self.dtype.newbyteorder("="), copy=False)
        return da.from_array(values, row_chunks(self.shape), name=False)

    def in_file(self, file: LocalFile, offset: int = 0) -> da.Array:
        if not self.n_bytes:
            return self.in_memory(b"")

        def read(region: tuple[slice, ...]) -> np.ndarray:
            file.require_unchanged()
            mapped = np.memmap(file.path, self.dtype, "r", offset, self.shape, self.order)
            return np.array(mapped[region], self.dtype.newbyteorder("="), order="C")

        return lazy_array(read, row_chunks(self.shape), self.dtype.newbyteorder("="), "read-file")


class Spool:
    """Collects bytes: in memory while they are few, and then in a temporary file."""

    def __init__(self) -> None:
        self.size = 0
        self._buffer = bytearray()
        self._file: LocalFile | None = None

    def write(self, content: Any) -> None:
        self.size += len(content)
        self._buffer += content
        if self.size > MEMORY_BYTES:
            self._file = self._file or LocalFile.temporary()
            with open(self._file.path, "ab") as stream:
                stream.write(self._buffer)
            self._buffer.clear()

    def copy(self, stream: IO[bytes]) -> None:
        while content := stream.read(2**23):
            self.write(content)

    def as_array(self, raw: RawArray) -> da.Array:
        return raw.in_memory(self._buffer) if self._file is None else raw.in_file(self._file)


def row_chunks(shape: tuple[int, ...], rows: int | None = None) -> tuple[tuple[int, ...], ...]:
    """Chunks of whole rows, of the default size unless `rows` is given."""
    rows = rows or default_chunk_rows(shape[0], math.prod(shape[1:]))
    return da.core.normalize_chunks((rows, *shape[1:]), shape)


def take_columns(array: da.Array, columns: list[int]) -> da.Array:
    """`array[:, columns]` with whole rows in each chunk, which Dask's own indexing may split."""
    if columns == list(range(array.shape[1])):
        return array
    take = partial(np.take, indices=np.array(columns), axis=1)
    return map_blocks(take, [array], name="take-columns", width=len(columns), dtype=array.dtype)


def _discard(path: str, owner: int) -> None:
    # A forked child inherits the finalizer, but not the right to the file.
    if os.getpid() == owner:
        with contextlib.suppress(FileNotFoundError):
            os.remove(path)
