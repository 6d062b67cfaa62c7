"""A store's root zarr.json: its arrival commits the store, and it vouches for the rest."""

import json
from dataclasses import dataclass
from typing import Any

from riemdask.errors import StoreError
from riemdask.storage import sealed
from riemdask.storage.chunks import ArraySpec
from riemdask.storage.location import Location

ROOT = "zarr.json"
# Present from a writer's first byte to its last; lists the arrays that it may have touched.
CLAIM = ".riemdask-writing"
LOCK = ".riemdask-lock"


@dataclass(frozen=True)
class Entry:
    """One variable of a store, with the CRC-32C of each chunk in row-major order."""

    spec: ArraySpec
    dims: list[str]
    attrs: dict[str, Any]
    is_coordinate: bool
    crcs: list[int]

    @property
    def metadata(self) -> dict[str, Any]:
        return self.spec.metadata(self.dims, self.attrs)


@dataclass(frozen=True)
class Manifest:
    kind: str
    slot: int
    attrs: dict[str, Any]
    entries: list[Entry]

    def chunk_keys(self) -> set[str]:
        return {entry.spec.key(index) for entry in self.entries for index in entry.spec.indices()}

    def array_documents(self) -> dict[str, bytes]:
        return {f"{e.spec.name}/{ROOT}": sealed.to_json(e.metadata) for e in self.entries}

    def to_bytes(self) -> bytes:
        arrays = {
            entry.spec.name: {
                "dtype": entry.spec.dtype,
                "coordinate": entry.is_coordinate,
                "attrs": list(entry.attrs),
                "crc32c": entry.crcs,
            }
            for entry in self.entries
        }
        own = {"slot": self.slot, "attrs": list(self.attrs), "arrays": arrays}
        attributes = sealed.stamp() | self.attrs
        # As text, so that a copy made with xarray can still be saved as NetCDF.
        attributes |= {
            "riemdask_kind": self.kind,
            "riemdask_manifest": sealed.to_json(own).decode(),
        }
        extra = [e.spec.name for e in self.entries if e.is_coordinate and e.dims != [e.spec.name]]
        if extra:
            attributes["coordinates"] = " ".join(extra)
        consolidated = {
            "kind": "inline",
            "must_understand": False,
            "metadata": {entry.spec.name: entry.metadata for entry in self.entries},
        }
        group = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
        return sealed.seal(group | {"consolidated_metadata": consolidated})


class NotOurStore(StoreError):
    """Something is there, but riemdask didn't write it, or didn't write it last."""


def read_manifest(store: Location) -> Manifest | None:
    """The committed manifest, or None if the folder has no root document."""
    try:
        content = (store / ROOT).read()
    except FileNotFoundError:
        return None
    document = sealed.parse(content, store / ROOT)
    attributes = document.get("attributes", {})
    if "riemdask_format" not in attributes:
        raise NotOurStore(f"{store} is a zarr store, but riemdask didn't write it.")
    sealed.require_known_format(attributes, store)
    if not sealed.is_intact(content):
        raise NotOurStore(f"{store / ROOT} is damaged, or another program has rewritten it.")
    own = json.loads(attributes["riemdask_manifest"])
    entries = []
    for name, array in own["arrays"].items():
        metadata = document["consolidated_metadata"]["metadata"][name]
        chunk_shape = tuple(metadata["chunk_grid"]["configuration"]["chunk_shape"])
        spec = ArraySpec(name, array["dtype"], tuple(metadata["shape"]), chunk_shape, own["slot"])
        attrs = {key: metadata["attributes"][key] for key in array["attrs"]}
        dims = metadata["dimension_names"]
        entries.append(Entry(spec, dims, attrs, array["coordinate"], array["crc32c"]))
    attrs = {key: attributes[key] for key in own["attrs"]}
    return Manifest(attributes["riemdask_kind"], own["slot"], attrs, entries)


def missing_chunk(store: Location, manifest: Manifest) -> str | None:
    return min(manifest.chunk_keys() - store.files(), default=None)
