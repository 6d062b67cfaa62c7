"""The two ways to train a metric and its head: on the labels, or on a teacher's answers."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from sklearn.cluster import KMeans
from sklearn.utils import gen_batches

from riemdask.geometry import BlendedMetric
from riemdask.geometry.solver import SolveOptions, solve_rows
from riemdask.learning.labels import one_hot
from riemdask.learning.side_by_side import on_threads
from riemdask.learning.tangent.blend import Parameters, RoughMetric, along_axes, flat_blend
from riemdask.learning.tangent.descent import Batches, Descent, Pace
from riemdask.learning.tangent.draws import BATCH, Draws
from riemdask.learning.tangent.heads import ClassHead, Head, NumberHead
from riemdask.learning.teaching.directions import (
    count_directions,
    directions_of,
    directions_of_labels,
)
from riemdask.learning.teaching.examples import Examples, Teacher
from riemdask.learning.teaching.made_up import make_up_rows

# Made-up rows for each step, for each real row, and the range of the latter's total. Some more are
# kept apart, to judge by.
_ROWS_PER_STEP = 16
_ROWS_PER_REAL_ROW = 12
_ROWS = (24_000, 64_000)
# A constant metric has few parameters to learn from them.
_ROWS_WHEN_CONSTANT = 8000
_JUDGES = 1000
_JUDGING_TOL = 1e-2
_JUDGES_AT_ONCE = 250
_ROWS_TO_START = 4000
# However good a teacher is, it counts as having this share of a blind guess's loss.
_LEAST_CLASS_LOSS = 0.1
_LEAST_NUMBER_LOSS = 1e-3
# A gap to the teacher of this share of a blind guess's loss is a failed fit.
_FAR_GAP = 0.2
# Borders between classes would sharpen without end. Numbers stay smooth, and need more care.
_FOR_CLASSES = Pace(rate=0.03, smoothing=1.0, small_gain=0.03)
_FOR_NUMBERS = Pace(rate=0.03, smoothing=0.2, small_gain=0.015)


@dataclass(frozen=True, eq=False)
class Trained:
    """The `parameters` act on standard units."""

    parameters: Parameters
    history: list[dict[str, float]] = field(default_factory=list)
    n_steps: int = 0
    sharpness: float = 1.0

    def in_units(self, origin: np.ndarray, scale: np.ndarray) -> tuple[BlendedMetric, np.ndarray]:
        """The metric for rows whose standard units are (x − origin) / scale; and the projection.

        The head was trained on momenta in standard units, and users have plain Logs.
        """
        axes = self.parameters.get("axes")
        metric = RoughMetric(self.parameters).in_units(origin, scale, axes)
        slopes = self.parameters["projection"]
        if axes is not None:
            slopes = np.linalg.pinv(axes).T @ slopes
        return metric, metric.metric_matrix(origin) @ (scale[:, None] * slopes)


@dataclass(frozen=True, eq=False)
class Training:
    """What both ways share. `prior` is None for numbers."""

    prior: np.ndarray | None
    n_components: int
    n_centers: int | str
    form: str
    rank: int
    most_steps: int
    random: np.random.Generator
    on_check: Callable[[dict[str, float]], None]

    def on_labels(self, rows: Draws) -> Trained:
        """Stopped by held-out rows."""
        x, y = rows.sample
        shape = len(rows.labelled), x.shape[1]
        head = self._head(self.prior)
        axes = None
        n_outputs = y.shape[1] if self.prior is None else len(self.prior)
        if self._is_wide(x, count_directions(n_outputs, taught=False)):
            some = self.random.permutation(len(x))[:_ROWS_TO_START]
            outputs = y[some] if self.prior is None else one_hot(y[some], len(self.prior))
            axes = directions_of_labels(x[some], outputs)
        start = self._start(head, axes, x, y, len(rows.labelled))
        jitter = np.where(rows.varying, _jitter(*shape, self.prior is not None), 0.0)
        batches = rows.batches(rows.training), rows.batches(rows.labelled)
        with self._descent(start, head, rows.held_out_units, jitter=jitter) as descent:
            unseen, parameters = descent.run(*batches, rows.held_out, self.most_steps)
        held_x, held_y = rows.held_out
        sharpness = self._sharpness(unseen, partial(_exact_momenta, unseen, held_x), held_y)
        return Trained(parameters, descent.history, descent.n_steps, sharpness)

    def on_teacher(self, teacher: Teacher, examples: Examples, attempts: int) -> Trained:
        """On made-up rows, of which there are too many to overfit.

        Descent may miss the way to bend a class around another, so a fit that stays far from its
        teacher starts afresh. Many classes stay far in any case.
        """
        far = _FAR_GAP * examples.loss_of(examples.mean)
        tried = [self._follow(teacher, examples)]
        can_bend = self.n_centers != 1
        while can_bend and len(tried) < attempts and tried[-1][0] > far and not self._is_crowded:
            tried.append(self._follow(teacher, examples))
        return min(tried, key=lambda pair: pair[0])[1]

    @property
    def _is_crowded(self) -> bool:
        return self.prior is not None and len(self.prior) > 2 * (self.n_components + 1)

    def _follow(self, teacher: Teacher, examples: Examples) -> tuple[float, Trained]:
        """One fit, after its gap to the teacher."""
        x = self._made_up_rows(examples)
        answers = teacher.answer_all(x)
        axes = None
        if self._is_wide(x, count_directions(answers.shape[1], taught=True)):
            axes = directions_of(teacher, x, answers, self.prior is not None)
        head, y = self._lessons(answers)
        first = slice(_JUDGES, _JUDGES + _ROWS_TO_START)
        start = self._start(head, axes, x[first], y[first], len(x))
        least = _LEAST_NUMBER_LOSS if self.prior is None else _LEAST_CLASS_LOSS
        loss = max(teacher.loss, least * examples.loss_of(examples.mean))
        batches = endless_batches(x[_JUDGES:], y[_JUDGES:], self.random)
        judges = x[:_JUDGES], y[:_JUDGES]
        # Real rows first: many made-up ones lie on borders that no real row comes near.
        usual = np.vstack([examples.x, examples.unlabelled, x[:_JUDGES]])[:_JUDGES]
        usual_y = self._lessons(teacher.answer_all(usual))[1]
        with self._descent(start, head, np.arange(_JUDGES), teacher=teacher) as descent:
            stages = descent.follow(batches, judges, (usual, usual_y), self.most_steps, loss)
        gap, parameters, momenta = best_when_exact(stages, head, *judges)
        sharpness = self._sharpness(parameters, lambda: momenta, answers[:_JUDGES])
        return gap, Trained(parameters, descent.history, descent.n_steps, sharpness)

    def _is_wide(self, x: np.ndarray, n_directions: int) -> bool:
        """Whether the metric is to bend in only some directions."""
        # Diagonal tensors would not survive a rotation, and they and a constant metric cost little.
        is_costly = self.form != "diagonal" and self.n_centers != 1
        return is_costly and n_directions < x.shape[1] and bool(x.any())

    def _start(
        self, head: Head, axes: np.ndarray | None, x: np.ndarray, y: np.ndarray, n_rows: int
    ) -> Parameters:
        """A flat metric with its best linear head, from a sample of the `n_rows`."""
        # After rounding to single precision, data in other units give the same bits and descent.
        across = {} if axes is None else {"axes": axes.astype(np.float32).astype(float)}
        ends = along_axes(across, x)
        count = center_count(self.n_centers, n_rows, ends.shape[1])
        blend = flat_blend(
            first_centers(ends, count, self.random), self.form, self.rank, self.random
        )
        return across | blend | head.start(RoughMetric(blend).mean_momenta(ends), y, self.random)

    def _descent(self, start: Parameters, head: Head, units: np.ndarray, **more: Any) -> Descent:
        pace = _FOR_NUMBERS if self.prior is None else _FOR_CLASSES
        may_prune = self.n_centers == "auto"
        return Descent(start, head, pace, units, self.random, self.on_check, may_prune, **more)

    def _sharpness(
        self, parameters: Parameters, momenta: Callable[[], np.ndarray], y: np.ndarray
    ) -> float:
        if self.prior is None:
            return 1.0
        return ClassHead(self.prior, self.n_components).calibrate(parameters, momenta(), y)

    def _made_up_rows(self, examples: Examples) -> np.ndarray:
        pool = np.vstack([examples.x, examples.unlabelled])
        chances = np.ones(len(pool))
        weights = examples.weights
        if examples.n_classes:
            # More rows around a rare class. Their answers stay true, so this biases nothing.
            weights = weights / np.sqrt(examples.mean)[examples.y]
        chances[: len(weights)] = weights / weights.mean()
        most = np.clip(_ROWS_PER_REAL_ROW * len(pool), *_ROWS)
        most = _ROWS_WHEN_CONSTANT if self.n_centers == 1 else most
        count = int(np.clip(_ROWS_PER_STEP * self.most_steps, _JUDGES, most))
        return make_up_rows(pool, chances, _JUDGES + count, self.random)

    def _lessons(self, answers: np.ndarray) -> tuple[Head, np.ndarray]:
        """The head to train, and what it is to predict.

        A map with far fewer dimensions than classes can't hold all probabilities. Their squares
        put the borders between classes first, and a sharpness near ½ undoes that afterwards.
        """
        if self.prior is None:
            # Answers have no noise that a shrunken start would guard against.
            return NumberHead(shrinkage=1e-9), answers
        if not self._is_crowded:
            return self._head(self.prior), answers
        squares = answers**2
        squares /= squares.sum(axis=1, keepdims=True)
        return self._head(self.prior**2), squares

    def _head(self, prior: np.ndarray | None) -> Head:
        return NumberHead() if prior is None else ClassHead(prior, self.n_components)


def endless_batches(x: np.ndarray, y: np.ndarray, random: np.random.Generator) -> Batches:
    while True:
        for batch in np.array_split(random.permutation(len(x)), len(x) // BATCH):
            yield x[batch], y[batch]


def first_centers(x: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    count = min(count, len(np.unique(x, axis=0)))
    return KMeans(count, n_init=1, random_state=random.integers(2**31)).fit(x).cluster_centers_


def best_when_exact(
    stages: list[tuple[float, Parameters]], head: Head, x: np.ndarray, y: np.ndarray
) -> tuple[float, Parameters, np.ndarray]:
    """The least loss under the exact solver, the stage that has it, and its momenta.

    Training can lean on geodesics that are not the shortest, above all in two or three features.
    Predictions would then be worse than at an earlier stage.
    """
    best = None
    for rough_loss, parameters in stages:
        if best and rough_loss >= best[0]:
            continue
        momenta = _exact_momenta(parameters, x)
        loss = head.judge(parameters, momenta, y).losses.mean()
        if not best or loss < best[0]:
            best = loss, parameters, momenta
    assert best is not None
    return best


def _exact_momenta(parameters: Parameters, x: np.ndarray) -> np.ndarray:
    """As predictions will find them, along the axes."""
    ends = along_axes(parameters, x)
    origin = np.zeros(ends.shape[1])
    metric = RoughMetric(parameters).in_units(origin, np.ones_like(origin))
    return judges_logs(metric, ends, origin) @ metric.metric_matrix(origin)


def judges_logs(metric: BlendedMetric, points: np.ndarray, origin: np.ndarray) -> np.ndarray:
    """An unsolved row counts against the metric, as if it lay at the base point."""
    solve = partial(solve_rows, metric, bases=origin, options=SolveOptions(tol=_JUDGING_TOL))
    pieces = [points[batch] for batch in gen_batches(len(points), _JUDGES_AT_ONCE)]
    return np.nan_to_num(np.vstack([solved.log for solved in on_threads(solve, pieces)]))


def center_count(n_centers: int | str, n_rows: int, n_features: int) -> int:
    if n_centers != "auto":
        return int(n_centers)
    # A tensor overfits without several rows for each feature, and wide ones are slow.
    return int(np.clip(min(n_rows // 4, 800) // n_features, 4, 40))


def usual_steps(n_rows: int, taught: bool, classes: bool) -> int:
    """200 epochs of a small table, 3,000 steps for most, and 8 epochs of a large one.

    A taught metric can't overfit, so it may take longer; and numbers need more care than borders.
    """
    batches = n_rows / BATCH
    fewest = min(100 + 200 * batches, 3000)
    if taught:
        fewest = min(300 + 600 * batches, 5000) * (1.0 if classes else 1.6)
    return round(np.clip(8 * batches, fewest, 20_000))


def _jitter(n_rows: int, n_features: int, classes: bool) -> float:
    """The standard deviation of the noise that is added to the scaled training rows.

    Classes get more where few rows in many features leave wide gaps. Numbers don't, since noise
    in the rows biases a regression.
    """
    sparseness = np.sqrt(4000 / n_rows) * min(n_features / 10, 1)
    return 0.05 * float(np.clip(sparseness, 1, 3)) if classes else 0.05
