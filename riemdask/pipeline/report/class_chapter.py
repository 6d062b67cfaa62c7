"""The report's chapter on classes: the error, the map, and which classes are confused."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from riemdask import plot
from riemdask.pipeline.report.chapter import (
    Answer,
    Chapter,
    Check,
    Picture,
    Subject,
    Table,
    error_interval,
    fixed,
    number,
    picture,
    share_interval,
)
from riemdask.pipeline.report.map_images import MapImages
from riemdask.plot._drawing import BLUE, MUTED, class_name
from riemdask.plot.class_regions import MapView
from riemdask.plot.confusion import draw_counts
from riemdask.statistics import TangentClassifier
from riemdask.storage.output.folder import Record
from riemdask.wording import counted, listed, quoted

MEASURES = ["log loss", "AUC", "balanced accuracy", "calibration error", "misclassified"]
IMAGES = MapImages("map_images", "image_place", ("image", "map_component"))
_MANY_CLASSES = 15
_MANY_LETTERS = 72


def class_chapter(subject: Subject, classifier: TangentClassifier | None) -> Chapter | None:
    if not (found := subject.part("classification")):
        return None
    return Chapter(
        "Classes",
        answers=[_answer(found), *_ranking(found)],
        checks=[*_checks(subject, found)],
        pictures=[*_pictures(subject, found, classifier)],
        tables=_tables(found),
        rank=5,
    )


def _answer(found: Record) -> Answer:
    how = (
        f"one of {counted(found['n_classes'], 'class', 'classes')} from its place on a map of "
        f"{counted(found['n_components'], 'dimension')}"
    )
    if not (scores := found["test"] or found["train"]):
        return Answer(
            f"{found['n_classified']:,}",
            "rows classified",
            f"Each is given {how}. They have no labels, so no error is measured.",
        )
    rows = counted(scores["n"], "held-out row" if found["test"] else "training row")
    return Answer(
        f"{scores['error']:.1%}",
        f"of {rows} misclassified",
        f"Each is given {how}. Always naming the commonest class would miss "
        f"{scores['chance']:.1%}.",
    )


def _ranking(found: Record) -> Iterator[Answer]:
    if (scores := found["test"] or found["train"]) and scores["auc"] is not None:
        yield Answer(
            fixed(scores["auc"], 3),
            f"AUC on {'held-out' if found['test'] else 'training'} rows",
            f"1 ranks every row rightly, and 0.5 is chance. The log loss is "
            f"{number(scores['log_loss'])}, against {number(scores['chance_log_loss'])} from the "
            f"classes' shares alone. The balanced accuracy is {scores['balanced_accuracy']:.1%}.",
        )


def _tables(found: Record) -> list[Table]:
    rows = [
        [name, f"{scores['n']:,}", *measure_cells(scores)]
        for side, name in (("test", "held out"), ("train", "training"))
        if (scores := found[side]) and scores["log_loss"] is not None
    ]
    caption = (
        "Log loss judges the probabilities, and AUC their order, each class against the rest. "
        "Balanced accuracy is the mean share of each class that is found. The calibration error is "
        "how far a probability is, on average, from the share that comes true."
    )
    return [Table(caption, ["rows", "count", *MEASURES], rows)] if rows else []


def measure_cells(scores: Record) -> list[str]:
    shares = (scores[key] for key in ("balanced_accuracy", "calibration_error", "error"))
    return [number(scores["log_loss"]), fixed(scores["auc"], 3), *(f"{x:.1%}" for x in shares)]


def _probability_check(test: Record) -> Iterator[Check]:
    if not test["beats_chance"]:
        yield Check(
            "caution",
            "On the held-out rows the model is no better than chance, allowing for sampling noise. "
            "The map may show nothing real.",
        )
    elif test["log_loss"] >= test["chance_log_loss"] or not test["calibration"]["is_sound"]:
        yield Check(
            "caution",
            "The model ranks the held-out rows better than chance, but its probabilities are off: "
            f"by {test['calibration_error']:.1%} on average, for a log loss of "
            f"{number(test['log_loss'])} against {number(test['chance_log_loss'])} by chance.",
        )


def _checks(subject: Subject, found: Record) -> Iterator[Check]:
    if weighting := found.get("class_weight"):
        how = "were equally common" if weighting == "balanced" else "were as common as they weigh"
        yield Check(
            "note",
            f"The classes are weighted, so a probability is what it would be if they {how}, "
            "and is no estimate of a row's real chance. Log loss and calibration count the rows "
            "by those weights too. More rows may be misclassified, to find more of a rare class.",
        )
    if test := found["test"]:
        n_independent = subject.n_independent(test)
        yield error_interval("the classifier's error", test["error"], test["n"], n_independent)
        yield from _probability_check(test)
    elif found["train"]:
        yield Check(
            "caution",
            "The classifier's error is measured on the rows that it was fitted to, which "
            f"flatters it and its map. {subject.how_to_test('label')}",
        )
    if missed := (test or {}).get("never_found"):
        yield Check(
            "caution" if test["beats_chance"] else "note",
            f"No held-out row of these classes is classified rightly: "
            f"{listed(map(quoted, missed), 8)}. A rare class is seldom the likeliest, so look for "
            "its rows by their probability.",
        )


def _pictures(
    subject: Subject, found: Record, classifier: TangentClassifier | None
) -> Iterator[Picture]:
    results = subject.results
    if classifier is None or "map" not in results:
        return
    names = [class_name(value) for value in classifier.classes_]
    # Many classes need the page's whole width, and so do long names, which take half of a figure.
    wide = len(names) > _MANY_CLASSES or len(names) * max(map(len, names)) > _MANY_LETTERS
    size = (9.0, 6.2) if wide else (5.4, 4.9)
    rows = "held-out rows" if found["test"] else "rows"
    columns = results[[name for name in ("map", "label") if name in results]]
    n_unlabelled = subject.n_unlabelled("label")
    drawn = subject.drawn(columns, held_out=bool(found["test"]), unlabelled=n_unlabelled > 0)
    caption = f"The {rows} on the map"
    if found["test"] or found["train"]:
        caption += ", coloured by their true class"
        if n_unlabelled:
            caption += f", and in grey the {counted(n_unlabelled, 'row')} without a label"
    if found["n_components"] <= 2:
        caption += ". A row is given the class of the region that it lies in."
    else:
        caption += ". Classes that overlap in this view may lie apart in the other dimensions."
    draw = partial(plot.class_map, classifier, drawn["map"], drawn.get("label"))
    yield picture(draw, caption, size, wide)
    if "confusion" in results:
        draw = partial(draw_counts, results["confusion"].values, [*results["true_class"].values])
        which = "held-out rows" if found["test"] else "training rows"
        caption = f"The {which} by their true and their predicted class. The diagonal is right."
        yield picture(
            draw, caption, (9.0, float(np.clip(0.3 * len(names), 4, 7))) if wide else size, wide
        )
    bins = (found["test"] or {}).get("calibration")
    if bins and len(bins["rows"]) > 1:
        yield _calibration(bins, bool(found.get("class_weight")))
    yield from IMAGES.pictures(results, partial(MapView.of, classifier))


def _calibration(bins: Record, is_weighted: bool) -> Picture:
    asked = "the predicted class" if bins["class"] is None else quoted(bins["class"])
    caption = (
        f"Held-out rows in {len(bins['rows'])} groups, by the probability that they are given of "
        f"{asked}. If that is right, the line passes through most bars, which are 95% intervals."
    )
    if is_weighted:
        caption += " Each row counts by its class's weight."
    return picture(partial(_draw_calibration, bins), caption)


def _draw_calibration(bins: Record, ax: Axes) -> Axes:
    sizes, promised, found = (np.array(bins[key]) for key in ("rows", "predicted", "observed"))
    low, high = share_interval(found, sizes)
    ends = [min(low.min(), promised.min()), max(high.max(), promised.max())]
    ax.plot(ends, ends, color=MUTED, linewidth=1)
    ax.errorbar(promised, found, [found - low, high - found], fmt="o", color=BLUE, linewidth=1)
    ax.set(xlabel="predicted probability", ylabel="observed share")
    return ax
