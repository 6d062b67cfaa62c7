"""Which teacher a fit gets, if any."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
from dask.base import tokenize

from riemdask.learning.supervision import Supervision
from riemdask.learning.tangent.draws import Draws
from riemdask.learning.teaching.examples import Examples, Teacher
from riemdask.learning.teaching.given import fit_given
from riemdask.learning.teaching.mixture import fit_mixture, is_clean

Lesson = tuple[Teacher, Examples]
# Default teachers, by a hash of all that they were fitted to. None is a decision against one.
KnownTeachers = dict[str, Teacher | None]
# So many clean classes teach better than a plain model, and a far larger number does even if noisy.
_MANY_LABELS = 3000
_VERY_MANY_LABELS = 100_000
# In more features, training is slow without a teacher's directions. In fewer, it needs the check
# against shorter geodesics, for which only a teacher has rows to spare.
_FEATURES_FOR_LABELS = range(4, 65)
_MOST_OUTPUTS = 100
_SHARING = ContextVar[tuple[KnownTeachers, Callable[[], None]]]("sharing")


@contextmanager
def sharing_teachers(
    known: KnownTeachers, on_chosen: Callable[[], None] = lambda: None
) -> Iterator[None]:
    """Fits in this block add their default teacher to `known`, or find it there.

    Each calls `on_chosen` between its teacher and its descent, when the workers fall idle.
    """
    token = _SHARING.set((known, on_chosen))
    try:
        yield
    finally:
        _SHARING.reset(token)


def choose_teacher(
    wanted: Any, rows: Draws, supervision: Supervision, random: np.random.Generator
) -> Lesson | None:
    """`wanted` is the learner's argument `teacher`. None means to learn from the labels alone."""
    known, on_chosen = _SHARING.get(({}, lambda: None))
    lesson = None
    if isinstance(wanted, str):
        lesson = _default_lesson(rows, supervision, random, known)
    elif wanted is not None:
        examples = rows.examples(random, shuffled=False)
        lesson = fit_given(wanted, examples, supervision, rows.in_own_units), examples
    on_chosen()
    return lesson


def _default_lesson(
    rows: Draws, supervision: Supervision, random: np.random.Generator, known: KnownTeachers
) -> Lesson | None:
    count = len(rows.labelled) if len(rows.origin) in _FEATURES_FOR_LABELS else 0
    if count >= _VERY_MANY_LABELS or supervision.n_outputs > _MOST_OUTPUTS:
        return None
    examples = rows.examples(random, shuffled=True)
    may_be_spared = count >= _MANY_LABELS and examples.n_classes > 0
    key = tokenize(vars(examples), may_be_spared)
    if key not in known:
        known[key] = None if may_be_spared and is_clean(examples) else fit_mixture(examples)
    teacher = known[key]
    return (teacher, examples) if teacher else None
