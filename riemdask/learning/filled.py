"""The flags of gaps that an encoder or an imputer has filled.

Without labels, nothing says that a gap matters. Yet a flag sets its rows far apart from all others,
so that cells which are missing by chance would make islands and clusters.
"""

import numpy as np

from riemdask.learning.axes import column_scale

_FEWEST_GAPS = 5
# A column of fewer values may be the code of a word, which another of its codes can fix.
_FEWEST_VALUES = 10
# A filling has this share of the other values on each side. A true zero, as of a garage's size
# where there is none, lies at one end.
_EACH_SIDE = 0.2
# In deviations. A median may lie about so far from the mean.
_SMALL_SHIFT = 0.5
_STANDARD_ERRORS = 4.0
_MOST_FILLED = 2 / 3


def gap_flags(rows: np.ndarray) -> np.ndarray:
    """Which columns have two values, the higher only where another column has one middle value."""
    n_values = 1 + np.count_nonzero(np.diff(np.sort(rows, axis=0), axis=0), axis=0)
    numbers = rows[:, n_values >= _FEWEST_VALUES]
    flags = np.zeros(rows.shape[1], bool)
    for column in np.flatnonzero(n_values == 2):
        flags[column] = _are_filled(numbers, rows[:, column] == rows[:, column].max())
    return flags


def filled_by_chance(rows: np.ndarray, flags: np.ndarray) -> np.ndarray:
    """Which rows have a gap that says nothing of them; none if few others would be left.

    Rows that share a gap and differ from the rest may be a kind of their own.
    """
    values = rows[:, ~flags]
    scores = (values - values.mean(axis=0)) / column_scale(values)
    filled = np.zeros(len(rows), bool)
    for flag in rows.T[flags]:
        raised = flag == flag.max()
        shift = np.abs(scores[raised].mean(axis=0) - scores[~raised].mean(axis=0)).max()
        error = np.sqrt(1 / raised.sum() + 1 / np.sum(~raised))
        if shift < max(_SMALL_SHIFT, _STANDARD_ERRORS * error):
            filled |= raised
    return filled if filled.mean() <= _MOST_FILLED else np.zeros(len(rows), bool)


def _are_filled(numbers: np.ndarray, raised: np.ndarray) -> bool:
    gaps = np.flatnonzero(raised)
    if len(gaps) < _FEWEST_GAPS:
        return False
    # A first look at a few rows spares a wide table most of the work.
    numbers = numbers[:, np.ptp(numbers[gaps[:_FEWEST_GAPS]], axis=0) == 0]
    filling = numbers[gaps[0]]
    others = numbers[~raised]
    lesser_side = np.minimum((others < filling).mean(axis=0), (others > filling).mean(axis=0))
    is_constant = np.ptp(numbers[gaps], axis=0) == 0
    return bool(np.any(is_constant & (lesser_side >= _EACH_SIDE)))
