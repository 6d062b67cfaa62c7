"""A report's tables."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from riemdask.correlation.pairwise import LEVEL
from riemdask.pipeline.config.sections import METRIC_KEYS
from riemdask.pipeline.report.numbers import duration, fixed, number
from riemdask.pipeline.report.subject import Subject
from riemdask.wording import counted, listed

_MOST_PAIRS = 25
_MOST_WORKERS = 8
_MOST_MOVERS = 8
_MOST_ITEMS = 30
_LEAST_Q = 1e-12


@dataclass(frozen=True)
class Table:
    """Rows of text, of which the first `n_words` columns are words and the rest numbers."""

    caption: str
    header: list[str]
    rows: list[list[str]]
    n_words: int = 1


def regression(subject: Subject) -> list[Table]:
    rows = [
        [fit["target"], name, f"{s['n']:,}", number(s["rmse"]), number(s["mae"]), fixed(s["r2"], 3)]
        for fit in subject.regressions
        for key, name in (("test", "held out"), ("train", "training"))
        if (s := fit.get(key))
    ]
    header = ["target", "rows", "count", "RMSE", "MAE", "R²"]
    caption = "The root-mean-square and the mean absolute error are in the target's units."
    return [Table(caption, header, rows, 2)] if rows else []


def neighbors(subject: Subject) -> list[Table]:
    if not (study := subject.part("neighbors")):
        return []
    rows = [
        [str(dimension), *(f"{errors[at]:.2%}" for errors in study["error"].values())]
        for at, dimension in enumerate(study["dimensions"])
    ]
    return [
        Table("The share of held-out rows misclassified.", ["dimensions", *study["error"]], rows, 0)
    ]


def movers(subject: Subject) -> list[Table]:
    """What the components mean, for a table's columns: where a walk along each one ends."""
    walks = subject.results.get("geodesics")
    if walks is None or walks.ndim != 3:
        return []
    values = walks.values
    names, reach = walks[walks.dims[-1]].values, float(walks["step"].max())
    change = values[:, -1] - values[:, 0]
    # Units differ, so a column counts by its part in this walk, out of its spread in the data.
    spread = np.asarray(subject.results.get("input_std", np.linalg.norm(change, axis=0)))
    weight = np.abs(change) / np.where(spread > 0, spread, np.inf)
    tables = []
    for component in range(min(len(values), 2)):
        rows = [
            [
                str(names[at]),
                *(number(v, 4) for v in values[component, [0, values.shape[1] // 2, -1], at]),
            ]
            for at in np.argsort(-weight[component], kind="stable")[:_MOST_MOVERS]
        ]
        caption = (
            f"The columns that move most along component {component}, in their own units, "
            f"from {reach:g} standard deviations below the mean to {reach:g} above."
        )
        header = [f"component {component}", f"−{reach:g} SD", "mean", f"+{reach:g} SD"]
        tables.append(Table(caption, header, rows))
    return tables


def strongest_pairs(subject: Subject) -> list[Table]:
    if subject.pairs.empty:
        return []
    rows = []
    for pair in subject.pairs.head(_MOST_PAIRS).to_dict("records"):
        related = pair["q_value"] < LEVEL
        rows.append(
            [
                str(pair["feature"]),
                str(pair["feature_other"]),
                pair["model"] if related else "none shown",
                fixed(pair["information"]),
                number(pair["q_value"], 2)
                if pair["q_value"] >= _LEAST_Q
                else f"< {number(_LEAST_Q)}",
                fixed(pair["pearson"]),
                # It trusts its curve, and a curve can be fitted to a pair with no dependence.
                fixed(pair["riemann_pearson"] if related else None),
                f"{int(pair['n_samples']):,}",
            ]
        )
    header = [
        "column",
        "with",
        "relation",
        "information",
        "q",
        "Pearson",
        "Riemann-Pearson",
        "rows",
    ]
    caption = (
        f"q is the p-value adjusted for {counted(len(subject.pairs), 'test')}; "
        f"below {LEVEL}, a pair counts as related."
    )
    if len(rows) < len(subject.pairs):
        caption = f"The {len(rows)} strongest pairs. {caption}"
    return [Table(caption, header, rows, 3)]


def settings(subject: Subject) -> list[tuple[str, list[tuple[str, str]]]]:
    """Each section's name, with its keys and values as they would be typed."""
    given = subject.part("settings")
    sections = {"general": {k: v for k, v in given.items() if not isinstance(v, dict)}}
    sections |= {name: keys for name, keys in given.items() if isinstance(keys, dict)}
    sections["fitted metric"] = fitted = subject.part("metric")
    if "metric" in sections and fitted:
        # The defaults of the other kinds had no effect.
        used = {"kind", *METRIC_KEYS[fitted["kind"]]}
        sections["metric"] = {k: v for k, v in sections["metric"].items() if k in used}
    return [(name, entries) for name, keys in sections.items() if (entries := [*_entries(keys)])]


def timings(subject: Subject) -> list[Table]:
    tables = []
    if stages := subject.summary.get("stages"):
        rows = [
            [s["name"], "reused" if s.get("reused") else duration(s["seconds"])] for s in stages
        ]
        if subject.summary.get("seconds") is not None:
            rows.append(["in all", duration(subject.summary["seconds"])])
        solves = subject.summary.get("solves")
        caption = "" if solves is None else f"This run solved {counted(solves, 'geodesic')}."
        tables.append(Table(caption, ["stage", "time"], rows))
    cluster = subject.part("cluster")
    workers = sorted(cluster.get("workers") or [], key=lambda w: -(w["peak_memory"] or 0))
    rows = [
        [f"worker {w['name']}", _gigabytes(w["peak_memory"]), _gigabytes(w["memory_limit"])]
        for w in workers[:_MOST_WORKERS]
    ]
    if cluster.get("driver_peak_memory"):
        rows.append(["driver", _gigabytes(cluster["driver_peak_memory"]), "–"])
    if rows:
        caption = ""
        if len(workers) > _MOST_WORKERS:
            caption = f"The {_MOST_WORKERS} largest of {len(workers):,} workers."
        tables.append(Table(caption, ["process", "peak memory", "limit"], rows))
    return tables


def _entries(keys: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in keys.items():
        if isinstance(value, dict):
            yield from _entries(value, f"{prefix}{key}.")
        elif isinstance(value, list | tuple):
            if value:
                yield prefix + key, listed(map(_typed, value), _MOST_ITEMS)
        elif isinstance(value, float):
            yield prefix + key, f"{value:g}"
        elif value is not None:
            yield prefix + key, _typed(value)


def _typed(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def _gigabytes(size: int | None) -> str:
    return f"{size / 1e9:.2f} GB" if size else "–"
