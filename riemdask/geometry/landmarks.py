"""The graph of landmarks whose shortest paths give a metric's starting curves."""

import itertools
import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from scipy.special import softmax

from riemdask.geometry.solver import as_rows
from riemdask.geometry.tensors import times
from riemdask.kernels.geodesics.dijkstra import Graph
from riemdask.kernels.geodesics.field import LOW_RANK, Field
from riemdask.kernels.geodesics.lines import Segments, measure_segments
from riemdask.kernels.geodesics.work import Room, room_for

# A short cut may run through empty space, but only few dimensions can be filled with landmarks.
# For those, this many lie in a box around the centers, widened by this share of its size.
IN_A_BOX = {2: 2048, 3: 1024}
_MARGIN = 0.35
# The most landmarks added for each of those, where the weights change along all of its edges.
_ADDED = 20
_MOST_ADDED = {2: 12_000, 3: 1500}
_EDGES_OF_A_CENTER = 12
EDGES_IN_A_BOX = 32
# Limits on the centers among the landmarks, and on the products that building takes: 2 s or so.
_MOST_CENTERS = 1000
_MOST_WORK = 4e9


def build_graph(field: Field) -> Graph:
    """The centers, and in few dimensions points around them, each joined to its nearest."""
    terms, size = field.centers.shape
    per_edge = field.tables.tensors.size + 50 * terms
    affordable = int(_MOST_WORK / (per_edge * _EDGES_OF_A_CENTER))
    centers = field.centers[: terms - field.background]
    most_centers = np.clip(affordable, 1, _MOST_CENTERS)
    centers = centers[:: math.ceil(len(centers) / most_centers)]
    local = field.tables.tensors[: terms - field.background]
    # The chart of low-rank tensors makes their mean diagonal.
    whitening = mean_whitening(field.tables.diagonals if field.kind == LOW_RANK else local)
    white = whitened(centers, whitening)
    pairs = edges_among(white)
    points = centers
    if size in IN_A_BOX and np.ptp(white, axis=0).any() and affordable > IN_A_BOX[size]:
        # With a background the weights change sharply all along the data's edge, and the centers
        # already mark the way, so no landmarks are added there.
        most = 0 if field.background else min(_MOST_ADDED[size], affordable // 4)
        white, edges_in_box = _fill_box(field, white, _inverse(whitening), most)
        points = np.vstack([centers, whitened(white[len(centers) :], _inverse(whitening))])
        pairs += edges_in_box
    edges = distinct_edges(np.vstack(pairs), len(points))
    logits, lengths = _measure_blend(field, points, edges)
    joined = adjacency(edges, lengths, len(points))
    unaimed = np.empty((len(points), 0))
    return Graph(points.copy(), len(centers), whitening, white.T.copy(), logits, *joined, unaimed)


@lru_cache(maxsize=4)
def no_graph(size: int) -> Graph:
    table = np.empty((0, size))
    numbers = np.zeros(1, np.int64)
    joined = (numbers, numbers, np.empty(0))
    return Graph(table, 0, np.ones((1, size)), table.T.copy(), table, *joined, np.empty((0, 0)))


def measure_lines(
    room: Room, points: np.ndarray, pairs: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The logits at `points` (N, D), and the lengths of the segments between `pairs` (n, 2)."""
    logits = np.empty((len(points), len(room.aside.logits)))
    lengths = np.empty(len(pairs))
    pairs = np.ascontiguousarray(pairs, np.int64)
    measure_segments(room, Segments(as_rows(points), pairs, logits, lengths))
    return logits, lengths


def mean_whitening(tensors: np.ndarray) -> np.ndarray:
    """W with WᵀW the mean of the tensors: (D, D), or (1, D) if diagonal."""
    mean = np.atleast_2d(tensors.mean(axis=0))
    return np.linalg.cholesky(mean).T.copy() if len(mean) > 1 else np.sqrt(mean)


def whitened(points: np.ndarray, whitening: np.ndarray) -> np.ndarray:
    return times(points, whitening.T if len(whitening) > 1 else whitening[0])


def _measure_blend(
    field: Field, points: np.ndarray, pairs: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    with room_for(field) as room:
        return measure_lines(room, points, pairs)


def adjacency(
    edges: np.ndarray, lengths: np.ndarray, n_points: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A `Graph`'s `first`, `neighbors` and `lengths`."""
    a, b = edges.T
    both_ways = (np.tile(lengths, 2), (np.r_[a, b], np.r_[b, a]))
    rows = coo_array(both_ways, (n_points, n_points)).tocsr()
    return rows.indptr.astype(np.int64), rows.indices.astype(np.int64), rows.data


def _fill_box(
    field: Field, centers: np.ndarray, back: np.ndarray, most: int
) -> tuple[np.ndarray, list[np.ndarray]]:
    """The whitened centers with points around them, and their edges: more for a sharper metric."""
    size = centers.shape[1]
    draw = box_around(centers)
    white = np.vstack([centers, draw(IN_A_BOX[size])])
    coarse = neighbors(white, EDGES_IN_A_BOX)
    logits, _ = _measure_blend(field, whitened(white, back), np.empty((0, 2)))
    added = _where_weights_change(white, coarse, logits, most)
    # From 0 to 1. A sharp metric gets up to three times the points, and twice the edges.
    sharpness = min(len(added) / (_MOST_ADDED[2] / 2), 1) ** 2
    more = draw(int(sharpness * 2 * IN_A_BOX[size]))
    white = np.vstack([white, added, more])
    return white, [coarse, neighbors(white, int((1 + sharpness) * EDGES_IN_A_BOX))]


def box_around(white: np.ndarray) -> Callable[[int], np.ndarray]:
    """A function that draws so many more points, spread evenly around these."""
    margin = _MARGIN * np.ptp(white, axis=0).max() * (1 + 2 / len(white))
    low = white.min(axis=0) - margin
    span = np.ptp(white, axis=0) + 2 * margin
    numbers = itertools.count()
    return lambda count: low + span * _halton(np.fromiter(numbers, int, count), white.shape[1])


def _halton(numbers: np.ndarray, size: int) -> np.ndarray:
    """These points of Halton's sequence. SciPy's takes half a second to import."""
    primes = (n for n in itertools.count(2) if all(n % factor for factor in range(2, n)))
    bases = np.fromiter(primes, int, size)
    points = np.zeros((len(numbers), size))
    rest = numbers[:, None]
    unit = 1 / bases
    while rest.any():
        rest, digits = np.divmod(rest, bases)
        points += digits * unit
        unit /= bases
    return points


def edges_among(white: np.ndarray) -> list[np.ndarray]:
    gaps = cdist(white, white)
    nearest = np.argsort(gaps, kind="stable")[:, : _EDGES_OF_A_CENTER + 1]
    # The spanning tree joins clusters that lie far apart.
    return [_pairs(nearest), np.column_stack(minimum_spanning_tree(gaps).nonzero())]


def _inverse(whitening: np.ndarray) -> np.ndarray:
    return np.linalg.inv(whitening) if len(whitening) > 1 else 1 / whitening


def _where_weights_change(
    white: np.ndarray, pairs: np.ndarray, logits: np.ndarray, most: int
) -> np.ndarray:
    """More landmarks, on edges along which the weights change: short routes there are narrow."""
    weights = softmax(logits, axis=1)
    a, b = pairs.T
    top = weights.argmax(axis=1)[a]
    change = np.maximum(weights[a, top] - weights[b, top], 0) ** 2
    count = min(int(_ADDED * len(white) * change.mean()), most)
    # Systematic sampling: each edge is chosen in proportion to its change.
    marks = (np.arange(count) + 0.5) * change.sum() / max(count, 1)
    chosen = np.searchsorted(np.cumsum(change), marks)
    along = np.random.default_rng(0).random((len(chosen), 1))
    return white[a[chosen]] + along * (white[b[chosen]] - white[a[chosen]])


def distinct_edges(pairs: np.ndarray, n_points: int) -> np.ndarray:
    """The ends a < b of each edge, once, without the edges from a point to itself."""
    a, b = np.sort(pairs, axis=1).T
    codes = a * n_points + b
    return np.column_stack(np.divmod(np.unique(codes[a != b]), n_points))


def neighbors(white: np.ndarray, count: int) -> np.ndarray:
    return _pairs(KDTree(white).query(white, count + 1)[1])


def _pairs(nearest: np.ndarray) -> np.ndarray:
    return np.column_stack([np.arange(len(nearest)).repeat(nearest.shape[1]), nearest.ravel()])
