"""JSON documents that carry a format version and a checksum of their own bytes."""

import hashlib
import json
import re
from typing import Any

import numpy as np

from riemdask.errors import InputError, StoreError

FORMAT = 1

_BLANK = b'"riemdask_checksum":""'
_CHECKSUM = re.compile(rb'"riemdask_checksum":"([0-9a-f]{64})"')


def stamp() -> dict[str, Any]:
    """The entries that a document needs, at any depth, before it is sealed."""
    return {"riemdask_format": FORMAT, "riemdask_checksum": ""}


def to_json(document: Any) -> bytes:
    return json.dumps(document, separators=(",", ":"), default=_plain).encode()


def seal(document: dict[str, Any]) -> bytes:
    """A stamped document as bytes, with the SHA-256 of the unsealed bytes filled in."""
    content = to_json(document)
    digest = hashlib.sha256(content).hexdigest()
    return content.replace(_BLANK, f'"riemdask_checksum":"{digest}"'.encode(), 1)


def is_intact(content: bytes) -> bool:
    """Whether these are the very bytes that `seal` returned."""
    found = _CHECKSUM.search(content)
    unsealed = _CHECKSUM.sub(_BLANK, content, count=1)
    return found is not None and found[1].decode() == hashlib.sha256(unsealed).hexdigest()


def parse(content: bytes, where: object) -> dict[str, Any]:
    try:
        document = json.loads(content)
    except ValueError:
        document = None
    if not isinstance(document, dict):
        raise StoreError(f"{where} is damaged: it is not a whole JSON document.")
    return document


def require_known_format(stamped: dict[str, Any], where: object) -> None:
    version = stamped.get("riemdask_format")
    if isinstance(version, int) and version > FORMAT:
        raise StoreError(
            f"{where} has format {version}, from a newer release; this one reads formats up to "
            f"{FORMAT}. Upgrade riemdask."
        )


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise InputError(f"{value!r} can't be stored: attributes must be JSON values.")
