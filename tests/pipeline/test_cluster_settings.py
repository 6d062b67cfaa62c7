import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from dask_jobqueue.pbs import PBSJob
from dask_jobqueue.slurm import SLURMJob
from pydantic import ValidationError

from riemdask.errors import ClusterError, InputError, MissingExtraError
from riemdask.pipeline.cluster import start
from riemdask.pipeline.cluster.client import open_cluster
from riemdask.pipeline.cluster.jobs import job_options
from riemdask.pipeline.cluster.settings import ClusterSettings, JobSettings

SLURM = {"kind": "slurm", "workers": 4, "jobs": {"interface": "lo"}}
TLS = {"ca_file": "ca.pem", "cert": "cert.pem", "key": "key.pem"}


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"worker": 2}, "Extra inputs"),
        ({"workers": 0}, "greater than or equal to 1"),
        ({"workers": True}, "valid integer"),
        ({"workers": 10**6}, "less than or equal to 10000"),
        ({"memory": "2"}, "at least 500MB"),
        ({"memory": "plenty"}, "plenty"),
        ({"timeout": 0}, "greater than 0"),
        ({"dashboard": ":8787"}, "HOST:PORT"),
        ({"scheduler": "http://127.0.0.1:8787"}, "tcp://HOST:PORT"),
        ({"scheduler": "127.0.0.1:99999"}, "tcp://HOST:PORT"),
        ({"kind": "scheduler"}, "one of scheduler and scheduler_file"),
        ({"kind": "local", "scheduler": "127.0.0.1:1"}, "scheduler goes with"),
        ({"scheduler": "127.0.0.1:1", "memory": "2GB"}, "memory goes with"),
        ({"tls": TLS}, "tls goes with"),
        ({"kind": "pbs", "workers": 2}, "network interface"),
        ({**SLURM, "jobs": {"interface": "lo", "queue": "a\necho b"}}, "should match pattern"),
    ],
)
def test_settings_that_make_no_sense_are_refused(values, message):
    with pytest.raises(ValidationError, match=message):
        ClusterSettings(**values)


def test_the_scheduler_flag_takes_an_address_or_a_file_and_keeps_the_certificates():
    settings = ClusterSettings(**SLURM, tls=TLS, memory="1GB")
    joined = settings.overridden(scheduler="tls://127.0.0.1:8786")
    assert (joined.kind, joined.tls, joined.workers) == ("scheduler", settings.tls, None)
    assert settings.overridden(scheduler="dask.json").scheduler_file == Path("dask.json")
    with pytest.raises(InputError, match="--scheduler: expected tcp"):
        settings.overridden(scheduler="http://127.0.0.1:8787")


def test_the_workers_flag_resizes_a_queue_and_replaces_a_scheduler():
    queued = ClusterSettings(**SLURM).overridden(workers=9)
    assert (queued.kind, queued.workers) == ("slurm", 9)
    assert ClusterSettings(scheduler="127.0.0.1:1").overridden(workers=2).kind == "local"
    with pytest.raises(InputError, match="--workers"):
        ClusterSettings().overridden(workers=0)
    with pytest.raises(InputError, match="not both"):
        ClusterSettings().overridden(workers=1, scheduler="127.0.0.1:1")


def test_paths_are_anchored_at_the_configuration(tmp_path):
    settings = ClusterSettings(**SLURM, tls={**TLS, "key": "/keys/key.pem"}).relative_to(tmp_path)
    assert settings.tls.cert == tmp_path / "cert.pem"
    assert settings.tls.key == Path("/keys/key.pem")
    assert settings.jobs.log_directory == tmp_path / "riemdask-jobs"


@pytest.mark.parametrize("kind", ["slurm", "pbs"])
@pytest.mark.parametrize("mark", ["\n", "\r", "\\"])
def test_no_folder_can_end_a_directive(kind, mark, tmp_path):
    name = f"logs{mark}echo text"
    own = {"interface": "lo", "log_directory": name}
    for settings in (
        ClusterSettings(kind=kind, workers=1, tls=TLS, jobs=own),
        ClusterSettings(**SLURM | {"kind": kind}, tls=TLS).relative_to(tmp_path / name),
    ):
        with pytest.raises(InputError, match=r"cluster\.jobs\.log_directory"):
            job_options(settings, settings.tls)


