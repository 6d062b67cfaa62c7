"""Workers as Slurm or PBS jobs, which are submitted again when they are lost."""

import asyncio
import getpass
import logging
import math
import re
import shlex
import shutil
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import psutil
from distributed import Security

from riemdask.errors import ClusterError, InputError, MissingExtraError
from riemdask.pipeline.cluster.forking import WORKER_ENVIRONMENT
from riemdask.pipeline.cluster.settings import ClusterSettings, JobSettings, TlsSettings
from riemdask.pipeline.cluster.start import (
    ANY_LOOPBACK_PORT,
    close_on_exit,
    load_security,
    start_scheduler,
)

logger = logging.getLogger(__name__)

_DEFAULT_MEMORY = 2 * 2**30
_QUEUE_POLL_SECONDS = 10.0
_FALSE_STARTS = 3
# A directive ends with its line, whatever is quoted; and Slurm drops a backslash from a log's name.
_UNQUOTABLE = re.compile(r"[\x00-\x1f\x7f\\]")


class JobPool:
    """A scheduler in this process, and a fixed number of jobs that bring it workers.

    Dask's adaptive scaling isn't used: it misses a lost job that held several workers, and one
    that ended before it connected.
    """

    def __init__(self, stack: ExitStack, settings: ClusterSettings) -> None:
        assert settings.jobs is not None
        assert settings.workers is not None
        jobs = settings.jobs
        self._kind = settings.kind
        self._job_class = _job_class(settings.kind)
        if jobs.interface not in psutil.net_if_addrs():
            raise InputError(
                f"cluster.jobs.interface: this machine has no {jobs.interface!r}; "
                f"it has {', '.join(psutil.net_if_addrs())}."
            )
        self._logs = _log_directory(jobs)
        self._logs.mkdir(parents=True, exist_ok=True)
        tls = settings.tls or _temporary_certificates(stack, self._logs)
        self.cluster = start_scheduler(
            stack,
            settings,
            interface=jobs.interface,
            security=load_security(tls),
            silence_logs=False,
        )
        self._options = job_options(settings, tls)
        self._wanted = math.ceil(settings.workers / jobs.workers_per_job)
        self._jobs: dict[str, Any] = {}
        self._connected: set[str] = set()
        self._frozen: set[str] = set()
        self._submitted = 0
        self._false_starts = 0
        self._next_poll = 0.0
        self._submitting = asyncio.Lock()
        close_on_exit(stack, self._close)
        logger.info("Submitting %d %s job(s); logs go to %s", self._wanted, self._kind, self._logs)

    @property
    def advice(self) -> str:
        return f"Check the queue and the jobs' logs in {self._logs}"

    def give_up(self, worker_name: str) -> None:
        """Have the next refill cancel this worker's job, which would else stay in the queue."""
        self._frozen.add(_job_of(worker_name))

    async def refill(self, worker_names: set[str]) -> None:
        """Submit a job for each that is missing, given the workers that are connected."""
        for name in sorted(self._frozen & self._jobs.keys()):
            logger.warning("Job %s is frozen; submitting another.", self._jobs[name].job_id)
            await self._jobs[name].close()
            del self._jobs[name]
        working = set(map(_job_of, worker_names))
        self._connected |= working
        if self._jobs.keys() - working and time.monotonic() > self._next_poll:
            self._next_poll = time.monotonic() + _QUEUE_POLL_SECONDS
            await self._forget_ended(self._jobs.keys() - working)
        while len(self._jobs) < self._wanted:
            # Shielded, so that a run which ends now still learns which job it has to cancel.
            if not await asyncio.shield(self._submit()):
                break

    async def _submit(self) -> bool:
        name = f"job{self._submitted}"
        self._submitted += 1
        job = self._job_class(self.cluster.scheduler_address, name=name, **self._options)
        async with self._submitting:
            try:
                await job.start()
            except (RuntimeError, ValueError) as error:
                refusal = str(error).rpartition("stderr:")[2].strip()
                if not self._connected:
                    raise ClusterError(f"{job.submit_command} refused a job: {refusal}") from error
                # The same job was accepted before, so the batch system may just be busy.
                logger.warning("%s refused a job: %s", job.submit_command, refusal)
            self._jobs[name] = job
        return job.job_id is not None

    async def _forget_ended(self, idle: set[str]) -> None:
        if (queued := await self._queued()) is None:
            return
        for name in sorted(idle):
            job_id = self._jobs[name].job_id
            if job_id in queued:
                continue
            del self._jobs[name]
            if job_id is None:
                continue
            self._false_starts = 0 if name in self._connected else self._false_starts + 1
            if self._false_starts >= _FALSE_STARTS and self._connected.isdisjoint(self._jobs):
                raise ClusterError(
                    f"{self._false_starts} jobs in a row ended before their workers connected, "
                    f"the last being {job_id}. {self.advice}."
                )
            logger.warning("Job %s has ended; submitting another.", job_id)

    async def _queued(self) -> set[str] | None:
        """The user's waiting and running jobs, or None if the batch system doesn't answer."""
        command = {
            "slurm": ["squeue", "--noheader", "--all", "--format=%i", "--user"],
            "pbs": ["qselect", "-s", "HQRSTW", "-u"],
        }[self._kind]
        process = await asyncio.create_subprocess_exec(
            *command,
            getpass.getuser(),
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.DEVNULL,
        )
        listing, _ = await process.communicate()
        return None if process.returncode else set(re.findall(r"(?m)^\s*(\d+)", listing.decode()))

    def _close(self, timeout: float) -> None:
        async def cancel_all() -> None:
            async with self._submitting:
                await asyncio.gather(*(job.close() for job in self._jobs.values()))

        self.cluster.sync(cancel_all, callback_timeout=timeout)


