"""Start a scheduler and local workers, or join a scheduler that runs already."""

import json
import logging
import multiprocessing
import os
import time
from collections.abc import Callable
from contextlib import ExitStack
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

import dask
from dask.system import CPU_COUNT
from dask.utils import format_bytes
from distributed import Client, LocalCluster, Security
from distributed.system import MEMORY_LIMIT

from riemdask.errors import ClusterError, InputError
from riemdask.pipeline.cluster.forking import WORKER_ENVIRONMENT, interrupts_held, start_method
from riemdask.pipeline.cluster.internals import dashboard_address
from riemdask.pipeline.cluster.settings import LEAST_MEMORY, ClusterSettings, TlsSettings

logger = logging.getLogger(__name__)

ANY_LOOPBACK_PORT = "127.0.0.1:0"
_DEFAULT_DASHBOARD = "127.0.0.1:8787"
_ROOMY_WORKER = 10**9
_CONNECT_SECONDS = 30.0
_CLOSE_SECONDS = 10.0
# Dask's self-monitoring otherwise takes about 3% of a core in each process, from the solves.
_LIGHT_MONITORING = {
    "distributed.admin.tick.interval": "500ms",
    "distributed.admin.system-monitor.disk": False,
    "distributed.worker.profile.interval": "100ms",
}
# After 15 s Dask would close the nanny of a lost worker, though its successor is just starting.
_PATIENT_RESTARTS = {"distributed.deploy.lost-worker-timeout": "1h"}


def local_workers(settings: ClusterSettings) -> int:
    """One worker for each core that this process may use, as far as the memory goes."""
    each = settings.memory_bytes or _ROOMY_WORKER
    workers = settings.workers or max(1, min(CPU_COUNT, MEMORY_LIMIT // each))
    if workers * LEAST_MEMORY > MEMORY_LIMIT:
        raise InputError(
            f"{workers} workers need at least {format_bytes(workers * LEAST_MEMORY)}, "
            f"and this machine has {format_bytes(MEMORY_LIMIT)}. Ask for fewer."
        )
    return workers


def start_local(stack: ExitStack, settings: ClusterSettings, *, verbose: bool) -> LocalCluster:
    """A cluster on loopback that scales by single-threaded processes; it has none yet."""
    os.environ.update(WORKER_ENVIRONMENT)  # workers inherit it, and read it as they start
    method = {"distributed.worker.multiprocessing-method": start_method()}
    stack.enter_context(dask.config.set(_LIGHT_MONITORING | _PATIENT_RESTARTS | method))
    stack.callback(_kill_workers, spare=multiprocessing.active_children())
    return start_scheduler(
        stack,
        settings,
        host="127.0.0.1",
        threads_per_worker=1,
        memory_limit=settings.memory_bytes or MEMORY_LIMIT // local_workers(settings),
        silence_logs=logging.INFO if verbose else logging.CRITICAL + 1,
    )


def _kill_workers(spare: list[BaseProcess]) -> None:
    """A frozen worker can outlast its cluster, and Python would wait for it at exit."""
    for child in multiprocessing.active_children():
        if child not in spare and child.name.startswith("Dask Worker"):
            child.kill()


def start_scheduler(stack: ExitStack, settings: ClusterSettings, **options: Any) -> LocalCluster:
    """A scheduler in this process, with no workers yet."""
    address = settings.dashboard
    if isinstance(address, bool):
        address = _DEFAULT_DASHBOARD if address else ANY_LOOPBACK_PORT
    try:
        with interrupts_held():
            cluster = LocalCluster(
                n_workers=0,
                # Even without a dashboard there is an HTTP server, by default on all interfaces.
                dashboard_address=address,
                scheduler_kwargs={"dashboard": bool(settings.dashboard)},
                **options,
            )
            close_on_exit(stack, cluster.close)
    except (OSError, RuntimeError) as error:
        raise ClusterError(f"The scheduler did not start: {error.__cause__ or error}") from error
    return cluster


def dashboard_url(client: Client) -> str | None:
    if client.cluster is None:
        has_one = "dashboard" in client.scheduler_info().get("services", {})
        return client.dashboard_link if has_one else None
    host, port = dashboard_address(client.cluster)
    return f"http://{f'[{host}]' if ':' in host else host}:{port}/status"


def join_scheduler(stack: ExitStack, settings: ClusterSettings) -> Client:
    """A client of the scheduler at the configured address, or in the scheduler file."""
    if settings.scheduler_file is not None:
        address = _read_scheduler_file(settings.scheduler_file, settings.patience)
    else:
        address = str(settings.scheduler)
    if "://" not in address:
        address = f"{'tls' if settings.tls else 'tcp'}://{address}"
    if settings.tls and not address.startswith("tls://"):
        raise InputError(f"[cluster.tls] is set, but {address} isn't a tls:// address.")
    # Without [cluster.tls], Dask's own configuration may hold the certificates.
    security = load_security(settings.tls) if settings.tls else Security()
    if address.startswith("tls://") and not security.get_tls_config_for_role("client")["cert"]:
        raise ClusterError(f"{address} needs certificates: give them in [cluster.tls].")
    logger.info("Connecting to %s", address)
    return connect(stack, address, security, min(settings.patience, _CONNECT_SECONDS))


def connect(
    stack: ExitStack,
    target: str | LocalCluster,
    security: Security | None = None,
    timeout: float = _CONNECT_SECONDS,
) -> Client:
    try:
        client = Client(target, security=security, timeout=timeout)
    except (OSError, ImportError) as error:
        raise ClusterError(
            f"Can't join the scheduler at {getattr(target, 'scheduler_address', target)}: "
            f"{str(error.__cause__ or error) or 'no answer'}. Check that it runs there, and that "
            "both sides use TLS with the same authority, or neither does."
        ) from error
    close_on_exit(stack, client.close)
    return client


def load_security(tls: TlsSettings) -> Security:
    """One certificate for every role that we play."""
    for key, path in tls:
        if not path.is_file():
            raise InputError(f"cluster.tls.{key}: there is no file {path}.")
    files = {
        f"tls_{role}_{part}": str(getattr(tls, part))
        for role in ("client", "scheduler", "worker")
        for part in ("cert", "key")
    }
    security = Security(require_encryption=True, tls_ca_file=str(tls.ca_file), **files)
    try:
        security.get_connection_args("client")
    except OSError as error:
        raise InputError(
            f"[cluster.tls] needs PEM files, and a key that matches the certificate: {error}"
        ) from error
    return security


def close_on_exit(stack: ExitStack, close: Callable[..., Any]) -> None:
    """Closing a broken cluster must neither hang nor hide the error that ended the run."""

    def attempt() -> None:
        try:
            close(timeout=_CLOSE_SECONDS)
        except Exception:
            logger.debug("The cluster did not close cleanly", exc_info=True)

    stack.callback(attempt)


def _read_scheduler_file(path: Path, patience: float) -> str:
    """The scheduler often starts in the same batch script, so its file may be yet to come."""
    deadline = time.monotonic() + patience
    if not path.exists():
        logger.info("Waiting up to %g s for the scheduler file %s", patience, path)
    while True:
        try:
            return str(json.loads(path.read_bytes())["address"])
        except (OSError, ValueError, KeyError, TypeError) as error:
            if time.monotonic() > deadline:
                raise ClusterError(
                    f"No scheduler's address appeared in {path} within {patience:g} s: {error}"
                ) from error
        time.sleep(0.2)
