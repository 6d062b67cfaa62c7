"""The search for the Karcher mean: where it starts, and its passes over the data."""

import math
from collections.abc import Callable, Generator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, TypeVar

import dask.array as da
import numpy as np
import xarray as xr

from riemdask.chunked import Samples
from riemdask.chunked.estimator import progress_bar
from riemdask.errors import FLAG_OPTION, InputError, SolverError
from riemdask.geometry import Metric
from riemdask.geometry.solver import SolveOptions
from riemdask.statistics import rehearsal, step_control
from riemdask.statistics.centroid import Overview
from riemdask.statistics.passes import (
    FEWEST_ROWS_TO_DRAFT,
    Chunk,
    LogMap,
    Logs,
    NormalFrame,
    SolveTally,
    sum_over_chunks,
)
from riemdask.statistics.rehearsal import Rehearsal
from riemdask.statistics.starting import central_start
from riemdask.statistics.state import Callback, MeanState, Reading
from riemdask.statistics.step_control import LOOSEST_TOL, REHEARSED_TOL, WARM_TOL

_NEAR_OVERFLOW = 1e140


@dataclass(eq=False)
class Trial:
    """A pass that may turn out to be the last, before it is solved and summed.

    Whoever wants its Logs stores them inside `with trial:`, and points the trial at the copy.
    A `SolverError` in that block goes to the search, which shortens its step or raises it.
    """

    logs: Logs
    error: SolverError | None = None

    def dataset(self) -> xr.Dataset:
        return self.logs.dataset()

    def read_from(self, stored: xr.Dataset) -> None:
        self.logs = self.logs.read_from(stored)

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        self.error = error if isinstance(error, SolverError) else None
        return self.error is not None


T = TypeVar("T")
# Work that pauses at each `Trial`, and ends with a T.
Trials = Generator[Trial, None, T]


@dataclass(frozen=True, eq=False)
class Pass:
    """A finished pass at the full tolerance. `extra` is the total of the search's `summarise`."""

    reading: Reading
    logs: Logs
    extra: Any


