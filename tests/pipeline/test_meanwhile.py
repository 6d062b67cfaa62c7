"""Work that needs no metric is begun on the workers while the metric is learned."""

import threading
import warnings
from types import SimpleNamespace

import pytest

from riemdask.errors import RiemdaskWarning
from riemdask.learning.tangent import teachers
from riemdask.pipeline.cluster.background import Background
from riemdask.pipeline.cluster.compute import Compute

TANGENT = '[test]\nfraction = 0.3\n[metric]\nkind = "tangent"\nmax_iter = 5\nn_centers = {}\n'


@pytest.fixture
def early(monkeypatch):
    """Does the work at once, and notes the names of what was `begun` and what was `used`."""
    notes = SimpleNamespace(begun=[], used=[])

    def start_ahead(self, name, work, n_bytes):
        notes.begun.append(name)
        found = work()
        return SimpleNamespace(result=lambda: notes.used.append(name) or found)

    notes.allow = lambda: monkeypatch.setattr(Compute, "start_ahead", start_ahead)
    return notes


@pytest.mark.slow
def test_early_baselines_are_the_same_share_the_teacher_and_are_reused(project, early, monkeypatch):
    project.write(project.table[:120].assign(kind=lambda table: table["kind"].where(table.y > -1)))
    sections = TANGENT + 'learn_from = "target"\n'
    late = project.run(sections.format(2)).summary["baselines"]
    project.output.rename(project.folder / "late")
    taught = []
    fit = teachers.fit_mixture
    monkeypatch.setattr(teachers, "fit_mixture", lambda e: taught.append(e.n_classes) or fit(e))
    early.allow()
    assert project.run(sections.format(2)).summary["baselines"] == late
    assert len(early.begun) == 6
    assert sorted(early.used) == sorted(early.begun)
    assert taught.count(0) == 1
    project.run(sections.format(3))
    assert len(early.begun) == 6


@pytest.mark.slow
def test_early_clusters_are_the_same(project, early):
    sections = '[metric]\nkind = "map"\nmax_iter = 5\nn_centers = 2\n[clusters]\n'
    late = project.run(sections, 'drop = ["kind", "y"]').summary["clusters"]
    project.output.rename(project.folder / "late")
    early.allow()
    assert project.run(sections, 'drop = ["kind", "y"]').summary["clusters"] == late
    assert early.used == ["clusters"]


@pytest.mark.services
def test_a_long_task_holds_up_no_other_and_brings_its_warnings_and_errors(on_cluster):
    def wait_and_warn():
        threading.main_thread().go.wait(60)
        warnings.warn("Mind this.", RiemdaskWarning, stacklevel=1)
        return threading.main_thread().go.is_set()

    with on_cluster() as client:
        client.run(lambda: setattr(threading.main_thread(), "go", threading.Event()))
        started = Background.start(client, "long", wait_and_warn, 0)
        for worker in client.nthreads():
            client.submit(
                lambda: threading.main_thread().go.set(), workers=worker, pure=False
            ).result()
        with pytest.warns(RiemdaskWarning, match="Mind this"):
            assert started.result()
        failing = Background.start(client, "failing", lambda: 1 / 0, 0)
        with pytest.raises(ZeroDivisionError):
            failing.result()
        assert Background.start(client, "large", wait_and_warn, 10**15) is None
