"""Who a run's rows are: which belong together, and which of them a model has seen."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from riemdask.chunked import as_samples
from riemdask.chunked.hashing import label_keys, mixed, row_keys
from riemdask.chunked.identity import Identity, Kind, Outcome, tagged
from riemdask.chunked.repeats import Twins, units
from riemdask.pipeline.rows import Rows
from riemdask.storage.options import BY

# In a table of coincidences, equal rows are held out together only up to this share, or number.
_LARGEST_CELL, _FEW_TWINS = 0.02, 4


@dataclass(frozen=True, eq=False)
class Census:
    """Arrays have one entry for each row of all sources, of which `rows` has not yet parted any."""

    rows: Rows

    @cached_property
    def outcome(self) -> Outcome:
        data = self.rows.train.data
        given = (data[role].values if role in data else None for role in ("label", "target"))
        return Outcome.of(data.sizes["sample"], *given)

    @cached_property
    def twins(self) -> Twins:
        samples = as_samples(self.rows.train.data["X"])
        return Twins.among(samples, row_keys(samples), self.outcome.exact)

    @cached_property
    def sites(self) -> np.ndarray | None:
        """The keys of the column `test.by`."""
        source = self.rows.sources[0]
        return mixed(label_keys(source[BY].values)) if BY in source else None

    @cached_property
    def subjects(self) -> np.ndarray | None:
        """The keys of the identifiers, each within its own source."""
        each = self.rows.places.identifiers
        if all(index is None for index in each):
            return None
        spans = self.rows.places.spans
        keys = (
            np.arange(span.start, span.stop) if index is None else label_keys(index)
            for index, span in zip(each, spans, strict=True)
        )
        return np.concatenate([mixed(own, source) for source, own in enumerate(keys)])

    @cached_property
    def units(self) -> np.ndarray:
        """Independent pieces of evidence."""
        return units(self.twins.cases, self.subjects, self.sites)

    def lots(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row's key for the draw of sides, and the lot that it shares its side with.

        Equal rows stay together even if they are so by chance, unless that would chain subjects
        together, or hold out a whole cell of a coarse table.
        """
        twins, n_rows = self.twins, len(self.units)
        _, pattern, counts = np.unique(twins.values, return_inverse=True, return_counts=True)
        chains = units(np.arange(n_rows), self.subjects, self.sites).max() + 1 < n_rows
        crowded = counts[pattern] > max(_LARGEST_CELL * n_rows, _FEW_TWINS)
        equal = np.where(crowded | chains, twins.cases, twins.values)
        named = self.subjects if self.identity(0).names else None
        keys = next(each for each in (self.sites, named, equal) if each is not None)
        return keys, units(equal, self.subjects, self.sites)

    def identity(self, source: int, X: Any = None, kind: Kind = Kind.INPUT_ROW) -> Identity:
        """Of one source's rows: as they are, or as X, which has a row for each of all sources'."""
        span = self.rows.places.spans[source]
        own = np.zeros(len(self.units), bool)
        own[span] = True
        samples = as_samples(self.rows.train.data["X"] if X is None else X).where(own)
        values = self.twins.values[span] if X is None else row_keys(samples)
        outcome = Outcome(self.outcome.exact[span], self.outcome.gist[span])
        return Identity(samples, values, outcome, self.rows.places.identifiers[source], kind)

    def keys(self, fitted: np.ndarray) -> np.ndarray:
        """What a model keeps of the rows at these positions, which are in the first source."""
        sites = [] if self.sites is None else [tagged(self.sites[fitted], Kind.NAME)]
        return np.unique(np.concatenate([self.identity(0).keys(fitted), *sites]))

    def at_seen_sites(self, seen: np.ndarray) -> np.ndarray:
        if self.sites is None:
            return np.zeros(len(self.units), bool)
        return np.isin(tagged(self.sites, Kind.NAME), seen)
