"""All that a run needs of distributed beyond its documented interface. Each has a test."""

import asyncio
import uuid
from typing import Any, Final

from distributed import Client, LocalCluster, Scheduler
from distributed.comm import Comm, connect
from distributed.core import send_recv
from distributed.scheduler import heartbeat_interval

_PENDING: Final = ("waiting", "queued", "no-worker", "processing")
# Begins the keys of tasks that belong to a later stage.
AHEAD: Final = "early-"


def event_loop(client: Client) -> asyncio.AbstractEventLoop:
    """The loop in which the client's coroutines run."""
    return client.loop.asyncio_loop  # type: ignore[union-attr]


def heartbeat_seconds(n_workers: int) -> float:
    """How often each of this many workers reports to the scheduler."""
    return heartbeat_interval(n_workers)


def dashboard_address(cluster: LocalCluster) -> tuple[str, int]:
    """Where the dashboard listens, which need not be the scheduler's host."""
    server = cluster.scheduler.http_server
    return server.address, server.port


def count_tasks(client: Client) -> tuple[int, int]:
    """Finished and all tasks behind what one client wants; other users' are not counted."""
    return client.run_on_scheduler(_count_tasks, client.id)


async def restart_workers(client: Client, addresses: list[str], timeout: float) -> list[str]:
    """Have their nannies replace these workers; return those that were only dropped.

    Not the client's method, which would take a slow successor for a failure.
    """
    outcomes = await client.scheduler.restart_workers(
        workers=addresses,
        timeout=timeout,
        wait_for_workers=False,
        on_error="return",
        stimulus_id=f"riemdask-frozen-{uuid.uuid4().hex}",
    )
    return [address for address, outcome in outcomes.items() if outcome != "OK"]


class SchedulerLine:
    """A connection of our own: Dask's pool would hide a loss by dialling again.

    Once the scheduler is gone, each question raises `OSError`.
    """

    def __init__(self, client: Client) -> None:
        self._client = client
        self._comm: Comm | None = None
        self._free = asyncio.Lock()

    async def open(self) -> None:
        self._comm = await connect(self._client.scheduler.address, **self._client.connection_args)

    def close(self) -> None:
        if self._comm is not None:
            self._comm.abort()

    async def connected(self) -> set[str]:
        return set(await self._ask("ncores"))

    async def running(self) -> set[str]:
        """The workers that haven't paused."""
        return set(await self._ask("ncores_running"))

    async def workers(self) -> dict[str, dict[str, Any]]:
        """By address: `name`, `nthreads`, `memory_limit`, and the heartbeat's `last_seen`."""
        return (await self._ask("identity", n_workers=-1))["workers"]

    async def _ask(self, operation: str, **arguments: Any) -> Any:
        assert self._comm is not None
        async with self._free:
            return await send_recv(self._comm, op=operation, **arguments)


def _count_tasks(client_id: str, dask_scheduler: Scheduler) -> tuple[int, int]:
    wanted = dask_scheduler.clients[client_id].wants_what
    groups = {task.group for task in wanted if not task.group.name.startswith(AHEAD)}
    unseen = list(groups)
    while unseen:
        found = unseen.pop().dependencies - groups
        groups |= found
        unseen += found
    total = sum(sum(group.states.values()) for group in groups)
    return total - sum(group.states[state] for group in groups for state in _PENDING), total
