"""[classification]: each row's class, its probabilities, and its place on the map."""

from functools import partial
from typing import Annotated, Any, ClassVar

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
from pydantic import Field

from riemdask.chunked import as_samples
from riemdask.chunked.blocks import map_blocks, reduce_blocks
from riemdask.errors import InputError, Status
from riemdask.learning.labels import with_class_weight
from riemdask.pipeline.analyses import Analysis
from riemdask.pipeline.analyses.labelled import labelled_sides
from riemdask.pipeline.class_scores import Judged
from riemdask.pipeline.learners import kind_of
from riemdask.pipeline.learners.refusals import count_classes
from riemdask.pipeline.noise import effective_count
from riemdask.pipeline.prepared import Mapped, Prepared, Setup
from riemdask.pipeline.report.chapter import Chapter, Subject
from riemdask.pipeline.report.class_chapter import IMAGES, class_chapter
from riemdask.pipeline.sections import RunConfig, Section
from riemdask.pipeline.stages import Stage
from riemdask.plot._drawing import class_codes, class_name
from riemdask.plot.class_regions import MapView
from riemdask.statistics import TangentClassifier, Tangents
from riemdask.storage.output.folder import Record
from riemdask.wording import counted, listed, quoted

# Every row gets a probability for each class, and the confusion matrix is their square.
_MOST_CLASSES = 1_000
_MOST_UNKNOWN = 8
_UNKNOWN = "(other)"
# A class with fewer held-out rows than this may lose them all by bad luck.
_FEW_OF_A_CLASS = 3
# Probabilities are judged in memory: beyond this many, those of a seeded sample of the rows.
_MOST_PROBABILITIES = 2**22


class ClassificationSection(Section):
    n_components: Annotated[int, Field(ge=1, le=256)] = 2


