"""Long tasks that workers do beside the short ones for which the driver waits."""

import threading
import uuid
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

from distributed import Client, Future, secede

from riemdask.learning.side_by_side import on_one_thread
from riemdask.pipeline.cluster.internals import AHEAD
from riemdask.pipeline.cluster.settings import LEAST_MEMORY

# A worker's own libraries take about this much, and Dask pauses it at 80% of its limit.
_TAKEN = 0.6 * LEAST_MEMORY
_USABLE = 0.7
# One at a time in a worker: it has memory for one, and one list of warnings.
_TURN = threading.Lock()


@dataclass(frozen=True)
class Background:
    """Work that has been started. It holds its own input, so another worker can take it over."""

    future: Future

    @classmethod
    def start(cls, client: Client, name: str, work: Callable[[], Any], n_bytes: int) -> Self | None:
        """None unless every worker has `n_bytes` to spare."""
        workers = client.scheduler_info(n_workers=-1)["workers"].values()
        limits = [worker["memory_limit"] or float("inf") for worker in workers]
        if _TAKEN + n_bytes > _USABLE * min(limits, default=0):
            return None
        return cls(client.submit(_Task(work), key=f"{AHEAD}{name}-{uuid.uuid4().hex}"))

    def result(self) -> Any:
        """Wait for it. Its errors and warnings arise here."""
        found, warned = self.future.result()
        for message in warned:
            warnings.warn(message, stacklevel=2)
        return found


class _Task:
    def __init__(self, work: Callable[[], Any]) -> None:
        self._work = work

    def __call__(self) -> tuple[Any, list[Warning | str]]:
        # Give up the worker's thread, or the rows for a next batch would wait until this ends.
        secede()
        with _TURN, warnings.catch_warnings(record=True, action="always") as warned:
            found = on_one_thread(lambda work: work(), self._work)
        return found, [each.message for each in warned]
