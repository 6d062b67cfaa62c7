"""A report's figures, as images that the page carries inside it."""

import base64
import io
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import matplotlib.style
import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from riemdask import plot
from riemdask.pipeline.report.numbers import fixed
from riemdask.pipeline.report.subject import Subject
from riemdask.plot._cloud import Cloud
from riemdask.plot.correlation import draw_pair

_MOST_TARGETS = 4
_STYLE = {
    # Text stays text, so that the browser's fonts draw the scripts that Matplotlib's lacks.
    "svg.fonttype": "none",
    "svg.hashsalt": "riemdask",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 11,
}


@dataclass(frozen=True)
class Picture:
    source: str
    caption: str
    wide: bool


def regression(subject: Subject) -> list[Picture]:
    results, pictures = subject.results, []
    if "prediction" not in results or "target" not in results:
        return []
    held_out = any(fit.get("test") for fit in subject.regressions)
    rows = "held-out rows" if held_out else "the training rows"
    for at, name in enumerate(results["output"].values[:_MOST_TARGETS]):
        columns = results.isel(output=at, drop=True)
        if held_out:
            columns = _held_out(columns[["target", "prediction", "held_out"]])
        draw = partial(plot.predictions, columns["target"].rename(name), columns["prediction"])
        pictures.append(_picture(draw, f"“{name}” on {rows}. On the line, a prediction is exact."))
        if "regression_rmse" in results:
            table = (
                results["regression_rmse"].isel(output=at).transpose(..., "projection").to_pandas()
            )
            draw = partial(plot.error_by_dimension, table, ylabel="root-mean-square error")
            caption = f"The error in “{name}” on {rows}, by the number of components used."
            pictures.append(_picture(draw, caption))
    return pictures


def neighbors(subject: Subject) -> list[Picture]:
    if "neighbor_error" not in subject.results:
        return []
    table = 100 * subject.results["neighbor_error"].transpose(..., "projection").to_pandas()
    draw = partial(plot.error_by_dimension, table, ylabel="misclassified (%)")
    return [_picture(draw, "Held-out rows, each given the class of its nearest training rows.")]


def components(subject: Subject) -> list[Picture]:
    results, pictures = subject.results, []
    if "scores" in results and results.sizes["component"] > 1:
        scores = results["scores"].drop_vars("component", errors="ignore")
        colours, caption = None, "Each row's scores on the first two components"
        if "label" in results:
            name = results.attrs.get("label_name")
            colours = results["label"].rename(name)
            caption += f", coloured by “{name}”" if name else ", by class"
        elif "target" in results:
            name = results["output"].values[0]
            colours = results["target"].isel(output=0).rename(name)
            caption += f", coloured by “{name}”"
        pictures.append(_picture(partial(plot.scores, scores, colours), f"{caption}."))
    if len(subject.shares):
        draw = partial(plot.explained_variance, subject.shares)
        pictures.append(_picture(draw, "The variance about the mean that the components hold."))
    if "geodesics" in results and _are_images(walks := results["geodesics"]):
        draw = partial(plot.geodesic_images, walks.values, n_std=float(walks["step"].max()))
        rows, steps, height, width = walks.shape[:4]
        size = (7.0, float(np.clip(6.3 * rows * height / (steps * width) + 0.7, 1.6, 8)))
        caption = "Walks from the mean along the first components, turned back into images."
        pictures.append(_picture(draw, caption, size, wide=True))
    return pictures


def dependence(subject: Subject) -> list[Picture]:
    if (matrices := subject.matrices) is None:
        return []
    draw = partial(plot.correlation_matrix, matrices)
    caption = (
        "The information correlation is 0 for independent columns, 1 where the points lie on a "
        "curve, and |Pearson| for Gaussian data."
    )
    rows, columns = matrices["information"].shape
    if columns == 1:
        pictures = [_picture(draw, caption, (7.0, 1.4 + 0.19 * min(rows, 30)), wide=True)]
    else:
        side = float(np.clip(5.2 + 0.075 * rows, 5, 11))
        pictures = [_picture(draw, caption, (side + 0.7, side), wide=True)]
    for at in range(subject.results.sizes.get("pair", 0)):
        pictures.append(_pair(subject.results.isel(pair=at), matrices))
    return pictures


def accuracy(subject: Subject) -> list[Picture]:
    results, pictures = subject.results, []
    if not subject.is_curved:
        return []
    if "residual" in results and results["residual"].size:
        draw = partial(plot.convergence, results["residual"], tol=subject.part("mean").get("tol"))
        caption = "The length of the average Log, over the root-mean-square distance to the mean."
        pictures.append(_picture(draw, caption, (5.4, 3.6)))
    if "error" in results:
        draw = partial(plot.solve_errors, results, tol=subject.part("geodesics").get("tol"))
        caption = "The solver's estimate of its relative error, for the geodesic to every row."
        pictures.append(_picture(draw, caption, (5.4, 3.6)))
    return pictures


def _pair(view: xr.Dataset, matrices: xr.Dataset) -> Picture:
    x, y = map(str, view["pair_names"].values)
    points, curve = (
        rows[np.isfinite(rows).all(axis=1)]
        for rows in (view["pair_points"].values, view["pair_curve"].values)
    )
    cell = matrices.isel(
        feature=list(map(str, matrices["feature"].values)).index(x),
        feature_other=list(map(str, matrices["feature_other"].values)).index(y),
    )
    cloud = Cloud(points, [x, y], int(cell["n_samples"]))
    caption = (
        f"“{x}” and “{y}”: information correlation {fixed(float(cell['information']))}, "
        f"Pearson {fixed(float(cell['pearson']))}."
    )
    return _picture(partial(draw_pair, cloud, curve if len(curve) else None), caption, (5.4, 3.9))


def _held_out(columns: xr.Dataset) -> xr.Dataset:
    """The held-out rows, filtered inside their chunks."""
    keep = columns["held_out"].chunk().data.astype(bool)
    kept = {
        name: (
            "sample",
            columns[name].chunk().data.rechunk(keep.chunks)[keep].compute_chunk_sizes(),
        )
        for name in ("target", "prediction")
    }
    return xr.Dataset(kept)


def _are_images(walks: xr.DataArray) -> bool:
    return walks.ndim == 4 or (walks.ndim == 5 and walks.shape[-1] in (1, 3, 4))


def _picture(
    draw: Callable[..., Any],
    caption: str,
    size: tuple[float, float] = (5.4, 4.4),
    wide: bool = False,
) -> Picture:
    image = io.BytesIO()
    # A user's matplotlibrc, with LaTeX say, has no bearing on the page.
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        figure = Figure(figsize=size, layout="constrained")
        draw(ax=figure.add_subplot())
        metadata = {"Date": None, "Creator": None}
        crop = "tight" if wide else None  # figures side by side must keep equal sizes
        figure.savefig(image, format="svg", dpi=150, bbox_inches=crop, metadata=metadata)
    source = f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"
    return Picture(source, caption, wide)
