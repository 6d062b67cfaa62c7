"""Whether one model's loss on held-out rows differs from another's by more than sampling noise.

Both are judged on the same rows, so the test is paired. It counts units, not rows: the copies of a
row, or the rows of a subject, are right or wrong together.
"""

from typing import Literal

import numpy as np

Outcome = Literal["lower", "level", "higher"]

TAIL = 0.025
SHUFFLES = 1_999
# Fewer can't reach `TAIL`, even if every one agrees.
FEWEST_UNITS = 6
# More units are dealt into this many lots.
LOTS = 4_096
_ROUNDING = 1e-6


def by_lot(values: np.ndarray, units: np.ndarray) -> np.ndarray:
    """The sum of the rows' values in each lot that has any."""
    return np.bincount(np.unique(units % LOTS, return_inverse=True)[1], values)


def compare_losses(ours: np.ndarray, theirs: np.ndarray, seed: int) -> Outcome:
    """From the losses of independent lots. Two-sided, at the 5% level."""
    gaps = ours - theirs
    return "level" if abs(gaps.sum()) <= _ROUNDING * theirs.sum() else sign_of(gaps, seed)


def sign_of(gaps: np.ndarray, seed: int) -> Outcome:
    """Whether a sum lies below or above those that random signs give.

    Not a t-test, to which one wild prediction makes any difference look like noise.
    """
    if np.count_nonzero(gaps) < FEWEST_UNITS:
        return "level"
    flipped = np.random.default_rng(seed).random((SHUFFLES, len(gaps))) < 0.5
    # Flipping some signs leaves the sum as far out only if those gaps pulled the other way.
    as_far = np.count_nonzero(flipped @ gaps * np.sign(gaps.sum()) <= 0)
    if (as_far + 1) / (SHUFFLES + 1) > TAIL:
        return "level"
    return "lower" if gaps.sum() < 0 else "higher"


def effective_count(units: np.ndarray) -> int:
    """How many independent rows these are worth, if the rows of a unit are alike (Kish)."""
    sizes = np.unique(units, return_counts=True)[1].astype(float)
    return max(round(sizes.sum() ** 2 / (sizes @ sizes)), 1) if len(sizes) else 0
