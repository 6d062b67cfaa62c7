"""Runs a stage unless an earlier run has finished one with the same fingerprint."""

import logging
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from sklearn.exceptions import ConvergenceWarning

from riemdask.errors import RiemdaskWarning
from riemdask.pipeline.cluster.compute import Compute
from riemdask.pipeline.versions import code_version
from riemdask.storage.fingerprints import digest
from riemdask.storage.location import Location
from riemdask.storage.output.checkpoints import FinishedStage, StageStore
from riemdask.storage.output.folder import OutputFolder, Record
from riemdask.storage.output.lock import Attempt

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Stage:
    """A stage's identity and its folder; `facts` are what it reported when it finished."""

    name: str
    fingerprint: str
    folder: Location
    facts: Record


class Stages:
    """The stages of one attempt.

    Attributes
    ----------
    done : list of dict
        The name, fingerprint and seconds of each stage so far, and whether it was reused.
    warnings : list of str
        Those of reused stages too, since they still apply.
    solves : int
        Geodesics solved in this attempt.
    """

    def __init__(self, folder: OutputFolder, attempt: Attempt, compute: Compute) -> None:
        self.folder = folder
        self.store = StageStore(folder)
        self.compute = compute
        self.attempt = attempt
        self.done: list[Record] = []
        self.warnings: list[str] = []
        self.solves = 0

    def run(
        self,
        name: str,
        after: Sequence[Stage | str],
        settings: Any,
        build: Callable[[Stage], Record | None],
    ) -> Stage:
        """The stage that `build` makes from the stages or fingerprints `after`, and `settings`.

        `build` writes to the stage's folder, and may return facts.
        """
        parents = [parent if isinstance(parent, str) else parent.fingerprint for parent in after]
        fingerprint = digest(code_version(), name, parents, settings)
        finished = self.store.find(name, fingerprint)
        if finished is None:
            folder = self.store.fresh_folder(name, self.attempt.number)
            known = len(self.warnings)
            with self.step(name, fingerprint):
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

    @contextmanager
    def step(
        self, name: str, fingerprint: str | None = None, *, on_cluster: bool = True
    ) -> Iterator[None]:
        """Time a piece of work, show its progress, and collect its warnings."""
        self.attempt.update(stage=name, detail=None)
        if on_cluster:
            self.compute.start_cluster()
        started = time.perf_counter()
        with self.compute.progress(name), warnings.catch_warnings():
            warnings.simplefilter("always", RiemdaskWarning)
            warnings.showwarning = self._show_warning
            yield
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
        self.attempt.update(stages=list(self.done), stage=None, detail=None)

    def _show_warning(self, message: Any, category: type[Warning], *args: Any, **more: Any) -> None:
        if issubclass(category, RiemdaskWarning | ConvergenceWarning):
            self.warn(str(message))
        else:
            logger.debug("%s: %s", category.__name__, message)
