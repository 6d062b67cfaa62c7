"""Steps toward the mean are tried on a sample, before a pass over all rows is spent on one."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from riemdask.chunked import Samples
from riemdask.errors import SolverError
from riemdask.geometry import BlendedMetric, Metric
from riemdask.geometry.solver import SolveOptions, exp_rows
from riemdask.statistics.passes import (
    FEWEST_ROWS_TO_DRAFT,
    Chunk,
    LogMap,
    NormalFrame,
    sum_over_chunks,
)
from riemdask.statistics.starting import positions_among
from riemdask.statistics.state import Reading
from riemdask.statistics.step_control import quasi_newton_step

FEWEST_ROWS_TO_SAMPLE = 2000
# A sample's errors depend only on its size. With this many rows, three passes usually suffice.
_ENOUGH_ROWS = 1024
# Shares of all rows, within which a sample costs little, and beyond which it costs too much.
_CHEAP_SHARE = 1 / 16
_LARGEST_SHARE = 1 / 4
# The sample travels in the graph, so it is kept to 8 MB unless that leaves too few rows.
_SAMPLE_VALUES = 2**20
_SAMPLE_ROWS = (128, 4096)
# A rehearsed step leaves about this share of the residual, over the root of the sample's size.
_CURVATURE_ERROR = 0.3
# Rehearsing stops at this share of the errors that it can't remove.
_NEGLIGIBLE = 0.3
_MOST_REHEARSALS = 6
_WITHIN_NOISE = 1.3
# In fewer features, some rows outside the sample may well take a detour.
_ROOMY_FEATURES = 16


def sample_size(n_rows: int, n_features: int) -> int:
    """How many rows to rehearse on; 0 where that would save no time."""
    if n_rows < FEWEST_ROWS_TO_SAMPLE:
        return 0
    wanted = min(max(_ENOUGH_ROWS, _CHEAP_SHARE * n_rows), _LARGEST_SHARE * n_rows)
    return min(math.ceil(wanted), int(np.clip(_SAMPLE_VALUES // n_features, *_SAMPLE_ROWS)))


def usual_contraction(size: int) -> float:
    """The ratio of a pass's residual to the last, after a rehearsal on `size` rows."""
    return _CURVATURE_ERROR / math.sqrt(size)


