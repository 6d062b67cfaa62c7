"""summary.json: what a run found, how far to trust it, and what it took."""

from typing import Any

from riemdask.pipeline.config.sections import RunConfig
from riemdask.pipeline.stages.mapping import Outcome
from riemdask.pipeline.stages.rows import Rows


def describe_input(
    config: RunConfig, rows: Rows, outcome: Outcome, held_out: list[bool], notes: list[str]
) -> dict[str, Any]:
    data = rows.train.data
    n_samples = sum(part.size for part in rows.parts)
    n_test = sum(part.size for part, held in zip(rows.parts, held_out, strict=True) if held)
    return {
        "paths": config.input.path,
        "n_samples": n_samples,
        "n_train": n_samples - n_test,
        "n_test": n_test,
        "n_features": data.sizes["feature"],
        "n_prepared": outcome.model.final.n_features_in_,
        "sample_shape": list(rows.image_shape or [data.sizes["feature"]]),
        "label": "label" in data,
        "targets": data["output"].values.tolist() if "target" in data else [],
        "dropped_rows": sum(source.attrs.get("dropped_rows", 0) for source in rows.sources),
        "notes": [*rows.notes, *notes],
    }


def describe_model(outcome: Outcome) -> dict[str, Any]:
    count, pga = sum(mapped.part.size for mapped in outcome.mapped), outcome.model.pga
    # A Log that misses its tolerance stops the run, so those that are stored all converged.
    geodesics = {
        "count": count,
        "converged": count,
        "tol": outcome.mapped[0].space.tol,
        "worst_error": max(mapped.stage.facts["worst_error"] for mapped in outcome.mapped),
    }
    components = pga and {
        "n_components": pga.n_components_,
        "explained_variance_ratio": pga.explained_variance_ratio_.tolist(),
    }
    return {**outcome.facts, "geodesics": geodesics, "pga": components}


def describe_metric(kind: str, metric: Any, learner: Any = None) -> dict[str, Any]:
    if kind == "euclidean":
        return {"kind": kind, "form": None, "n_centers": None, "rho": None}
    facts = {
        "kind": kind,
        "form": "full" if metric.tensors.ndim == 3 else "diagonal",
        "n_centers": len(metric.tensors),
        "rho": metric.rho,
    }
    for name in ("n_samples_used", "converged", "n_iter"):
        if hasattr(learner, f"{name}_"):
            facts[name] = getattr(learner, f"{name}_")
    return facts
