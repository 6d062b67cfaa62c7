"""The graph of routes of a metric without centers: through its landmarks, and along its walls.

Where a decoder's deviation rises beside the data, only climbing costs. A geodesic then rides along
a contour of the wall, which no straight edge between scattered points can follow.
"""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from riemdask.geometry.edges import Edges
from riemdask.geometry.landmarks import (
    EDGES_IN_A_BOX,
    IN_A_BOX,
    adjacency,
    box_around,
    distinct_edges,
    edges_among,
    mean_whitening,
    neighbors,
)
from riemdask.kernels.geodesics.dijkstra import Graph

Values = Callable[[np.ndarray], np.ndarray]

# The metric's typical shape is taken from this many landmarks.
_SHAPING = 64
# In few dimensions, up to so many more points lie near the rows, within this share of their span.
_MOST_NEAR = 3000
_NEAR = 0.1
# A wall is where one direction costs over three times as much as another.
_LEAST_CONDITION = 10.0
# Contours are followed both ways from rows on a wall, and from a few of the points near the rows.
_MOST_CONTOURS = 40
_NEAR_SEEDS = 60
_STEPS = 100
_STEP = 1 / 60  # of the rows' span
_EDGES_OF_A_STEP = 16
# A step that turns by more than the first cosine is halved, down to a share of the usual one.
# If it still turns by more than the second, it has left its contour.
_SMOOTH_COSINE = 0.98
_LEAST_COSINE = 0.9
_SHORTEST_STEP = 1 / 16
# In a graph with a box, the search is aimed by the distances from so many of the rows.
_BEACONS = 16


