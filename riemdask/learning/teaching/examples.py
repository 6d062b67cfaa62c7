"""The rows that a teacher is fitted to, and what a teacher is."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from sklearn.utils import gen_batches

from riemdask.learning.labels import one_hot
from riemdask.learning.side_by_side import on_threads

_ROWS_AT_ONCE = 2000


@dataclass(frozen=True, eq=False)
class Examples:
    """Labelled rows in random order.

    Attributes
    ----------
    x : ndarray, shape (n, D)
        In standard units.
    y : ndarray
        The classes' positions (n,), or standard scores (n, T).
    weights, units : ndarray, shape (n,)
        The weights have a mean near 1. Rows of one unit are no independent evidence.
    n_classes : int
        0 for numbers.
    unlabelled : ndarray, shape (m, D)
        Further rows, which have no y.
    """

    x: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    units: np.ndarray
    n_classes: int
    unlabelled: np.ndarray
    seed: int

    @property
    def outputs(self) -> np.ndarray:
        """(n, K) indicators of the classes, or the (n, T) scores."""
        return one_hot(self.y, self.n_classes) if self.n_classes else self.y

    @property
    def mean(self) -> np.ndarray:
        return np.average(self.outputs, axis=0, weights=self.weights)

    def where(self, keep: np.ndarray) -> "Examples":
        rows = {name: getattr(self, name)[keep] for name in ("x", "y", "weights", "units")}
        return replace(self, **rows)

    def loss_of(self, answers: np.ndarray) -> float:
        """The Brier score of probabilities, or the mean squared error of numbers."""
        squares = (answers - self.outputs) ** 2
        losses = squares.sum(axis=1) if self.n_classes else squares.mean(axis=1)
        return float(np.average(losses, weights=self.weights))


@dataclass(frozen=True, eq=False)
class Teacher:
    """A fitted model that labels any row.

    Attributes
    ----------
    answer : callable
        Takes rows (n, D) to the classes' probabilities (n, K), or to standard scores (n, T).
    loss : float
        Its `Examples.loss_of`; out of fold, if that is known.
    shares : dict
        Each plain model's part in its answers.
    mistakes : float or None
        Its share of wrong classes out of fold; None for numbers, and NaN if it had no folds.
    is_thread_safe : bool
        Whether several threads may call `answer` at once, which a user's model need not bear.
    """

    answer: Callable[[np.ndarray], np.ndarray]
    loss: float
    shares: dict[str, float]
    mistakes: float | None
    is_thread_safe: bool = False

    def answer_all(self, x: np.ndarray) -> np.ndarray:
        """`answer` for many rows. Sending them to workers would take longer than answering."""
        pieces = [x[batch] for batch in gen_batches(len(x), _ROWS_AT_ONCE)]
        if self.is_thread_safe:
            return np.vstack(on_threads(self.answer, pieces))
        return np.vstack([self.answer(piece) for piece in pieces])

    def on_new_rows(self, gap: float, more_mistakes: float) -> tuple[float, float]:
        """Estimates of the loss and the error of a map that differs so much from the teacher."""
        loss = self.loss + gap
        if self.mistakes is None:
            return loss, loss**0.5
        return (np.nan if np.isnan(self.mistakes) else loss), self.mistakes + more_mistakes
