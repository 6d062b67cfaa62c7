"""Pictures that say whether a computation can be trusted."""

from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, StrMethodFormatter
from sklearn.utils.validation import check_is_fitted

from riemdask.errors import InputError
from riemdask.plot._style import BLUE, RED, axes, halo, remark

# Five bins a decade, from rounding error to hopeless; anything beyond falls in the end bins.
_ERROR_EDGES = np.logspace(-16, 1, 17 * 5 + 1)


def convergence(mean: Any, *, tol: float | None = None, ax: Axes | None = None) -> Axes:
    """The Karcher mean's residual after each pass over the data.

    Parameters
    ----------
    mean : fitted KarcherMean, PGA or the like, its `history_`, or array-like of residuals
    tol : float, optional
        Drawn as a line; by default the estimator's.
    """
    if hasattr(mean, "fit"):
        check_is_fitted(mean)
        mean, tol = mean.history_, tol or mean.tol
    if isinstance(mean, pd.DataFrame | xr.Dataset):
        mean = mean["residual"] if len(mean) else []
    residuals = np.asarray(mean, float)
    if residuals.ndim != 1 or not residuals.size:
        raise InputError("There are no residuals to draw: no mean was iterated.")
    ax = axes(ax)
    passes = np.arange(1, len(residuals) + 1)
    ax.semilogy(passes, np.maximum(residuals, _ERROR_EDGES[0]), "o-", color=BLUE, markersize=5)
    if tol is not None:
        ax.axhline(tol, color=RED, linestyle="--", linewidth=1)
        _name_tolerance(ax, (0.01, tol), ax.get_yaxis_transform(), ha="left", va="bottom")
    ax.set(xlabel="pass over the data", ylabel="residual of the mean", xlim=(0.6, passes[-1] + 0.4))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return ax


def solve_errors(solution: Any, *, tol: float | None = None, ax: Axes | None = None) -> Axes:
    """A histogram of the estimated relative error of every Log, counted chunk by chunk.

    Parameters
    ----------
    solution : Dataset of `metric.solve`, or array-like of errors
    tol : float, optional
        Drawn as a line, and the solves above it are counted.
    """
    if isinstance(solution, xr.Dataset):
        solution = solution["error"]
    errors = da.asarray(solution.data if isinstance(solution, xr.DataArray) else solution)
    if not errors.size:
        raise InputError("There are no errors to draw.")
    # A solve with no estimate at all counts among the worst.
    errors = da.where(da.isnan(errors), np.inf, errors)
    binned, _ = da.histogram(errors.clip(*_ERROR_EDGES[[0, -1]]), bins=_ERROR_EDGES)
    counts, missed = dask.compute(binned, (errors > (tol or np.inf)).sum())
    ax = axes(ax)
    # Logarithmic counts, so that one bad solve among a million still shows.
    ax.set(xscale="log", yscale="log", ylim=(0.6, 3 * counts.max()))
    ax.stairs(counts, _ERROR_EDGES, fill=True, baseline=0.6, color=BLUE)
    used = np.flatnonzero(counts)
    span = [_ERROR_EDGES[used[0]], _ERROR_EDGES[used[-1] + 1], *([] if tol is None else [tol])]
    ax.set(xlim=(min(span) / 4, max(span) * 4), xlabel="estimated error of the Log")
    ax.set_ylabel("geodesics")
    ax.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    ax.tick_params(which="minor", labelleft=False, labelbottom=False)
    if tol is not None:
        ax.axvline(tol, color=RED, linestyle="--", linewidth=1)
        _name_tolerance(ax, (tol, 0.99), ax.get_xaxis_transform(), ha="center", va="top")
        remark(ax, f"{missed:,} of {errors.size:,} above the tolerance")
    return ax


def _name_tolerance(ax: Axes, at: tuple[float, float], transform: Any, **align: Any) -> None:
    ax.annotate(
        "tolerance", at, xycoords=transform, color=RED, size="small", path_effects=halo(3), **align
    )
