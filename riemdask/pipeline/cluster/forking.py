"""A process that imports riemdask while the driver does, and from which local workers are forked.

A spawned worker would spend its first three seconds on imports. This module itself imports
nothing slow, and it alone knows the private names of Python's fork server.
"""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing import forkserver, resource_tracker
from typing import Any

# Dask sets these too, but yields to a shell profile or a module that asks for every core.
_ONE_BLAS_THREAD = {f"{name}_NUM_THREADS": "1" for name in ("OMP", "OPENBLAS", "MKL")}
# Dask has glibc return all freed memory at once, so every chunk's arrays would fault in afresh.
_KEEP_FREED_MEMORY = {"MALLOC_TRIM_THRESHOLD_": str(2**26), "MALLOC_MMAP_THRESHOLD_": str(2**25)}
WORKER_ENVIRONMENT = _ONE_BLAS_THREAD | _KEEP_FREED_MEMORY
_PRELOAD = "riemdask.pipeline.preload"
_server: Any = forkserver._forkserver  # type: ignore[attr-defined]


@contextmanager
def workers_warming() -> Iterator[None]:
    """Keep the fork server for the length of a command. Only Linux forks such libraries safely."""
    if sys.platform != "linux" or _server._forkserver_pid or len(os.sched_getaffinity(0)) < 2:
        yield
        return
    before = {name: os.environ[name] for name in WORKER_ENVIRONMENT if name in os.environ}
    os.environ.update(WORKER_ENVIRONMENT)
    forkserver.set_forkserver_preload([_PRELOAD])
    # Its socket needs a temporary folder with a short path; without one, workers are spawned.
    with suppress(OSError), interrupts_held():
        forkserver.ensure_running()
    for name in WORKER_ENVIRONMENT:
        del os.environ[name]
    os.environ.update(before)
    try:
        yield
    finally:
        dismiss()


def dismiss() -> None:
    """End the fork server at once, though it may still be importing."""
    if _server._forkserver_pid:
        os.kill(_server._forkserver_pid, signal.SIGKILL)
        with suppress(OSError):
            _server._stop()


def start_method() -> str:
    return "forkserver" if _server._forkserver_pid else "spawn"


@contextmanager
def interrupts_held() -> Iterator[None]:
    """Threads started in here, and the workers that they spawn, never see Ctrl-C.

    A terminal sends it to every process, and each worker would print its own traceback.
    """
    if not hasattr(signal, "pthread_sigmask"):  # Windows
        yield
        return
    resource_tracker.ensure_running()  # its first start clears the mask
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
