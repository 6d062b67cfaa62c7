"""A map of classes for tangent coordinates that are given, and the way back from it."""

from collections.abc import Callable

import numpy as np

from riemdask.learning.axes import column_scale
from riemdask.learning.tangent.heads import ClassHead
from riemdask.statistics.passes import LogMap

_MOST_ROUNDS = 10


def fit_map(
    head: ClassHead, coordinates: np.ndarray, codes: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The projection (D, n_components) and the prototypes (K, n_components)."""
    center = coordinates.mean(axis=0)
    scale = column_scale(coordinates)
    fitted = head.fit((coordinates - center) / scale, codes, weights)
    projection = fitted["projection"] / scale[:, None]
    return projection, fitted["prototypes"] + center @ projection


def typical_coordinates(
    log_map: LogMap,
    posterior: Callable[..., np.ndarray],
    class_logs: np.ndarray,
    projection: np.ndarray,
    lift: np.ndarray,
    places: np.ndarray,
) -> np.ndarray:
    """(n, D) with these places, like the classes around them, and if possible within the edges."""
    # The part of each class's mean that its place doesn't determine.
    rest = class_logs - class_logs @ projection @ lift
    coordinates = posterior(places) @ rest + places @ lift
    if log_map.edges is None:
        return coordinates
    rows = np.arange(len(places))
    # In turn, a point is pulled within the edges, and put back at its place.
    for _ in range(_MOST_ROUNDS):
        beyond, inner = log_map.pulled_within(coordinates[rows])
        rows = rows[beyond]
        if not len(rows):
            break
        coordinates[rows] = inner + (places[rows] - inner @ projection) @ lift
    return coordinates
