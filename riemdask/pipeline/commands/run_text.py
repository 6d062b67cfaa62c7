"""What `riemdask run` prints when it has finished."""

from typing import Any

from riemdask.wording import counted


def headlines(summary: dict[str, Any]) -> list[str]:
    """The few lines that a terminal shows of a finished run."""
    source, geodesics = summary["input"], summary["geodesics"]
    held_out = f", {source['n_test']:,} of them held out" if source["n_test"] else ""
    lines = [f"{source['n_samples']:,} rows of {source['n_features']:,} features{held_out}."]
    lines += source["notes"]
    if mean := summary["mean"]:
        lines.append(f"Mean: residual {mean['residual']:.1e} at iteration {mean['iterations']}.")
    lines.append(
        f"Geodesics: all {geodesics['count']:,} converged; "
        f"worst estimated error {geodesics['worst_error']:.1e}."
    )
    if pga := summary["pga"]:
        share = sum(pga["explained_variance_ratio"])
        lines.append(
            f"PGA: {share:.1%} of the variance in {counted(pga['n_components'], 'component')}."
        )
    for fit in summary["regression"] or []:
        errors, side = (fit["test"], "held-out") if fit["test"] else (fit["train"], "training")
        r2 = "" if errors["r2"] is None else f", R² {errors['r2']:.3f}"
        lines.append(f"Regression of {fit['target']}: RMSE {errors['rmse']:.4g}{r2} ({side} rows).")
    if study := summary["neighbors"]:
        rates = ", ".join(f"{method} {rates[-1]:.1%}" for method, rates in study["error"].items())
        dimensions = counted(study["dimensions"][-1], "dimension")
        lines.append(f"{study['n_neighbors']}-NN error in {dimensions}: {rates}.")
    return lines
