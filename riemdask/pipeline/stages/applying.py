"""Taking rows through a model that was fitted earlier."""

from dataclasses import replace
from typing import Any

from riemdask.chunked import as_samples
from riemdask.errors import InputError
from riemdask.pipeline.config.sections import RunConfig
from riemdask.pipeline.stages.mapping import Outcome, features_stage, logs_stage
from riemdask.pipeline.stages.model import Model
from riemdask.pipeline.stages.rows import Part, Rows, select_features
from riemdask.pipeline.stages.runner import Stages
from riemdask.pipeline.stages.summary import describe_metric
from riemdask.statistics import TangentSpace
from riemdask.storage.readers.columns import canonical
from riemdask.wording import listed


def apply_model(
    config: RunConfig,
    model: Model,
    fingerprint: str,
    rows: Rows,
    stages: Stages,
    metric_facts: dict[str, Any] | None = None,
) -> Outcome:
    """Map all rows through `model`, which `fingerprint` identifies. Nothing is fitted."""
    final = model.final
    solver: dict[str, Any] = {"tol": final.tol, "search": final.search}
    solver |= config.solver.model_dump(include=set(solver), exclude_unset=True)
    mapped = []
    for part in rows.parts:
        part = _for_model(part, model, stages)
        features = features_stage(
            stages, part, model.preparation, fingerprint, config.input.chunk_rows
        )
        space = TangentSpace(final.metric_, base_point=final.mean_, **solver)
        mapped.append(logs_stage(stages, part, features, space.fit(features[1]["X"]), fingerprint))
    facts = {"metric": metric_facts or describe_metric("saved", final.metric_), "mean": None}
    return Outcome(model, mapped, fingerprint, facts)


def _for_model(part: Part, model: Model, stages: Stages) -> Part:
    """The part with just the model's columns, in the model's order."""
    data, layout = part.data, model.input_layout
    X = select_features(data["X"], layout.names, "For the model, the input")
    layout.require_same(as_samples(X).layout, "the model", "The input")
    if X.sizes["feature"] < data.sizes["feature"]:
        used = set(map(canonical, X["feature"].values))
        unused = [name for name in data["feature"].values if canonical(str(name)) not in used]
        stages.warn(f"The model doesn't use these columns: {listed(unused)}.")
    if "target" in data and model.regressor is not None:
        given, predicted = data["output"].values.tolist(), model.target_names
        if len(given) != len(predicted):
            raise InputError(f"input.target is {given}, but the model predicts {predicted}.")
        if list(map(canonical, given)) != list(map(canonical, predicted)):
            stages.warn(f"The model predicts {predicted}, and is judged against {given}.")
    return replace(part, data=data.drop_dims("feature").assign(X=X))
