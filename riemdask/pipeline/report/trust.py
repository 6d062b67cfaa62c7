"""Whether the solves, the mean and the metric can be trusted; and the verdict on all checks."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from riemdask import plot
from riemdask.pipeline.report.chapter import (
    Chapter,
    Check,
    Level,
    Picture,
    Subject,
    number,
    picture,
)
from riemdask.storage.lazy import at_hand
from riemdask.wording import counted, listed, named

_ORDER: tuple[Level, ...] = ("failed", "caution", "passed", "note")
_MOST_MESSAGES = 20


def all_checks(subject: Subject, chapters: list[Chapter]) -> list[Check]:
    """Everything that bears on trust, the worst first."""
    found = [*_solves(subject), *_mean(subject), *_metric(subject), *_teacher(subject)]
    found += [Check("note", text) for text in far_row_remarks(subject.part("input"))]
    for chapter in chapters:
        found += [Check("note", c.text) if chapter.is_aside else c for c in chapter.checks]
    return sorted([*found, *_messages(subject)], key=lambda check: _ORDER.index(check.level))


def calls_for_care(check: Check) -> bool:
    return check.level in ("failed", "caution")


def verdict(found: list[Check]) -> Check:
    levels = [check.level for check in found]
    if failures := levels.count("failed"):
        return Check("failed", f"No: {counted(failures, 'check')} failed.")
    if cautions := levels.count("caution"):
        return Check("caution", f"With care: {counted(cautions, 'point')} to read first.")
    if "passed" in levels:
        return Check("passed", "Yes: every check passed.")
    return Check("note", "There was nothing to check.")


def far_row_remarks(source: dict[str, Any]) -> Iterator[str]:
    """A sentence, if there are any such rows. A terminal shows it too."""
    if count := source.get("n_unusual"):
        yield (
            f"{counted(count, 'row lies', 'rows lie')} beyond the training data, and got the "
            "answer at its edge: see “unusual” in the results."
        )


def accuracy(subject: Subject) -> list[Picture]:
    results = subject.results
    pictures = []
    if not subject.is_curved:
        return []
    if "residual" in results and results["residual"].size:
        draw = partial(plot.convergence, results["residual"], tol=subject.part("mean").get("tol"))
        caption = "The length of the average Log, over the root-mean-square distance to the mean."
        pictures.append(picture(draw, caption, (5.4, 3.6)))
    if "error" in results:
        errors = at_hand(results["error"])
        draw = partial(plot.solve_errors, errors, tol=subject.part("geodesics").get("tol"))
        caption = "The solver's estimate of its relative error, for the geodesic to every row."
        pictures.append(picture(draw, caption, (5.4, 3.6)))
    return pictures


def _solves(subject: Subject) -> Iterator[Check]:
    if not (solves := subject.part("geodesics")):
        return
    count = solves["count"]
    worst = solves["worst_error"]
    tol = solves["tol"]
    if flagged := solves.get("flagged"):
        rows = subject.results["sample"].values[subject.results["status"].values != 0].tolist()
        yield Check(
            "caution",
            f"{counted(flagged, 'row')} of {count:,} could not be solved, and took no part in any "
            f"fit or error: {named(rows, 8)}. The results hold NaN and a status there.",
        )
        count -= flagged
    if not subject.is_curved:
        yield Check("passed", "The metric is Euclidean, so every geodesic is exact.")
        return
    errors = f"worst estimated error is {number(worst, 2)}, for a tolerance of {number(tol, 1)}"
    if solves["converged"] == count and worst is not None and worst <= tol:
        geodesics = "other geodesics" if flagged else "geodesics"
        yield Check("passed", f"All {count:,} {geodesics} converged. The {errors}.")
    else:
        yield Check(
            "failed", f"{solves['converged']:,} of {count:,} geodesics converged. The {errors}."
        )


def _mean(subject: Subject) -> Iterator[Check]:
    if mean := subject.part("mean"):
        outcome = "converged" if mean["converged"] else "did not converge"
        yield Check(
            "passed" if mean["converged"] else "failed",
            f"The mean {outcome} in "
            f"{counted(mean['iterations'], 'pass', 'passes')}. Its residual is "
            f"{number(mean['residual'], 2)}, for a tolerance of {number(mean['tol'], 1)}.",
        )
    elif subject.summary.get("mode") in ("keep", "apply"):
        yield Check("note", "An earlier model was applied to these rows; nothing was refitted.")


def _metric(subject: Subject) -> Iterator[Check]:
    metric = subject.part("metric")
    source = subject.part("input")
    if metric.get("converged") is False:
        yield Check("caution", "Learning the metric stopped at its limit of iterations.")
    supervised = subject.metric_kind.learns_from_labels()
    if supervised and subject.summary.get("mode") not in ("keep", "apply"):
        used = metric.get("n_samples_used")
        fitted = source.get("n_train")
        if used and fitted and used < fitted:
            rows = f"a sample of {used:,} of {fitted:,} rows"
            if any(source.get("n_unlabelled", {}).values()):
                rows = f"{used:,} of {fitted:,} rows: the labelled ones, or a sample of them"
            yield Check("note", f"The metric was learned on {rows}.")
        if source.get("label") and source.get("targets") and "learned_from" in metric:
            yield Check(
                "note",
                f"The metric was learned from the {metric['learned_from']} alone. "
                "metric.learn_from chooses between the label and the target.",
            )
        if not (source.get("n_test") or source.get("targets") or subject.part("classification")):
            yield Check(
                "note",
                "The metric was learned from these rows' labels, so classes may separate better "
                "here than on new rows. A [test] section holds rows out.",
            )


def _teacher(subject: Subject) -> Iterator[Check]:
    if shares := subject.part("metric").get("teacher_shares"):
        ranked = sorted(shares.items(), key=lambda pair: -pair[1])
        models = listed(f"{name} ({share:.0%})" for name, share in ranked if share > 0)
        yield Check(
            "note",
            f"In training, plain models taught the metric: {models}. They are not kept, and "
            "predictions come from each row's Log alone.",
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
