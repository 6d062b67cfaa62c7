"""Proposals for the next step to the mean: quasi-Newton ones, improved on a sample of the rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Protocol

import numpy as np

from riemdask.errors import SolverError
from riemdask.geometry import Metric
from riemdask.geometry.rows import exp_rows
from riemdask.statistics.frame import Frame
from riemdask.statistics.state import Reading

# The variance's curvature is 1 in flat space. A secant far outside this range measured a jump.
_CURVATURES = (1e-3, 1e3)
_MOST_REHEARSALS = 6


class Measure(Protocol):
    def __call__(self, point: np.ndarray, log_tol: float, /) -> Reading: ...


def quasi_newton_step(trail: Sequence[Reading], frame: Frame) -> np.ndarray:
    """The last mean Log, times L-BFGS's inverse Hessian from the secants along the trail."""
    secants = []
    for older, newer in pairwise(trail):
        moved = frame.from_logs(newer.point - older.point)
        changed = frame.from_logs(older.mean_log - newer.mean_log)
        overlap = moved @ changed
        if overlap > max(_CURVATURES[0] * moved @ moved, changed @ changed / _CURVATURES[1]):
            secants.append((moved, changed, overlap))
    step = frame.from_logs(trail[-1].mean_log)
    shares = []
    for moved, changed, overlap in reversed(secants):
        shares.append(moved @ step / overlap)
        step = step - shares[-1] * changed
    if secants:
        _, changed, overlap = secants[-1]
        step = step * (overlap / (changed @ changed))
    for (moved, changed, overlap), share in zip(secants, reversed(shares), strict=True):
        step = step + (share - changed @ step / overlap) * moved
    length, reach = np.linalg.norm(step), math.sqrt(trail[-1].variance)
    return frame.to_logs(step * (reach / length) if length > reach else step)


@dataclass(eq=False)
class Rehearsal:
    """Tries steps on a sample of the rows, before a pass over all of them is spent on one.

    The sample's mean Log is off by its sampling error, but that error barely changes from one
    point to the next. Once it is subtracted, the sample can finish most of the way by itself.

    Attributes
    ----------
    n_solves : int
        Those made so far.
    """

    metric: Metric
    measure_sample: Measure
    log_tol: float
    n_solves: int = 0

    def start(self, centroid: np.ndarray, sample_centroid: np.ndarray) -> np.ndarray:
        """A first guess at the mean. The centroids' gap stands in for the sampling error."""
        try:
            sampled = self._measure(centroid)
            guess = replace(sampled, mean_log=sampled.mean_log + centroid - sample_centroid)
            return self._exp(self._improve(guess, sampled, guess.mean_log), centroid)
        except SolverError:
            # The full pass meets the same row, and names it.
            return centroid

    def improve(self, whole: Reading, step: np.ndarray) -> np.ndarray:
        """A better step than `step` from the point of a full pass, or else that one."""
        try:
            return self._improve(whole, self._measure(whole.point), step)
        except SolverError:
            return step

    def _improve(self, whole: Reading, sampled: Reading, proposed: np.ndarray) -> np.ndarray:
        frame = Frame.at(self.metric, whole.point)
        sampling_error = whole.mean_log - sampled.mean_log
        # Points here are steps from the base, in its tangent space.
        trail, step = [replace(whole, point=np.zeros_like(proposed))], proposed
        sizes = [np.linalg.norm(frame.from_logs(whole.mean_log))]
        # Beyond this, the sample's curvature differs too much from the data's.
        goal = 0.1 * sizes[0] / math.sqrt(sampled.n_solves)
        for _ in range(_MOST_REHEARSALS):
            mean_log = self._measure(self._exp(step, whole.point)).mean_log + sampling_error
            trail.append(replace(whole, point=step, mean_log=mean_log))
            sizes.append(np.linalg.norm(frame.from_logs(mean_log)))
            step = step + quasi_newton_step(trail, frame)
            if sizes[-1] ** 2 <= goal * sizes[-2]:
                break
        return step if sizes[-1] < sizes[0] / 2 else proposed

    def _measure(self, point: np.ndarray) -> Reading:
        reading = self.measure_sample(point, self.log_tol)
        self.n_solves += reading.n_solves
        return reading

    def _exp(self, step: np.ndarray, base: np.ndarray) -> np.ndarray:
        return exp_rows(self.metric, step[None], base)[0]
