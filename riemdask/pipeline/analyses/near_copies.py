"""Pairs of columns that say nearly the same, and so share their importance."""

from itertools import combinations

import numpy as np
import pandas as pd

_FEWEST_ROWS = 30
_MOST_ROWS = 1_000
_MOST_LEVELS = 50
_ROWS_FOR_A_LEVEL = 5
_CLOSE = 0.9


def near_copies(table: np.ndarray, are_words: np.ndarray) -> list[tuple[int, int]]:
    """Of a coded table's columns: those whose ranks agree, or whose levels settle each other."""
    if len(table) < _FEWEST_ROWS:
        return []
    frame = pd.DataFrame(table[:: -(-len(table) // _MOST_ROWS)])
    # Two columns that are mostly 0 may have their one other value in the same row by chance.
    levels = {at: pd.factorize(frame[at], use_na_sentinel=False)[0] for at in frame}
    varied = [at for at in frame if _misses(levels[at]) >= _ROWS_FOR_A_LEVEL]
    ordered = frame[[at for at in varied if not are_words[at]]]
    agreement = ordered.rank().corr(min_periods=_FEWEST_ROWS).abs()
    close = np.argwhere(np.triu(agreement >= _CLOSE, 1))
    pairs = {(int(ordered.columns[one]), int(ordered.columns[other])) for one, other in close}
    most = min(_MOST_LEVELS, len(frame) // _ROWS_FOR_A_LEVEL)
    coarse = [at for at in varied if levels[at].max() < most]
    pairs |= {
        (one, other)
        for one, other in combinations(coarse, 2)
        if _settles(levels[one], levels[other]) and _settles(levels[other], levels[one])
    }
    return sorted(pairs)


def _misses(levels: np.ndarray) -> int:
    """Of always guessing the commonest level."""
    return len(levels) - np.bincount(levels).max()


def _settles(known: np.ndarray, guessed: np.ndarray) -> bool:
    """Whether knowing one level spares nearly all misses in guessing the other."""
    width = guessed.max() + 1
    counts = np.bincount(known * width + guessed, minlength=(known.max() + 1) * width)
    misses = len(known) - counts.reshape(-1, width).max(axis=1).sum()
    return bool(misses <= (1 - _CLOSE) * _misses(guessed))
