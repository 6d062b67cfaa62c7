"""Independent pieces of a fit, done at once. The results don't depend on where, or on how many."""

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, TypeVar

import dask
from dask.base import get_scheduler
from dask.local import get_sync
from dask.system import CPU_COUNT

from riemdask.chunked.in_task import is_in_task
from riemdask.learning.blending import one_thread

Result = TypeVar("Result")


def count_threads() -> int:
    """Dask's `num_workers`, or else the cores. A worker's task has only its own thread."""
    if is_in_task() or get_scheduler() is get_sync:
        return 1
    return dask.config.get("num_workers", None) or CPU_COUNT


def on_threads(work: Callable[[Any], Result], pieces: Sequence[Any]) -> list[Result]:
    """`work(piece)` for each, in this process."""
    count = min(count_threads(), len(pieces))
    if count <= 1:
        return [on_one_thread(work, piece) for piece in pieces]
    with ThreadPoolExecutor(count) as threads:
        return list(threads.map(partial(on_one_thread, work), pieces))


def on_workers(work: Callable[[Any], Result], pieces: Sequence[Any]) -> list[Result]:
    """The same on the workers of Dask's client, if there is one. `work` is sent there once."""
    if (client := _client()) is None:
        return on_threads(work, pieces)
    # Wrapped, or Dask would look for its own collections among the arguments, and hash them.
    shared = dask.delayed(_Sealed(work), traverse=False)
    tasks = [shared.do(dask.delayed(_Sealed(piece), traverse=False)) for piece in pieces]
    return list(dask.compute(*tasks, scheduler=client))


def begin(work: Callable[[Any], Result], piece: Any) -> Callable[[], Result]:
    """Start `work(piece)` on a worker or a thread. The function that is returned waits for it."""
    if (client := _client()) is not None:
        return client.submit(_Sealed(work).do, _Sealed(piece), pure=False).result
    if count_threads() == 1:
        return partial(on_one_thread, work, piece)
    thread = ThreadPoolExecutor(1)
    started = thread.submit(on_one_thread, work, piece)
    thread.shutdown(wait=False)
    return started.result


class _Sealed:
    def __init__(self, content: Any) -> None:
        self.content = content

    def do(self, piece: "_Sealed") -> Any:
        return on_one_thread(self.content, piece.content)


def _client() -> Any:
    # A task that waited for other tasks could hold the only thread that can do them.
    owner = None if is_in_task() else getattr(get_scheduler(), "__self__", None)
    distributed = sys.modules.get("distributed")
    return owner if distributed and isinstance(owner, distributed.Client) else None


class _Limit:
    """BLAS has one limit for the whole process, so it is held until the last piece has ended."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._stack = ExitStack()
        self._holders = 0

    @contextmanager
    def held(self) -> Iterator[None]:
        with self._lock:
            if not self._holders:
                self._stack.enter_context(one_thread())
            self._holders += 1
        try:
            # OpenMP's limit is each thread's own.
            with one_thread():
                yield
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    self._stack.close()


_LIMIT = _Limit()


def on_one_thread(work: Callable[[Any], Result], piece: Any) -> Result:
    """`work(piece)` with one thread for BLAS and OpenMP, whatever other threads do."""
    with _LIMIT.held():
        return work(piece)