@dataclass(eq=False)
class MeanSearch:
    """The data and settings of one search.

    Attributes
    ----------
    summarise, aligned
        As in `sum_over_chunks`: more to sum in every pass that may be the last, which costs far
        less than another pass.
    shift : ndarray of shape (D,), or None
        From the centroid to the mean, as it was for similar rows: a search then starts there.
    last : Pass or None
        The latest of those passes.
    direct : bool
        As in `MeanState`.
    """

    samples: Samples
    metric: Metric
    options: SolveOptions
    weights: da.Array | None = None
    coordinates: str = "normal"
    on_failure: str = "raise"
    summarise: Callable[..., Any] | None = None
    aligned: tuple[da.Array, ...] = ()
    shift: np.ndarray | None = None
    last: Pass | None = None
    direct: bool = False

    @property
    def fits_in_memory(self) -> bool:
        """Whether a pass's Logs can be held for a transform: it skips rows of no weight."""
        return not self.samples.lazy and self.weights is None

    def find(
        self,
        start: MeanState | np.ndarray | None,
        max_iter: int,
        callback: Callback | None = None,
        progress: bool | None = False,
    ) -> Trials[MeanState]:
        """Iterate to the converged state: from an earlier state, a point, or else the centroid."""
        state = start if isinstance(start, MeanState) else None
        done = state.n_iter if state else 0
        self.direct = state is not None and state.direct
        with progress_bar("Karcher mean", "pass", progress, done) as bar:
            while state is None or not state.converged:
                if state is None:
                    state = yield from self._first_pass(start)
                else:
                    state = yield from self._next_pass(state, max_iter)
                bar.set_postfix_str(f"residual {state.best.residual:.1e}", refresh=False)
                bar.update()
                if callback is not None:
                    callback(state)
        return state

    def settle(self, point: np.ndarray, left_out: tuple[int, ...] = ()) -> Trials[Pass]:
        """The pass at `point` and the full tolerance: `last`, if that is it, or a new one."""
        if self.last is None or not np.array_equal(self.last.reading.point, point):
            yield from self.measure(point, self.options.tol, left_out)
        assert self.last is not None
        return self.last

    def measure(
        self, point: np.ndarray, log_tol: float, left_out: tuple[int, ...] = ()
    ) -> Trials[Reading]:
        """One pass over all rows, with their Logs solved to `log_tol`."""
        log_map = LogMap.at(self.metric, point, self.options, self.coordinates, self.on_failure)
        solving: dict[str, Any] = {"log_tol": log_tol, "left_out": left_out, "direct": self.direct}
        trial = Trial(log_map.logs(self.samples, self.weights, **solving))
        may_be_last = log_tol == self.options.tol
        if may_be_last:
            yield trial
        if trial.error is not None:
            with self.samples.naming_rows():
                raise trial.error
        frame = log_map.frame
        in_sample = partial(rehearsal.sample_sums, frame, self.samples.n_samples, self._sample_size)
        summarise = partial(_pass_sums, frame, in_sample, self.summarise if may_be_last else None)
        (sums, sampled, extra), tally = sum_over_chunks(trial.logs, summarise, *self.aligned)
        reading = _reading(frame, sums, sampled, tally)
        if may_be_last:
            self.last = Pass(reading, trial.logs, extra)
        return reading

    def require_resumable(self, state: MeanState) -> None:
        if not isinstance(state, MeanState):
            raise InputError(f"resume takes a state that callback received, not {state!r}.")
        if state.best.flagged and self.on_failure == "raise":
            raise InputError(f"resume comes from a fit that flagged rows, and needs {FLAG_OPTION}.")
        theirs = (state.n_samples, len(state.mean), state.tol)
        ours = (*self.samples.data.shape, self.options.tol)
        if theirs != ours:
            raise InputError(
                f"resume comes from a fit with (rows, features, tol) = {theirs}, and this one has "
                f"{ours}. To start from its mean, pass init=state.mean instead."
            )

    def _first_pass(self, point: Any) -> Trials[MeanState]:
        tol = self.options.tol
        flat = is_flat(self.metric)
        # A flat metric's centroid, or a given start, may be the answer: only a full pass can tell.
        may_be_the_mean = point is not None or flat
        loosest = REHEARSED_TOL if self._sample_size else LOOSEST_TOL
        log_tol = tol if may_be_the_mean else max(loosest, tol)
        n_rehearsed = 0
        if point is None:
            flagging = self.on_failure == "flag"
            overview = self._overview
            centroid = overview.robust_centroid if flagging else overview.centroid
            can_fail = not flat or np.abs(centroid).max() > _NEAR_OVERFLOW
            if can_fail and not flagging and overview.is_outlier(centroid):
                # From a centroid that outliers dragged off, every row fails. A pass from the robust
                # one raises first, and names the row that is to blame.
                yield from self.measure(overview.robust_centroid, max(LOOSEST_TOL, tol))
            warm = self.shift is not None and not flat
            if warm:
                point = centroid + self.shift
                # It may be so near the mean that a looser pass would see only its own error.
                log_tol = max(WARM_TOL, tol)
            else:
                point = central_start(self.metric, self.samples, self.weights, centroid, power=2)
            if self._sample_size:
                rows = overview.without_outliers(overview.rows) if flagging else overview.rows
                trying = self._rehearsal(max(loosest, tol))
                point = trying.start(point, centroid - rows.mean(axis=0), warm)
                n_rehearsed = trying.n_solves
                self.direct = trying.direct
        reading = yield from self.measure(point, log_tol)
        reading = replace(reading, n_solves=reading.n_solves + n_rehearsed)
        state = step_control.first_state(reading, tol, log_tol, self.samples.n_samples)
        return self._planned(replace(state, direct=self.direct), log_tol)

    def _next_pass(self, state: MeanState, max_iter: int) -> Trials[MeanState]:
        step_control.require_hope(state, max_iter)
        n_rehearsed = 0
        if state.rehearse and self._sample_size:
            trying = self._rehearsal(step_control.rehearsal_tol(state))
            contraction = step_control.contraction_of(state, self._usual_contraction)
            state = replace(state, step=trying.improve(state.best, state.step, contraction))
            n_rehearsed = trying.n_solves
        try:
            point = step_control.end_of_step(state, self.metric)
            reading = yield from self.measure(point, state.log_tol, state.left_out)
        except SolverError:
            shorter = step_control.retreat(state, self.metric)
            if shorter is None:
                raise
        else:
            reading = replace(reading, n_solves=reading.n_solves + n_rehearsed)
            return self._planned(step_control.judge(state, reading, self.metric), state.log_tol)
        return (yield from self._next_pass(shorter, max_iter))

    def _planned(self, state: MeanState, last_tol: float) -> MeanState:
        """With the next pass's tolerance fitted to drafts, if the data are large enough for any."""
        moved_on = state.history[-1]["accepted"] and not state.converged
        if not moved_on or self.samples.n_samples < FEWEST_ROWS_TO_DRAFT or is_flat(self.metric):
            return state
        return step_control.drafting_on(state, last_tol, self._usual_contraction)

    def _rehearsal(self, log_tol: float) -> Rehearsal:
        sample = self._overview.sample
        return Rehearsal(sample, self.metric, self.options, self.on_failure, log_tol, self.direct)

    @property
    def _sample_size(self) -> int:
        # A sample of weighted rows could miss the few that carry most of the weight.
        if self.weights is not None or is_flat(self.metric):
            return 0
        return rehearsal.sample_size(self.samples.n_samples, self.samples.n_features)

    @property
    def _usual_contraction(self) -> float:
        size = self._sample_size
        return rehearsal.usual_contraction(size) if size else step_control.USUAL_CONTRACTION

    @cached_property
    def _overview(self) -> Overview:
        return Overview.of(self.samples, self.weights, self._sample_size)


