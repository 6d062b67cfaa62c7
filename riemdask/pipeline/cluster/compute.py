"""Where a run computes, and how far it has come: in the driver's threads, then on the cluster."""

import logging
import multiprocessing
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, Self

import dask
import numpy as np
from distributed import Client, performance_report
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from riemdask.geometry import BlendedMetric, Metric
from riemdask.geometry.solver import SolveOptions, solve_rows
from riemdask.kernels.compiler import is_cached
from riemdask.kernels.geodesics.logs import solve_logs
from riemdask.pipeline.cluster.background import Background
from riemdask.pipeline.cluster.client import Cluster, open_cluster
from riemdask.pipeline.cluster.forking import dismiss, start_method
from riemdask.pipeline.cluster.internals import count_tasks
from riemdask.pipeline.cluster.settings import ClusterSettings
from riemdask.pipeline.cluster.watch import peak_memory
from riemdask.storage.location import Location

logger = logging.getLogger(__name__)

_BAR_SECONDS = 0.25
_LINE_SECONDS = 60.0
_BAR = "{desc}: {percentage:3.0f}%|{bar:30}| {n}/{total} tasks [{elapsed}]"


class Compute:
    """A rerun that has nothing to do starts no workers, and so waits in no queue."""

    def __init__(self, settings: ClusterSettings, performance_file: Location | None) -> None:
        self._settings = settings
        self._performance_file = performance_file
        self._performance: performance_report | None = None
        self._cluster: Cluster | None = None
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        if not self.is_local:
            dismiss()
        # The number of BLAS threads changes the last bits of the driver's own sums.
        self._stack.enter_context(threadpool_limits(1))
        # Dask's other way to rechunk keeps state on the workers, and restarts when one is lost.
        self._stack.enter_context(dask.config.set({"array.rechunk.method": "tasks"}))
        return self

    def __exit__(self, *failure: Any) -> None:
        self._stack.__exit__(*failure)

    @property
    def is_local(self) -> bool:
        return self._settings.kind == "local"

    def start_cluster(self) -> None:
        if self._cluster is None:
            self._cluster = self._stack.enter_context(open_cluster(self._settings))
            if self._performance_file is not None:
                self._performance = performance_report(self._performance_file.url)
                self._performance.__enter__()

    def compile_ahead(self) -> None:
        """On a first run, compile the solver in a process of its own while other stages work."""
        if self.is_local and start_method() == "forkserver" and not is_cached(solve_logs):
            compiling = multiprocessing.get_context("forkserver").Process(target=_compile_solver)
            compiling.start()
            self._stack.callback(compiling.kill)

    def compile_solver(self, metric: Metric | None) -> None:
        """Fill the kernels' cache from here, where there is memory for it, or wait until it is."""
        if metric is not None and self.is_local and not is_cached(solve_logs):
            origin = np.zeros(metric.n_features)
            solve_rows(metric, origin, origin, SolveOptions())

    def start_ahead(self, name: str, work: Callable[[], Any], n_bytes: int) -> Background | None:
        """Have a worker begin `work`, which takes so much memory. None leaves it to the driver."""
        # A local worker that waited for the compiler would give up after a while, and compile too.
        if self._cluster is None or (self.is_local and not is_cached(solve_logs)):
            return None
        return Background.start(self._cluster.client, name, work, n_bytes)

    @contextmanager
    def progress(self, name: str) -> Iterator[None]:
        with _stage_progress(name, self._cluster.client if self._cluster else None):
            yield

    def require_checked_workers(self) -> None:
        """A worker takes tasks as soon as it joins, so nothing is kept before its code is known."""
        if self._cluster is not None:
            self._cluster.watchdog.check_newcomers()

    def save_performance_report(self, warn: Callable[[str], None]) -> None:
        """Only after success: it takes an answer from the scheduler, which may be gone."""
        try:
            if self._performance is not None:
                self._performance.__exit__(None, None, None)
        except Exception as error:  # Dask's figures are never worth a run
            warn(f"Dask's performance report could not be made: {error!r}")

    def summary(self) -> dict[str, Any]:
        cluster = self._cluster.summary() if self._cluster else {}
        return {**cluster, "driver_peak_memory": peak_memory()}


def _compile_solver() -> None:
    """Every blended metric has the same kernels."""
    logging.disable()  # the driver gives the notice, with its own kernels
    metric = BlendedMetric([[0.0], [1.0]], [[1.0], [2.0]])
    metric.exp(metric.log([1.0], [0.0]), [0.0])


@contextmanager
def _stage_progress(name: str, client: Client | None) -> Iterator[None]:
    """Show the tasks of whichever computation `client` is waiting for."""
    shown = sys.stderr.isatty() and logger.isEnabledFor(logging.INFO)
    if not shown:
        logger.info("%s: started", name)
    over = threading.Event()
    with tqdm(desc=name, bar_format="{desc} [{elapsed}]", leave=False, disable=not shown) as bar:

        def follow() -> None:
            while not over.wait(_BAR_SECONDS if shown else _LINE_SECONDS):
                done, total = _ask(client)
                if over.is_set():
                    return
                if shown:
                    bar.n = done
                    bar.total = total or None
                    bar.bar_format = _BAR if total else "{desc} [{elapsed}]"
                    bar.refresh()
                elif total:
                    logger.info("%s: %d of %d tasks done", name, done, total)

        # Never joined: it may be waiting for a scheduler that has gone.
        threading.Thread(target=follow, name="riemdask-progress", daemon=True).start()
        try:
            yield
        finally:
            over.set()


def _ask(client: Client | None) -> tuple[int, int]:
    with suppress(Exception):  # the run itself reports a cluster that fails
        if client is not None:
            return count_tasks(client)
    return 0, 0