class ClassificationAnalysis(Analysis):
    name = "classification"
    Settings = ClassificationSection
    needs = "label"
    store = "classifier.zarr"
    Estimator = TangentClassifier
    tables: ClassVar = {"classes": ["predicted_class", "label", "map", "probability"]}

    @classmethod
    def settings_in(cls, config: RunConfig) -> ClassificationSection | None:
        implied = ClassificationSection() if kind_of(config.metric).trains_map else None
        return super().settings_in(config) or implied

    def estimator(self, setup: Setup) -> TangentClassifier:
        if (count := count_classes(setup.rows.train.data)) > _MOST_CLASSES:
            raise InputError(
                f"input.label has {count:,} classes, and the limit for classifying is "
                f"{_MOST_CLASSES:,}. Merge the rare ones."
            )
        self._has_gaps = not all(part.labelled("label").all() for part in setup.rows.parts)
        return TangentClassifier(None, self.settings.n_components, progress=False, **setup.solving)

    def fit(self, estimator: TangentClassifier, train: Mapped, learner: Any) -> TangentClassifier:
        # If the learner has trained the map along with the metric, none fitted later is as good.
        estimator.metric = learner
        estimator.class_weight = getattr(learner, "class_weight", None)
        estimator.fit(train.tangents, train.features["label"])
        # Whole numbers were read as floats only to hold the gaps.
        if self._has_gaps and estimator.classes_.dtype.kind == "f":
            estimator.classes_ = estimator.classes_.astype(np.int64)
        return estimator.set_params(metric=None)

    def evaluate(self, data: Prepared) -> Record:
        classifier = classifier_of(data)
        found = {
            "n_classes": len(classifier.classes_),
            "n_components": classifier.prototypes_.shape[1],
            "n_classified": sum(part.solved.part.size for part in data.mapped),
            "class_weight": None if classifier.class_weight is None else _weighting(classifier),
            "train": None,
            "test": None,
        }
        if "label" not in data.mapped[0].features:
            return found
        if not (judged := labelled_sides(data, "label")):
            return found

        def build(stage: Stage) -> Record:
            sides = {}
            for side, part in judged.items():
                counts, unknown = _confusion(classifier, part)
                sides[side] = _counted_scores(counts, classifier.classes_)
                sides[side]["n_units"] = effective_count(part.part.units)
                sides[side] |= _probability_scores(classifier, part, data.seed)
                if unknown:
                    data.stages.warn(
                        f"The model has never seen the label of {counted(counts[-1].sum(), 'row')}"
                        f", such as {listed(map(quoted, unknown))}. These count as misclassified."
                    )
            stage.write(xr.Dataset({"counts": (("true", "predicted"), counts)}), "counts.zarr")
            return sides

        stage = data.stages.run("confusion", data.fingerprints, data.seed, build)
        sides = {side: stage.facts.get(side) for side in ("train", "test")}
        return found | sides | {"stage": stage}

    @staticmethod
    def answers(
        estimator: TangentClassifier, tangents: Tangents, X: xr.DataArray, any_flagged: bool = False
    ) -> xr.Dataset:
        classes = estimator.classes_
        classes = classes.astype(object) if classes.dtype.kind == "U" else classes
        choices = _with_a_blank(classes) if any_flagged else classes
        probabilities = estimator.predict_proba(tangents).data
        name = partial(_named, choices)
        named = map_blocks(name, [probabilities], name="name", width=None, dtype=choices.dtype)
        return xr.Dataset(
            {
                "predicted_class": ("sample", named),
                "probability": (("sample", "class"), probabilities),
                "map": (("sample", "map_component"), estimator.transform(tangents).data),
            },
            {"class": classes, "map_component": estimator.get_feature_names_out()},
        )

    def results(self, data: Prepared, found: Record) -> xr.Dataset:
        classifier = classifier_of(data)
        classes = classifier.classes_
        any_flagged = found["n_classified"] < sum(part.part.size for part in data.mapped)
        results = self.all_answers(data, any_flagged=any_flagged)
        results["prototypes"] = (("class", "map_component"), classifier.prototypes_)
        if "stage" in found:
            counts = found["stage"].open("counts.zarr")["counts"].values
            counts = counts if counts[-1].any() else counts[:-1]
            names = np.array([*map(class_name, classes), _UNKNOWN][: len(counts)], object)
            results["confusion"] = (("true_class", "class"), counts)
            results["true_class"] = names
        results.update(IMAGES.results(data, classifier, partial(MapView.of, classifier)))
        return results

    def summary(self, found: Record) -> Record:
        return {key: value for key, value in found.items() if key != "stage"}

    @staticmethod
    def headlines(summary: Record) -> list[str]:
        head = f"Classes on a map of {counted(summary['n_components'], 'dimension')}"
        if not (scores := summary["test"] or summary["train"]):
            return [f"{head}: {counted(summary['n_classified'], 'row')} classified."]
        rows = counted(scores["n"], "held-out row" if summary["test"] else "training row")
        chance = "" if scores["beats_chance"] else ", no better than chance"
        auc = "" if scores["auc"] is None else f", AUC {scores['auc']:.3f}"
        return [f"{head}: {scores['error']:.1%} of {rows} misclassified{auc}{chance}."]

    @staticmethod
    def report(subject: Subject) -> Chapter | None:
        return class_chapter(subject, subject.estimators.get(ClassificationAnalysis.store))


def map_size(config: RunConfig) -> int:
    return (ClassificationAnalysis.settings_in(config) or ClassificationSection()).n_components


def classifier_of(data: Prepared) -> TangentClassifier:
    return data.model.estimators[ClassificationAnalysis.store]


