"""A graph of landmarks, and the search for its shortest paths."""

from dataclasses import dataclass

import numpy as np

from riemdask.kernels.compiler import leaf
from riemdask.kernels.lanes import WIDTH
from riemdask.kernels.structs import Struct

# An end is joined to this many of the nearest centers, and as many of the other landmarks.
JOINS = 6
# Rounding must not raise a lower bound above the truth.
_BELOW_ONE = 1 - 1e-6


@dataclass(eq=False)
class Graph(Struct):
    """N landmarks, of which the first `n_centers` are centers. It may have none."""

    points: np.ndarray  # (N, D)
    n_centers: int
    whitening: np.ndarray  # (D, D), or (1, D) if diagonal: to where nearness is Euclidean
    whitened: np.ndarray  # (D, N)
    logits: np.ndarray  # (N, R)
    first: np.ndarray  # (N + 1,): where each landmark's edges begin
    neighbors: np.ndarray  # (edges,)
    lengths: np.ndarray  # (edges,)
    bearings: np.ndarray  # (N, B): the distances from a few far landmarks; B may be 0
    spacing: float = 0  # a typical edge's length, whitened


@dataclass(eq=False)
class Tree(Struct):
    """Dijkstra's search from one base, which goes on only as far as each row needs it.

    If the graph has bearings, the search heads for its first point's joins (A*). A base with more
    points will need most of the tree, and aiming anew for each would cost more than it saves.
    """

    graph: Graph
    distance: np.ndarray  # (N,)
    priority: np.ndarray  # (N,): the distance, and the least that remains to those joins
    window: np.ndarray  # (2, B): the least and the greatest of their bearings
    gaps: np.ndarray  # scratch, (N,)
    parent: np.ndarray  # (N,), and -1 for the base
    heap: np.ndarray  # (N,): the landmarks that are reached but not settled
    place: np.ndarray  # (N,): in the heap, or -1
    path: np.ndarray  # scratch, (N,)
    joins: np.ndarray  # scratch, (2 * JOINS,)
    corners: np.ndarray  # (N + 3, D): the latest route
    speeds: np.ndarray  # (2, R, WIDTH): of the latest point's chord, and then of its joins
    logits: np.ndarray  # (R,): at that point
    n_joins: int = 0  # of the latest point
    n_points: int = 0  # that the search has served since it began
    n_bearings: int = 0  # in use: none unless the search is aimed
    waiting: int = 0  # the heap's size

    @classmethod
    def over(cls, graph: Graph, n_terms: int) -> "Tree":
        count, size = graph.points.shape
        return cls(
            graph,
            distance=np.empty(count),
            priority=np.empty(count),
            window=np.empty((2, graph.bearings.shape[1])),
            gaps=np.empty(count),
            parent=np.empty(count, np.int64),
            heap=np.empty(count, np.int64),
            place=np.empty(count, np.int64),
            path=np.empty(count, np.int64),
            joins=np.empty(2 * JOINS, np.int64),
            corners=np.empty((count + 3, size)),
            speeds=np.empty((2, n_terms, WIDTH)),
            logits=np.empty(n_terms),
        )


@leaf
def aim(tree: Tree) -> None:
    """Reorder the waiting landmarks for a new point's joins. The settled ones stay so."""
    bearings = tree.graph.bearings
    window = tree.window
    was_aimed = tree.n_bearings > 0
    tree.n_bearings = bearings.shape[1] if tree.n_points == 0 else 0
    tree.n_points += 1
    if tree.n_bearings == 0 and not was_aimed:
        return
    for b in range(tree.n_bearings):
        window[0, b] = np.inf
        window[1, b] = -np.inf
        for k in range(tree.n_joins):
            window[0, b] = min(window[0, b], bearings[tree.joins[k], b])
            window[1, b] = max(window[1, b], bearings[tree.joins[k], b])
    count = tree.waiting
    tree.waiting = 0
    # The new heap never reaches past the entry of the old one that is being read.
    for at in range(count):
        n = tree.heap[at]
        tree.place[n] = -1
        reach(tree, n, tree.parent[n], tree.distance[n])


@leaf
def _least_ahead(tree: Tree, landmark: int) -> float:
    """By the triangle inequality, no join is nearer than its bearings differ from a landmark's."""
    bearings = tree.graph.bearings[landmark]
    window = tree.window
    least = 0.0
    for b in range(tree.n_bearings):
        least = max(least, max(window[0, b] - bearings[b], bearings[b] - window[1, b]))
    return _BELOW_ONE * least


@leaf
def settle(tree: Tree, goal: int, limit: float) -> None:
    """Search on until the distance to the join `goal` is final, or known to be at least `limit`."""
    while tree.waiting > 0 and tree.priority[tree.heap[0]] < min(limit, tree.distance[goal]):
        _settle_nearest(tree)


@leaf
def settle_within(tree: Tree, limit: float) -> None:
    """Settle all landmarks on ways to the joins that are shorter than `limit`."""
    while tree.waiting > 0 and tree.priority[tree.heap[0]] < limit:
        _settle_nearest(tree)


@leaf
def _settle_nearest(tree: Tree) -> None:
    graph = tree.graph
    distance = tree.distance
    nearest = pop_nearest(tree)
    for edge in range(graph.first[nearest], graph.first[nearest + 1]):
        length = distance[nearest] + graph.lengths[edge]
        if length < distance[graph.neighbors[edge]]:
            reach(tree, graph.neighbors[edge], nearest, length)


@leaf
def pop_nearest(tree: Tree) -> int:
    """Take the heap's top. Its last landmark sinks from there to its new place."""
    heap = tree.heap
    priority = tree.priority
    nearest = heap[0]
    size = tree.waiting - 1
    moved = heap[size]
    at = 0
    while 2 * at + 1 < size:
        child = 2 * at + 1
        if child + 1 < size and priority[heap[child + 1]] < priority[heap[child]]:
            child += 1
        if priority[heap[child]] >= priority[moved]:
            break
        heap[at] = heap[child]
        tree.place[heap[child]] = at
        at = child
    heap[at] = moved
    tree.place[moved] = at
    tree.place[nearest] = -1
    tree.waiting = size
    return nearest


@leaf
def reach(tree: Tree, landmark: int, parent: int, length: float) -> None:
    """Record a shorter way to a landmark, which then rises in the heap to its new place."""
    if not length < np.inf:
        return
    heap = tree.heap
    at = tree.place[landmark]
    tree.distance[landmark] = length
    tree.parent[landmark] = parent
    priority = tree.priority[landmark] = length + _least_ahead(tree, landmark)
    if at < 0:
        at = tree.waiting
        tree.waiting += 1
    while at > 0 and tree.priority[heap[(at - 1) // 2]] > priority:
        heap[at] = heap[(at - 1) // 2]
        tree.place[heap[at]] = at
        at = (at - 1) // 2
    heap[at] = landmark
    tree.place[landmark] = at
