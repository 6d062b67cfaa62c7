"""Whether a report's numbers can be trusted, and why."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from riemdask.correlation.pairwise import LEVEL
from riemdask.pipeline.report.numbers import fixed, number
from riemdask.pipeline.report.subject import Subject
from riemdask.wording import counted

Level = Literal["failed", "caution", "passed", "note"]

_ORDER: tuple[Level, ...] = ("failed", "caution", "passed", "note")
_OVERFIT = 1.5
_FEW_ROWS = 30
_FEW_PAIR_ROWS = 100
_MOST_MESSAGES = 20


@dataclass(frozen=True)
class Check:
    level: Level
    text: str


def checks(subject: Subject) -> list[Check]:
    """Everything that bears on trust, the worst first."""
    parts = (_solves, _mean, _metric, _regression, _neighbors, _dependence, _messages)
    found = [check for part in parts for check in part(subject)]
    return sorted(found, key=lambda check: _ORDER.index(check.level))


def verdict(found: list[Check]) -> Check:
    levels = [check.level for check in found]
    if "failed" in levels:
        return Check("failed", "No: part of the computation missed its tolerance.")
    if cautions := levels.count("caution"):
        return Check("caution", f"With care: {counted(cautions, 'point')} to read first.")
    if "passed" in levels:
        return Check("passed", "Yes: every check passed.")
    return Check("note", "There was nothing to check.")


def _solves(subject: Subject) -> Iterator[Check]:
    if not (solves := subject.part("geodesics")):
        return
    if not subject.is_curved:
        yield Check("passed", "The metric is Euclidean, so every geodesic is exact.")
        return
    count, worst, tol = solves["count"], solves["worst_error"], solves["tol"]
    errors = f"worst estimated error is {number(worst, 2)}, for a tolerance of {number(tol, 1)}"
    if solves["converged"] == count and worst is not None and worst <= tol:
        yield Check("passed", f"All {count:,} geodesics converged. The {errors}.")
    else:
        yield Check(
            "failed", f"{solves['converged']:,} of {count:,} geodesics converged. The {errors}."
        )


def _mean(subject: Subject) -> Iterator[Check]:
    if mean := subject.part("mean"):
        yield Check(
            "passed" if mean["converged"] else "failed",
            f"The mean {'converged' if mean['converged'] else 'did not converge'} in "
            f"{counted(mean['iterations'], 'pass', 'passes')}. Its residual is "
            f"{number(mean['residual'], 2)}, for a tolerance of {number(mean['tol'], 1)}.",
        )
    elif subject.summary.get("mode") in ("keep", "apply"):
        yield Check("note", "An earlier model was applied to these rows; nothing was refitted.")


def _metric(subject: Subject) -> Iterator[Check]:
    metric, source = subject.part("metric"), subject.part("input")
    if metric.get("converged") is False:
        yield Check("caution", "Learning the metric stopped at its limit of iterations.")
    if metric.get("kind") == "lmnn" and subject.summary.get("mode") not in ("keep", "apply"):
        used, fitted = metric.get("n_samples_used"), source.get("n_train")
        if used and fitted and used < fitted:
            yield Check(
                "note", f"The metric was learned on a sample of {used:,} of {fitted:,} rows."
            )
        if not source.get("n_test") and not subject.regressions:
            yield Check(
                "note",
                "The metric was learned from these rows' labels, so classes may separate better "
                "here than on new rows. A [test] section holds rows out.",
            )


def _regression(subject: Subject) -> Iterator[Check]:
    held_out = [fit for fit in subject.regressions if fit.get("test")]
    if len(held_out) < len(subject.regressions):
        yield Check(
            "caution",
            "The regression's error is measured on the rows that it was fitted to, which "
            "flatters it. Add a [test] section to hold rows out.",
        )
    elif held_out:
        count = held_out[0]["test"]["n"]
        yield Check(
            "passed" if count >= _FEW_ROWS else "caution",
            f"The regression's error is measured on {'only ' if count < _FEW_ROWS else ''}"
            f"{counted(count, 'row')} that no part of the fit has seen.",
        )
    for fit in held_out:
        test, train = fit["test"], fit.get("train")
        if test["r2"] is not None and test["r2"] <= 0:
            yield Check(
                "caution",
                f"“{fit['target']}” is predicted no better than by its average "
                f"(R² = {fixed(test['r2'])}).",
            )
        elif train and test["rmse"] > _OVERFIT * train["rmse"]:
            yield Check(
                "caution",
                f"“{fit['target']}” is fitted far better than it is predicted: an error of "
                f"{number(train['rmse'])} on training rows, and {number(test['rmse'])} on "
                "held-out ones. Try fewer components, or a larger alpha.",
            )


def _neighbors(subject: Subject) -> Iterator[Check]:
    study, count = subject.part("neighbors"), subject.part("input").get("n_test")
    if not study or not count:
        return
    # Agresti and Coull's interval, which stays honest when there are few mistakes or none.
    rate = (study["error"]["PGA"][-1] * count + 2) / (count + 4)
    margin = 2 * math.sqrt(rate * (1 - rate) / (count + 4))
    yield Check(
        "note" if count >= _FEW_ROWS else "caution",
        f"On {counted(count, 'held-out row')}, the nearest-neighbour error could lie anywhere from "
        f"{max(rate - margin, 0):.1%} to {min(rate + margin, 1):.1%} (a 95% interval).",
    )


def _dependence(subject: Subject) -> Iterator[Check]:
    if subject.matrices is None:
        return
    rows = subject.pairs["n_samples"][subject.pairs["p_value"].notna()]
    if rows.empty:
        yield Check("caution", "No pair could be tested.")
        return
    yield Check(
        "passed",
        "Each pair was tested on rows that its fit had not seen. Of the pairs called related, "
        f"at most {LEVEL:.0%} are expected to be so by chance.",
    )
    if few := int((rows < _FEW_PAIR_ROWS).sum()):
        yield Check(
            "caution",
            f"{counted(few, 'pair has', 'pairs have')} fewer than {_FEW_PAIR_ROWS} complete rows, "
            "so a real dependence can go unseen.",
        )
    if rows.min() < rows.max():
        yield Check(
            "note",
            f"Missing values are left out pair by pair, which leaves {int(rows.min()):,} to "
            f"{int(rows.max()):,} rows.",
        )


def _messages(subject: Subject) -> Iterator[Check]:
    sources: tuple[tuple[Level, list[str]], ...] = (
        ("caution", subject.summary.get("warnings") or []),
        ("note", subject.part("input").get("notes") or []),
    )
    for level, messages in sources:
        distinct = list(dict.fromkeys(messages))
        yield from (Check(level, text) for text in distinct[:_MOST_MESSAGES])
        if len(distinct) > _MOST_MESSAGES:
            yield Check("note", f"summary.json lists {len(distinct) - _MOST_MESSAGES:,} more.")
    if lost := subject.part("cluster").get("workers_lost"):
        yield Check(
            "note",
            f"{counted(lost, 'worker was', 'workers were')} lost on the way. "
            "The tasks were redone, which doesn't change the result.",
        )
