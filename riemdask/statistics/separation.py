"""Whether two sets of rows are two clusters, or two parts of one cloud.

The rows chose the sets, so no textbook level applies. The limits here are set by the false alarms
on clouds, which `workflows/study_clusters.py` counts.
"""

import numpy as np
from scipy import sparse
from scipy.special import xlogy

_FEWEST_ROWS = 5
_RIDGE = 0.02
# In standard errors: a valley's depth, and half of the sets' tightness within these limits.
_LEAST_EVIDENCE = 4.0
_TIGHTNESS = (-2.0, 3.0)
# A valley must fall below this share of its peaks' height. Seen from the side, an even arc has a
# valley too, so that between bent sets must be far deeper.
_BENDS = (0.08, 0.2)
_FLOORS = (0.9, 0.25)
# The two sets' medians are at 0 and 1.
_EDGES = np.linspace(-0.6, 1.6, 45)
_WINDOW_BINS = (3, 5, 8, 12)
# Sets are entwined if the best plane leaves this share of one on the wrong side.
_ENTWINED = 0.08
_FEWEST_ENTWINED = 25
# Their contact may be this, times the square of that share: chance seldom leaves a winding gap.
_MOST_CONTACT = 0.6
# A neck has this share of the links that cross either set's middle, and so many fewer (in roots).
_WIDEST_NECK = 0.65
_LEAST_NARROWING = 8.0
# It counts only beside a slight valley, in sets so thick that this share of their links cross
# their middle.
_DEPTH_OF_A_NECK = 2.0
_THICK = 0.08


def are_apart(rows: np.ndarray, is_second: np.ndarray, links: sparse.csr_array) -> bool:
    """Whether a valley lies between two sets of rows, a winding gap, or a neck.

    `links` (n, n) are the weights of the neighbour graph among the rows.
    """
    fewer = min(is_second.sum(), np.sum(~is_second))
    if fewer < _FEWEST_ROWS:
        return False
    fitted, held_out = discriminant(rows, is_second)
    floor = float(np.interp(_bend(rows, fitted), _BENDS, _FLOORS))
    depth = valley_depth(held_out, is_second, floor)
    evidence = depth + np.clip(tightness(held_out, is_second), *_TIGHTNESS) / 2
    if evidence >= _LEAST_EVIDENCE:
        return True
    if depth >= _DEPTH_OF_A_NECK and _is_neck(links, is_second, fitted):
        return True
    return _is_winding_gap(links, is_second, fitted)


def _is_winding_gap(links: sparse.csr_array, is_second: np.ndarray, scores: np.ndarray) -> bool:
    """As between two moons or rings."""
    overlap = _least_overlap(scores, is_second)
    if overlap < _ENTWINED or min(is_second.sum(), np.sum(~is_second)) < _FEWEST_ENTWINED:
        return False
    between, within = _cuts(links, is_second, scores)
    return between < _MOST_CONTACT * overlap**2 * within


def _is_neck(links: sparse.csr_array, is_second: np.ndarray, scores: np.ndarray) -> bool:
    """As between two kinds of image. A thin set has too many necks by chance."""
    counted = links.sign()
    between, within = _cuts(counted, is_second, scores)
    fewer = min(own @ counted @ own for own in (is_second, ~is_second)) / 2
    is_narrow = between < _WIDEST_NECK * within and within >= _THICK * fewer
    return bool(is_narrow and np.sqrt(within) - np.sqrt(between) >= _LEAST_NARROWING)