def total_log(frame: NormalFrame, coordinates: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weighted sum of the Logs with these coordinates."""
    if frame.rescaled:
        return weights @ frame.to_logs(coordinates)
    return frame.to_logs(weights @ coordinates)


def sample_sums(frame: NormalFrame, n_rows: int, size: int, chunk: Chunk) -> tuple[Any, ...]:
    """Over those of a full pass's chunk that are in the sample: the sums of 1 and of the Log."""
    places = positions_among(n_rows, size, chunk.first_row, len(chunk.weights))
    weights = chunk.weights[places]
    return float(weights.sum()), total_log(frame, chunk.coordinates[places], weights)


@dataclass(eq=False)
class Rehearsal:
    """The sample's mean Log is off by an error that barely changes from one point to the next.

    Once that is subtracted, the sample can finish most of the way by itself.

    Attributes
    ----------
    log_tol : float
        The tolerance of the sample's solves.
    direct : bool
        Whether drafts skip the search for detours. `start` finds out if they may.
    n_solves : int
        Those made so far.
    """

    sample: Samples
    metric: Metric
    options: SolveOptions
    on_failure: str
    log_tol: float
    direct: bool
    n_solves: int = 0

    def start(self, point: np.ndarray, gap: np.ndarray, warm: bool) -> np.ndarray:
        """A first guess at the mean.

        `gap`, the data's centroid less the sample's, stands in for the sampling error.
        A `warm` point is a guess already, and takes one step if the sample can tell it is off.
        """
        try:
            frame = NormalFrame.at(self.metric, point)
            mean_log, variance, noise = self._measure(point)
            self._drop_idle_detours(point, variance)
            pull = mean_log + gap
            off = np.linalg.norm(frame.from_logs(pull))
            if warm and off <= _WITHIN_NOISE * noise:
                return point
            # A whole step misses by about the share by which the Logs differ from the chords.
            if not warm and off**2 > noise * math.sqrt(variance):
                guess = Reading(point, pull, variance, 0.0, 0.0, 0.0, 0.0, 0)
                pull = self._improve(guess, frame, gap, pull, noise)
            return self._exp(pull, point)
        except SolverError:
            # The full pass meets the same row, and names it.
            return point

    def improve(self, whole: Reading, step: np.ndarray, contraction: float) -> np.ndarray:
        """A better step than `step` from the point of a full pass, or else that one.

        `contraction` is the share of the residual that such a step is expected to leave.
        """
        if whole.sample_log is None:
            return step
        frame = NormalFrame.at(self.metric, whole.point)
        # The rest is lost in the sample's own curvature, or is within the tolerance anyway.
        left = max(contraction * whole.residual, self.options.tol / 2)
        # Where the pass was looser than the rehearsal is, this holds its solves' bias too.
        error = whole.mean_log - whole.sample_log
        try:
            return self._improve(whole, frame, error, step, left * math.sqrt(whole.variance))
        except SolverError:
            return step

    def _drop_idle_detours(self, point: np.ndarray, variance: float) -> None:
        """Go `direct` if that changes no row's distance: the search takes a quarter of a draft."""
        metric = self.metric
        is_plain = isinstance(metric, BlendedMetric) and metric.background is None
        is_roomy = metric.n_features >= _ROOMY_FEATURES
        drafts = self.log_tol > self.options.tol and self.sample.n_samples >= FEWEST_ROWS_TO_DRAFT
        if is_plain and is_roomy and drafts and self.options.search == "detours":
            trial = replace(self, direct=True, n_solves=0)
            self.direct = trial._measure(point)[1] == variance
            self.n_solves += trial.n_solves

    def _improve(
        self, whole: Reading, frame: NormalFrame, error: np.ndarray, step: np.ndarray, left: float
    ) -> np.ndarray:
        """Descend on the sample's mean Log plus `error`, until that is well below `left`."""
        proposed = step
        # Points here are steps from the base, in its tangent space.
        trail = [replace(whole, point=np.zeros_like(step))]
        sizes = [np.linalg.norm(frame.from_logs(whole.mean_log))]
        for _ in range(_MOST_REHEARSALS):
            mean_log = self._measure(self._exp(step, whole.point))[0] + error
            trail.append(replace(whole, point=step, mean_log=mean_log))
            sizes.append(np.linalg.norm(frame.from_logs(mean_log)))
            step = step + quasi_newton_step(trail, frame)
            # If it keeps falling at this rate, the next size is negligible.
            if sizes[-1] ** 2 <= _NEGLIGIBLE * left * sizes[-2]:
                break
        return step if sizes[-1] < sizes[0] / 2 else proposed

    def _measure(self, point: np.ndarray) -> tuple[np.ndarray, float, float]:
        """The sample's mean Log, its variance, and the length of the mean Log's sampling error.

        The error of the rows' chords is known from the two centroids, so only that of the Logs'
        differences from the chords is counted.
        """
        log_map = LogMap.at(self.metric, point, self.options, on_failure=self.on_failure)
        logs = log_map.logs(self.sample, log_tol=self.log_tol, direct=self.direct)
        sums, tally = sum_over_chunks(logs, partial(_sums, log_map.frame), self.sample.data)
        self.n_solves += tally.n_solves
        count, total, squares, chord_gaps = sums
        return log_map.frame.to_logs(total / count), squares / count, math.sqrt(chord_gaps) / count

    def _exp(self, step: np.ndarray, base: np.ndarray) -> np.ndarray:
        return exp_rows(self.metric, step[None], base)[0]


def _sums(frame: NormalFrame, chunk: Chunk, rows: np.ndarray) -> tuple[Any, ...]:
    """Over the solved rows: 1, the coordinates, d², and the squared gap from Log to chord."""
    solved = chunk.weights > 0
    coordinates = chunk.coordinates[solved]
    gaps = coordinates - frame.from_logs(rows[solved] - frame.point)
    squares = float(chunk.distance @ chunk.distance)
    return len(gaps), coordinates.sum(axis=0), squares, float(np.vdot(gaps, gaps))
