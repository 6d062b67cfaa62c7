"""Which columns matter: a sentence, the ranking with its intervals, and each class or target."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from riemdask.pipeline.report.chapter import (
    Answer,
    Chapter,
    Check,
    Picture,
    Subject,
    number,
    picture,
    worth,
)
from riemdask.plot._drawing import BLUE, INK, MUTED, class_name, literal
from riemdask.wording import counted, listed, one_line

_Ranking = dict[str, Any]

_MOST_NAMED = 5
_MOST_PAIRS = 3
_MOST_RANKED = 20
# The grid of classes and columns is turned so that its longer side runs down the page.
_MOST_ACROSS = 8
_MOST_DOWN = 30
_ROOMY = 5
_WIDTH = 5.4
_LINE = 0.27
_LOSS = {"label": "rise in log loss", "target": "fall in R²"}


def importance_lines(summary: dict[str, Any]) -> list[str]:
    if "skipped" in summary:
        return [f"Columns are not ranked: {summary['skipped']}."]
    return [_sentence(ranking, role, len(summary) > 1) for role, ranking in summary.items()]


def importance_chapter(subject: Subject) -> Chapter | None:
    summary = subject.part("importance")
    if not summary:
        return None
    if "skipped" in summary:
        return Chapter("", checks=[Check("note", *importance_lines(summary))])
    answers = [_answer(ranking, role, len(summary) > 1) for role, ranking in summary.items()]
    pictures = [
        each for role, ranking in summary.items() for each in _pictures(subject, role, ranking)
    ]
    checks = [*_near_copies(next(iter(summary.values())))]
    return Chapter("Which columns matter", answers, checks, pictures, rank=12)


def _clear(ranking: _Ranking) -> list[dict[str, Any]]:
    return [entry for entry in ranking["columns"] if (entry["low"] or 0) > 0]


def _name(column: str) -> str:
    return f"“{one_line(column)}”"


def _sentence(ranking: _Ranking, role: str, say_role: bool) -> str:
    whose = f" for the {role}" if say_role else ""
    count = ranking["n_clear"]
    leader = ranking["columns"][0]
    if leader["low"] is None:
        return f"Too few independent rows are held out to say which columns matter{whose}."
    if not count:
        rows = counted(ranking["n"], "held-out row") + worth(ranking["n"], ranking["n_units"])
        return f"No column clearly matters{whose} on {rows}."
    names = [_name(entry["column"]) for entry in _clear(ranking)[:_MOST_NAMED]]
    if count > len(names):
        names.append(f"{count - len(names):,} more")
    joined = " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
    doubt = "" if leader["low"] > 0 else f" {_name(leader['column'])} leads, but is less sure."
    return f"Predictions{whose} clearly depend on {joined}.{doubt}"


def _answer(ranking: _Ranking, role: str, say_role: bool) -> Answer:
    sentence = _sentence(ranking, role, say_role)
    if clear := _clear(ranking):
        before = ranking["loss"]
        after = before + clear[0]["importance"]
        change = f"R² from {1 - before:z.2f} to {1 - after:z.2f}"
        if role == "label":
            shares = f"{math.exp(-before):.1%} to {math.exp(-after):.1%}"
            change = f"the right class's typical probability from {shares}"
        sentence += f" Shuffling {_name(clear[0]['column'])} takes {change}."
    figure = f"{ranking['n_clear']:,} of {ranking['n_columns']:,}"
    verb = "matters" if ranking["n_clear"] == 1 else "matter"
    return Answer(figure, f"columns clearly {verb}", sentence)


def _near_copies(ranking: _Ranking) -> Iterator[Check]:
    if pairs := [" and ".join(map(_name, pair)) for pair in ranking["near_copies"]]:
        yield Check(
            "note",
            f"Some columns say nearly the same: {listed(pairs[:_MOST_PAIRS], separator='; ')}"
            f"{'; and others' if len(pairs) > _MOST_PAIRS else ''}. The model may lean on either "
            "or on both, so one of a pair can rank low and still be a cause.",
        )


def _pictures(subject: Subject, role: str, ranking: _Ranking) -> Iterator[Picture]:
    results = subject.results
    name = "class_importance" if role == "label" else "target_importance"
    if name not in results:
        return
    parts = _with_ends(results, name).transpose("end", "table_column", ...)
    is_main = role == "label" or "class_importance" not in results
    has_parts = parts.shape[2] > 1
    overall = _with_ends(results, "importance") if is_main else parts.mean("output")
    order = np.argsort(-overall.values[0], stable=True)
    if is_main or not has_parts:
        yield _ranking_picture(overall[:, order], role, ranking, has_parts)
    if has_parts:
        yield _grid_picture(parts[:, order], role)


def _with_ends(results: xr.Dataset, name: str) -> xr.DataArray:
    """Along "end": the estimate, and its interval."""
    return results[[name, f"{name}_low", f"{name}_high"]].to_dataarray("end").compute()


def _ranking_picture(ranked: xr.DataArray, role: str, ranking: _Ranking, many: bool) -> Picture:
    shown = ranked[:, :_MOST_RANKED]
    rows = counted(ranking["n"], "held-out row") + worth(ranking["n"], ranking["n_units"])
    caption = f"How much worse {rows} are predicted when one column is shuffled"
    if role == "label":
        caption += ": at 0.1, the right class gets about 10% less probability"
    elif many:
        caption += ", on average over the targets"
    if np.isfinite(shown.values[1]).any():
        caption += ". The 95% intervals hold for all columns at once; blue ones lie above 0"
    caption += ". This is what the model relies on, which need not be a cause."
    if rest := ranked.shape[1] - shown.shape[1]:
        caption += f" The results have {counted(rest, 'more column')}."
    size = (_WIDTH, 1 + _LINE * max(shown.shape[1], 4))
    return picture(partial(_draw_ranking, shown, _LOSS[role]), caption, size)


def _draw_ranking(ranked: xr.DataArray, loss: str, ax: Axes) -> None:
    means, lows, highs = ranked.values
    places = np.arange(len(means))
    colours = np.where(lows > 0, BLUE, MUTED)
    known = np.isfinite(lows)
    ax.axvline(0, color=INK, linewidth=0.8)
    ax.hlines(places[known], lows[known], highs[known], colours[known].tolist(), linewidth=2)
    ax.scatter(means, places, color=colours, zorder=3)
    ax.set_yticks(places, [literal(name, 24) for name in ranked["table_column"].values])
    ax.set(ylim=(len(means) - 0.4, -0.6), xlabel=f"{loss} when shuffled")
    ax.locator_params(axis="x", nbins=5)
    ax.grid(axis="y", color="#eef1f4")
    ax.set_axisbelow(True)
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)


def _grid_picture(parts: xr.DataArray, role: str) -> Picture:
    """`parts` is (end, column, class or target), with the leading columns first."""
    noun = ("class", "classes") if role == "label" else ("target", "targets")
    n_columns, n_parts = parts.shape[1:]
    strongest = np.nan_to_num(parts.values[0]).max(axis=0)
    parts = parts[:, :, np.sort(np.argsort(-strongest, stable=True)[:_MOST_DOWN])]
    is_turned = n_parts > _MOST_ACROSS
    # A column that only a rare class needs is low in the overall ranking.
    surest = np.clip(parts.values[1], 0, None).max(axis=1)
    chosen = np.argsort(-surest, stable=True)[: _MOST_ACROSS if is_turned else _MOST_RANKED]
    parts = parts[:, np.sort(chosen)]
    among = "among the rows of" if role == "label" else "for"
    caption = (
        f"The {_LOSS[role]} {among} each {noun[0]}. Shaded cells have intervals above 0, which "
        "hold for all cells at once; grey numbers may be chance."
    )
    if parts.shape[1] < n_columns:
        caption += f" Shown are {parts.shape[1]} of {n_columns:,} columns."
    if parts.shape[2] < n_parts:
        caption += f" Of {counted(n_parts, *noun)}, these depend most on one column."
    grid = parts.transpose("end", ..., "table_column") if is_turned else parts
    size = (_WIDTH, 1 + _LINE * max(grid.shape[1], 4))
    return picture(partial(_draw_grid, grid), caption, size)


def _draw_grid(grid: xr.DataArray, ax: Axes) -> None:
    means, lows, _ = grid.values
    clear = lows > 0
    top = means[clear].max() if clear.any() else 0.1
    shades = np.ma.masked_where(~clear, means)
    ax.pcolormesh(shades, cmap="Blues", vmin=-0.15 * top, vmax=1.15 * top, edgecolors="white")
    decimals = 2 if top >= 0.5 else 3
    is_tight = means.shape[1] > _ROOMY
    size = "x-small" if is_tight else "small"
    for (row, column), mean in np.ndenumerate(means):
        ink = ("white" if mean > 0.6 * top else INK) if clear[row, column] else MUTED
        text = f"{mean:z.{decimals}f}" if abs(mean) < 10 else number(mean, 2)
        ax.text(column + 0.5, row + 0.5, text, ha="center", va="center", size=size, color=ink)
    down, across = ([class_name(name) for name in grid[dim].values] for dim in grid.dims[1:])
    is_crowded = len(across) * max(map(len, across)) > 32
    slant: dict[str, Any] = {"rotation": 40, "ha": "left", "rotation_mode": "anchor"}
    slant = slant if is_crowded else {}
    ax.xaxis.tick_top()
    ax.set_xticks(np.arange(len(across)) + 0.5, [literal(name, 18) for name in across], **slant)
    longest = 16 if is_tight else 24
    ax.set_yticks(np.arange(len(down)) + 0.5, [literal(name, longest) for name in down])
    ax.invert_yaxis()
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
