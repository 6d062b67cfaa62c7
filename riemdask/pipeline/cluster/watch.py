"""Watch a cluster, and end the wait of a run whose scheduler or workers are gone."""

import asyncio
import logging
import pkgutil
from collections.abc import Awaitable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

from distributed import Client
from distributed.comm import Comm, connect
from distributed.core import send_recv

from riemdask._version import __version__
from riemdask.errors import ClusterError
from riemdask.pipeline.cluster.jobs import JobPool
from riemdask.pipeline.cluster.memory import peak_memory
from riemdask.wording import listed

logger = logging.getLogger(__name__)
T = TypeVar("T")

# Time is counted in ticks, so that a driver that was busy or asleep blames nobody.
_TICK = 0.5
_MEMORY_TICKS = 60
_ANSWER_SECONDS = 5.0
_MOST_NAMED = 5
# A function of the standard library, which a worker without riemdask can still unpickle.
_ASK_VERSION = (pkgutil.resolve_name, "riemdask:__version__")


class Watchdog:
    """A task on the client's event loop that checks each worker that joins, and notices losses.

    On a failure it closes the client, which cancels any computation that the run waits for.
    """

    def __init__(self, client: Client, patience: float, pool: JobPool | None = None) -> None:
        self._client = client
        self._loop = client.loop.asyncio_loop  # type: ignore[union-attr]
        self._address = client.scheduler.address
        self._patience = patience
        self._pool = pool
        self._failure: str | None = None
        self._ready: Future[int] = Future()
        self._task: Future[None] | None = None
        self._comm: Comm | None = None
        self._comm_free = asyncio.Lock()
        self._present: set[str] = set()
        self._seen: dict[str, dict[str, Any]] = {}
        self._most_at_once = 0

    def start(self, needed: int) -> int:
        """Block until `needed` checked workers are there; return how many there are."""
        self._task = self._submit(self._watch(needed))
        return self._ready.result()

    def stop(self) -> None:
        if self._task is not None:
            self._task.cancel()

    def diagnose(self) -> str | None:
        """What has gone wrong with the cluster, if anything, as of now."""
        if self._failure is None:
            try:
                self._submit(self._ask("ncores")).result(_ANSWER_SECONDS)
            except ClusterError as error:
                return self._failure or str(error)
            except TimeoutError:
                pass
        return self._failure

    def census(self) -> dict[str, Any]:
        """The workers so far. One that is gone, or doesn't answer, keeps its last reading."""
        with suppress(TimeoutError):
            self._submit(self._read_memory()).result(_ANSWER_SECONDS)
        return {
            "n_workers": self._most_at_once,
            "workers_lost": len(self._seen) - len(self._present),
            "workers": [dict(worker) for worker in list(self._seen.values())],
        }

    def _submit(self, coroutine: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop)

    async def _watch(self, needed: int) -> None:
        try:
            # A connection of our own: Dask's pool would hide a loss by dialling again.
            self._comm = await connect(self._address, **self._client.connection_args)
            await self._check_scheduler()
            await self._keep_watch(needed)
        except Exception as error:
            known = isinstance(error, ClusterError)
            self._failure = str(error) if known else f"The cluster failed: {error!r}"
            if self._ready.done():
                await self._client.close()
            else:
                self._ready.set_exception(ClusterError(self._failure))
        finally:
            if self._comm is not None:
                self._comm.abort()

    async def _keep_watch(self, needed: int) -> None:
        waited, ticks = 0.0, 0
        reading: asyncio.Task[None] | None = None
        while True:
            await self._take_roll()
            if self._pool is not None:
                await self._pool.refill({self._seen[w]["name"] for w in self._present})
            # A worker that is short of memory pauses, and is then as good as gone.
            running = len(self._present.intersection(await self._ask("ncores_running")))
            if not self._ready.done() and running >= needed:
                self._ready.set_result(running)
                needed = 1
            pause = _TICK if self._ready.done() else _TICK / 5
            waited = 0.0 if running >= needed else waited + pause
            if waited > self._patience:
                raise ClusterError(self._shortage(running, needed))
            ticks += 1
            if ticks % _MEMORY_TICKS == 0 and (reading is None or reading.done()):
                reading = asyncio.create_task(self._read_memory())
            await asyncio.sleep(pause)

    async def _take_roll(self) -> None:
        connected = set(await self._ask("ncores"))
        for address in sorted(self._present - connected):
            logger.warning("Lost worker %s; its tasks will be redone.", self._describe(address))
        self._present &= connected
        if connected - self._present:
            await self._admit(connected - self._present)
        self._most_at_once = max(self._most_at_once, len(self._present))

    async def _admit(self, joined: set[str]) -> None:
        known = (await self._ask("identity", n_workers=-1))["workers"]
        asked = self._client.run(*_ASK_VERSION, workers=sorted(joined), on_error="return")
        versions = await self._answer(asked, "A worker")
        wrong = []
        for address, version in sorted(versions.items()):
            if address not in known or isinstance(version, OSError):
                continue  # gone again already
            self._present.add(address)
            self._seen[address] = {
                "name": str(known[address]["name"]),
                "threads": known[address]["nthreads"],
                "memory_limit": known[address]["memory_limit"] or None,
                "peak_memory": None,
            }
            if version != __version__:
                wrong.append(f"worker {self._describe(address)} has {_version_text(version)}")
        _require_none(wrong)

    async def _check_scheduler(self) -> None:
        """The scheduler unpickles every graph, so it needs riemdask too."""
        try:
            version = await self._answer(self._client.run_on_scheduler(*_ASK_VERSION))
        except (ImportError, AttributeError) as error:
            version = error
        if version != __version__:
            _require_none([f"the scheduler at {self._address} has {_version_text(version)}"])

    async def _read_memory(self) -> None:
        with suppress(Exception):  # a reading is never worth a run
            asked = self._client.run(peak_memory, workers=sorted(self._present), on_error="ignore")
            for address, peak in (await asked).items():
                self._seen[address]["peak_memory"] = peak

    async def _ask(self, operation: str, **arguments: Any) -> Any:
        assert self._comm is not None
        async with self._comm_free:
            try:
                return await self._answer(send_recv(self._comm, op=operation, **arguments))
            except OSError as error:
                raise ClusterError(f"Lost the scheduler at {self._address}.") from error

    async def _answer(self, request: Awaitable[T], who: str | None = None) -> T:
        task = asyncio.ensure_future(request)
        try:
            for _ in range(int(max(self._patience, _ANSWER_SECONDS) / _TICK)):
                if (await asyncio.wait([task], timeout=_TICK))[0]:
                    return task.result()
        finally:
            task.cancel()
        who = who or f"The scheduler at {self._address}"
        raise ClusterError(f"{who} gave no answer for {self._patience:g} s.")

    def _describe(self, address: str) -> str:
        name = self._seen[address]["name"]
        return address if name == address else f"{name} at {address}"

    def _shortage(self, running: int, needed: int) -> str:
        seconds = f"{self._patience:g} s"
        if len(self._present) >= needed:
            return f"Workers have been paused for {seconds}, short of memory. Give them more."
        if self._ready.done():
            cause = f"All workers were lost, and none came back within {seconds}."
        else:
            cause = f"{running} of {needed} workers reached {self._address} within {seconds}."
        advice = self._pool.advice if self._pool else "Check the workers' logs"
        return f"{cause} {advice}, or raise cluster.timeout."


def _version_text(version: Any) -> str:
    if isinstance(version, ModuleNotFoundError) and version.name in (None, "riemdask"):
        return "no riemdask"
    if isinstance(version, Exception):
        return f"a riemdask that fails to import ({version})"
    return f"riemdask {version}"


def _require_none(wrong: list[str]) -> None:
    if wrong:
        raise ClusterError(
            f"This is riemdask {__version__}, but {listed(wrong, _MOST_NAMED, '; ')}. "
            "Install the same version everywhere."
        )
