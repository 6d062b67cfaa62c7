"""How far each row lies from its nearest rows, by the Euclidean distance, within a sample."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import dask.array as da
import numpy as np
from sklearn.neighbors import NearestNeighbors

from riemdask.chunked import Samples

MOST_REFERENCES = 10_000
_MOST_VALUES = 8_000_000
_FEWEST_REFERENCES = 200


@dataclass(frozen=True, eq=False)
class References:
    """The `rows` (m, D) at these `positions` among the training rows."""

    rows: np.ndarray
    positions: np.ndarray

    @classmethod
    def of(cls, train: Samples, seed: int) -> Self:
        most = np.clip(_MOST_VALUES // train.n_features, _FEWEST_REFERENCES, MOST_REFERENCES)
        count = min(train.n_samples, most)
        positions = np.random.default_rng(seed).choice(train.n_samples, count, replace=False)
        return cls(train.take(positions)[0], np.sort(positions))

    def mean_distances(self, samples: Samples, count: int, are_train: bool) -> da.Array:
        """(n,), from the `count` nearest. A training row is no neighbour of itself."""
        task = partial(self._of_chunk, count, are_train)
        return samples.map(task, name="isolation", width=None, offset=True)

    def _of_chunk(
        self, count: int, are_train: bool, rows: np.ndarray, first_row: int
    ) -> np.ndarray:
        # The search subtracts squares, which must be small to be accurate.
        origin = np.median(self.rows, axis=0)
        search = NearestNeighbors(n_neighbors=count + 1).fit(self.rows - origin)
        gaps = search.kneighbors(rows - origin)[0]
        is_reference = are_train & np.isin(first_row + np.arange(len(rows)), self.positions)
        return np.where(is_reference, gaps[:, 1:].mean(axis=1), gaps[:, :-1].mean(axis=1))
