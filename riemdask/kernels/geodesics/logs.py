"""The Log of many points: the shortest geodesic among those that the search finds."""

import numpy as np

from riemdask.kernels.compiler import kernel
from riemdask.kernels.geodesics.adaptive import CONVERGED, OUT_OF_DOMAIN, solve_from
from riemdask.kernels.geodesics.algebra import apply, separation
from riemdask.kernels.geodesics.detours import DETOURS, line_through, waypoints
from riemdask.kernels.geodesics.field import Field, frame_at
from riemdask.kernels.geodesics.memory import new_pools
from riemdask.kernels.geodesics.nodes import evaluate, new_nodes

# A broken line this much longer than the best geodesic is not followed by default.
_NEAR_THE_BEST = 1.25
# Squares of shorter lengths underflow, and no metric varies over them.
_SHORTEST = 1e-100
# An unfinished solve's length is only this accurate.
_ROUGH_LENGTH = 1e-3


@kernel
def solve_logs(
    field: Field,
    bases: np.ndarray,
    points: np.ndarray,
    tol: float,
    most_roughness: float,
    search: int,
    logs: np.ndarray,
    distances: np.ndarray,
    errors: np.ndarray,
    evaluations: np.ndarray,
    statuses: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Fill the last five arrays for `points` (n, D), from `bases` (n, D) or (1, D).

    Returns the velocity and the durations of the last point's curve.
    """
    size = points.shape[1]
    frame = frame_at(field, bases[0].copy())
    corners, screen = np.empty((3, size)), new_nodes(field, np.int64(2))
    pools = new_pools(field)
    velocity, durations = screen.force, screen.energy
    for n in range(len(points)):
        if n > 0 and len(bases) > 1:
            frame = frame_at(field, bases[n].copy())
        point = points[n].copy()
        for d in range(size):
            corners[0, d], corners[1, d], corners[2, d] = frame.base[d], point[d], point[d]
            logs[n, d] = point[d] - frame.base[d]
        velocity, durations = line_through(corners[:2]), np.ones(1)
        distances[n] = separation(frame.matrix, point, frame.base)
        errors[n], evaluations[n], statuses[n] = 0.0, 0, CONVERGED
        if not np.isfinite(distances[n]):
            errors[n], statuses[n] = np.inf, OUT_OF_DOMAIN
        if not _SHORTEST < distances[n] < np.inf:
            continue

        best = solve_from(field, frame, pools, velocity, tol, most_roughness, point, np.inf)
        evaluations[n] = best.evaluations
        for waypoint in waypoints(field, frame, point, best.length, search):
            for d in range(size):
                corners[1, d] = waypoint[d]
            velocity = line_through(corners)
            if search == DETOURS:
                evaluate(screen, field, frame, 1.0, velocity)
                broken = np.sqrt(screen.energy[0]) + np.sqrt(screen.energy[1])
                if not broken < _NEAR_THE_BEST * best.length:
                    continue
            # An unconverged rival doesn't cut short a solve that may converge to the same curve.
            to_beat = best.length if best.status == CONVERGED else np.inf
            other = solve_from(
                field, frame, pools, velocity, tol, most_roughness, best.momentum, to_beat
            )
            evaluations[n] += other.evaluations
            # A shorter curve wins even if unconverged: the longer one is then known to be wrong.
            margin = _ROUGH_LENGTH * ((other.status != CONVERGED) - (best.status != CONVERGED))
            if other.length * (1 + margin + 1e-3 * tol) < best.length:
                best = other
        apply(logs[n], frame.inverse, best.momentum)
        distances[n], errors[n], statuses[n] = best.length, best.error, best.status
        velocity, durations = best.velocity, best.durations
    return velocity, durations