def judge(
    part: Mapped, classifier: TangentClassifier, probabilities: da.Array, seed: int
) -> Judged | None:
    """The probabilities (n, K) of a part's solved rows whose label is known; None without any.

    The rows count as they did in fitting `classifier`, since its probabilities are meant that way.
    """
    classes = classifier.classes_
    truth = class_codes(part.features["label"].values, classes)
    rows = np.flatnonzero((truth >= 0) & (part.logs["status"].values == Status.CONVERGED))
    if len(rows) > (most := _MOST_PROBABILITIES // len(classes)):
        rows = np.sort(np.random.default_rng(seed).choice(rows, most, replace=False))
    if not len(rows):
        return None
    (taken,) = as_samples(probabilities, allow_nan=True).take(rows)
    weights = with_class_weight(classifier.class_weight, classes, truth[rows], None)
    return Judged(taken, truth[rows], part.part.units[rows], weights)


def _weighting(classifier: TangentClassifier) -> str:
    """A model that was saved from Python may have a weight for each class."""
    return "balanced" if classifier.class_weight == "balanced" else "given"


def _probability_scores(classifier: TangentClassifier, part: Mapped, seed: int) -> Record:
    classes = classifier.classes_
    judged = judge(part, classifier, classifier.predict_proba(part.tangents).data, seed)
    if judged is None:
        return {"auc": None, "log_loss": None, "beats_chance": False}
    rare = None if judged.rare_class is None else class_name(classes[judged.rare_class])
    return judged.measures() | {
        "chance_log_loss": float(judged.blind.losses.mean()),
        "beats_chance": judged.beats_chance(seed),
        "calibration": judged.calibration() | {"class": rare},
    }


def predicted_codes(classifier: TangentClassifier, part: Mapped) -> da.Array:
    """Each row's position among the classes; -1 for a flagged row."""
    probabilities = classifier.predict_proba(part.tangents).data
    return map_blocks(_likeliest, [probabilities], name="classify", width=None, dtype=np.int64)


def _likeliest(probabilities: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(probabilities).any(axis=1), -1, probabilities.argmax(axis=1))


def _named(choices: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    return choices[_likeliest(probabilities)]


def _with_a_blank(classes: np.ndarray) -> np.ndarray:
    """The classes, and last what a flagged row gets: NaN among numbers, and else empty text."""
    if classes.dtype.kind in "iuf" and np.abs(classes).max() < 2**53:
        return np.append(classes, np.nan)
    return np.array([*map(class_name, classes), ""], object)


def _confusion(classifier: TangentClassifier, part: Mapped) -> tuple[np.ndarray, list[str]]:
    """Counts (K + 1, K), whose last row is of unknown labels; and the first few of those."""
    codes = predicted_codes(classifier, part)
    arrays = [codes[:, None], part.features["label"].data.rechunk(codes.chunks)]
    count = partial(_count, classifier.classes_)
    return reduce_blocks(count, _add_counts, arrays, name="confusion").compute()


def _count(classes: np.ndarray, codes: np.ndarray, labels: np.ndarray) -> tuple[Any, list[str]]:
    truth = class_codes(labels, classes)
    counts = np.zeros((len(classes) + 1, len(classes)), int)
    np.add.at(counts, (truth, codes[:, 0]), 1)
    return counts, [class_name(value) for value in pd.unique(labels[truth < 0])[:_MOST_UNKNOWN]]


def _add_counts(left: Any, right: Any) -> tuple[Any, list[str]]:
    return left[0] + right[0], [*dict.fromkeys(left[1] + right[1])][:_MOST_UNKNOWN]


def _counted_scores(counts: np.ndarray, classes: np.ndarray) -> Record:
    """The error, beside that of always naming the class that is commonest in these rows."""
    total = int(counts.sum())
    right = np.diag(counts)
    sizes = counts[:-1].sum(axis=1)
    # Rows of one class, which no guess can beat, are held against a guess among all classes.
    lucky = sizes.max() / (len(classes) if np.count_nonzero(sizes) == 1 else 1)
    never = (right == 0) & (sizes >= _FEW_OF_A_CLASS)
    return {
        "n": total,
        "error": float(1 - right.sum() / total),
        "chance": float(1 - lucky / total),
        "unknown_labels": int(counts[-1].sum()),
        "never_found": [class_name(value) for value in classes[never]],
    }