def job_options(settings: ClusterSettings, tls: TlsSettings) -> dict[str, Any]:
    """Arguments of dask-jobqueue's job class, which pastes them into a script unquoted."""
    jobs = settings.jobs
    assert jobs is not None
    logs = _log_directory(jobs)
    log_directives = {
        "slurm": [f"--output={shlex.quote(str(logs).replace('%', '%%'))}/%j.log"],
        "pbs": ["-j oe", f"-o {shlex.quote(str(logs))}/"],
    }[settings.kind]
    arguments = ["--no-dashboard", "--dashboard-address", ANY_LOOPBACK_PORT, "--protocol", "tls"]
    for key, path in tls:
        arguments += [f"--tls-{key.replace('_', '-')}", shlex.quote(str(path.absolute()))]
    return {
        "job_name": "riemdask-worker",
        "python": shlex.quote(sys.executable),
        "cores": jobs.workers_per_job,
        "processes": jobs.workers_per_job,
        "memory": (settings.memory_bytes or _DEFAULT_MEMORY) * jobs.workers_per_job,
        "interface": jobs.interface,
        "queue": jobs.queue,
        "account": jobs.account,
        "walltime": jobs.walltime,
        "job_extra_directives": [*log_directives, *jobs.directives],
        "job_script_prologue": [
            # Workers find relative paths where the driver does; PBS would start them in $HOME.
            f"cd {shlex.quote(str(Path.cwd()))}",
            *jobs.prologue,
            *(f"export {name}={value}" for name, value in WORKER_ENVIRONMENT.items()),
        ],
        "worker_extra_args": arguments,
    }


def _log_directory(jobs: JobSettings) -> Path:
    """Checked in full, since the folders above it stand in the script too."""
    logs = jobs.log_directory.absolute()
    if _UNQUOTABLE.search(str(logs)):
        raise InputError(
            f"cluster.jobs.log_directory is {str(logs)!r}, and a job script can't name a folder "
            "with a line break, another control character or a backslash. Choose another."
        )
    return logs


def _job_of(worker_name: str) -> str:
    """A job's workers are named after it: "job7", or "job7-0", "job7-1" and so on."""
    return worker_name.partition("-")[0]


def _job_class(kind: str) -> Any:
    try:
        import cryptography  # noqa: F401
        from dask_jobqueue.pbs import PBSJob
        from dask_jobqueue.slurm import SLURMJob
    except ImportError as error:
        raise MissingExtraError(
            f"kind = {kind!r} needs {error.name}: pip install 'riemdask[jobqueue]'"
        ) from error
    job_class: Any = {"slurm": SLURMJob, "pbs": PBSJob}[kind]
    if shutil.which(job_class.submit_command) is None:
        raise ClusterError(
            f"There is no {job_class.submit_command} on PATH: run this where jobs are submitted."
        )
    return job_class


def _temporary_certificates(stack: ExitStack, shared: Path) -> TlsSettings:
    """Without TLS, anyone on the cluster's network could run code as this user."""
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix=".tls-", dir=shared)))
    made = Security.temporary()
    (folder / "cert.pem").write_text(made.tls_worker_cert)
    (folder / "key.pem").write_text(made.tls_worker_key)
    return TlsSettings(
        ca_file=folder / "cert.pem", cert=folder / "cert.pem", key=folder / "key.pem"
    )
