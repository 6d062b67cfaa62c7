"""From a place on a map of rows without labels back to a typical row that has that place."""

from dataclasses import dataclass

import numpy as np

from riemdask.learning.tangent.atlas import Atlas
from riemdask.statistics.passes import LogMap

_AIMS = 2
# The shares of the miss that are made up in the tangent space, round by round.
_SHARES = (1.0, 1.0, 0.5, 1.0, 0.25, 1.0)
# In deviations of the map: far less than anyone can see.
_NEAR_ENOUGH = 1e-4


@dataclass(frozen=True, eq=False)
class WayBack:
    """`log_map` flags what it can't solve. A place is coordinates @ `projection`.

    `lift` (k, D) is a right inverse of that.
    """

    log_map: LogMap
    atlas: Atlas
    projection: np.ndarray
    lift: np.ndarray

    def rows_at(self, places: np.ndarray) -> np.ndarray:
        """(n, D). A step is kept only if it brings its row nearer to its place."""
        points = np.full((len(places), len(self.projection)), np.nan)
        known = ~np.isnan(places).any(axis=1)
        if known.any():
            points[known] = self._search(places[known])
        return points

    def _search(self, places: np.ndarray) -> np.ndarray:
        edges = self.log_map.edges
        assert edges is not None
        points = edges.within(self.atlas.typical(places))
        coordinates = np.full(points.shape, np.nan)
        misses = np.full(len(places), np.inf)

        def try_out(rows: np.ndarray, tried: np.ndarray) -> np.ndarray:
            """Gives how far each is from its place, as a vector."""
            tried = edges.within(np.where(np.isnan(tried), points[rows], tried))
            found = self.log_map._coordinates(tried, first_row=0)
            off = places[rows] - found @ self.projection
            lengths = np.linalg.norm(off, axis=1)
            better = lengths < misses[rows]
            points[rows[better]] = tried[better]
            coordinates[rows[better]] = found[better]
            misses[rows[better]] = lengths[better]
            return np.nan_to_num(off)

        # First among the typical rows, by aiming off; then along geodesics, which leave them.
        aims = places.copy()
        for _ in range(_AIMS):
            aims += try_out(np.arange(len(places)), self.atlas.typical(aims))
        for share in _SHARES:
            rows = np.flatnonzero(np.isfinite(misses) & (misses > _NEAR_ENOUGH))
            off = places[rows] - coordinates[rows] @ self.projection
            if len(rows):
                wanted = coordinates[rows] + share * off @ self.lift
                try_out(rows, self.log_map._points(wanted, first_row=0))
        return points
