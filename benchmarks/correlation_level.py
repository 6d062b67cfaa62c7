"""How often `correlate` calls unrelated columns related, and how often its intervals cover.

python benchmarks/correlation_level.py [plain] [series] [repeats] [given] [intervals] [--draws N]
"""

import argparse
import warnings
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import correlation_data as data
import correlation_rows as rows
import dask
import numpy as np
import pandas as pd

import riemdask as rd

LEVEL = 0.05
# An estimate from so many rows stands for the truth, where that has no formula.
ENDLESS = 400_000

Draw = Callable[[np.random.Generator], Any]
# A name, a way to draw a table, and for intervals the true information.
Case = tuple[str, Draw, float]


def first_pair(X: Any, given: bool) -> dict[str, Any]:
    table = pd.DataFrame(X)
    names = list(table.columns)
    result = rd.correlate(table, pairs=[names[:2]], given=names[2:] if given else None)
    return {name: matrix.values[0, 1] for name, matrix in result.items()}


def plain() -> Iterator[Case]:
    for n in (30, 500):
        for kind in (kind for kind in data.INDEPENDENT if not kind.startswith("AR")):
            yield f"{kind}, {n}", partial(data.independent, kind, n), 0
        # In 30 rows, twenty classes are taken for identifiers.
        for kind in (kind for kind in data.CLASSES if n > 30 or not kind.startswith("20")):
            yield f"{kind}, {n}", partial(data.classes, kind, n), 0
        for key in ("x", "y"):
            yield f"sorted by {key}, {n}", partial(_sorted, key, 0, n), 0


def series() -> Iterator[Case]:
    for n in (30, 100, 500):
        for kind in rows.SERIES:
            if n > 30 or kind.startswith(("AR(", "random", "panel of 5")):
                yield f"{kind}, {n}", partial(rows.series, kind, n), 0
        yield f"time and AR(0.9), {n}", partial(_against_time, "AR(0.9)", n), 0
    yield "time and random walk, 500", partial(_against_time, "random walk", 500), 0
    for kind in ("AR(0.5)", "AR(0.99)"):
        yield f"{kind}, 20,000", partial(rows.series, kind, 20_000), 0


def repeats() -> Iterator[Case]:
    for n in (30, 200):
        for kind in rows.REPEATS:
            yield f"{kind}, {n} cases", partial(rows.repeated, kind, n), 0


def given() -> Iterator[Case]:
    for kind in data.CONFOUNDED:
        yield f"given {kind}, 500", partial(data.confounded, kind, 500), 0
    for n in (60, 500):
        for kind in data.GAUGES:
            yield f"given gauges, {kind}, {n}", partial(data.gauges, kind, n), 0
    for count, n in ((1, 30), (8, 30), (20, 30), (20, 100)):
        yield f"given {count} columns, {n}", partial(data.many_given, count, n), 0
    yield "given, series, 500", _series_of_a_series, 0
    yield "given, repeats, 100 cases", _repeated_with_a_cause, 0


def intervals() -> Iterator[Case]:
    random = np.random.default_rng(3)
    for n in (30, 500):
        for r in (0.1, 0.5, 0.95):
            yield f"Gaussian {r}, {n}", partial(_gaussian, r, n), r
        yield (
            f"heavy tails 0.5, {n}",
            partial(_gaussian, 0.5, n, change=lambda X: np.sinh(3 * X)),
            0.5,
        )
        for name, change in (("ties", np.round), ("flags", lambda X: X > 0.5)):
            draw = partial(_gaussian, 0.6, change=change)
            yield f"{name}, {n}", partial(draw, n), _at_length(draw)
    rare = partial(_gaussian, 0.9, change=lambda X: X > 2)
    yield "rare flags, 500", partial(rare, 500), _at_length(rare)
    for n in (30, 500):
        yield f"uneven classes, {n}", partial(_uneven_classes, n), _at_length(_uneven_classes)
    for name, size in (("parabola", 0.2), ("parabola", 0.6), ("circle", 0.4), ("sine", 0.1)):
        places = data.curve(name, 3000, random)
        noise = size * places.std(axis=0)
        truth = true_information(places, noise)
        yield f"{name}, noise {size}, 500", partial(_noisy, places, noise, 500), truth
    for key in ("x", "a third column", "class"):
        yield f"sorted by {key}, 500", partial(_sorted, key, 0.5, 500), 0.5
    for kind in ("AR(0.5)", "AR(0.9)", "AR(0.99)", "panel of 5 rows", "uneven panel"):
        yield f"{kind}, 500", partial(rows.series, kind, 500, r=0.5), 0.5
    for kind in ("3 times", "unevenly", "beside a row number"):
        yield f"{kind}, 200 cases", partial(rows.repeated, kind, 200, r=0.5), 0.5
    for count, n in ((8, 30), (2, 500)):
        yield f"given {count} columns, {n}", partial(data.many_given, count, n, r=0.5), 0.5


