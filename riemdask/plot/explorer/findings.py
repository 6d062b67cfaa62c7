"""What is known of every row besides its own columns, and the sample that keeps what is rare."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from riemdask.learning.classes import lacks_label
from riemdask.plot._drawing import class_name
from riemdask.plot.explorer.variables import Variable

MOST_ROWS = 20_000
# The most of a sample that is set aside for each purpose. The rest is drawn evenly.
_SHARE_OF_CLASSES = 0.25
_SHARE_OF_MISTAKES = 0.5
_SHARE_OF_ERRORS = 0.02
_SHARE_OF_LEVELS = 0.125
# Finer digits of a probability say nothing, and take room.
_DECIMALS = 4


@dataclass(frozen=True, eq=False)
class Forecast:
    """A class or a number (n,), as it was given and as it was predicted. Either may be None."""

    name: str
    given: np.ndarray | None
    predicted: np.ndarray | None
    is_class: bool
    probability: np.ndarray | None = None

    @cached_property
    def classes(self) -> list[pd.Categorical | None]:
        """Both, with the same categories, so that a class keeps its colour."""
        both = [None if each is None else _classes(each) for each in (self.given, self.predicted)]
        names = dict.fromkeys(name for each in both if each is not None for name in each.categories)
        return [None if each is None else each.set_categories([*names]) for each in both]

    @cached_property
    def error(self) -> np.ndarray | None:
        """Predicted less given; of classes, 1 for a mistake and else 0. NaN if either lacks."""
        if self.given is None or self.predicted is None:
            return None
        if not self.is_class:
            return self.predicted - self.given
        given, predicted = (each.codes for each in self.classes if each is not None)
        return np.where((given < 0) | (predicted < 0), np.nan, given != predicted)

    def variables(self, rows: np.ndarray, suffix: str) -> Iterator[Variable]:
        given, predicted = self.classes if self.is_class else (self.given, self.predicted)
        if given is not None:
            yield Variable.of(self.name, given[rows])
        if predicted is not None:
            yield Variable.of(f"prediction{suffix}", predicted[rows])
        if self.probability is not None:
            yield Variable.of("probability", self.probability[rows].round(_DECIMALS))
        if self.error is not None and self.is_class:
            yield Variable.of_flags("mistake", self.error[rows])
        elif self.error is not None:
            yield Variable.of(f"error{suffix}", self.error[rows])


@dataclass(frozen=True, eq=False)
class Findings:
    """Arrays of shape (n,).

    Attributes
    ----------
    clusters : ndarray or None
        −1 for a row that is in none.
    flags : dict
        Booleans, such as whether the row was held out.
    levels : sequence of ndarray
        Columns of few values, whose rare ones a sample keeps too.
    names : dict
        The user's own, for the "prediction", the "probability" or the "cluster".
    """

    outcomes: Sequence[Forecast] = ()
    clusters: np.ndarray | None = None
    flags: dict[str, np.ndarray] = field(default_factory=dict)
    levels: Sequence[np.ndarray] = ()
    names: dict[str, str] = field(default_factory=dict)

    def variables(self, rows: np.ndarray) -> list[Variable]:
        found = self._variables(rows)
        return [replace(each, name=self.names.get(each.name, each.name)) for each in found]

    def _variables(self, rows: np.ndarray) -> Iterator[Variable]:
        several = sum(each.predicted is not None for each in self.outcomes) > 1
        for outcome in self.outcomes:
            yield from outcome.variables(rows, f" of {outcome.name}" if several else "")
        if self.clusters is not None:
            clusters = _classes(self.clusters[rows])
            yield Variable.of("cluster", clusters.remove_categories({"-1"} & {*clusters}))
        for name, flags in self.flags.items():
            yield Variable.of_flags(name, flags[rows])

    def sample(self, placed: np.ndarray, size: int, seed: int) -> np.ndarray:
        """The positions of at most `size` rows, in ascending order. `placed` (n,) can be drawn."""
        if len(placed) <= size:
            return np.arange(len(placed))
        order = np.random.default_rng(seed).permutation(np.flatnonzero(placed))
        classes = [
            each for outcome in self.outcomes if outcome.is_class for each in outcome.classes
        ]
        groups = [each for each in (*classes, self.clusters) if each is not None]
        wanted = [
            _some_of_each(groups, order, size * _SHARE_OF_CLASSES),
            *self._mistakes(order, size),
            _some_of_each([*self.flags.values(), *self.levels], order, size * _SHARE_OF_LEVELS),
            order[:size],
        ]
        return np.sort(pd.unique(np.concatenate(wanted))[:size])

    def favoured(self, rows: np.ndarray) -> list[str]:
        """What the sample of these `rows` holds more of than its share, in words."""
        found = []
        if any(outcome.is_class for outcome in self.outcomes):
            found.append("rare classes")
        if self.clusters is not None:
            found.append("small clusters")
        if self.levels:
            found.append("rare values")
        for outcome in self.outcomes:
            if outcome.error is not None and not outcome.is_class:
                found.append("the largest errors")
            elif outcome.error is not None and (total := np.sum(outcome.error == 1)):
                kept = np.sum(outcome.error[rows] == 1)
                count = f"all {total:,}" if kept == total else f"{kept:,} of {total:,}"
                found.append(f"mistakes ({count})")
        return [*dict.fromkeys(found)]

    def _mistakes(self, order: np.ndarray, size: int) -> Iterator[np.ndarray]:
        for outcome in self.outcomes:
            if outcome.error is None:
                continue
            error = np.abs(outcome.error[order])
            if outcome.is_class:
                yield order[error == 1][: int(size * _SHARE_OF_MISTAKES)]
            else:
                count = max(int(size * _SHARE_OF_ERRORS / len(self.outcomes)), 1)
                yield order[np.argsort(-error, kind="stable")[:count]]


def _classes(values: np.ndarray) -> pd.Categorical:
    """As text, in the order of the values, with 4, 4.0 and "4" as one class."""
    known = ~lacks_label(values)
    codes = np.full(len(values), -1)
    codes[known], distinct = pd.factorize(values[known], sort=True)
    merged, names = pd.factorize(np.array([class_name(value) for value in distinct], object))
    return pd.Categorical.from_codes(np.append(merged, -1)[codes], names)


def _some_of_each(groupings: Sequence[np.ndarray], order: np.ndarray, room: float) -> np.ndarray:
    """Of `order`, as many first rows of each group as there is `room` for, and at least one."""
    kept = [order[:0]]
    for values in groupings:
        codes = pd.Series(pd.factorize(values)[0][order])
        ranks = codes.groupby(codes).cumcount().to_numpy()
        # The rows that it takes to give each group one, two, and so on.
        needed = np.cumsum(np.bincount(ranks))
        each = np.searchsorted(needed, room / len(groupings), side="right")
        kept.append(order[ranks < max(int(each), 1)])
    return np.concatenate(kept)
