"""The few sentences with which a report begins."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from riemdask.correlation.pairwise import LEVEL
from riemdask.pipeline.pairs import UNDERSTATED
from riemdask.pipeline.report.numbers import fixed, number
from riemdask.pipeline.report.subject import Subject
from riemdask.wording import counted

_MOST_TARGETS = 3
_MOST_OF_IT = 0.9


@dataclass(frozen=True)
class Answer:
    """One number in large type, what it is, and the sentence that puts it in context."""

    figure: str
    unit: str
    sentence: str


def answers(subject: Subject) -> list[Answer]:
    """What was asked for most pointedly comes first."""
    parts = (_regression, _neighbors, _components, _dependence)
    return [answer for part in parts for answer in part(subject)]


def _regression(subject: Subject) -> Iterator[Answer]:
    for at, fit in enumerate(subject.regressions[:_MOST_TARGETS]):
        if scores := fit.get("test") or fit.get("train"):
            rows = counted(scores["n"], "held-out row" if fit.get("test") else "training row")
            yield Answer(
                number(scores["rmse"]),
                "root-mean-square error",
                f"“{fit['target']}” is predicted with R² = {fixed(scores['r2'], 3)} on {rows}."
                + _baseline(subject, at),
            )


def _baseline(subject: Subject, output: int) -> str:
    """PGA beside as many plain principal components; the headline may use more than either."""
    if "regression_rmse" not in subject.results or not subject.is_curved:
        return ""
    errors = subject.results["regression_rmse"].isel(output=output)
    count, last = errors.sizes["regression_dimension"], errors.isel(regression_dimension=-1)
    each = " and ".join(f"{number(error)} with {name}" for name, error in last.to_series().items())
    return f" From {counted(count, 'component')}, the error is {each}."


def _neighbors(subject: Subject) -> Iterator[Answer]:
    if not (study := subject.part("neighbors")):
        return
    # The last dimension rather than the best, which would be chosen on the test rows.
    errors = {method: values[-1] for method, values in study["error"].items()}
    ours = errors.pop("PGA")
    others = "".join(f", against {error:.1%} for {method}" for method, error in errors.items())
    yield Answer(
        f"{ours:.1%}",
        "misclassified",
        f"{study['n_neighbors']}-nearest-neighbour error on held-out rows, in "
        f"{counted(study['dimensions'][-1], 'principal geodesic')}{others}.",
    )


def _components(subject: Subject) -> Iterator[Answer]:
    if not len(shares := subject.shares):
        return
    noun = "principal geodesic" if subject.is_curved else "principal component"
    # That all the components hold all the variance would be no news.
    count = min(len(shares), 1 + int(np.searchsorted(np.cumsum(shares), _MOST_OF_IT)))
    sentence = (
        f"Distances are {'those of the learned metric' if subject.is_curved else 'Euclidean'}."
    )
    if count > 1:
        sentence = f"The first holds {shares[0]:.1%}, and the second {shares[1]:.1%}. {sentence}"
    yield Answer(
        f"{shares[:count].sum():.1%}", f"of the variance in {counted(count, noun)}", sentence
    )


def _dependence(subject: Subject) -> Iterator[Answer]:
    if subject.matrices is None:
        return
    related = subject.pairs[subject.pairs["q_value"] < LEVEL]
    figure = f"{len(related):,} of {len(subject.pairs):,}"
    if related.empty:
        sentence = "No pair shows more dependence than chance would give."
    else:
        top = related.iloc[0]
        sentence = (
            f"The strongest is “{top['feature']}” with “{top['feature_other']}”, at an "
            f"information correlation of {fixed(top['information'])} "
            f"(Pearson {fixed(top['pearson'])})."
        )
        gap = related["information"] - related["pearson"].abs()
        if curved := int((gap > UNDERSTATED).sum()):
            sentence += (
                f" Pearson's correlation understates {counted(curved, 'pair')} "
                f"by more than {UNDERSTATED}."
            )
    yield Answer(figure, "pairs are related", sentence)
