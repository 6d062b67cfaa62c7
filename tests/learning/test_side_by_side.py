import os
import threading

import dask
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import riemdask as rd
from riemdask.learning.side_by_side import begin, count_threads, on_workers
from riemdask.learning.tangent import teachers
from riemdask.learning.teaching.examples import Examples
from riemdask.learning.teaching.mixture import fit_mixture

X = np.random.default_rng(0).normal(size=(4100, 3))
Y = np.digitize(X[:, 0] * X[:, 1] + X[:, 2], [-0.5, 0.5])


def answers(n_classes):
    y = Y[:150] if n_classes else np.sin(X[:150, :2])
    teacher = fit_mixture(Examples(X[:150], y, np.ones(150), np.arange(150), n_classes, X[:9], 0))
    return teacher.answer_all(X)


@pytest.mark.parametrize("n_classes", [0, 3])
def test_any_number_of_threads_teaches_the_same_bits(n_classes):
    with dask.config.set(num_workers=1):
        alone = answers(n_classes)
    with dask.config.set(num_workers=3):
        assert_array_equal(answers(n_classes), alone)


def test_pieces_run_at_once_unless_dask_is_told_otherwise():
    with dask.config.set(num_workers=3):
        meeting = threading.Barrier(3)
        assert sorted(on_workers(meeting.wait, [60] * 3)) == [0, 1, 2]
        meeting = threading.Barrier(2)
        other = begin(meeting.wait, 60)
        assert {meeting.wait(60), other()} == {0, 1}
        with dask.config.set(scheduler="synchronous"):
            assert count_threads() == 1


@pytest.mark.services
def test_workers_teach_the_same_bits_and_a_task_keeps_to_its_thread(on_cluster):
    def place(_):
        return os.getpid(), threading.get_ident()

    def inside_a_task():
        return {place(0), *on_workers(place, range(4)), begin(place, 0)()}

    alone = [answers(0), answers(3)]
    with on_cluster() as client:
        assert os.getpid() not in dict([*on_workers(place, range(4)), begin(place, 0)()])
        assert_array_equal(answers(0), alone[0])
        assert_array_equal(answers(3), alone[1])
        assert len(client.submit(inside_a_task).result(60)) == 1
        # One for each worker, so that none is free for tasks that they might start.
        learner = rd.TangentLearner(max_iter=5)
        fits = client.map(learner.fit, [X[:100]] * 2, [Y[:100]] * 2, pure=False)
        metrics = [fit.result(300).metric_ for fit in fits]
    assert metrics == [learner.fit(X[:100], Y[:100]).metric_] * 2


def test_a_shared_teacher_serves_only_the_same_rows(monkeypatch):
    fitted = []
    monkeypatch.setattr(teachers, "fit_mixture", lambda e: fitted.append(e) or fit_mixture(e))
    constant = rd.TangentLearner(n_centers=1, max_iter=5)
    alone = constant.fit(X[:60], Y[:60]).projection_
    with teachers.sharing_teachers({}):
        rd.TangentLearner(max_iter=5).fit(X[:60], Y[:60])
        assert_array_equal(constant.fit(X[:60], Y[:60]).projection_, alone)
        assert len(fitted) == 2
        constant.fit(X[:60], Y[1:61])
        assert len(fitted) == 3
