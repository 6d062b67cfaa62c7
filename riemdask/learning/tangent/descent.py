"""Stochastic descent on the metric and its head, stopped by rows that it doesn't train on.

The learning rate is first constant, while a running average of the parameters is scored on
held-out rows. With labels, descent then goes back to the last average that beats a constant
prediction and is not clearly worse than the best. With a teacher, it goes on until little is left
to gain. From there the rate falls to zero, on all rows.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from riemdask.learning.tangent.blend import Parameters, RoughMetric
from riemdask.learning.tangent.heads import Head, Verdict
from riemdask.learning.teaching.examples import Teacher

Batches = Iterator[tuple[np.ndarray, np.ndarray]]
_RATE = 0.03
# Adam's β₁ and β₂.
_MOMENTUM = 0.9
_MEMORY = 0.99
# Centers have far to go, while a gate that sharpens early makes geodesics hard to find.
_RELATIVE_RATES = {"centers": 2.0, "gate": 0.4}
_DECAYS = {"local": 0.03, "own": 0.03}
_WARM_UP = 50
_PATIENCE = 500
_CHECKS = 24
_COOLING_SHARE = 1 / 3
# A row whose gradient is below this share of the mean one may be skipped.
_SMALL_GRADIENT = 0.5
# As shares of a teacher's own loss: a gain that isn't worth more steps, and a gap so wide that a
# stall in it is more likely a saddle than the end.
_SMALL_GAIN = 0.01
_WIDE_GAP = 0.05
_STEPS_PER_LOOK = 100


@dataclass(eq=False)
class Descent:
    """AdamW on all parameters as one vector in single precision.

    Attributes
    ----------
    history : list of dict
        One record for each check.
    """

    start: Parameters
    head: Head
    full: bool
    jitter: np.ndarray  # (D,): noise on each training row, which smooths the map between rows
    units: np.ndarray  # for each held-out row; rows of one unit count as one observation
    random: np.random.Generator
    on_check: Callable[[dict[str, float]], None]
    teacher: Teacher | None = None
    rate: float = _RATE
    history: list[dict[str, float]] = field(default_factory=list)

    def __post_init__(self) -> None:
        size = len(self.start["shared"])
        # All entries of a full matrix move at once, so each gets a smaller step.
        # Diagonal matrices stay diagonal, because their other entries have a rate of zero.
        entries = size**-0.5 if self.full else np.eye(size)
        self._values = self._flat(self.start)
        self._rates = self._flat(
            {
                name: _RELATIVE_RATES.get(name, 1.0) * (entries if name in MATRICES else 1.0)
                for name in self.start
            }
        )
        self._decay = self._flat({name: _DECAYS.get(name, 0.0) for name in self.start})
        self._mean = np.zeros(len(self._values), np.float32)
        self._square = np.zeros(len(self._values), np.float32)
        self._usual_norm = 0.0
        self._losses = list[float]()
        self._work: CoarseWork | None = None
        self.n_steps = 0

    def run(
        self, training: Batches, every: Batches, held_out: tuple[np.ndarray, ...], most: int
    ) -> tuple[Parameters, Parameters]:
        """The last parameters that haven't seen the held-out rows, and the final ones."""
        level = round(most * (1 - _COOLING_SHARE))
        reached = self._explore(training, held_out, level)
        unseen = self._named(self._values.astype(float))
        cooling = min(round(reached * _COOLING_SHARE / (1 - _COOLING_SHARE)), most - level)
        self._cool(every, reached, cooling, _interval(level))
        return unseen, self._named(self._values.astype(float))

    def follow(
        self, lessons: Batches, judges: tuple[np.ndarray, ...], most: int, teachers_loss: float
    ) -> list[tuple[float, Parameters]]:
        """Train on a teacher's answers. Gives a few stages, the last first, each with its loss."""
        small = _SMALL_GAIN * teachers_loss
        average = self._values.copy()
        gaps = [self._judge(average, *judges).losses.mean()]
        stages = [(gaps[0], self._named(average.astype(float)))]
        # A linear teacher is matched from the start.
        if gaps[0] < small / 4:
            return stages
        for step in range(1, most // 2 + 1):
            self._advance(lessons, step, average)
            looks, rest = divmod(step, _STEPS_PER_LOOK)
            if rest:
                continue
            gaps.append(self._judge(average, *judges).losses.mean())
            if looks.bit_count() == 1:
                stages.append((gaps[-1], self._named(average.astype(float))))
            gain = gaps[looks // 2] - gaps[-1]
            is_stalled = looks > 2 and gain < small and gaps[-1] < _WIDE_GAP * teachers_loss
            if is_stalled or gaps[-1] < small:
                break
        self._cool(lessons, self.n_steps, self.n_steps, _STEPS_PER_LOOK)
        last = self._judge(self._values, *judges).losses.mean()
        return [(last, self._named(self._values.astype(float))), *reversed(stages)]

    def _advance(self, batches: Batches, step: int, average: np.ndarray) -> None:
        """A step at the full rate. `average` spans the last eighth of the steps, and at most 50."""
        x, y = next(batches)
        self._step(x, y, min(1, step / _WARM_UP))
        average += (self._values - average) / min(1 + step / 8, 50)

    def _cool(self, batches: Batches, reached: int, steps: int, interval: int) -> None:
        for step in range(steps):
            warmed = min(1, (reached + step) / _WARM_UP)
            x, y = next(batches)
            self._step(x, y, warmed * (1 - step / steps))
            if (steps - 1 - step) % interval == 0:
                self._record(None)

    def _explore(self, training: Batches, held_out: tuple[np.ndarray, ...], most: int) -> int:
        """Descend, and go back to the last good average. Returns its step."""
        held_x, held_y = held_out
        average = self._values.copy()
        # Judging costs a solve for each held-out row, so many rows are judged less often.
        interval = max(_interval(most), len(held_x) // 10)
        best = self._judge(average, held_x, held_y)
        # What the head predicts without seeing the rows.
        blind = self.head.judge(self.start, np.zeros_like(held_x), held_y)
        kept_values = average.copy()
        kept_step = 0
        best_step = 0
        for step in range(1, most + 1):
            self._advance(training, step, average)
            if (most - step) % interval:
                continue
            verdict = self._judge(average, held_x, held_y)
            if verdict.losses.mean() < best.losses.mean():
                best = verdict
                best_step = step
            if self._beats(verdict, blind, 1) and not self._beats(best, verdict, 2):
                kept_values = average.copy()
                kept_step = step
            if step > max(2 * best_step, kept_step + _PATIENCE):
                break
        self._values = kept_values
        return kept_step

    def _step(self, x: np.ndarray, y: np.ndarray, share: float) -> None:
        """One step on a batch, at this `share` of the full learning rate."""
        parameters = self._named(self._values)
        metric = self._metric(parameters)
        rough = metric.solve(x + self.jitter * self.random.standard_normal(x.shape))
        usable = np.isfinite(rough.momenta).all(axis=1)
        loss, by_momenta, gradient = self.head.gradient(
            parameters, rough.momenta[usable], y[usable]
        )
        # Each row's gradient costs a Jacobi field, so rows with a small one are subsampled.
        # Dividing by the chance keeps the sum unbiased.
        sizes = np.where(rough.converged[usable], np.linalg.norm(by_momenta, axis=1), 0.0)
        chances = np.minimum(sizes / (_SMALL_GRADIENT * sizes.mean() + 1e-30), 1)
        taken = self.random.random(len(sizes)) < chances
        velocities = rough.velocities[usable][taken]
        gradient |= metric.gradient(velocities, by_momenta[taken] / chances[taken, None])
        self._losses.append(loss)
        self._move(self._flat(gradient), self.rate * share)

    def _move(self, gradient: np.ndarray, rate: float) -> None:
        self.n_steps += 1
        norm = float(np.linalg.norm(gradient))
        if not 0 < norm < np.inf:
            return
        # Clip the norm to twice the usual: one row near a conjugate point could wreck the fit.
        usual = self._usual_norm or norm
        allowed = min(norm, 2 * usual)
        self._usual_norm = 0.9 * usual + 0.1 * allowed
        gradient *= allowed / norm
        self._mean += (1 - _MOMENTUM) * (gradient - self._mean)
        self._square += (1 - _MEMORY) * (gradient**2 - self._square)
        unbiased = (1 - _MEMORY**self.n_steps) ** 0.5 / (1 - _MOMENTUM**self.n_steps)
        direction = unbiased * self._mean / (np.sqrt(self._square) + 1e-8)
        self._values -= rate * (self._rates * direction + self._decay * self._values)

    def _judge(self, values: np.ndarray, x: np.ndarray, y: np.ndarray) -> Verdict:
        parameters = self._named(values)
        verdict = self.head.judge(parameters, self._metric(parameters).solve(x).momenta, y)
        self._record(verdict)
        return verdict

    def _beats(self, one: Verdict, other: Verdict, standard_errors: float) -> bool:
        """Whether `one` has the lower loss by so many standard errors, clustered by unit."""
        gains = other.losses - one.losses
        deviations = np.bincount(self.units, gains - gains.mean())
        return bool(gains.sum() > standard_errors * np.linalg.norm(deviations))

    def _record(self, verdict: Verdict | None) -> None:
        figures = np.nan, np.nan
        if verdict:
            figures = float(verdict.losses.mean()), verdict.error
        if verdict and self.teacher:
            figures = self.teacher.on_new_rows(*figures)
        record = {
            "step": self.n_steps,
            "loss": float(np.mean(self._losses or np.nan)),
            "held_out_loss": figures[0],
            "held_out_error": figures[1],
        }
        self._losses.clear()
        self.history.append(record)
        self.on_check(record)

    def _metric(self, parameters: Parameters) -> RoughMetric:
        metric = RoughMetric(parameters, work=self._work)
        self._work = metric.work
        return metric

    def _flat(self, named: Mapping[str, np.ndarray | float]) -> np.ndarray:
        parts = [np.broadcast_to(named[name], like.shape) for name, like in self.start.items()]
        return np.concatenate(parts, axis=None, dtype=np.float32)

    def _named(self, values: np.ndarray) -> Parameters:
        named = {}
        at = 0
        for name, like in self.start.items():
            named[name] = values[at : at + like.size].reshape(like.shape)
            at += like.size
        return named


def _interval(steps: int) -> int:
    return max(steps // _CHECKS, 5)
