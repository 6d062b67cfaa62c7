"""Runs a stage unless an earlier run has finished one with the same fingerprint."""

import logging
import platform
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import xarray as xr
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import Pipeline

from riemdask._source import SOURCE
from riemdask._version import __version__
from riemdask.errors import RiemdaskWarning
from riemdask.learning.metric_learner import MetricLearner
from riemdask.models import ESTIMATORS, Classes, read_model, write_model
from riemdask.pipeline.cluster.compute import Compute
from riemdask.storage.checksums import digest
from riemdask.storage.location import Location
from riemdask.storage.output.checkpoints import FinishedStage
from riemdask.storage.output.folder import Record
from riemdask.storage.output.tenancy import Tenancy
from riemdask.storage.stores import open_store, write_store

logger = logging.getLogger(__name__)

_PACKAGES = ("numpy", "scipy", "numba", "dask", "distributed", "xarray", "zarr", "scikit-learn")
_FITTED = "fitted.zarr"


@dataclass(frozen=True)
class Stage:
    """A stage's identity and its folder; `facts` are what it reported when it finished."""

    name: str
    fingerprint: str
    folder: Location
    facts: Record

    def write(self, rows: xr.Dataset, name: str) -> xr.Dataset:
        """Store lazy variables in the stage's folder, and open them from there."""
        write_store(rows, self.folder / name, "stage")
        return self.open(name)

    def open(self, name: str) -> xr.Dataset:
        return open_store(self.folder / name, "stage")

    def save(self, estimator: Any, classes: Classes = ESTIMATORS) -> None:
        write_model(estimator, self.folder / _FITTED, classes)

    def load(self, classes: Classes = ESTIMATORS) -> Any:
        return read_model(self.folder / _FITTED, classes)


class Stages:
    """The stages of one attempt.

    Attributes
    ----------
    previous : dict or None
        The summary of the last finished run.
    done : list of dict
        The name, fingerprint and seconds of each stage so far, and whether it was reused.
    warnings : list of str
        Those of reused stages too, since they still apply.
    solves : int
        Geodesics solved in this attempt.
    """

    def __init__(self, output: Tenancy, compute: Compute) -> None:
        self.output = output
        self.compute = compute
        self.folder = output.folder
        self.store = output.stages
        self.attempt = output.attempt
        self.previous = output.last_summary()
        self.done: list[Record] = []
        self.warnings: list[str] = []
        self.solves = 0

    def run(
        self,
        name: str,
        after: Sequence[Stage | str],
        settings: Any,
        build: Callable[[Stage], Record | None],
        *,
        on_cluster: bool = True,
        suits: Callable[[Record], bool] = lambda facts: True,
    ) -> Stage:
        """The stage that `build` makes from the stages or fingerprints `after`, and `settings`.

        `build` writes to the stage's folder, and may return facts. A stage that is found is built
        again unless its facts are such as `suits` this run.
        """
        fingerprint = fingerprint_of(name, after, settings)
        finished = self.store.find(name, fingerprint)
        if finished is None or not suits(finished.facts):
            folder = self.store.begin(name, fingerprint, self.attempt.number)
            known = len(self.warnings)
            with self.step(name, fingerprint, on_cluster=on_cluster):
                facts = build(Stage(name, fingerprint, self.folder / folder, {})) or {}
            facts["warnings"] = self.warnings[known:]
            finished = FinishedStage(name, fingerprint, folder, self.done[-1]["seconds"], facts)
            self.attempt.require_held()
            self.store.commit(finished)
        else:
            logger.info("%s: unchanged", name)
            for message in finished.facts["warnings"]:
                self.warn(message)
            self._record(name, fingerprint, 0.0, reused=True)
        return Stage(name, fingerprint, self.folder / finished.folder, finished.facts)

    def fit(
        self, name: str, after: Stage | str, estimator: Any, fit: Callable[[Any], Any]
    ) -> tuple[Any, Stage]:
        """`fit(estimator)` as a stage, whose settings are the estimator's parameters."""
        steps = estimator if isinstance(estimator, Pipeline) else [estimator]
        settings = parameters_of(steps)
        classes = ESTIMATORS
        # A run's model holds the metric alone, so `riemdask.load` needn't know its learner.
        if isinstance(estimator, MetricLearner):
            classes = ESTIMATORS | {type(estimator).__name__: type(estimator)}
        stage = self.run(name, [after], settings, lambda stage: stage.save(fit(estimator), classes))
        # Always the stored one, so that a run that was interrupted goes on from the same bits.
        return stage.load(classes), stage

    def of_last_run(self, *names: str) -> Stage | None:
        """The last finished run's stage of one of these names, if it is still there and whole."""
        for stage in self.previous["stages"] if self.previous else []:
            name = stage["name"]
            fingerprint = stage["fingerprint"]
            if name in names and (finished := self.store.find(name, fingerprint)):
                return Stage(name, fingerprint, self.folder / finished.folder, finished.facts)
        return None

    @contextmanager
    def step(
        self, name: str, fingerprint: str | None = None, *, on_cluster: bool = True
    ) -> Iterator[None]:
        """Time a piece of work, show its progress, and collect its warnings."""
        self.attempt.update(stage=name, fingerprint=fingerprint, detail=None)
        if on_cluster:
            self.compute.start_cluster()
        started = time.perf_counter()
        with self.compute.progress(name), warnings.catch_warnings():
            warnings.simplefilter("always", RiemdaskWarning)
            warnings.showwarning = self._show_warning
            yield
        self.compute.require_checked_workers()
        seconds = time.perf_counter() - started
        logger.info("%s: done in %.1f s", name, seconds)
        self._record(name, fingerprint, seconds, reused=False)

    def discard_built(self) -> None:
        """Let no later run reuse what this attempt has built."""
        for stage in self.done:
            if stage["fingerprint"] and not stage["reused"]:
                self.store.discard(stage["name"], stage["fingerprint"])

    def report_progress(self, name: str, detail: str) -> None:
        logger.info("%s: %s", name, detail)
        self.attempt.update(detail=detail)

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            logger.warning("%s", message)
            self.warnings.append(message)

    def _record(self, name: str, fingerprint: str | None, seconds: float, reused: bool) -> None:
        self.done.append(
            {"name": name, "fingerprint": fingerprint, "seconds": seconds, "reused": reused}
        )
        self.attempt.update(stages=list(self.done), stage=None, fingerprint=None, detail=None)

    def _show_warning(self, message: Any, category: type[Warning], *args: Any, **more: Any) -> None:
        if issubclass(category, RiemdaskWarning | ConvergenceWarning):
            self.warn(str(message))
        else:
            logger.debug("%s: %s", category.__name__, message)


def fingerprint_of(name: str, after: Sequence[Stage | str], settings: Any) -> str:
    parents = [parent if isinstance(parent, str) else parent.fingerprint for parent in after]
    return digest(code_version(), name, parents, settings)


def parameters_of(estimators: Iterable[Any]) -> list[tuple[str, Record]]:
    return [(type(estimator).__name__, estimator.get_params()) for estimator in estimators]


_version_of = cache(version)


def versions() -> dict[str, str]:
    found = {"riemdask": __version__, "python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(PackageNotFoundError):  # a bundled library may come without its metadata
            found[package] = _version_of(package)
    return found


def code_version() -> str:
    return SOURCE.loaded
