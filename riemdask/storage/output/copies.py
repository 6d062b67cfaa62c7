"""The top of an output folder: copies of the newest run's plain files, and the link `latest`.

Users keep files of their own here, under likely names. So a copy is known by its content, which
the summaries' checksums record.
"""

import contextlib
import itertools
import logging
import os
import re
from collections.abc import Callable, Iterable
from typing import Literal

from riemdask.storage.checksums import file_checksum
from riemdask.storage.location import Location
from riemdask.storage.output import runs
from riemdask.storage.output.folder import Ledger, OutputFolder, Record

logger = logging.getLogger(__name__)

LATEST = "latest"
_BLOCK_BYTES = 2**20

Standing = Literal["absent", "current", "outdated", "cut short", "edited", "foreign"]


def checksum(file: Location) -> str | None:
    """SHA-256, or None if there is no such file."""
    return file_checksum(file) if file.is_file() else None


class TopCopies:
    """The top of the folder, judged against the runs that are published now."""

    def __init__(self, folder: OutputFolder) -> None:
        self._folder = folder
        self._published = runs.published(folder)
        self._newest = self._published[max(self._published)] if self._published else None
        # Copied last, so it tells which run's files were all copied.
        self._shown = runs.read_summary(folder, "")

    @property
    def names(self) -> list[str]:
        """The plain files of every run that is known. The summary comes last."""
        written = {name for summary in self._summaries for name in summary["files"]}
        return [*sorted(filter(runs.is_plain_file, written)), runs.SUMMARY]

    @property
    def _summaries(self) -> list[Record]:
        return [*self._published.values(), *filter(None, [self._shown])]

    def require_free(self, names: Iterable[str]) -> None:
        for name in names:
            if runs.is_plain_file(name) and self._standing(name) == "foreign":
                raise self._folder.in_the_way(name)

    def free_name(self, name: str) -> str:
        """`name`; or, where somebody else's file has it, the same with a number."""
        stem, _, suffix = name.rpartition(".")
        numbered = (f"{stem}-{number}.{suffix}" for number in itertools.count(2))
        names = itertools.chain([name], numbered)
        return next(each for each in names if self._standing(each) != "foreign")

    def require_free_link(self, recorded: set[str]) -> None:
        if LATEST in recorded or LATEST not in self._folder.location.children():
            return
        link = self._folder / LATEST
        if _is_link(link):
            named = re.search(r"runs[/\\](\d{6,})$", os.readlink(link.url))
            numbers = [*self._published, *runs.unreadable(self._folder)]
            ours = named is not None and (int(named[1]) in numbers or not link.exists())
        else:
            ours = runs.read_summary(self._folder, f"{LATEST}/") is not None
        if not ours:
            raise self._folder.in_the_way(LATEST)

    def mend_originals(self, report: Callable[[str], None]) -> None:
        """Restore the newest run's plain files from their copies, where those are whole."""
        for name, expected in (self._newest or {}).get("checksums", {}).items():
            assert self._newest is not None
            original = self._folder / self._newest["files"][name]
            copy = self._folder / name
            if checksum(original) != expected and checksum(copy) == expected:
                report(f"{original} was missing or changed, and is restored from its copy.")
                if original.exists() and not _begins(copy, original):
                    report(self._folder.set_aside(original))
                copy.copy_to(original)

    def refresh(self, ledger: Ledger, report: Callable[[str], None]) -> None:
        """Bring the link and the copies in line with the newest run."""
        assert self._newest is not None
        own = runs.run_folder(self._newest["run"])
        behind = False
        self._link(own, ledger, report)
        copied_before = set(filter(self._was_copied, self.names))
        for name in self.names:
            copy = self._folder / name
            standing = self._standing(name)
            wanted = name in self._newest["files"] or (name == runs.SUMMARY and not behind)
            if standing in ("current", "foreign"):
                continue
            if standing == "cut short" or (standing == "absent" and name in copied_before):
                report(f"{copy} was {'missing' if standing == 'absent' else standing}.")
            try:
                if standing == "edited":
                    report(self._folder.set_aside(copy))
                if wanted:
                    (self._folder / own / name).copy_to(copy)
                elif standing != "absent" and name != runs.SUMMARY:
                    copy.remove()
            except PermissionError:
                behind = True
                logger.warning(
                    "%s can't be replaced: is it open? See %s.", copy, self._folder / own
                )

    def _standing(self, name: str) -> Standing:
        copy = self._folder / name
        if not copy.exists():
            return "absent"
        if (found := checksum(copy)) is None:
            return "foreign"
        if name == runs.SUMMARY and (shown := self._folder.read(name, "run", "files")):
            return "current" if shown == self._newest else "outdated"
        if self._newest is not None and found == _checksum_in(self._newest, name):
            return "current"
        if any(found == _checksum_in(summary, name) for summary in self._summaries):
            return "outdated"
        originals = [
            self._folder / runs.run_folder(number) / name
            for number, summary in self._published.items()
            if name in (*summary["files"], runs.SUMMARY)
        ]
        if any(_begins(original, copy) for original in originals):
            return "cut short"
        if any(_is_as_long(original, copy) for original in originals):
            return "edited"
        still_written = self._newest and name in (*self._newest["files"], runs.SUMMARY)
        return "edited" if still_written and self._was_copied(name) else "foreign"

    def _was_copied(self, name: str) -> bool:
        if name == runs.SUMMARY:
            return len(self._published) > 1 or self._standing(runs.REPORT) == "current"
        return self._shown is not None and name in self._shown["files"]

    def _link(self, own: str, ledger: Ledger, report: Callable[[str], None]) -> None:
        link = self._folder / LATEST
        if link.exists() and not _is_link(link):
            # A copy of the output that followed links has a run's files here.
            copied = runs.read_summary(self._folder, f"{LATEST}/") or {"files": []}
            names = [f"{LATEST}/{n}" for n in (runs.SPARE_SUMMARY, runs.SUMMARY, *copied["files"])]
            ledger.enter([LATEST, *(names if copied["files"] else [])])
            ledger.remove([*names, *ledger.below(LATEST)])
            if link.exists():
                report(f"{link} holds files that no run wrote, so it is not a link to {own}.")
                return
        if not link.is_local or (_is_link(link) and os.readlink(link.url) == own):
            return
        name = f"{own}/.{LATEST}.{'0' * 12}.draft"
        draft = (self._folder / name).url
        with contextlib.suppress(FileNotFoundError):
            os.remove(draft)
        try:
            os.symlink(own, draft, target_is_directory=True)
            os.replace(draft, link.url)
        except (OSError, NotImplementedError) as error:
            logger.debug("No link %s: %s", link, error)
            # No link is better than one to an earlier run.
            self._folder.location.remove_files({name, LATEST})


def _checksum_in(summary: Record, name: str) -> str | None:
    return summary.get("checksums", {}).get(name)


def _is_as_long(original: Location, copy: Location) -> bool:
    return original.is_file() and original.fs.size(original.path) == copy.fs.size(copy.path)


def _is_link(place: Location) -> bool:
    return place.is_local and os.path.islink(place.url)


def _begins(whole: Location, start: Location) -> bool:
    """Whether the file `whole` begins with all of the file `start`."""
    if not (whole.is_file() and start.is_file()):
        return False
    with whole.fs.open(whole.path, "rb") as long, start.fs.open(start.path, "rb") as short:
        while block := short.read(_BLOCK_BYTES):
            if long.read(len(block)) != block:
                return False
    return True
