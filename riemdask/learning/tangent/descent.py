"""Stochastic descent on the metric and its head, stopped by rows that it doesn't train on.

The learning rate is first constant, while a running average of the parameters is scored on
held-out rows. With labels, descent then goes back to the last average that beats a constant
prediction and is not clearly worse than the best. With a teacher, it goes on until little is left
to gain. From there the rate falls to zero, on all rows.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Self

import numpy as np

from riemdask.kernels.coarse.adam import Adam, move
from riemdask.learning.side_by_side import count_threads
from riemdask.learning.tangent.blend import Parameters
from riemdask.learning.tangent.crew import Crew
from riemdask.learning.tangent.heads import Head, Verdict
from riemdask.learning.teaching.examples import Teacher

Batches = Iterator[tuple[np.ndarray, np.ndarray]]
# A gate that sharpens early makes geodesics hard to find.
_RELATIVE_RATES = {"centers": 1.2, "gate": 0.3, "local": 1.5, "axes": 0.8}
# All entries of a matrix's row move at once, so each gets a smaller step.
_MATRICES = ("local", "own", "shared", "gate", "axes")
_OF_EACH_CENTER = ("local", "own", "centers")
# Sharp weights and unlike tensors make geodesics slow to solve. So both must earn their keep.
_DECAYS = {"local": 0.06, "own": 0.06, "gate": 0.012}
# A center stays if, on some row's geodesic, it has this share of the largest weight.
_LEAST_WEIGHT = 0.1
_BATCHES_TO_PRUNE = 32
_FEWEST_STEPS_TO_ADAPT = 100
_WARM_UP = 50
_PATIENCE = 500
_CHECKS = 24
_COOLING_SHARE = 1 / 3
# A row whose gradient is below this share of the mean one may be skipped.
_SMALL_GRADIENT = 0.5
# As shares of a teacher's own loss: a gap that isn't worth more steps, and one so wide that a stall
# in it may be a saddle and not the end.
_SMALL_GAP = 0.01
_WIDE_GAP = 0.05
_STEPS_PER_LOOK = 100


@dataclass(frozen=True)
class Pace:
    """What suits a kind of head.

    Attributes
    ----------
    rate : float
        The learning rate.
    smoothing : float
        Multiplies the weight decays.
    small_gain : float
        Twice the steps must take this share off the whole loss: the teacher's, plus the gap to it.
    """

    rate: float
    smoothing: float
    small_gain: float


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
    pace: Pace
    units: np.ndarray  # for each held-out row; rows of one unit count as one observation
    random: np.random.Generator
    on_check: Callable[[dict[str, float]], None]
    may_prune: bool = False
    teacher: Teacher | None = None
    # (D,): noise on each training row, which smooths the map between rows
    jitter: np.ndarray | None = None
    history: list[dict[str, float]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._arrange(self.start, dict.fromkeys(self.start, 0.0), dict.fromkeys(self.start, 0.0))
        self._usual_norm = 0.0
        self._usual_size = 0.0
        self._losses = list[float]()
        self.n_steps = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._crew.dismiss()

    def run(
        self, training: Batches, every: Batches, held_out: tuple[np.ndarray, ...], most: int
    ) -> tuple[Parameters, Parameters]:
        """The last parameters that haven't seen the held-out rows, and the final ones."""
        level = round(most * (1 - _COOLING_SHARE))
        reached = self._explore(training, held_out, level)
        unseen = self._kept(self._values)
        self._cool(every, reached, _cooling(reached, most), _interval(level))
        return unseen, self._kept(self._values)

    def follow(
        self,
        lessons: Batches,
        judges: tuple[np.ndarray, ...],
        usual: tuple[np.ndarray, ...],
        most: int,
        teachers_loss: float,
    ) -> list[tuple[float, Parameters]]:
        """Train on a teacher's answers. Gives a few stages, the last first, each with its loss.

        That is on the `judges`. The gain that is worth more steps is on the `usual` rows.
        """
        gap = self._judge(self._average, *judges).losses.mean()
        usual_gaps = dict[int, float]()
        stages = [(gap, self._kept(self._average))]
        # A linear teacher is matched from the start.
        if gap < _SMALL_GAP / 4 * teachers_loss:
            return stages
        level = round(most * (1 - _COOLING_SHARE))
        for step in range(1, level + 1):
            self._advance(lessons, step)
            looks, rest = divmod(step, _STEPS_PER_LOOK)
            # At 1, 2, 3, 4, 6, 8, 12 and so on, so that there was also a look at half of them.
            if rest or looks // (looks & -looks) > 3:
                continue
            gap = self._judge(self._average, *judges).losses.mean()
            usual_gaps[step] = self._verdict(self._average, *usual).losses.mean()
            if looks.bit_count() == 1:
                stages.append((gap, self._kept(self._average)))
            is_matched = gap < _SMALL_GAP * teachers_loss
            if is_matched or _is_stalled(usual_gaps, step, teachers_loss, self.pace.small_gain):
                break
        self._cool(lessons, self.n_steps, _cooling(self.n_steps, most), _STEPS_PER_LOOK)
        last = self._judge(self._values, *judges).losses.mean()
        return [(last, self._kept(self._values)), *reversed(stages)]

    def _arrange(self, parameters: Parameters, *moments: Mapping[str, np.ndarray | float]) -> None:
        """The vectors and their crew. Kernels hold their addresses, so they change in place."""
        self._shapes = {name: each.shape for name, each in parameters.items()}
        rates = {name: _RELATIVE_RATES.get(name, 1.0) for name in parameters}
        for name in rates.keys() & _MATRICES:
            rates[name] /= np.sqrt(len(parameters["axes" if name == "axes" else "shared"]))
        decays = {name: self.pace.smoothing * _DECAYS.get(name, 0.0) for name in parameters}
        self._values = values = self._flat(parameters)
        gradient = np.zeros_like(values)
        self._average = values.copy()
        mean, square = map(self._flat, moments)
        self._adam = Adam(
            values, gradient, self._flat(rates), self._flat(decays), mean, square, self._average
        )
        self._crew = Crew(self._named(values), self._named(gradient), self.head, count_threads())

    def _prune(self, batches: Batches) -> None:
        """Drop the centers that carry no weight, and would only slow every later solve."""
        rows = np.vstack([x for x, _ in islice(batches, _BATCHES_TO_PRUNE)])
        weights = self._crew.weights(rows)
        is_idle = (weights < _LEAST_WEIGHT * weights.max(axis=1, keepdims=True)).all(axis=0)
        vectors = [self._named(each) for each in (self._values, self._adam.mean, self._adam.square)]
        for named in vectors:
            for name in named.keys() & _OF_EACH_CENTER:
                named[name] = named[name][~is_idle]
        self._crew.dismiss()
        self._arrange(*vectors)

    def _advance(self, batches: Batches, step: int) -> None:
        """A step at the full rate. The average spans the last eighth of them, and at most 50."""
        self._step(batches, min(1, step / _WARM_UP), recency=1 / min(1 + step / 8, 50))

    def _cool(self, batches: Batches, reached: int, steps: int, interval: int) -> None:
        if self.may_prune and steps >= _FEWEST_STEPS_TO_ADAPT:
            self._prune(batches)
        for step in range(steps):
            warmed = min(1, (reached + step) / _WARM_UP)
            self._step(batches, warmed * (1 - step / steps))
            if (steps - 1 - step) % interval == 0:
                self._record(None)

    def _explore(self, training: Batches, held_out: tuple[np.ndarray, ...], most: int) -> int:
        """Descend, and go back to the last good average. Returns its step."""
        held_x, held_y = held_out
        average = self._average
        # Judging costs a solve for each held-out row, so many rows are judged less often.
        interval = max(_interval(most), len(held_x) // 10)
        best = self._judge(average, held_x, held_y)
        # What the head predicts without seeing the rows.
        blind = self.head.judge(
            self.start, np.zeros((len(held_x), len(self.start["projection"]))), held_y
        )
        kept_values = average.copy()
        kept_step = 0
        best_step = 0
        for step in range(1, most + 1):
            self._advance(training, step)
            if (most - step) % interval:
                continue
            verdict = self._judge(average, held_x, held_y)
            if verdict.losses.mean() < best.losses.mean():
                best = verdict
                best_step = step
            if self._beats(verdict, blind, 1) and not self._beats(best, verdict, 2):
                kept_values = average.copy()
                kept_step = step
            is_noise = not kept_step and step > 3 * _PATIENCE
            if is_noise or step > best_step + max(best_step, _PATIENCE):
                break
        self._values[:] = kept_values
        return kept_step

    def _step(self, batches: Batches, share: float, recency: float = 0.0) -> None:
        """One step on the next batch, at this `share` of the full learning rate."""
        x, y = next(batches)
        if self.jitter is not None:
            x = x + self.jitter * self.random.standard_normal(x.shape)
        small = _SMALL_GRADIENT * self._usual_size
        loss, size = self._crew.learn(x, y, small, self.random.random(len(x)))
        self._losses.append(loss)
        self.n_steps += 1
        norm = float(np.linalg.norm(self._adam.gradient))
        if not 0 < norm < np.inf:
            return
        self._usual_size += (size - self._usual_size) / min(self.n_steps, 10)
        # Clip the norm to twice the usual: one row near a conjugate point could wreck the fit.
        usual = self._usual_norm or norm
        allowed = min(norm, 2 * usual)
        self._usual_norm = 0.9 * usual + 0.1 * allowed
        move(self._adam, self.n_steps, float(self.pace.rate * share), allowed / norm, recency)

    def _judge(self, values: np.ndarray, x: np.ndarray, y: np.ndarray) -> Verdict:
        verdict = self._verdict(values, x, y)
        self._record(verdict)
        return verdict

    def _verdict(self, values: np.ndarray, x: np.ndarray, y: np.ndarray) -> Verdict:
        current = self._values.copy()
        self._values[:] = values
        momenta = self._crew.momenta(x)
        self._values[:] = current
        return self.head.judge(self._named(values), momenta, y)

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

    def _kept(self, values: np.ndarray) -> Parameters:
        return self._named(values.astype(float))

    def _flat(self, named: Mapping[str, np.ndarray | float]) -> np.ndarray:
        parts = [np.broadcast_to(named[name], shape) for name, shape in self._shapes.items()]
        return np.concatenate(parts, axis=None, dtype=np.float32)

    def _named(self, values: np.ndarray) -> Parameters:
        ends = np.cumsum([math.prod(shape) for shape in self._shapes.values()])
        parts = zip(self._shapes.items(), np.split(values, ends[:-1]), strict=True)
        return {name: part.reshape(shape) for (name, shape), part in parts}


def _is_stalled(gaps: dict[int, float], step: int, teachers_loss: float, small_gain: float) -> bool:
    """By the gaps to the teacher at some steps, up to this one."""
    gap = gaps[step]
    if step < (_PATIENCE if gap > _WIDE_GAP * teachers_loss else 3 * _STEPS_PER_LOOK):
        return False
    before = gaps[max(each for each in gaps if 2 * each <= step)]
    return before - gap < small_gain * (teachers_loss + gap)


def _cooling(reached: int, most: int) -> int:
    """The steps over which the rate falls, after so many at the full rate."""
    return min(math.ceil(reached * _COOLING_SHARE / (1 - _COOLING_SHARE)), most - reached)


def _interval(steps: int) -> int:
    return max(steps // _CHECKS, 5)
