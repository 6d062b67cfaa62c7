"""The configuration's [cluster] section."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from riemdask.errors import InputError

MOST_WORKERS = 10_000
# A worker that has imported numba, xarray and scikit-learn holds about 300 MB before any data.
LEAST_MEMORY = 500_000_000
_HOST_AND_PORT = r"(\[[0-9A-Fa-f:]+\]|[\w.-]+):\d{1,5}"
_Word = Annotated[str, Field(pattern=r"^[\w@:.,/+-]+$")]
_Line = Annotated[str, Field(pattern=r"^[^\n\r\x00]*$")]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class TlsSettings(_Section):
    """PEM files: the authority that signed every certificate, and our own certificate and key."""

    ca_file: Path
    cert: Path
    key: Path


class JobSettings(_Section):
    """How worker jobs are submitted to Slurm or PBS."""

    interface: _Word
    queue: _Word | None = None
    account: _Word | None = None
    walltime: _Word = "04:00:00"
    workers_per_job: int = Field(default=1, ge=1, strict=True)
    prologue: tuple[str, ...] = ()
    directives: tuple[_Line, ...] = ()
    log_directory: Path = Path("riemdask-jobs")


class ClusterSettings(_Section):
    """Where a run's tasks execute. The default is a local cluster, sized to the machine."""

    kind: Literal["local", "scheduler", "slurm", "pbs"] = "local"
    workers: int | None = Field(default=None, ge=1, le=MOST_WORKERS, strict=True)
    memory: str | None = None
    timeout: float | None = Field(default=None, gt=0, allow_inf_nan=False, strict=True)
    dashboard: str | bool = True
    scheduler: str | None = None
    scheduler_file: Path | None = None
    tls: TlsSettings | None = None
    jobs: JobSettings | None = None

    @property
    def patience(self) -> float:
        """Seconds to wait for workers, or for a silent scheduler. Queues take longer."""
        return self.timeout or (3600.0 if self.jobs else 120.0)

    @property
    def memory_bytes(self) -> int | None:
        return None if self.memory is None else _parse_bytes(self.memory)

    def overridden(self, *, workers: int | None = None, scheduler: str | None = None) -> Self:
        """These settings under the command line's `--workers` or `--scheduler`."""
        if workers is not None and scheduler is not None:
            raise InputError("Give either --workers or --scheduler, not both.")
        if scheduler is not None:
            is_address = "://" in scheduler or re.fullmatch(_HOST_AND_PORT, scheduler)
            where = {"scheduler" if is_address else "scheduler_file": scheduler}
            return self._from_flags({**where, "tls": self.tls, "timeout": self.timeout})
        if workers is None:
            return self
        kept = {"timeout": self.timeout} if self.kind == "scheduler" else dict(self)
        return self._from_flags({**kept, "workers": workers})

    def relative_to(self, folder: str | Path) -> Self:
        """These settings with relative paths anchored at the configuration's folder."""

        def anchored(section: Any) -> Any:
            if isinstance(section, Path):
                return Path(folder).absolute() / section.expanduser()
            if isinstance(section, _Section):
                return section.model_copy(update={key: anchored(value) for key, value in section})
            return section

        return anchored(self)

    @classmethod
    def _from_flags(cls, values: dict[str, Any]) -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            problem = error.errors()[0]
            flag = "--scheduler" if "workers" not in values else "--workers"
            cause = problem.get("ctx", {}).get("error", problem["msg"])
            raise InputError(f"{flag}: {cause}") from None

    @model_validator(mode="before")
    @classmethod
    def _infer_kind(cls, values: Any) -> Any:
        if isinstance(values, dict) and (values.get("scheduler") or values.get("scheduler_file")):
            return {"kind": "scheduler", **values}
        return values

    @field_validator("memory")
    @classmethod
    def _check_memory(cls, memory: str | None) -> str | None:
        if memory is not None and _parse_bytes(memory) < LEAST_MEMORY:
            raise ValueError(f"a worker needs at least 500MB, not {memory!r}; write, say, '2GB'")
        return memory

    @field_validator("dashboard")
    @classmethod
    def _check_dashboard(cls, address: str | bool) -> str | bool:
        if isinstance(address, str) and not _is_host_and_port(address):
            raise ValueError(f"expected true, false or HOST:PORT, not {address!r}")
        return address

    @field_validator("scheduler")
    @classmethod
    def _check_address(cls, address: str | None) -> str | None:
        if address is not None and not _is_host_and_port(re.sub("^(tcp|tls)://", "", address)):
            raise ValueError(f"expected tcp://HOST:PORT or tls://HOST:PORT, not {address!r}")
        return address

    @model_validator(mode="after")
    def _check_keys_fit_the_kind(self) -> Self:
        queued = ("slurm", "pbs")
        for key, kinds in {
            "scheduler": ("scheduler",),
            "scheduler_file": ("scheduler",),
            "memory": ("local", *queued),
            "tls": ("scheduler", *queued),
            "jobs": queued,
        }.items():
            if getattr(self, key) is not None and self.kind not in kinds:
                allowed = " or ".join(map(repr, kinds))
                raise ValueError(f"{key} goes with kind = {allowed}, not {self.kind!r}")
        if self.kind == "scheduler" and (self.scheduler is None) == (self.scheduler_file is None):
            raise ValueError("give one of scheduler and scheduler_file")
        if self.kind in queued and (self.workers is None or self.jobs is None):
            raise ValueError(
                f"kind = {self.kind!r} needs workers, and [cluster.jobs] with the network "
                "interface that the nodes share, such as interface = 'ib0'"
            )
        return self


def _is_host_and_port(address: str) -> bool:
    return bool(re.fullmatch(_HOST_AND_PORT, address)) and int(address.rpartition(":")[2]) < 2**16


def _parse_bytes(text: str) -> int:
    # Imported late: reading a configuration shouldn't wait for Dask.
    from dask.utils import parse_bytes

    return parse_bytes(text)
