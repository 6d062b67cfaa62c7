"""Broken lines through a graph of landmarks: upper bounds of distances, and starts for solves."""

from dataclasses import dataclass

import numpy as np

from riemdask.kernels.compiler import kernel, leaf
from riemdask.kernels.geodesics.algebra import apply, copy, dot, fill
from riemdask.kernels.geodesics.dijkstra import JOINS, Tree, aim, reach, settle
from riemdask.kernels.geodesics.field import Frame, expand, has_center
from riemdask.kernels.geodesics.lines import line_length, put_move
from riemdask.kernels.geodesics.nodes import speeds_of
from riemdask.kernels.geodesics.work import Room, Work
from riemdask.kernels.lanes import WIDTH
from riemdask.kernels.structs import Struct
from riemdask.kernels.views import View

# Not a plain 0, for which numba would compile a second copy of each callee.
_FIRST_LANE = np.int64(0)
# A corner is cut even if that makes the route this much longer: fewer elements solve faster.
_CUT_SLACK = 1.002
# So is one that all but repeats its neighbour, since no element may have a length of 0.
_SAME_PLACE = 1e-6


@dataclass(eq=False)
class Bounds(Struct):
    """From each base to each point, the length of the best broken line."""

    bases: np.ndarray  # (B, D)
    points: np.ndarray  # (n, D)
    lengths: np.ndarray  # (B, n)


@kernel
def measure_routes(room: Room, tree: Tree, bounds: Bounds) -> None:
    work = room.double
    for b in range(len(bounds.bases)):
        expand(work.frame, work.field, bounds.bases[b])
        plant(tree, work)
        for n in range(len(bounds.points)):
            chord, route, _ = find_route(tree, work, bounds.points[n], 1.0)
            bounds.lengths[b, n] = min(chord, route)


@leaf
def plant(tree: Tree, work: Work) -> None:
    """Begin the search anew, from the frame's base."""
    tree.waiting = 0
    tree.n_points = 0
    tree.n_bearings = 0
    for n in range(len(tree.distance)):
        tree.distance[n] = np.inf
        tree.place[n] = -1
    for k in range(_join(tree, work, work.frame.base)):
        reach(tree, tree.joins[k], -1, join_length(tree, work, work.frame.base, k))


@leaf
def find_route(tree: Tree, work: Work, point: View, slack: float) -> tuple[float, float, int]:
    """The chord's length, and the best route's with its number of `tree.corners`.

    A route over `slack` times as long as the chord is not looked for: its length is infinite.
    """
    joins = _join(tree, work, point)
    aim(tree)
    frame = work.frame
    speeds = tree.speeds[0]
    chord = line_length(work, frame.base, point, frame.logits, tree.logits, speeds, _FIRST_LANE)
    best = slack * chord
    last = -1
    for k in range(joins):
        n = tree.joins[k]
        settle(tree, n, best)
        if tree.distance[n] < best:
            way = tree.distance[n] + join_length(tree, work, point, k)
            if way < best:
                best = way
                last = n
    if last < 0:
        return chord, np.inf, 0
    length, n_corners = _cut_corners(tree, work, point, last, best - tree.distance[last])
    return chord, length, n_corners


@leaf
def _cut_corners(
    tree: Tree, work: Work, point: View, last: int, reached: float
) -> tuple[float, int]:
    """Set `tree.corners` to the route that ends with a line of length `reached` from `last`.

    Backwards from the point, a landmark stays a corner if the way past it is longer. Returns the
    route's length and its number of corners, with both ends.
    """
    graph = tree.graph
    frame = work.frame
    start = point
    logits = tree.logits
    length = 0.0
    count = 0
    moves = work.by_feature[0]
    speeds = work.by_center[0]
    while last >= 0:
        before = tree.parent[last]
        end = graph.points[before] if before >= 0 else frame.base
        at_end = graph.logits[before] if before >= 0 else frame.logits
        rest = tree.distance[before] if before >= 0 else 0.0
        put_move(moves, _FIRST_LANE, start, end)
        speeds_of(speeds, work, moves)
        direct = line_length(work, start, end, logits, at_end, speeds, _FIRST_LANE)
        edge = tree.distance[last] - rest
        if direct <= _CUT_SLACK * (reached + tree.distance[last] - rest):
            reached = direct
        elif min(reached, edge) <= _SAME_PLACE * (reached + edge):
            reached += edge
        else:
            tree.path[count] = last
            count += 1
            length += reached
            start = graph.points[last]
            logits = graph.logits[last]
            reached = edge
        last = before
    copy(tree.corners[0], frame.base)
    for k in range(count):
        copy(tree.corners[count - k], graph.points[tree.path[k]])
    copy(tree.corners[count + 1], point)
    return length + reached, count + 2


@leaf
def _join(tree: Tree, work: Work, point: View) -> int:
    """Choose a point's joins, and set the tree's `speeds` and `logits`. Returns their number."""
    frame = work.frame
    field = work.field
    moves = work.by_feature[0]
    count = tree.n_joins = _choose_joins(tree, frame, point)
    for batch in range(count // WIDTH + 1):
        for lane in range(WIDTH):
            k = batch * WIDTH + lane - 1  # the very first lane is the chord's
            other = tree.graph.points[tree.joins[k]] if 0 <= k < count else frame.base
            put_move(moves, lane, other, point)
        speeds_of(tree.speeds[batch], work, moves)
    chord = frame.spare[0]
    for d in range(len(point)):
        chord[d] = point[d] - frame.base[d]
    for r in range(len(tree.logits)):
        bow = 0.5 * field.rho * tree.speeds[0, r, 0] if has_center(field, r) else 0.0
        tree.logits[r] = frame.logits[r] + dot(frame.slopes[r], chord) - bow
    return count


@leaf
def join_length(tree: Tree, work: Work, point: View, k: int) -> float:
    speeds = tree.speeds[(k + 1) // WIDTH]
    at_landmark = tree.graph.logits[tree.joins[k]]
    landmark = tree.graph.points[tree.joins[k]]
    return line_length(work, landmark, point, at_landmark, tree.logits, speeds, (k + 1) % WIDTH)


@leaf
def _choose_joins(tree: Tree, frame: Frame, point: View) -> int:
    """Put the landmarks nearest to `point` in `tree.joins`, and give their number."""
    graph = tree.graph
    gaps = tree.gaps
    joins = tree.joins
    white = frame.spare[0]
    if len(gaps) == 0:
        return 0
    apply(white, graph.whitening, point)
    fill(gaps, 0.0)
    for d in range(len(point)):
        value = white[d]
        others = graph.whitened[d]
        for n in range(len(gaps)):
            gaps[n] += (others[n] - value) * (others[n] - value)
    count = 0
    # By insertion into a sorted list: first the nearest centers, and then the nearest others.
    for among_centers in (True, False):
        start = 0 if among_centers else graph.n_centers
        stop = graph.n_centers if among_centers else len(gaps)
        first = count
        farthest = np.inf
        for n in range(start, stop):
            if gaps[n] < farthest:
                count = min(count + 1, first + JOINS)
                at = count - 1
                while at > first and gaps[joins[at - 1]] > gaps[n]:
                    joins[at] = joins[at - 1]
                    at -= 1
                joins[at] = n
                if count == first + JOINS:
                    farthest = gaps[joins[count - 1]]
    return count
