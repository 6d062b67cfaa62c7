"""Numbered commit files. Each number is created exclusively, and readers follow the highest."""

import re
from dataclasses import dataclass
from typing import Any

from riemdask.errors import StoreError
from riemdask.storage import sealed
from riemdask.storage.location import Location, Where


class CommitConflict(StoreError):
    """Another writer committed first."""


@dataclass(frozen=True)
class Commit:
    number: int
    record: dict[str, Any]


def commit(folder: Where, record: dict[str, Any], after: int) -> Commit:
    """Publish `record` as the successor of commit number `after` (0 before the first)."""
    content = sealed.seal({**sealed.stamp(), "record": record})
    # A number that was pruned is free again, but no reader would ever follow it.
    overtaken = max(list_commits(folder), default=0) > after
    if overtaken or not _file(folder, after + 1).create(content):
        raise CommitConflict(f"Another process has committed to {folder} in the meantime.")
    return Commit(after + 1, record)


def list_commits(folder: Where) -> list[int]:
    names = Location.of(folder).children()
    return sorted(int(name[:-5]) for name in names if re.fullmatch(r"\d{8,}\.json", name))


def read_commit(folder: Where, number: int) -> Commit:
    file = _file(folder, number)
    content = file.read()
    document = sealed.parse(content, file)
    sealed.require_known_format(document, file)
    if not sealed.is_intact(content):
        raise StoreError(f"{file} is damaged: it fails its checksum.")
    return Commit(number, document["record"])


def latest_commit(folder: Where) -> Commit | None:
    numbers = list_commits(folder)
    while numbers:
        try:
            return read_commit(folder, numbers[-1])
        except FileNotFoundError:
            # Pruned since the listing, so there is a later one.
            listed, numbers = numbers, list_commits(folder)
            if numbers == listed:
                raise
    return None


def drop_commit(folder: Where, number: int) -> None:
    _file(folder, number).remove()


def _file(folder: Where, number: int) -> Location:
    return Location.of(folder) / f"{number:08d}.json"
