"""The two ways to train a metric and its head: on the labels, or on a teacher's answers."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from sklearn.cluster import KMeans

from riemdask.geometry import BlendedMetric
from riemdask.geometry.solver import SolveOptions, solve_rows
from riemdask.learning.tangent.blend import Parameters, RoughMetric, flat_blend
from riemdask.learning.tangent.descent import Batches, Descent
from riemdask.learning.tangent.draws import BATCH, Draws
from riemdask.learning.tangent.heads import ClassHead, Head, NumberHead
from riemdask.learning.teaching.directions import count_directions, directions_of
from riemdask.learning.teaching.examples import Examples, Teacher
from riemdask.learning.teaching.made_up import make_up_rows

# Made-up rows for each step, and in all; some more are kept apart, to judge by.
_ROWS_PER_STEP = 16
_MOST_ROWS = 64_000
_JUDGES = 1000
JUDGING_TOL = 1e-2
_ROWS_TO_START = 4000
# However good a teacher is, it counts as having this share of a blind guess's loss.
_LEAST_CLASS_LOSS = 0.1
_LEAST_NUMBER_LOSS = 1e-3
# A gap to the teacher of this share of a blind guess's loss is a failed fit.
_FAR_GAP = 0.2


@dataclass(frozen=True, eq=False)
class Trained:
    """The `parameters` act on standard units times `axes` (D, k), if there are any."""

    parameters: Parameters
    history: list[dict[str, float]] = field(default_factory=list)
    n_steps: int = 0
    axes: np.ndarray | None = None
    sharpness: float = 1.0

    def in_units(
        self, origin: np.ndarray, scale: np.ndarray, full: bool = True
    ) -> tuple[BlendedMetric, np.ndarray]:
        """The metric for rows whose standard units are (x − origin) / scale; and the projection.

        The head was trained on momenta in standard units, and users have plain Logs.
        """
        metric = RoughMetric(self.parameters).in_units(origin, scale, full, self.axes)
        slopes = self.parameters["projection"]
        if self.axes is not None:
            slopes = np.linalg.pinv(self.axes).T @ slopes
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
        blend = self._flat_blend(x, center_count(self.n_centers, *shape))
        start = blend | head.start(x, y, self.random)
        jitter = np.where(rows.varying, _jitter(*shape, self.prior is not None), 0.0)
        descent = self._descent(start, head, jitter, rows.held_out_units)
        batches = rows.batches(rows.training), rows.batches(rows.labelled)
        unseen, parameters = descent.run(*batches, rows.held_out, self.most_steps)
        sharpness = self._sharpness(unseen, *rows.held_out)
        return Trained(parameters, descent.history, descent.n_steps, sharpness=sharpness)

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
        wide = count_directions(x.shape[1], answers.shape[1]) < x.shape[1]
        # The other forms would not survive a rotation, and a constant metric costs nothing.
        if wide and self.form == "full" and self.n_centers != 1 and x.any():
            axes = directions_of(teacher, x, answers, self.prior is not None)
            x = (x @ axes).astype(np.float32).astype(float)
        head, y = self._lessons(answers)
        first = slice(_JUDGES, _JUDGES + _ROWS_TO_START)
        blend = self._flat_blend(x[first], center_count(self.n_centers, len(x), x.shape[1]))
        momenta = RoughMetric(blend).solve(x[first]).momenta
        start = blend | head.start(momenta, y[first], self.random)
        descent = self._descent(start, head, np.zeros(x.shape[1]), np.arange(_JUDGES))
        descent.teacher = teacher
        least = _LEAST_NUMBER_LOSS if self.prior is None else _LEAST_CLASS_LOSS
        loss = max(teacher.loss, least * examples.loss_of(examples.mean))
        batches = endless_batches(x[_JUDGES:], y[_JUDGES:], self.random)
        stages = descent.follow(batches, (x[:_JUDGES], y[:_JUDGES]), self.most_steps, loss)
        gap, parameters = best_when_exact(stages, head, x[:_JUDGES], y[:_JUDGES])
        sharpness = self._sharpness(parameters, x[:_JUDGES], answers[:_JUDGES])
        return gap, Trained(parameters, descent.history, descent.n_steps, axes, sharpness)

    def _sharpness(self, parameters: Parameters, x: np.ndarray, y: np.ndarray) -> float:
        if self.prior is None:
            return 1.0
        head = ClassHead(self.prior, self.n_components)
        return head.calibrate(parameters, _exact_momenta(parameters, x), y)

    def _made_up_rows(self, examples: Examples) -> np.ndarray:
        pool = np.vstack([examples.x, examples.unlabelled])
        chances = np.ones(len(pool))
        weights = examples.weights
        if examples.n_classes:
            # More rows around a rare class. Their answers stay true, so this biases nothing.
            weights = weights / np.sqrt(examples.mean)[examples.y]
        chances[: len(weights)] = weights / weights.mean()
        count = int(np.clip(_ROWS_PER_STEP * self.most_steps, _JUDGES, _MOST_ROWS))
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

    def _flat_blend(self, x: np.ndarray, count: int) -> Parameters:
        centers = first_centers(x, count, self.random)
        rank = min(self.rank, x.shape[1]) if self.form == "low-rank" else None
        return flat_blend(centers, rank, self.random)

    def _descent(
        self, start: Parameters, head: Head, jitter: np.ndarray, units: np.ndarray
    ) -> Descent:
        full = self.form != "diagonal"
        return Descent(start, head, full, jitter, units, self.random, self.on_check)


def endless_batches(x: np.ndarray, y: np.ndarray, random: np.random.Generator) -> Batches:
    while True:
        for batch in np.array_split(random.permutation(len(x)), len(x) // BATCH):
            yield x[batch], y[batch]


def first_centers(x: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    count = min(count, len(np.unique(x, axis=0)))
    return KMeans(count, n_init=1, random_state=random.integers(2**31)).fit(x).cluster_centers_


def best_when_exact(
    stages: list[tuple[float, Parameters]], head: Head, x: np.ndarray, y: np.ndarray
) -> tuple[float, Parameters]:
    """The least loss under the exact solver, and the stage that has it.

    Training can lean on geodesics that are not the shortest, above all in two or three features.
    Predictions would then be worse than at an earlier stage.
    """
    least = np.inf
    best = stages[-1][1]
    for rough_loss, parameters in stages:
        if rough_loss >= least:
            continue
        loss = head.judge(parameters, _exact_momenta(parameters, x), y).losses.mean()
        if loss < least:
            least = loss
            best = parameters
    return least, best


def _exact_momenta(parameters: Parameters, x: np.ndarray) -> np.ndarray:
    """As predictions will find them. An unsolved row counts as the base point."""
    origin = np.zeros(x.shape[1])
    metric = RoughMetric(parameters).in_units(origin, np.ones_like(origin), full=True)
    logs = solve_rows(metric, x, origin, SolveOptions(tol=JUDGING_TOL)).log
    return np.nan_to_num(logs) @ metric.metric_matrix(origin)


def center_count(n_centers: int | str, n_rows: int, n_features: int) -> int:
    if n_centers != "auto":
        return int(n_centers)
    # A tensor overfits without several rows for each feature, and wide ones are slow.
    return int(np.clip(min(n_rows // 4, 800) // n_features, 4, 40))


def usual_steps(n_rows: int, taught: bool, classes: bool) -> int:
    """200 epochs of a small table, 3,000 steps for most, and 3 epochs of a large one.

    A taught metric can't overfit, so it may take longer; and numbers need more care than borders.
    """
    batches = n_rows / BATCH
    fewest = min(100 + 200 * batches, 3000)
    if taught:
        fewest = min(300 + 600 * batches, 5000) * (1.0 if classes else 1.6)
    return round(np.clip(3 * batches, fewest, 20_000))


def _jitter(n_rows: int, n_features: int, classes: bool) -> float:
    """The standard deviation of the noise that is added to the scaled training rows.

    Classes get more where few rows in many features leave wide gaps. Numbers don't, since noise
    in the rows biases a regression.
    """
    sparseness = np.sqrt(4000 / n_rows) * min(n_features / 10, 1)
    return 0.05 * float(np.clip(sparseness, 1, 3)) if classes else 0.05
