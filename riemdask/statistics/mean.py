"""The Karcher mean: the point with the least mean squared geodesic distance to the data."""

import itertools
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter

from riemdask.arguments import require_count
from riemdask.chunked import Samples
from riemdask.chunked.estimator import ChunkedEstimator
from riemdask.errors import InputError
from riemdask.geometry import Metric, euclidean_metric
from riemdask.geometry.rows import SolveOptions
from riemdask.statistics.descent import LOOSEST_TOL, descend, first_state
from riemdask.statistics.inputs import Weights, as_point
from riemdask.statistics.passes import Passes
from riemdask.statistics.progress import progress_bar
from riemdask.statistics.state import MeanState, history_table
from riemdask.statistics.steps import Measure, Rehearsal

Callback = Callable[[MeanState], object]


class MeanEstimator(ChunkedEstimator):
    """The base of the estimators that begin by finding the Karcher mean."""

    metric: Any
    tol: float
    max_iter: int
    search: str
    init: Any
    progress: bool | None

    _sign_of_fit = "mean_"

    def _options(self) -> SolveOptions:
        return SolveOptions(tol=self.tol, search=self.search)

    def _fit_metric(self, samples: Samples, y: Any, sample_weight: Any) -> None:
        require_count("max_iter", self.max_iter)
        metric = self.metric
        if metric is None:
            metric = euclidean_metric(samples.n_features)
        elif hasattr(metric, "fit") and not isinstance(metric, type):
            weighted = sample_weight is not None and has_fit_parameter(metric, "sample_weight")
            extra = {"sample_weight": sample_weight} if weighted else {}
            metric = getattr(clone(metric).fit(samples, y, **extra), "metric_", None)
        if not isinstance(metric, Metric):
            raise InputError(
                "metric must be a BlendedMetric, a FunctionMetric, a learner such as LocalLMNN(), "
                f"or None for the Euclidean metric; not {self.metric!r}."
            )
        if metric.n_features != samples.n_features:
            raise InputError(
                f"X has {samples.n_features} features, but the metric has {metric.n_features}."
            )
        self.metric_ = metric

    def _passes(self, X: Any, y: Any, sample_weight: Any, coordinates: str = "normal") -> Passes:
        options = self._options()
        samples = self._fit_samples(X)
        weights = Weights.of(sample_weight, samples)
        self._fit_metric(samples, y, sample_weight)
        return Passes(samples, self.metric_, options, weights.values, coordinates=coordinates)

    def _fit_mean(
        self, passes: Passes, callback: Callback | None, resume: MeanState | None
    ) -> None:
        if resume is not None:
            _require_resumable(resume, passes)
        sample = passes.measure_sample if passes.can_sample and not is_flat(self.metric_) else None
        with progress_bar(self.progress, resume.n_iter if resume else 0) as bar:
            state = resume or self._start(passes, sample)
            later = descend(state, self.metric_, passes.measure, self.max_iter, sample)
            for state in itertools.chain([] if resume else [state], later):  # noqa: B020
                bar.set_postfix_str(f"residual {state.best.residual:.1e}", refresh=False)
                bar.update()
                if callback is not None:
                    callback(state)
        self.mean_ = state.mean
        self.variance_ = state.best.variance
        self.n_iter_ = state.n_iter
        self.history_ = history_table(state.history)

    def _start(self, passes: Passes, sample: Measure | None) -> MeanState:
        tol, rehearsed = passes.options.tol, 0
        # A flat metric's centroid, or a given start, may be the answer: only a full pass can tell.
        log_tol = tol if self.init is not None or is_flat(self.metric_) else max(LOOSEST_TOL, tol)
        if self.init is not None:
            point = as_point(self.init, self.layout_, "init")
        else:
            point = passes.centroid()
            if sample:
                rehearsal = Rehearsal(self.metric_, sample, log_tol)
                point = rehearsal.start(point, passes.sample.mean(axis=0))
                rehearsed = rehearsal.n_solves
        reading = passes.measure(point, log_tol)
        reading = replace(reading, n_solves=reading.n_solves + rehearsed)
        return first_state(reading, tol, log_tol, passes.samples.n_samples)


class KarcherMean(MeanEstimator):
    """The point μ that minimises the weighted mean of dist(μ, x)².

    Each pass solves the Log of every row, and μ moves along Exp in about the direction of their
    mean. The minimum that is found is a local one.

    Parameters
    ----------
    metric : metric, learner or None
        None is Euclidean. A learner, such as `LocalLMNN()`, is cloned and fitted within `fit`.
    tol : float
        The bound on the relative error of each Log, and on the residual: the norm of the mean Log
        over the root-mean-square distance, with the Logs' estimated errors added to it.
    max_iter : int
        The most passes over the data.
    search : {"detours", "thorough", "chord"}
        How far each solve looks for the shortest geodesic.
    init : array of shape (D,), or None
        Where to start, such as an earlier `mean_`; by default at the Euclidean mean.
    progress : bool or None
        Whether to show the passes. None shows them for a slow fit in a notebook.
    sample_dim : str or None
        The dimension of xarray input along which samples lie; by default the first.

    Attributes
    ----------
    metric_ : metric
    mean_ : ndarray, shape (D,)
    variance_ : float
        The weighted mean of the squared distances from `mean_`.
    n_iter_ : int
        The number of passes.
    history_ : pandas.DataFrame
        For each pass: `residual`, `variance`, the `step` that led there as a multiple of the mean
        Log's length, the `worst_error` of a Log, `n_solves`, and whether the step was `accepted`.
    """

    def __init__(
        self,
        metric: Any = None,
        *,
        tol: float = 1e-6,
        max_iter: int = 100,
        search: str = "detours",
        init: Any = None,
        progress: bool | None = None,
        sample_dim: str | None = None,
    ) -> None:
        self.metric = metric
        self.tol = tol
        self.max_iter = max_iter
        self.search = search
        self.init = init
        self.progress = progress
        self.sample_dim = sample_dim

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        callback: Callback | None = None,
        resume: MeanState | None = None,
    ) -> Self:
        """Find the mean.

        Parameters
        ----------
        X : array, shape (n, ...)
        y : array of shape (n,), or None
            Used only by a learner given as `metric`.
        sample_weight : array of shape (n,), or None
            Not negative. Rows of weight zero are not solved.
        callback : callable or None
            Called with the iteration's state after each pass.
        resume : state or None
            One that `callback` received in a fit of the same data: go on from there.

        Raises
        ------
        SolverError
            If a geodesic or the mean misses `tol`.
        """
        self._fit_mean(self._passes(X, y, sample_weight), callback, resume)
        return self


def is_flat(metric: Metric) -> bool:
    """Whether Logs have a closed form, and so no error."""
    return metric._constant() is not None


def _require_resumable(state: MeanState, passes: Passes) -> None:
    if not isinstance(state, MeanState):
        raise InputError(f"resume takes a state that callback received, not {state!r}.")
    theirs = (state.n_samples, len(state.mean), state.tol)
    ours = (*passes.samples.data.shape, passes.options.tol)
    if theirs != ours:
        raise InputError(
            f"resume comes from a fit with (rows, features, tol) = {theirs}, and this one has "
            f"{ours}. To start from its mean, pass init=state.mean instead."
        )
