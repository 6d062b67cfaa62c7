"""Replace a store's content all at once, on a disk or in a bucket, and tidy up after any writer."""

import contextlib
import os
import uuid
from collections.abc import Callable, Iterable, Iterator

import filelock

from riemdask.errors import InputError, StoreError
from riemdask.storage import sealed
from riemdask.storage.location import Location, Where
from riemdask.storage.manifest import (
    CLAIM,
    LOCK,
    ROOT,
    Manifest,
    NotOurStore,
    missing_chunk,
    read_manifest,
)


def replace_store(
    store: Location, kind: str, names: Iterable[str], write: Callable[[int], Manifest]
) -> None:
    """Commit `write(slot)`, which puts the chunks of the arrays `names` in the free slot."""
    require_replaceable(store, kind)
    with _claimed(store, names) as require_claim:
        earlier = read_manifest(store)
        manifest = write(0 if earlier is None else 1 - earlier.slot)
        require_claim()
        if key := missing_chunk(store, manifest):
            raise StoreError(
                f"Chunk {key} of {store} was written, but can't be seen from here. "
                "The workers and this process must share that file system or bucket."
            )
        (store / ROOT).write(manifest.to_bytes())


def remove_store(where: Where) -> None:
    """Delete a store that riemdask wrote, finished or not. Other files in its folder stay."""
    store = Location.of(where)
    require_replaceable(store)
    if store.exists():
        with _claimed(store, ()):
            (store / ROOT).remove()


def require_replaceable(store: Location, kind: str | None = None) -> None:
    """Refuse a path that holds anything but a store of ours, of this `kind` if one is given."""
    advice = "It was left alone: choose another path, or delete it yourself."
    try:
        earlier = read_manifest(store)
    except StoreError as error:
        raise type(error)(f"{error} {advice}") from None
    if earlier and kind not in (None, earlier.kind):
        raise StoreError(f"{store} holds a {earlier.kind}, not a {kind}. {advice}")
    ours = earlier is not None or (store / CLAIM).exists()
    leftovers = all(name.startswith((LOCK, f".{CLAIM}")) for name in store.children())
    if not ours and (store.is_file() or not leftovers):
        raise NotOurStore(f"{store} exists, and is not a store that riemdask wrote. {advice}")


@contextlib.contextmanager
def _claimed(store: Location, names: Iterable[str]) -> Iterator[Callable[[], None]]:
    """Be the store's only writer; leave nothing but what is committed, however the block ends."""
    with _locked(store):
        earlier = read_manifest(store)
        touched = {entry.spec.name for entry in earlier.entries} if earlier else set()
        with contextlib.suppress(FileNotFoundError):
            touched |= set(sealed.parse((store / CLAIM).read(), store / CLAIM)["arrays"])
        if taken := sorted((set(names) - touched) & set(store.children())):
            raise InputError(f"{store / taken[0]} is in the way, and riemdask didn't write it.")
        touched |= set(names)
        claim = sealed.to_json({"writer": uuid.uuid4().hex, "arrays": sorted(touched)})

        def holds_claim() -> bool:
            return (store / CLAIM).exists() and (store / CLAIM).read() == claim

        def require_claim() -> None:
            if not holds_claim():
                raise StoreError(f"Another process began to write {store}; this one gave way.")

        (store / CLAIM).write(claim)
        try:
            _settle(store, touched)
            yield require_claim
        except BaseException:
            # The first error is the one to report, and the next writer tidies what is left.
            # The claim stays, since tasks that are still running may yet add chunks.
            with contextlib.suppress(OSError):
                if holds_claim():
                    _settle(store, touched)
            raise
        _settle(store, touched)
        (store / CLAIM).remove()


def _settle(store: Location, touched: set[str]) -> None:
    """Make the folders of the `touched` arrays hold just what the root document says."""
    manifest = read_manifest(store)
    documents = manifest.array_documents() if manifest else {}
    present = store.files()
    for key, content in documents.items():
        if key not in present or (store / key).read() != content:
            (store / key).write(content)
    wanted = documents.keys() | (manifest.chunk_keys() if manifest else set())
    drafts = (f".{ROOT}.", f".{CLAIM}.")
    ours = {key for key in present if key.partition("/")[0] in touched or key.startswith(drafts)}
    store.remove_files(ours - wanted)


@contextlib.contextmanager
def _locked(store: Location) -> Iterator[None]:
    """On a disk, turn a second writer away. Buckets have no locks: there the claim decides."""
    if not store.is_local:
        yield
        return
    os.makedirs(store.url, exist_ok=True)
    lock = filelock.FileLock((store / LOCK).url)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise StoreError(f"Another process is writing {store}.") from None
    try:
        yield
    finally:
        (store / LOCK).remove()
        lock.release()
        with contextlib.suppress(OSError):
            os.rmdir(store.url)
