"""The lock on an output folder: a numbered record that its owner keeps rewriting.

File locks don't reach object stores, nor other hosts on some shared file systems. So an attempt
creates the next numbered record exclusively, and the highest number owns the folder. The same
record tells `riemdask status` how far the attempt has come.
"""

import contextlib
import logging
import os
import re
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import psutil

from riemdask.errors import OutputInUseError
from riemdask.storage.output.folder import OutputFolder, Record, encode, recorded_names

HEARTBEAT_SECONDS = 5.0
LEASE_SECONDS = 60.0
# Clocks of different hosts are trusted no further than this.
_CLOCK_SKEW_SECONDS = 900.0
_NUMBERED = re.compile(r"(?:attempts/|runs/|stages/[a-z-]+\.)(\d{6,})\b")
_KEYS = ("state", "started", "heartbeat", "host", "pid", "process_started", "process_table")
_STATES = ("running", "succeeded", "unchanged", "failed", "stopped")

logger = logging.getLogger(__name__)


class Attempt:
    """Owns an output folder from construction until `finish`."""

    def __init__(self, folder: OutputFolder, after: int = 0) -> None:
        self._folder = folder
        self._guard = threading.Lock()
        self._finished = threading.Event()
        self.record = _claim(folder, after)
        self.number: int = self.record["run"]
        self._heart = threading.Thread(target=self._beat, name="riemdask-lock", daemon=True)
        self._heart.start()

    def update(self, **fields: Any) -> None:
        """Change what `riemdask status` shows."""
        with self._guard:
            self.record = {**self.record, **fields, "heartbeat": time.time()}
            self._folder.write(attempt_name(self.number), self.record)

    def require_held(self) -> None:
        """Stop a run that stood still for so long that another has taken its place."""
        if next(attempts(self._folder, after=self.number), None):
            raise OutputInUseError(
                f"Another run has taken over {self._folder.location}, because this one gave no "
                f"sign of life for {LEASE_SECONDS:.0f} s. Nothing was published by this one."
            )

    def finish(self, state: str, **fields: Any) -> None:
        """Release the folder, recording how the attempt ended."""
        self._finished.set()
        self._heart.join(HEARTBEAT_SECONDS)
        # On a full disk the record stays as it is, and reads as dead once this process is gone.
        with contextlib.suppress(OSError):
            self.update(state=state, finished=now(), **fields)

    def _beat(self) -> None:
        while not self._finished.wait(HEARTBEAT_SECONDS):
            try:
                self.update()
            except Exception as error:  # the next beat may get through
                logger.debug("The lock's heartbeat failed: %s", error)


def attempts(folder: OutputFolder, after: int = 0) -> Iterator[Record]:
    """The whole records of attempts, newest first. Damaged ones and other files don't count."""
    numbers = (number for number in reversed(folder.numbers("attempts")) if number > after)
    return filter(None, (_read(folder, number) for number in numbers))


def attempt_name(number: int) -> str:
    return f"attempts/{number:06d}.json"


def attempt_of(name: str) -> int:
    """The number in the name of a record, a run or a stage's folder; 0 for other names."""
    found = _NUMBERED.match(name)
    return int(found[1]) if found else 0


def last_attempt(folder: OutputFolder) -> Record | None:
    """The newest attempt's record; its state is "died" if it stopped without a word."""
    record = next(attempts(folder), None)
    if record is None or record["state"] != "running":
        return record
    alive = _process_lives(record)
    if alive is None:
        alive = time.time() - record["heartbeat"] < LEASE_SECONDS
    if alive:
        return record
    # It may have finished properly between the two looks.
    record = _read(folder, record["run"]) or record
    return {**record, "state": "died"} if record["state"] == "running" else record


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def _claim(folder: OutputFolder, after: int) -> Record:
    while True:
        owner = next(attempts(folder), None)
        if owner is not None and _holds(folder, owner):
            raise OutputInUseError(
                f"{folder.location} is in use by the run that started at {owner['started']} "
                f"(process {owner['pid']} on {owner['host']}). Wait for it, stop it, "
                "or choose another --output."
            )
        last = owner["run"] if owner else 0
        record: Record = {
            "run": _free_number(folder, max(last, after)),
            "state": "running",
            "started": now(),
            "heartbeat": time.time(),
            "host": socket.gethostname(),
            "pid": os.getpid(),
            "process_started": psutil.Process().create_time(),
            "process_table": _process_table(),
            "token": uuid.uuid4().hex,
        }
        file = folder / attempt_name(record["run"])
        if file.create(encode(record)):
            # Rivals may have taken unlike numbers. Each writes and then looks, so one sees both.
            if all(other["run"] == record["run"] for other in attempts(folder, after=last)):
                return record
            file.remove()


def _free_number(folder: OutputFolder, after: int) -> int:
    """A number above any that was used, and in no name that somebody else has taken."""
    number = max([after, *map(attempt_of, recorded_names(folder) or ())]) + 1
    parents = ("attempts", "runs", "stages")
    taken = {attempt_of(f"{p}/{name}") for p in parents for name in (folder / p).children()}
    while number in taken:
        number += 1
    return number


def _read(folder: OutputFolder, number: int) -> Record | None:
    record = folder.read(attempt_name(number), *_KEYS, run=number)
    return record if record is not None and record["state"] in _STATES else None


def _holds(folder: OutputFolder, owner: Record) -> bool:
    if owner["state"] != "running":
        return False
    if (alive := _process_lives(owner)) is not None:
        return alive
    if time.time() - owner["heartbeat"] > _CLOCK_SKEW_SECONDS:
        return False
    logger.info(
        "A run on %s holds the output: watching up to %.0f s for a sign of life.",
        owner["host"],
        LEASE_SECONDS,
    )
    deadline = time.monotonic() + LEASE_SECONDS
    while time.monotonic() < deadline:
        time.sleep(HEARTBEAT_SECONDS / 5)
        if (seen := _read(folder, owner["run"])) != owner:
            return seen is not None and seen["state"] == "running"
    return False


def _process_lives(owner: Record) -> bool | None:
    """Whether the owner's process exists, or None where that can't be seen from here."""
    if owner["process_table"] != _process_table():
        return None
    try:
        process = psutil.Process(owner["pid"])
        if process.status() == psutil.STATUS_ZOMBIE:
            return False
        # Another start time means a reused id or a clock that was set: the heartbeat decides.
        return True if process.create_time() == owner["process_started"] else None
    except psutil.NoSuchProcess:
        return False
    except psutil.AccessDenied:
        return None


def _process_table() -> str:
    """Tells whose process ids these are: containers and cloned machines can share a host name."""
    parts = [socket.gethostname()]
    with contextlib.suppress(OSError):
        parts.append(Path("/proc/sys/kernel/random/boot_id").read_text().strip())
        parts.append(os.readlink("/proc/self/ns/pid"))
    return " ".join(parts)
