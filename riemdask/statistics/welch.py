"""Welch's test of equal means for vectors, with its p-value from shuffles of independent units."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csc_array
from scipy.special import fdtrc

# The shape of each group's spread is read from this many rows in all, and at least so many each.
_SHAPE_ROWS = 256
_FEWEST_SHAPE_ROWS = 8
# Below this share of the cells, units that lie in several groups only make the test cautious.
_FEW_SHARED = 0.1
_TIE = 1e-9


def welch_test(
    vectors: np.ndarray,
    groups: np.ndarray,
    units: np.ndarray,
    count: int,
    random: np.random.Generator,
) -> tuple[float, float]:
    """Welch's F, and the share of `count` shuffles and the data that are at least as extreme.

    A unit's rows in one group are averaged to one *cell*. The cells are permuted among the groups.
    If units lie in several groups, as a subject before and after, their signs are flipped instead.
    """
    groups = np.unique(groups, return_inverse=True)[1]
    # Sorted by group, so that each is a slice.
    n_units = units.max() + 1
    pairs, cell = np.unique(groups * n_units + units, return_inverse=True)
    cell_groups, cell_units = np.divmod(pairs, n_units)
    cells = _sums(cell, vectors, len(pairs)) / np.bincount(cell)[:, None]
    welch = _Welch.of(cells - cells.mean(axis=0), cell_groups)
    unit = np.unique(cell_units, return_inverse=True)[1]
    shared = np.bincount(unit)[unit] > 1
    mirrored = np.mean(shared) > _FEW_SHARED
    # In random order within each group, since its first cells are the probes.
    as_given = np.lexsort((random.random(len(cells)), cell_groups))
    plus = np.ones(len(cells))

    def shuffled() -> float:
        if mirrored:
            signs = random.choice([-1.0, 1.0], unit.max() + 1)
            return welch(as_given, signs[unit])[1]
        return welch(random.permutation(len(cells)), plus)[1]

    statistic, tail = welch(as_given, plus)
    as_extreme = sum(shuffled() <= tail * (1 + _TIE) for _ in range(count))
    return statistic, (as_extreme + 1) / (count + 1)


@dataclass(frozen=True, eq=False)
class _Welch:
    """F and its tail probability, which hardly depends on the groups' sizes, spreads and shapes.

    Only for that reason do shuffles, which mix the spreads, give the right p-value.

    Attributes
    ----------
    cells : ndarray, shape (n, D)
        Centered.
    slots : ndarray, shape (n,)
        The group of each place in an order of the cells; ascending.
    probes : ndarray
        The first few places of each group.
    """

    cells: np.ndarray
    squares: np.ndarray
    slots: np.ndarray
    sizes: np.ndarray
    probes: np.ndarray

    @classmethod
    def of(cls, cells: np.ndarray, slots: np.ndarray) -> "_Welch":
        sizes = np.bincount(slots)
        within = np.arange(len(slots)) - np.searchsorted(slots, slots)
        probes = np.flatnonzero(within < max(_SHAPE_ROWS // len(sizes), _FEWEST_SHAPE_ROWS))
        return cls(cells, np.einsum("nd,nd->n", cells, cells), slots, sizes, probes)

    def __call__(self, order: np.ndarray, signs: np.ndarray) -> tuple[float, float]:
        """For the cells `order` in the slots, each times its entry of `signs`."""
        sizes = self.sizes
        k = len(self.sizes)
        total = self.squares.sum()
        if not total:
            return 0.0, 1.0
        groups = np.empty_like(self.slots)
        groups[order] = self.slots
        means = _sums(groups, self.cells, k, signs) / sizes[:, None]
        scatter = np.bincount(groups, self.squares) - sizes * np.sum(means**2, axis=1)
        # A group of ties has no spread of its own, and would outweigh all others.
        spreads = np.where(scatter > _TIE * total, scatter / (sizes - 1), total / (len(groups) - 1))
        weights = sizes / spreads
        shares = weights / weights.sum()
        between = weights @ np.sum((means - shares @ means) ** 2, axis=1) / (k - 1)

        probed = order[self.probes]
        offsets = signs[probed, None] * self.cells[probed] - means[groups[probed]]
        overlaps = _overlaps(offsets, groups[probed], k)
        centering = np.eye(k) - np.sqrt(np.outer(shares, shares))
        numerator_df = (k - 1) ** 2 / np.sum(centering**2 * overlaps)
        # Welch's correction for weights that are themselves estimated.
        correction = np.sum((1 - shares) ** 2 * np.diag(overlaps) / (sizes - 1))
        denominator_df = (k**2 - 1) / (3 * correction)
        statistic = between / (1 + 2 * (k - 2) * correction / (k**2 - 1))
        return float(statistic), float(fdtrc(numerator_df, denominator_df, statistic))


def _overlaps(offsets: np.ndarray, groups: np.ndarray, k: int) -> np.ndarray:
    """(k, k): tr(S_g S_h) / (tr S_g tr S_h). It is 1 along one line, and 1 / D for a ball."""
    products = (offsets @ offsets.T) ** 2
    lengths = np.sqrt(np.diag(products))
    # Only products of two different rows estimate the traces without bias.
    np.fill_diagonal(products, 0)
    totals = np.bincount(groups, lengths)
    pairs = np.outer(totals, totals) - np.diag(np.bincount(groups, lengths**2))
    by_groups = _sums(groups, _sums(groups, products, k).T, k)
    found = np.divide(by_groups, pairs, out=np.ones((k, k)), where=pairs > 0)
    found = np.clip(found, np.eye(k) / offsets.shape[1], 1)
    # In many directions a long row adds to a mean what it adds to the spread, and so steadies F.
    # Shuffled groups, which mix long and short rows, would otherwise seem less extreme.
    counts = np.bincount(groups)
    even = np.divide(
        np.diag(pairs), totals**2 * (1 - 1 / counts), out=np.ones(k), where=np.diag(pairs) > 0
    )
    found[np.diag_indices(k)] *= even ** (1 - np.diag(found))
    return found


def _sums(
    codes: np.ndarray, rows: np.ndarray, count: int, signs: np.ndarray | None = None
) -> np.ndarray:
    """(count, D): the sum of the rows with each code."""
    factors = np.ones(len(codes)) if signs is None else signs
    column_starts = np.arange(len(codes) + 1)
    membership = csc_array((factors, codes, column_starts), (count, len(codes)))
    return membership @ rows
