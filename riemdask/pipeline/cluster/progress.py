"""How far a stage has come: a bar on a terminal, and elsewhere a log line now and then."""

import logging
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Final

from distributed import Client, Scheduler
from tqdm import tqdm

logger = logging.getLogger(__name__)

_BAR_SECONDS = 0.25
_LINE_SECONDS = 60.0
_BAR = "{desc}: {percentage:3.0f}%|{bar:30}| {n}/{total} tasks [{elapsed}]"
_PENDING: Final = ("waiting", "queued", "no-worker", "processing")


@contextmanager
def stage_progress(name: str, client: Client | None) -> Iterator[None]:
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
                    bar.n, bar.total = done, total or None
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
            return client.run_on_scheduler(_count_tasks, client.id)
    return 0, 0


def _count_tasks(client_id: str, dask_scheduler: Scheduler) -> tuple[int, int]:
    """Finished and all tasks behind what one client wants; other users' are not counted."""
    groups = {task.group for task in dask_scheduler.clients[client_id].wants_what}
    unseen = list(groups)
    while unseen:
        found = unseen.pop().dependencies - groups
        groups |= found
        unseen += found
    total = sum(sum(group.states.values()) for group in groups)
    return total - sum(group.states[state] for group in groups for state in _PENDING), total