def is_flat(metric: Metric) -> bool:
    """Whether Logs have a closed form, and so no error."""
    return metric._constant() is not None


def _mean_sums(frame: NormalFrame, chunk: Chunk) -> tuple[Any, ...]:
    """Weighted sums of 1, the Log, d², and the errors that the last two may have."""
    weighted = chunk.weights * chunk.distance
    return (
        float(chunk.weights.sum()),
        rehearsal.total_log(frame, chunk.coordinates, chunk.weights),
        float(weighted @ chunk.distance),
        float(weighted @ chunk.error),
        2 * float(weighted @ (chunk.distance * chunk.error)),
    )


def _pass_sums(
    frame: NormalFrame,
    in_sample: Callable[[Chunk], Any],
    extra: Callable[..., Any] | None,
    chunk: Chunk,
    *aligned: np.ndarray,
) -> tuple[Any, Any, Any]:
    sums = _mean_sums(frame, chunk)
    extra_sums = extra(chunk, *aligned) if extra else ()
    return sums, in_sample(chunk), extra_sums


def _reading(
    frame: NormalFrame, sums: tuple[Any, ...], sampled: tuple[Any, ...], tally: SolveTally
) -> Reading:
    n_sampled, sample_total = sampled
    weight, *totals = sums
    mean_log, variance, log_error, variance_error = (total / weight for total in totals)
    # A step below the spacing of floats can't move the point, and would keep the search going.
    mean_log[np.abs(mean_log) <= np.spacing(np.abs(frame.point))] = 0.0
    spread = math.sqrt(variance) or 1.0
    return Reading(
        point=frame.point,
        mean_log=mean_log,
        variance=variance,
        residual=float(np.linalg.norm(frame.from_logs(mean_log))) / spread,
        residual_error=log_error / spread,
        variance_error=variance_error,
        sample_log=sample_total / n_sampled if n_sampled else None,
        **vars(tally),
    )