def graph_through(
    landmarks: np.ndarray,
    values: Values,
    measure: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray],
    bound: Callable[[np.ndarray, np.ndarray], np.ndarray],
    detail: float,
) -> Graph:
    """From a `RoutedMetric`'s `_surveyed`, `_edge_lengths`, `_least_lengths` and `_detail`."""
    count, size = landmarks.shape
    whitening = _typical_whitening(values(landmarks[:: 1 + count // _SHAPING]))
    back = np.linalg.inv(whitening).T
    white = landmarks @ whitening.T
    pairs = edges_among(white)
    steps = np.empty((0, 2), int)
    step_lengths = np.empty(0)
    if size in IN_A_BOX and count > 1:
        # One wild row would spread the points too thin.
        tame = Edges.of(white).well_within(white)
        span = np.ptp(tame, axis=0).max()
        near = _scattered(tame, _NEAR * span, int(detail * _MOST_NEAR))
        white = np.vstack([white, box_around(tame)(IN_A_BOX[size]), near])
        pairs.append(neighbors(white, int((1 + detail / 2) * EDGES_IN_A_BOX)))
        walls = _Walls(lambda points: back @ values(points @ back) @ back.T)
        seeds = walls.among(np.vstack([tame, near[:_NEAR_SEEDS]]), int(detail * _MOST_CONTOURS))
        if len(seeds):
            along, steps, step_lengths = walls.contours(seeds, _STEP * span)
            steps += len(white)
            white = np.vstack([white, along])
            pairs.append(neighbors(white, _EDGES_OF_A_STEP))
    total = len(white)
    points = np.vstack([landmarks, white[count:] @ back])
    edges = distinct_edges(np.vstack(pairs), total)
    edges = edges[~np.isin(edges @ [total, 1], steps @ [total, 1])]
    if total > count:  # finding each point outside the domain is slow, so it is done once
        edges = edges[np.isfinite(values(points)[:, 0, 0])[edges].all(axis=1)]
    spans = np.linalg.norm(white[edges[:, 1]] - white[edges[:, 0]], axis=1)
    spacing = float(np.median(spans[spans > 0])) if spans.any() else np.inf
    # A step drifts off its contour a little, and routes would climb a wall that way for free.
    step_lengths = np.fmax(step_lengths, bound(points, steps))
    lengths = np.r_[measure(points, edges, spans / spacing), step_lengths]
    joined = adjacency(np.vstack([edges, steps]), lengths, total)
    bearings = _bearings(*joined, count, _BEACONS if total > count else 0)
    no_logits = np.empty((total, 0))
    return Graph(points, count, whitening, white.T.copy(), no_logits, *joined, bearings, spacing)


def _bearings(
    first: np.ndarray, others: np.ndarray, lengths: np.ndarray, n_rows: int, count: int
) -> np.ndarray:
    """(N, count): the distances from beacons, each the row that is farthest from those before."""
    total = len(first) - 1
    graph = csr_array((np.where(lengths < np.inf, lengths, np.inf), others, first), (total, total))
    bearings = np.empty((total, count))
    nearest = np.full(n_rows, np.inf)
    for column in bearings.T:
        distances = dijkstra(graph, indices=nearest.argmax())
        # Any one value will do for the landmarks that a beacon can't reach.
        column[:] = np.nan_to_num(distances, posinf=0.0)
        nearest = np.minimum(nearest, distances[:n_rows])
    return bearings


class _Walls:
    """The cheapest direction of a metric that is given in whitened coordinates."""

    def __init__(self, values: Values) -> None:
        self._values = values

    def among(self, points: np.ndarray, most: int) -> np.ndarray:
        """Some of the points that lie on a wall, from its foot to its steepest."""
        spectra = self._axes(points)[0]
        conditions = spectra[:, -1] / spectra[:, 0]
        order = np.argsort(conditions, kind="stable")
        order = order[conditions[order] > _LEAST_CONDITION]
        return points[order[np.linspace(0, len(order) - 1, min(most, len(order))).astype(int)]]

    def contours(self, seeds: np.ndarray, step: float) -> tuple[np.ndarray, ...]:
        """By the midpoint rule: points, the pairs that a contour joins, and its length there."""
        heading = self._axes(seeds)[1]
        heading = np.vstack([heading, -heading])
        points = [np.vstack([seeds, seeds])]
        lengths = []
        steps = np.full(len(heading), step)
        for _ in range(_STEPS):
            steps = np.minimum(2 * steps, step)
            ends, onward, cosines, speeds = self._step(points[-1], heading, steps)
            while (hasty := (cosines < _SMOOTH_COSINE) & (steps > _SHORTEST_STEP * step)).any():
                steps[hasty] /= 2
                again = self._step(points[-1][hasty], heading[hasty], steps[hasty])
                ends[hasty], onward[hasty], cosines[hasty], speeds[hasty] = again
            points.append(ends)
            lengths.append(np.where(cosines > _LEAST_COSINE, steps * speeds, np.nan))
            heading = onward
        kept = np.flatnonzero(np.isfinite(lengths))
        return np.vstack(points), np.c_[kept, kept + len(heading)], np.ravel(lengths)[kept]

    def _step(
        self, starts: np.ndarray, heading: np.ndarray, steps: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        """The ends, the heading there, the cosine of the larger turn, and a unit step's cost."""
        middle, speeds = self._onward(starts + steps[:, None] / 2 * heading, heading)
        ends = starts + steps[:, None] * middle
        last, _ = self._onward(ends, middle)
        cosines = np.minimum((heading * middle).sum(axis=1), (middle * last).sum(axis=1))
        return ends, last, cosines, speeds

    def _onward(self, points: np.ndarray, heading: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The cheapest direction that is nearest to `heading`, and the cost of a unit step."""
        spectra, cheapest = self._axes(points)
        backwards = (cheapest * heading).sum(axis=1, keepdims=True) < 0
        return np.where(backwards, -cheapest, cheapest), np.sqrt(np.abs(spectra[:, 0]))

    def _axes(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """M's eigenvalues, which are NaN outside the domain, and the first one's vector."""
        matrices = self._values(points)
        spectra, vectors = np.linalg.eigh(np.nan_to_num(matrices))
        spectra[np.isnan(matrices[:, 0, 0])] = np.nan
        return spectra, vectors[:, :, 0]


def _typical_whitening(matrices: np.ndarray) -> np.ndarray:
    """W for the mean shape of (n, D, D) matrices, so that the largest doesn't decide alone."""
    sizes = np.exp(np.linalg.slogdet(matrices)[1] / matrices.shape[1])
    return mean_whitening(matrices * (np.median(sizes) / sizes)[:, None, None])


def _scattered(white: np.ndarray, reach: float, count: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    offsets = reach * rng.random((count, 1)) * rng.normal(size=(count, white.shape[1]))
    return rng.choice(white, count) + offsets
