"""Which code a process runs: installs from git can differ under one version."""

import hashlib
from pathlib import Path

_SUFFIXES = (".py", ".j2", ".js", ".css")


def source_hash(package: Path = Path(__file__).parent) -> str:
    """Of the package's files as they are now, wherever they lie and however their lines end."""
    state = hashlib.sha256()
    for name in sorted(file.relative_to(package).as_posix() for file in _sources(package)):
        content = (package / name).read_bytes().replace(b"\r\n", b"\n")
        state.update(name.encode() + hashlib.sha256(content).digest())
    return state.hexdigest()[:32]


def _sources(folder: Path) -> list[Path]:
    """Without what editors and file managers leave there, under names such as "._run.py"."""
    found = []
    for entry in folder.iterdir():
        if not (entry.name[0].isalnum() or entry.name[0] == "_") or entry.name == "__pycache__":
            continue
        if entry.suffix in _SUFFIXES:
            found.append(entry)
        elif entry.is_dir():
            found += _sources(entry)
    return found


class Source:
    """Another process asks for these by name, which takes an attribute.

    Attributes
    ----------
    loaded : str
        The hash when the package was imported. A process keeps that code through an upgrade.
    """

    def __init__(self) -> None:
        self.loaded = source_hash()

    @property
    def hashes(self) -> tuple[str, str]:
        """Then and now: layers are imported on first use, so the process may run either."""
        return self.loaded, source_hash()


SOURCE = Source()
