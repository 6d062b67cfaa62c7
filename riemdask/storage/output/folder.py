"""An output folder at any fsspec URL, and the small versioned JSON records in it."""

import json
import os
import shutil
from typing import Any

from riemdask.errors import InputError, StoreError
from riemdask.storage.location import Location, Where

FORMAT_VERSION = 1

Record = dict[str, Any]


class OutputFolder:
    """Names are relative to the folder, with forward slashes."""

    def __init__(self, where: Where) -> None:
        self.location = Location.of(where)

    def __truediv__(self, name: str) -> Location:
        return self.location / name

    def entries(self) -> set[str]:
        """The names in the folder, if it is one that may be written to."""
        if self.location.is_file():
            raise InputError(f"The output {self.location} is a file; name a folder.")
        present = set(self.location.children())
        if present & {"zarr.json", ".zgroup"}:
            raise InputError(f"The output {self.location} is a zarr store; name a folder.")
        return present

    def numbers(self, folder: str) -> list[int]:
        """The numbered entries of `folder`, such as 000007 or 000007.json, in ascending order."""
        stems = (name.removesuffix(".json") for name in (self / folder).children())
        return sorted({int(stem) for stem in stems if len(stem) >= 6 and stem.isdecimal()})

    def read(self, name: str) -> Record | None:
        """The record of that name, or None if there is none."""
        try:
            record = json.loads((self / name).read())
            newer = record["format_version"] > FORMAT_VERSION
        except FileNotFoundError:
            return None
        except (ValueError, KeyError, TypeError):
            raise StoreError(f"{self / name} is damaged, or riemdask didn't write it.") from None
        if newer:
            raise StoreError(
                f"{self / name} has format version {record['format_version']}, and this "
                f"release reads up to {FORMAT_VERSION}: upgrade riemdask."
            )
        return record

    def write(self, name: str, record: Record) -> None:
        """Readers see the old record or the new, never a part."""
        (self / name).write(_encode(record))

    def create(self, name: str, record: Record) -> bool:
        """Write a record unless it exists. Of any number of rivals, exactly one gets `True`."""
        return (self / name).create(_encode(record))

    def copy(self, source: str, target: str) -> None:
        """Copy a file of any size, so that `target` is never seen in part."""
        original = self / source
        with original.fs.open(original.path, "rb") as reading, (self / target).writing() as writing:
            shutil.copyfileobj(reading, writing)

    def link(self, source: str, target: str) -> None:
        """Point `target` at the folder `source`, where the file system has symbolic links."""
        link = (self / target).url
        # A folder in its place is what a copy of the output that followed links leaves.
        if not self.location.is_local or (os.path.exists(link) and not os.path.islink(link)):
            return
        draft = (self / source / f".{target}.draft").url
        if os.path.lexists(draft):
            os.unlink(draft)
        try:
            os.symlink(source, draft)
        except (PermissionError, NotImplementedError):
            return
        os.replace(draft, link)


def _encode(record: Record) -> bytes:
    stamped = {"format_version": FORMAT_VERSION, **record}
    return (json.dumps(stamped, indent=2, allow_nan=False) + "\n").encode()