def true_information(places: np.ndarray, noise: np.ndarray) -> float:
    """Of a point that is one of `places` (m, 2) at random, plus Gaussian noise."""
    logs = []
    for part in np.split(_noisy(places, noise, 40_000, np.random.default_rng(0)), 40):
        x, y = (np.exp(-(((part[:, [j]] - places[:, j]) / noise[j]) ** 2) / 2) for j in range(2))
        logs.append(np.log((x * y).mean(axis=1) / x.mean(axis=1) / y.mean(axis=1)))
    return float(np.sqrt(-np.expm1(-2 * np.mean(logs))))


def _at_length(draw: Callable[..., Any]) -> float:
    return first_pair(draw(ENDLESS, np.random.default_rng(0)), given=False)["information"]


def _gaussian(r: float, n: int, random: np.random.Generator, change: Any = np.asarray) -> Any:
    return change(random.multivariate_normal([0, 0], [[1, r], [r, 1]], n))


def _sorted(key: str, r: float, n: int, random: np.random.Generator) -> np.ndarray:
    return rows.sorted_by(key, _gaussian(r, n, random), random)


def _noisy(places: np.ndarray, noise: np.ndarray, n: int, random: np.random.Generator) -> Any:
    return random.choice(places, n) + noise * random.normal(size=(n, 2))


def _uneven_classes(n: int, random: np.random.Generator) -> pd.DataFrame:
    kind = random.choice(3, n, p=[0.7, 0.2, 0.1])
    values = random.normal(np.array([0, 1, 0.3])[kind], np.array([1, 0.5, 3])[kind])
    return pd.DataFrame({"kind": pd.Categorical(kind), "value": values})


def _against_time(kind: str, n: int, random: np.random.Generator) -> pd.DataFrame:
    return rows.series(kind, n, random).assign(x=np.arange(n))


def _series_of_a_series(random: np.random.Generator) -> np.ndarray:
    X = rows.autoregressive(0.9, random.normal(size=(500, 3)))
    return X + np.outer(X[:, 2], [1, 1, 0])


def _repeated_with_a_cause(random: np.random.Generator) -> np.ndarray:
    return random.permutation(data.confounded("bowls", 100, random).to_numpy().repeat(3, axis=0))


def measure(case: Case, draws: int) -> str:
    name, draw, truth = case
    random = np.random.default_rng(zlib.crc32(name.encode()))
    found = pd.DataFrame(first_pair(draw(random), name.startswith("given")) for _ in range(draws))
    found = found.dropna(subset="p_value")
    figures = {"tested": len(found), "p < 0.05": (found["p_value"] < LEVEL).mean()}
    if not truth:
        figures["p < 0.01"] = (found["p_value"] < 0.01).mean()
    else:
        figures |= {"truth": truth, "mean": found["information"].mean()}
    # Of a line, both measures are |r| of the normal scores.
    for measure_name in ("information", "riemann_pearson"):
        low, high = found[[f"{measure_name}_low", f"{measure_name}_high"]].dropna().to_numpy().T
        if len(low):
            figures[f"{measure_name} covered"] = np.mean((low <= truth) & (truth <= high))
    figures["of"] = len(low)
    return f"{name:36}" + "  ".join(f"{key} {value:.3g}" for key, value in figures.items())


if __name__ == "__main__":
    parts = {part.__name__: part for part in (plain, series, repeats, given, intervals)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)}; all by default")
    parser.add_argument("--draws", type=int, default=400)
    parser.add_argument("--only", default="", help="only the cases whose names hold this")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", rd.RiemdaskWarning)
    dask.config.set(scheduler="synchronous")
    for part in arguments.parts or parts:
        for case in parts[part]():
            if arguments.only in case[0]:
                print(measure(case, arguments.draws), flush=True)