@pytest.mark.parametrize(
    "key", sorted(JobSettings.model_fields.keys() - {"prologue", "log_directory"})
)
def test_no_other_setting_of_a_job_takes_a_line_break(key):
    for value in ("a\n", "a\necho text", ["a\necho text"]):
        with pytest.raises(ValidationError, match=key):
            JobSettings(**{"interface": "lo", key: value})


@pytest.mark.parametrize("kind", ["slurm", "pbs"])
def test_paths_reach_a_jobs_worker_as_they_were_written(kind, tmp_path, monkeypatch):
    awkward = "a 'b' \"c\" $(echo d) `echo e`; echo f #"
    here = tmp_path / f"{awkward}\necho g"
    here.mkdir()
    monkeypatch.chdir(here)
    python = here / "python"
    python.write_text('#!/bin/sh\nprintf "%s\\0" "$PWD" "$@"\n')
    python.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(python))
    jobs = {"interface": "lo", "log_directory": tmp_path / awkward}
    settings = ClusterSettings(kind=kind, workers=1, tls=TLS, jobs=jobs)
    job_class = {"slurm": SLURMJob, "pbs": PBSJob}[kind]
    script = job_class("tls://127.0.0.1:1", **job_options(settings, settings.tls)).job_script()
    folder, *arguments = subprocess.check_output(["sh", "-c", script], text=True).split("\0")
    assert folder == str(here)
    assert arguments[arguments.index("--tls-key") + 1] == str(here / "key.pem")
    assert arguments[-1] == ""
    (directive,) = (line for line in script.splitlines() if " -o " in line or "--output" in line)
    assert f"{tmp_path / awkward}/" in shlex.split(directive)[-1]


def test_the_sample_configuration_is_valid():
    text = (Path(__file__).parents[2] / "cluster" / "slurm.toml").read_text()
    uncommented = text.partition("\n")[2].replace("\n# ", "\n")
    assert ClusterSettings(**tomllib.loads(uncommented)["cluster"]).jobs.queue == "compute"


def test_settings_load_without_dask():
    code = "import sys, riemdask.pipeline.cluster.settings; sys.exit('dask' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("cores", "gigabytes", "values", "expected"),
    [(8, 64, {}, 8), (64, 8, {}, 8), (8, 16, {"memory": "4GB"}, 4), (2, 8, {"workers": 4}, 4)],
)
def test_a_local_cluster_fits_the_cores_and_the_memory(
    monkeypatch, cores, gigabytes, values, expected
):
    monkeypatch.setattr(start, "CPU_COUNT", cores)
    monkeypatch.setattr(start, "MEMORY_LIMIT", gigabytes * 10**9)
    assert start.local_workers(ClusterSettings(**values)) == expected


@pytest.mark.parametrize(
    ("values", "error", "message"),
    [
        ({"workers": 10_000}, InputError, "10000 workers need at least"),
        ({"scheduler_file": "none.json", "timeout": 0.1}, ClusterError, r"none\.json within 0\.1"),
        ({"scheduler": "tls://127.0.0.1:1"}, ClusterError, "needs certificates"),
        ({"scheduler": "tls://127.0.0.1:1", "tls": TLS}, InputError, r"no file ca\.pem"),
        ({"scheduler": "tcp://127.0.0.1:1", "tls": TLS}, InputError, "isn't a tls"),
        (SLURM, ClusterError, "no sbatch on PATH"),
    ],
)
def test_what_cannot_start_is_refused_before_anything_is_dialled(
    monkeypatch, tmp_path, values, error, message
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(error, match=message), open_cluster(ClusterSettings(**values)):
        pytest.fail("it started")


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "dask_jobqueue.pbs", None)
    with pytest.raises(MissingExtraError, match="jobqueue"), open_cluster(ClusterSettings(**SLURM)):
        pytest.fail("it started")
