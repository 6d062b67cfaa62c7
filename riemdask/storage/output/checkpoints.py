"""What finished stages leave for later runs, and the checkpoints of one that is under way.

    stages/NAME-FINGERPRINT.json              the stage is finished; names its folder
    stages/NAME-FINGERPRINT.checkpoint.json   how far it had come
    stages/NAME.000007/                       what attempt 7 wrote for it

Each attempt writes to folders of its own, so the stray workers of a killed run spoil nothing.
"""

import hashlib
import json
import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any

from riemdask.errors import StoreError
from riemdask.storage.output.folder import OutputFolder, Record

_OURS = re.compile(r"[a-z-]+(-[0-9a-f]{16,}(\.checkpoint)?\.json|\.\d{6,})|\..+\.draft")


@dataclass(frozen=True)
class FinishedStage:
    """`folder` is relative to the output folder, and `facts` are small enough for JSON."""

    name: str
    fingerprint: str
    folder: str
    seconds: float
    facts: dict[str, Any]


class StageStore:
    def __init__(self, folder: OutputFolder) -> None:
        self._folder = folder

    def fresh_folder(self, name: str, attempt: int) -> str:
        return f"stages/{name}.{attempt:06d}"

    def find(self, name: str, fingerprint: str) -> FinishedStage | None:
        record = self._read(_record_name(name, fingerprint))
        if record is None or {*record["files"]} - {*(self._folder / record["folder"]).children()}:
            return None
        return FinishedStage(
            name, fingerprint, record["folder"], record["seconds"], record["facts"]
        )

    def commit(self, stage: FinishedStage) -> None:
        record = asdict(stage) | {"files": (self._folder / stage.folder).children()}
        self._write(_record_name(stage.name, stage.fingerprint), record)
        (self._folder / _checkpoint_name(stage.name, stage.fingerprint)).remove()

    def discard(self, name: str, fingerprint: str) -> None:
        (self._folder / _record_name(name, fingerprint)).remove()

    def save_checkpoint(self, name: str, fingerprint: str, state: str) -> None:
        self._write(_checkpoint_name(name, fingerprint), {"state": state})

    def load_checkpoint(self, name: str, fingerprint: str) -> str | None:
        record = self._read(_checkpoint_name(name, fingerprint))
        return None if record is None else record["state"]

    def discard_named_in(self, message: str) -> bool:
        """Remove the files that an error's message names, so that the next run rebuilds them."""
        damaged = [name for name in self._entries() if str(self._folder / name) in message]
        for name in damaged:
            (self._folder / name).remove()
        return bool(damaged)

    def remove_unfinished(self) -> None:
        """Free the space that killed attempts took, but keep their checkpoints."""
        entries = self._entries()
        keep = {name for name in entries if name.endswith(".json")}
        self._remove(set(entries) - keep - self._folders_of(keep))

    def prune(self, wanted: Iterable[tuple[str, str]]) -> None:
        """Remove all but the stages given by name and fingerprint."""
        keep = {_record_name(*stage) for stage in wanted}
        self._remove(set(self._entries()) - keep - self._folders_of(keep))

    def _write(self, name: str, record: Record) -> None:
        self._folder.write(name, {**record, "checksum": _checksum(record)})

    def _read(self, name: str) -> Record | None:
        """A changed digit would still parse, and a run would go on from a wrong mean."""
        record = self._folder.read(name)
        if record is not None and record.get("checksum") != _checksum(record):
            raise StoreError(f"{self._folder / name} is damaged: it fails its checksum.")
        return record

    def _entries(self) -> list[str]:
        names = (self._folder / "stages").children()
        return [f"stages/{name}" for name in names if _OURS.fullmatch(name)]

    def _folders_of(self, record_names: Iterable[str]) -> set[str]:
        folders = set()
        for name in record_names:
            try:
                folders.add((self._folder.read(name) or {}).get("folder", ""))
            except StoreError:
                continue  # `find` reports it, if a run comes to need it
        return folders

    def _remove(self, names: Iterable[str]) -> None:
        # Records go first: none may outlive a part of its folder.
        for name in sorted(names, key=lambda name: not name.endswith(".json")):
            (self._folder / name).remove()


def _checksum(record: Record) -> str:
    content = {key: record[key] for key in record.keys() - {"format_version", "checksum"}}
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _record_name(name: str, fingerprint: str) -> str:
    return f"stages/{name}-{fingerprint}.json"


def _checkpoint_name(name: str, fingerprint: str) -> str:
    return f"stages/{name}-{fingerprint}.checkpoint.json"