def discriminant(rows: np.ndarray, is_second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's score (n,) by a ridge regression on the sides: with the row, and without it.

    With few rows of many features, a direction that has seen the rows parts any two sets.
    """
    axes, sizes, _ = np.linalg.svd(rows - rows.mean(axis=0), full_matrices=False)
    squares = sizes**2
    ridge = (_RIDGE + rows.shape[1] / len(rows)) * np.median(squares) + 1e-9 * squares[0]
    kept = squares / (squares + ridge + np.finfo(float).tiny)
    sides = is_second - is_second.mean()
    fitted = axes @ (kept * (sides @ axes))
    leverages = axes**2 @ kept
    return fitted, (fitted - leverages * sides) / (1 - leverages)


def valley_depth(scores: np.ndarray, is_second: np.ndarray, floor: float) -> float:
    """By how many standard errors a window between the sets is emptier than one on each side.

    Only what it lacks of `floor` times their height counts.
    """
    low = np.median(scores[~is_second])
    high = np.median(scores[is_second])
    if high <= low:
        return 0.0
    below = np.searchsorted(np.sort((scores - low) / (high - low)), _EDGES)
    starts = np.concatenate([np.arange(len(_EDGES) - bins) for bins in _WINDOW_BINS])
    widths = np.concatenate([np.full(len(_EDGES) - bins, bins) for bins in _WINDOW_BINS])
    ends = starts + widths
    counts = below[ends] - below[starts]
    between = (_EDGES[starts] > 0) & (_EDGES[ends] < 1)
    depths = _shortfall(counts[between, None], floor * widths[between, None], counts, widths)
    left = depths.max(axis=1, where=ends <= starts[between, None], initial=0)
    right = depths.max(axis=1, where=starts >= ends[between, None], initial=0)
    return float(np.minimum(left, right).max())


def tightness(scores: np.ndarray, is_second: np.ndarray) -> float:
    """Roughly by how many standard errors the sets are tighter than two pieces of an even bar.

    The means of such pieces are twice the sum of their mean deviations apart, wherever it is cut.
    """
    first = scores[~is_second]
    second = scores[is_second]
    gap = second.mean() - first.mean()
    spread = np.abs(first - first.mean()).mean() + np.abs(second - second.mean()).mean()
    if gap <= 0:
        return -np.inf
    count = 4 * len(first) * len(second) / len(scores)
    return float(np.log(gap / max(2 * spread, 1e-9 * gap)) * np.sqrt(count))


def _shortfall(
    valley: np.ndarray, valley_width: np.ndarray, peak: np.ndarray, peak_width: np.ndarray
) -> np.ndarray:
    """The root of the likelihood-ratio statistic for equal rates; 0 if the valley's is higher."""
    rate = np.maximum(valley + peak, 1) / (valley_width + peak_width)
    gain = xlogy(valley, valley / (rate * valley_width)) + xlogy(peak, peak / (rate * peak_width))
    return np.where(valley < rate * valley_width, np.sqrt(2 * np.maximum(gain, 0)), 0.0)


def _bend(rows: np.ndarray, scores: np.ndarray) -> float:
    """How much of the widest other direction, and of its size, a parabola in the scores tells."""
    powers = np.linalg.qr(np.vander(scores, 3, increasing=True))[0]
    line = powers[:, :2]
    rest = rows - line @ (line.T @ rows)
    across = rest @ np.linalg.eigh(rest.T @ rest)[1][:, -1]
    if across.std() <= 1e-6 * rows.std(axis=0).max():
        return 0.0
    shapes = np.column_stack([across, np.abs(across) - np.abs(across).mean()])
    totals = np.sum(shapes**2, axis=0) + np.finfo(float).tiny
    return float(np.sum((powers[:, 2] @ shapes) ** 2 / totals))


def _least_overlap(scores: np.ndarray, is_second: np.ndarray) -> float:
    """At the best threshold, the larger of the two sets' shares that are on its wrong side."""
    ordered = is_second[np.argsort(scores)]
    second_below = np.cumsum(ordered) / ordered.sum()
    first_above = 1 - np.cumsum(~ordered) / np.sum(~ordered)
    return float(np.maximum(second_below, first_above).min())


def _cuts(
    links: sparse.csr_array, is_second: np.ndarray, scores: np.ndarray
) -> tuple[float, float]:
    """The links between the two sets, and those across the middle of the slighter one."""
    within = []
    for own in (is_second, ~is_second):
        is_high = scores > np.median(scores[own])
        within.append((own & is_high) @ links @ (own & ~is_high))
    return float(is_second @ links @ ~is_second), float(min(within))
