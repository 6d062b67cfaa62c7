"""Where a run computes: in the driver's threads until there is real work, then on the cluster."""

import logging
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Self

import dask
import numpy as np
from distributed import performance_report
from threadpoolctl import threadpool_limits

from riemdask.geometry import Metric
from riemdask.geometry.rows import SolveOptions, solve_rows
from riemdask.pipeline.cluster.client import Cluster, open_cluster
from riemdask.pipeline.cluster.memory import peak_memory
from riemdask.pipeline.cluster.progress import stage_progress
from riemdask.pipeline.config.cluster import ClusterSettings
from riemdask.storage.location import Location

logger = logging.getLogger(__name__)

_COMPILING_AFTER_SECONDS = 5.0


class Compute:
    """A rerun that has nothing to do starts no workers, and so waits in no queue."""

    def __init__(self, settings: ClusterSettings, performance_file: Location | None) -> None:
        self._settings = settings
        self._performance_file = performance_file
        self._performance: performance_report | None = None
        self._cluster: Cluster | None = None
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        # The number of BLAS threads changes the last bits of the driver's own sums.
        self._stack.enter_context(threadpool_limits(1))
        # Dask's other way to rechunk keeps state on the workers, and restarts when one is lost.
        self._stack.enter_context(dask.config.set({"array.rechunk.method": "tasks"}))
        return self

    def __exit__(self, *failure: Any) -> None:
        self._stack.__exit__(*failure)

    def start_cluster(self) -> None:
        if self._cluster is None:
            self._cluster = self._stack.enter_context(open_cluster(self._settings))
            if self._performance_file is not None:
                self._performance = performance_report(self._performance_file.url)
                self._performance.__enter__()

    def compile_solver(self, metric: Metric | None) -> None:
        """Fill the kernels' cache from here, or every local worker would compile them itself."""
        if metric is None or self._settings.kind != "local":
            return
        message = "Compiling the solver. This takes about a minute, once for each installation."
        notice = threading.Timer(_COMPILING_AFTER_SECONDS, logger.info, [message])
        notice.daemon = True
        notice.start()
        try:
            origin = np.zeros(metric.n_features)
            solve_rows(metric, origin, origin, SolveOptions())
        finally:
            notice.cancel()

    @contextmanager
    def progress(self, name: str) -> Iterator[None]:
        with stage_progress(name, self._cluster.client if self._cluster else None):
            yield

    def save_performance_report(self) -> None:
        """Only after success: it takes an answer from the scheduler, which may be gone."""
        if self._performance is not None:
            self._performance.__exit__(None, None, None)

    def summary(self) -> dict[str, Any]:
        cluster = self._cluster.summary() if self._cluster else {}
        return {**cluster, "driver_peak_memory": peak_memory()}
