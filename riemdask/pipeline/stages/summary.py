"""summary.json: what a run found, how far to trust it, and what it took."""

import platform
from importlib.metadata import version
from typing import Any

from riemdask._version import __version__
from riemdask.pipeline.config.sections import RunConfig
from riemdask.pipeline.stages.mapping import Outcome
from riemdask.pipeline.stages.rows import Rows

_PACKAGES = ("numpy", "scipy", "numba", "dask", "distributed", "xarray", "zarr", "scikit-learn")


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


def versions() -> dict[str, str]:
    ours = {"riemdask": __version__, "python": platform.python_version()}
    return ours | {package: version(package) for package in _PACKAGES}


def headlines(summary: dict[str, Any]) -> list[str]:
    """The few lines that a terminal shows of a finished run."""
    source, geodesics = summary["input"], summary["geodesics"]
    held_out = f", {source['n_test']:,} of them held out" if source["n_test"] else ""
    lines = [f"{source['n_samples']:,} rows of {source['n_features']:,} features{held_out}."]
    if mean := summary["mean"]:
        lines.append(f"Mean: residual {mean['residual']:.1e} at iteration {mean['iterations']}.")
    lines.append(
        f"Geodesics: all {geodesics['count']:,} converged; "
        f"worst estimated error {geodesics['worst_error']:.1e}."
    )
    if pga := summary["pga"]:
        share = sum(pga["explained_variance_ratio"])
        lines.append(f"PGA: {share:.1%} of the variance in {pga['n_components']} component(s).")
    for fit in summary["regression"] or []:
        errors, side = (fit["test"], "held-out") if fit["test"] else (fit["train"], "training")
        r2 = "" if errors["r2"] is None else f", R² {errors['r2']:.3f}"
        lines.append(f"Regression of {fit['target']}: RMSE {errors['rmse']:.4g}{r2} ({side} rows).")
    if study := summary["neighbors"]:
        rates = ", ".join(f"{method} {rates[-1]:.1%}" for method, rates in study["error"].items())
        lines.append(
            f"{study['n_neighbors']}-NN error in {study['dimensions'][-1]} dimension(s): {rates}."
        )
    return lines
