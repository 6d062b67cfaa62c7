"""What the settings mean for this input. What can be refused before any work is refused here."""

from dataclasses import dataclass

from riemdask.errors import InputError
from riemdask.geometry import BlendedMetric
from riemdask.geometry.limits import require_metric_size
from riemdask.learning import Deskewer, LocalCovariance, LocalLMNN, Whitener
from riemdask.models import load
from riemdask.pipeline.config.sections import METRIC_KEYS, MetricSection, RunConfig
from riemdask.pipeline.stages.model import Preparation, model_fingerprint
from riemdask.pipeline.stages.rows import Rows

_DEFAULT_BINS = 5


@dataclass(frozen=True, eq=False)
class Plan:
    """The unfitted estimators of a run.

    Attributes
    ----------
    learner : estimator or None
        Learns the metric, from the variable `learns_from` if it needs one.
    metric : BlendedMetric or None
        A saved one. With neither, the metric is Euclidean.
    """

    preparation: Preparation
    kind: str
    learner: LocalLMNN | LocalCovariance | None = None
    learns_from: str | None = None
    metric: BlendedMetric | None = None
    metric_fingerprint: str = "euclidean"


def make_plan(config: RunConfig, rows: Rows) -> Plan:
    data, section = rows.train.data, config.metric
    preparation = _preparation(config, rows)
    width = config.prepare.n_components or data.sizes["feature"]
    if "target" not in data and "regression" in config.model_fields_set:
        raise InputError("[regression] needs a number to predict: give input.target.")
    if (wanted := config.regression.n_components or 0) > width:
        raise InputError(f"regression.n_components = {wanted}, but there are {width} features.")
    kind = _kind(section, supervised="label" in data or "target" in data)
    if kind == "euclidean":
        return Plan(preparation, kind)
    if kind == "saved":
        assert section.path is not None
        metric, content = _saved_metric(section.path, width), model_fingerprint([section.path])
        return Plan(preparation, kind, metric=metric, metric_fingerprint=content)
    shared = section.model_dump(include=METRIC_KEYS[kind], exclude_none=True)
    shared["random_state"] = config.seed
    if kind == "covariance":
        require_metric_size(section.n_centers, width, section.form == "full")
        return Plan(preparation, kind, LocalCovariance(standardize=False, **shared))
    if "label" in data and section.n_bins is None:
        return Plan(preparation, kind, LocalLMNN(**shared), "label")
    if "target" not in data:
        needed = "input.target, which it cuts into bins" if section.n_bins else "input.label"
        setting = "metric.n_bins" if section.n_bins else 'metric.kind = "lmnn"'
        raise InputError(f'{setting} needs {needed}. Without one, use kind = "covariance".')
    return Plan(preparation, kind, LocalLMNN(**{"n_bins": _DEFAULT_BINS, **shared}), "target")


def _preparation(config: RunConfig, rows: Rows) -> Preparation:
    section, width = config.prepare, rows.train.data.sizes["feature"]
    if (section.n_components or 0) > width:
        raise InputError(
            f"prepare.n_components = {section.n_components}, but the input has {width} features."
        )
    standardize = section.standardize
    if standardize == "auto":
        # Pixels share a unit, and a saved metric belongs to the coordinates it was learned in.
        images = section.deskew or rows.image_shape is not None
        standardize = not images and config.metric.kind != "saved"
    rotate = section.whiten or section.n_components is not None
    steps: Preparation = [Deskewer(rows.image_shape)] if section.deskew else []
    if standardize or rotate:
        count, whiten = section.n_components, section.whiten
        steps.append(Whitener(count, whiten=whiten, standardize=standardize, rotate=rotate))
    return steps


def _kind(section: MetricSection, supervised: bool) -> str:
    if section.kind != "auto":
        return section.kind
    given = section.model_fields_set - {"kind"}
    for kind in ("lmnn", "covariance") if supervised else ("covariance", "lmnn"):
        if given <= METRIC_KEYS[kind]:
            return kind
    raise InputError('[metric] mixes the keys of kind = "lmnn" and kind = "covariance".')


def _saved_metric(path: str, width: int) -> BlendedMetric:
    saved = load(path)
    metric = getattr(saved, "metric_", saved)
    if not isinstance(metric, BlendedMetric):
        raise InputError(
            f"{path} holds a {type(saved).__name__}, not a metric. To apply a whole model, "
            "give it as model.path."
        )
    if metric.n_features != width:
        raise InputError(
            f"The metric in {path} has {metric.n_features} features; prepared rows have {width}."
        )
    return metric
