"""The nearest rows, and sums over listed pairs of rows that never store their differences.

Pair p joins the rows `first[p]` and `second[p]` of `points` (n, D); δ_p is their difference.
"""

import numpy as np

from riemdask.kernels.compiler import kernel

# The hinge is a parabola up to this excess, so that the loss has a continuous gradient.
ROUNDING = 0.5


@kernel
def squared_distances(
    points: np.ndarray, diagonal: np.ndarray, first: np.ndarray, second: np.ndarray
) -> np.ndarray:
    """δ_pᵀ diag(diagonal) δ_p for each pair."""
    result = np.empty(len(first))
    for p in range(len(first)):
        a = first[p]
        b = second[p]
        total = 0.0
        for d in range(points.shape[1]):
            gap = points[a, d] - points[b, d]
            total += diagonal[d] * gap * gap
        result[p] = total
    return result


@kernel
def weighted_squares(
    points: np.ndarray, weights: np.ndarray, first: np.ndarray, second: np.ndarray
) -> np.ndarray:
    """Σ_p weights[p] δ_p², shape (D,)."""
    result = np.zeros(points.shape[1])
    for p in range(len(first)):
        a = first[p]
        b = second[p]
        weight = weights[p]
        if weight != 0:
            for d in range(points.shape[1]):
                gap = points[a, d] - points[b, d]
                result[d] += weight * gap * gap
    return result


@kernel
def laplacian_product(
    points: np.ndarray, weights: np.ndarray, first: np.ndarray, second: np.ndarray
) -> np.ndarray:
    """The (n, D) matrix G for which pointsᵀ G = Σ_p weights[p] δ_p δ_pᵀ."""
    result = np.zeros(points.shape)
    step = np.empty(points.shape[1])
    for p in range(len(first)):
        a = first[p]
        b = second[p]
        weight = weights[p]
        if weight != 0:
            for d in range(points.shape[1]):
                step[d] = weight * (points[a, d] - points[b, d])
                result[a, d] += step[d]
            for d in range(points.shape[1]):
                result[b, d] -= step[d]
    return result


@kernel
def hinge(
    margins: np.ndarray,
    weights: np.ndarray,
    anchors: np.ndarray,
    distances: np.ndarray,
    margin_slopes: np.ndarray,
) -> tuple[float, np.ndarray]:
    """Σ_p weights[a] Σ_j h(margins[a, j] − distances[p]), for a = anchors[p] and the hinge h.

    Returns the sum and its derivative in each distance. Its derivative in `margins` (n, k) is
    added to `margin_slopes`.
    """
    total = 0.0
    slopes = np.zeros(len(anchors))
    for p in range(len(anchors)):
        a = anchors[p]
        for j in range(margins.shape[1]):
            excess = max(margins[a, j] - distances[p], 0.0)
            slope = min(excess / ROUNDING, 1.0)
            weighted = weights[a] * slope
            total += weighted * (excess - 0.5 * ROUNDING * slope)
            margin_slopes[a, j] += weighted
            slopes[p] -= weighted
    return total, slopes


@kernel
def scaled_offsets(
    points: np.ndarray, rows: np.ndarray, middle: np.ndarray, scale: np.ndarray, out: np.ndarray
) -> np.ndarray:
    """Begin each row of `out` with (points[row] − middle) · scale. Returns their squared norms."""
    norms = np.empty(len(rows))
    for at in range(len(rows)):
        row = rows[at]
        total = 0.0
        for d in range(points.shape[1]):
            offset = (points[row, d] - middle[d]) * scale[d]
            out[at, d] = offset
            total += offset * offset
        norms[at] = total
    return norms


@kernel
def smallest_columns(block: np.ndarray, count: int) -> np.ndarray:
    """Where each row's `count` smallest entries are, (rows, count); ties go to the earlier."""
    columns = np.zeros((block.shape[0], count), np.int64)
    values = np.empty(count)
    for row in range(block.shape[0]):
        for place in range(count):
            values[place] = np.inf
        for column in range(block.shape[1]):
            value = block[row, column]
            if value < values[count - 1]:
                place = count - 1
                while place > 0 and value < values[place - 1]:
                    values[place] = values[place - 1]
                    columns[row, place] = columns[row, place - 1]
                    place -= 1
                values[place] = value
                columns[row, place] = column
    return columns
