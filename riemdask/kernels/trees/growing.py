"""Growing regression trees, best leaf first, from histograms of gradients.

A row's gradient, its curvature and a count of 1 are packed into one integer. A histogram then takes
one addition for each row and column, and a leaf's is exactly its parent's less its sibling's.

A tree is a list of splits (leaf, column, bin). Split s moves the rows of that leaf which lie above
that bin into the new leaf s + 1. The list ends at the first leaf of −1.
"""

import numpy as np

from riemdask.kernels.compiler import helper, kernel

_COUNT_BITS = 16
_CURVATURE_BITS = 23
MOST_ROWS = 2**_COUNT_BITS - 1
_GRADIENT_SHIFT = _COUNT_BITS + _CURVATURE_BITS
_CURVATURE_MASK = 2**_CURVATURE_BITS - 1
# The sum of all rows' sizes, in the packed units. It leaves room for rounding.
_TOTAL = 2.0**_CURVATURE_BITS - 2.0**_COUNT_BITS
# Added to each leaf's curvature.
_PENALTY = 1.0


@kernel
def grow_tree(
    bins: np.ndarray,
    starts: np.ndarray,
    gradients: np.ndarray,
    curvatures: np.ndarray,
    offered: np.ndarray,
    fewest: int,
    rate: float,
    histograms: np.ndarray,
    splits: np.ndarray,
    values: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Fill `splits` (L − 1, 3) and the leaves' `values` (L,), and add those to `scores` (n,).

    `bins` (n, D) counts through all columns' bins, of which column d's begin at `starts[d]`. The
    k-th node may split on the columns `offered[k]`, into leaves of at least `fewest` rows.
    `histograms` (L, all bins) is work space.
    """
    n_rows = len(bins)
    most = len(values)
    packed = np.empty(n_rows, np.int64)
    per_gradient, per_curvature = _pack(gradients, curvatures, packed)
    penalty = _PENALTY * per_curvature
    # Leaf l has the rows order[first[l]:][:its count].
    order = np.empty(n_rows, np.uint32)
    spare = np.empty(n_rows, np.uint32)
    first = np.empty(most, np.int64)
    totals = np.empty(most, np.int64)
    gains = np.empty(most, np.float64)
    cuts = np.empty((most, 2), np.int64)
    first[0] = 0
    totals[0] = 0
    for row in range(n_rows):
        order[row] = row
        totals[0] += packed[row]
    _fill(histograms[0], bins, packed, order)
    gains[0] = _best_cut(histograms[0], starts, offered[0], totals[0], fewest, penalty, cuts[0])
    count = 1
    while count < most:
        leaf = 0
        for other in range(count):
            if gains[other] > gains[leaf]:
                leaf = other
        if not gains[leaf] > 0:
            splits[count - 1, 0] = -1
            break
        column = cuts[leaf, 0]
        cut = cuts[leaf, 1]
        splits[count - 1, 0] = leaf
        splits[count - 1, 1] = column
        splits[count - 1, 2] = cut - starts[column]
        rows = order[first[leaf] : first[leaf] + (totals[leaf] & MOST_ROWS)]
        n_below = _part(rows, spare, bins, column, cut)
        first[count] = first[leaf] + n_below
        totals[count] = 0
        for at in range(cut + 1, starts[column + 1]):
            totals[count] += histograms[leaf, at]
        totals[leaf] -= totals[count]
        above_is_smaller = 2 * n_below > len(rows)
        _fill(
            histograms[count], bins, packed, rows[n_below:] if above_is_smaller else rows[:n_below]
        )
        _share(histograms[leaf], histograms[count], above_is_smaller)
        for node, child in ((2 * count - 1, leaf), (2 * count, count)):
            gains[child] = _best_cut(
                histograms[child],
                starts,
                offered[node],
                totals[child],
                fewest,
                penalty,
                cuts[child],
            )
        count += 1
    for leaf in range(count):
        curvature = _curvature(totals[leaf]) / per_curvature
        values[leaf] = -rate * _gradient(totals[leaf]) / per_gradient / (curvature + _PENALTY)
        for at in range(first[leaf], first[leaf] + (totals[leaf] & MOST_ROWS)):
            scores[order[at]] += values[leaf]


@kernel
def add_trees(bins: np.ndarray, splits: np.ndarray, values: np.ndarray, scores: np.ndarray) -> None:
    """Add T trees' values (T, L) to `scores` (n,), for rows whose bins are (D, n).

    All rows take each split together, which has no branches and runs in SIMD.
    """
    leaves = np.empty(len(scores), np.uint8)
    for tree in range(len(splits)):
        for row in range(len(leaves)):
            leaves[row] = 0
        for split in range(splits.shape[1]):
            if splits[tree, split, 0] < 0:
                break
            leaf = np.uint8(splits[tree, split, 0])
            column = bins[splits[tree, split, 1]]
            cut = np.uint8(splits[tree, split, 2])
            new = np.uint8(split + 1)
            for row in range(len(leaves)):
                own = leaves[row]
                leaves[row] = new if (own == leaf) & (column[row] > cut) else own
        own_values = values[tree]
        for row in range(len(leaves)):
            scores[row] += own_values[leaves[row]]


@helper
def _pack(gradients: np.ndarray, curvatures: np.ndarray, packed: np.ndarray) -> tuple[float, float]:
    """Gives the packed units in one unit of gradient, and in one of curvature."""
    all_gradients = 1e-12
    all_curvatures = 1e-12
    for row in range(len(packed)):
        all_gradients += abs(gradients[row])
        all_curvatures += curvatures[row]
    per_gradient = _TOTAL / all_gradients
    per_curvature = _TOTAL / all_curvatures
    for row in range(len(packed)):
        gradient = np.int64(np.rint(per_gradient * gradients[row]))
        curvature = np.int64(np.rint(per_curvature * curvatures[row]))
        packed[row] = (gradient << _GRADIENT_SHIFT) + (curvature << _COUNT_BITS) + 1
    return per_gradient, per_curvature


@helper
def _gradient(packed: int) -> float:
    return float(packed >> _GRADIENT_SHIFT)


@helper
def _curvature(packed: int) -> float:
    return float((packed >> _COUNT_BITS) & _CURVATURE_MASK)


@helper
def _fill(histogram: np.ndarray, bins: np.ndarray, packed: np.ndarray, rows: np.ndarray) -> None:
    for at in range(len(histogram)):
        histogram[at] = 0
    for at in range(len(rows)):
        row = rows[at]
        own = packed[row]
        for column in range(bins.shape[1]):
            histogram[bins[row, column]] += own


@helper
def _share(below: np.ndarray, above: np.ndarray, above_is_known: bool) -> None:
    """`below` comes with the parent's histogram, and `above` with that of one of the two."""
    for at in range(len(below)):
        known = above[at]
        rest = below[at] - known
        below[at] = rest if above_is_known else known
        above[at] = known if above_is_known else rest


@helper
def _part(rows: np.ndarray, spare: np.ndarray, bins: np.ndarray, column: int, cut: int) -> int:
    """Put first the rows that lie in bins up to `cut`, and count them."""
    n_below = 0
    for at in range(len(rows)):
        # Written to both sides, since a branch would be guessed wrong half of the time.
        row = rows[at]
        rows[n_below] = row
        spare[at - n_below] = row
        n_below += 1 if bins[row, column] <= cut else 0
    for at in range(n_below, len(rows)):
        rows[at] = spare[at - n_below]
    return n_below


@helper
def _best_cut(
    histogram: np.ndarray,
    starts: np.ndarray,
    columns: np.ndarray,
    total: int,
    fewest: int,
    penalty: float,
    cut: np.ndarray,
) -> float:
    """The gain in Σ G² / (H + penalty) from the best split. Its column and bin go into `cut`."""
    most = (total & MOST_ROWS) - fewest
    if most < fewest:
        return 0.0
    whole = _gradient(total) ** 2 / (_curvature(total) + penalty)
    best = whole
    for choice in range(len(columns)):
        column = columns[choice]
        own = histogram[starts[column] : starts[column + 1]]
        below = 0
        for at in range(len(own)):
            below += own[at]
            if below & MOST_ROWS < fewest:
                continue
            if below & MOST_ROWS > most:
                break
            lower = _curvature(below) + penalty
            upper = _curvature(total - below) + penalty
            # Over their common denominator, which saves dividing.
            squares = _gradient(below) ** 2 * upper + _gradient(total - below) ** 2 * lower
            if squares > best * (lower * upper) * (1 + 1e-12):
                best = squares / (lower * upper)
                cut[0] = column
                cut[1] = starts[column] + at
    return best - whole
