"""Pictures of how well a model predicts."""

from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from riemdask.errors import InputError
from riemdask.plot._cloud import Cloud, name_axes, name_of
from riemdask.plot._style import INK, PALETTE, axes, legend, literal

_MOST_TICKS = 12


def error_by_dimension(
    table: Any,
    *,
    spread: Any = None,
    ylabel: str = "error",
    log: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Each method's error against the number of dimensions that it keeps.

    Parameters
    ----------
    table : DataFrame
        The index holds the dimensions, and each column one method's errors.
    spread : DataFrame, optional
        Labelled like `table`, and drawn as a band of ± that width.
    log : bool
        Whether the errors' axis is logarithmic.
    """
    table = pd.DataFrame(table).sort_index()
    if table.empty or not pd.api.types.is_numeric_dtype(table.index):
        raise InputError("table needs dimensions as its index, and a column for each method.")
    ax = axes(ax)
    dimensions = table.index.to_numpy()
    lines = []
    for (method, errors), colour, marker in zip(table.items(), cycle(PALETTE), cycle("osD^vP")):
        # Hollow marks of several shapes, since methods often tie.
        lines += ax.plot(dimensions, errors, color=colour, marker=marker, markerfacecolor="none")
        if spread is not None and method in spread:
            width = pd.DataFrame(spread)[method].reindex(table.index)
            ax.fill_between(
                dimensions, errors - width, errors + width, color=colour, alpha=0.15, lw=0
            )
    if dimensions[0] > 0 and dimensions[-1] >= 10 * dimensions[0]:
        ax.set_xscale("log")
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    if len(dimensions) <= _MOST_TICKS:
        ax.set_xticks(dimensions)
    ax.set_xticks([], minor=True)
    plain = FuncFormatter(lambda value, _: f"{value:g}")
    ax.xaxis.set_major_formatter(plain)
    if log:
        ax.set_yscale("log")
        decades = np.ptp(np.log10(ax.get_ylim()))
        steps = (1,) if decades > 3 else (1, 2, 5) if decades > 1 else range(1, 10)
        ax.yaxis.set_major_locator(LogLocator(subs=tuple(steps)))
        ax.yaxis.set_major_formatter(plain)
        ax.yaxis.set_minor_formatter(NullFormatter())
    else:
        ax.set_ylim(bottom=min(0, table.min().min()))
    ax.set(xlabel="dimensions", ylabel=literal(ylabel, 48))
    ax.grid(axis="y", alpha=0.25)
    legend(ax, lines, list(table.columns))
    return ax


def predictions(observed: Any, predicted: Any, *, ax: Axes | None = None) -> Axes:
    """Predictions against the truth, with the line on which they would be equal.

    Parameters
    ----------
    observed, predicted : array-like, shape (n,)
    """
    cloud = Cloud.of_vectors(observed, predicted)
    ax = axes(ax, (5.2, 5.0))
    cloud.draw(ax)
    limits = (min(ax.get_xlim()[0], ax.get_ylim()[0]), max(ax.get_xlim()[1], ax.get_ylim()[1]))
    ax.plot(limits, limits, color=INK, linewidth=1)
    ax.set(xlim=limits, ylim=limits, aspect="equal")
    name = name_of(observed)
    name_axes(ax, [f"{word} {name}".strip() for word in ("observed", "predicted")])
    return ax
