"""No silent error: solve seeded random problems, and check each Log with an independent solver.

python -m benchmarks.sweep [--family blend|learned|pullback] [--problems N] [--workers 2] [--warm]

It fails on any error over `tol`, and on any converged Log that it can't check and doesn't list.
"""

import argparse
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from benchmarks.problems import draw_blend, draw_learned, draw_pullback
from benchmarks.shooting import Shooter
from riemdask.geometry.solver import Curve, SolveOptions, solve_rows
from riemdask.kernels.geodesics.algebra import values_at

# How many problems each family has by default.
PROBLEMS = {"blend": 20_000, "learned": 2_000, "pullback": 5_000}
_DRAWS = {"blend": draw_blend, "learned": draw_learned, "pullback": draw_pullback}
# The columns by which the results are grouped, each with its bins if it has any.
GROUPS = {
    "blend": {"lead": [0, 0.1, 1, 10, 100], "condition": [1, 10, 100, 1000, 10_000], "form": None},
    "learned": {"lead": [0.1, 1, 3, 10], "condition": [3, 10, 100, 1000]},
    "pullback": {
        "gain": [0.3, 1, 3, 10],
        "features": [0, 1, 2, 4, 8, 16],
        "landmarks": [-1, 0, 200],
        **dict.fromkeys(["activation", "last", "hidden_layers", "decoders", "floor"]),
    },
}
_FEW_LEGS = 32
_NUDGES = (1e-9, 1e-11)  # the first can cross a sharp border
_WARM_SHIFT = 1e-4  # of the chord
# Seeds whose Logs the independent solver can't confirm, each with the reason.
UNCHECKABLE = {
    "blend": {
        17218: "too unstable to shoot in 116 features; in the nine that it spans, within 2e-10",
    },
    "learned": {},
    "pullback": {},
}


def draw(seed: int, family: str = "blend") -> tuple[Any, Any, np.ndarray, np.ndarray]:
    """What kind of problem a seed is, its metric, and its two points."""
    return _DRAWS[family](seed)


def check(
    seed: int, tol: float = 1e-6, warm: bool = False, family: str = "blend"
) -> dict[str, object]:
    """Solve one problem; `error` is the true Log error, or NaN if nothing could check it."""
    kind, metric, a, b = draw(seed, family)
    options = SolveOptions(tol)
    guesses = None
    if warm:
        nearby = a + _WARM_SHIFT * (b - a)[::-1]
        guesses = solve_rows(metric, b, nearby, options, curves=True).curves
    solved = solve_rows(metric, b, a, options, guesses, curves=True)
    row = {"seed": seed, **asdict(kind), "converged": solved.converged[0], "error": np.nan}
    if not solved.converged[0]:
        return row | {"check": None}
    log = solved.log[0]
    shooter = Shooter(metric, a)
    if np.array_equal(a, b):
        return row | {"error": np.inf if log.any() else 0.0, "check": "closed form"}
    reference, method = reference_log(shooter, a, b, log, tol, solved.curves)
    if reference is None:
        return row | {"check": "none"}
    return row | {"error": shooter.norm(log - reference) / shooter.norm(reference), "check": method}


def reference_log(
    shooter: Shooter, a: np.ndarray, b: np.ndarray, log: np.ndarray, tol: float, curves: Any = None
) -> tuple[np.ndarray | None, str]:
    """The true Log next to `log`, well within `tol`, or None; and the method that found it."""
    # A tighter solve is only a better starting guess: the reference has to hit the point itself.
    guess = log
    for search in ("chord", "detours"):
        tight = solve_rows(shooter.metric, b, a, SolveOptions(1e-10, search), curves).log[0]
        if shooter.norm(tight - log) < 1e-3 * shooter.norm(log):
            guess = tight
        if guess is tight or np.isnan(tight).any():
            break
    if (reference := shooter.polish(guess, b - a, tol)) is not None:
        return reference, "shooting"
    return _in_legs(shooter, a, b, tol, curves), "multiple shooting"


def faults(table: pd.DataFrame, tol: float, family: str = "blend") -> dict[str, list[int]]:
    """The seeds that fail the sweep, by cause; empty if it passes."""
    listed = table["seed"].isin(UNCHECKABLE[family])
    unchecked = table["converged"] & table["error"].isna() & ~listed
    causes = {"over tol": table["error"] > tol, "unchecked": unchecked}
    return {cause: table["seed"][rows].tolist() for cause, rows in causes.items() if rows.any()}


def _begin_alike(shooter: Shooter, one: Curve, other: Curve) -> bool:
    a, b = (
        curve.velocity[0] @ values_at(np.zeros(1))[:, 0] / curve.durations[0]
        for curve in (one, other)
    )
    return shooter.norm(a - b) < 0.01 * shooter.norm(b)


def _in_legs(
    shooter: Shooter, a: np.ndarray, b: np.ndarray, tol: float, curves: Any
) -> np.ndarray | None:
    whole = SolveOptions(tol, "chord" if curves else "detours", interior=True)
    finer = solve_rows(shooter.metric, b, a, whole, curves, curves=True).curves[0]
    if finer and curves and not _begin_alike(shooter, finer, curves[0]):
        finer = None  # the guess failed, and the chord led to another geodesic
    if (curve := finer or (curves and curves[0])) is None:
        return None
    count = len(curve.durations)
    starts = np.cumsum(curve.durations) - curve.durations
    ends = curve.velocity / curve.durations[:, None, None] @ values_at(np.array([0.0, 1.0]))
    # The mesh is finest where the metric is sharpest, and so legs are shortest there.
    for nudge, legs in product(_NUDGES, sorted({min(_FEW_LEGS, count), count})):
        elements = np.arange(legs) * count // legs
        path = np.vstack([curve.corners[elements], b]) - a
        velocity = np.vstack([ends[elements, :, 0], ends[-1, :, 1]])
        log = shooter.polish_in_legs(np.r_[starts[elements], 1], path, velocity, tol, nudge)
        if log is not None:
            return log
    return None


def run(family: str, options: argparse.Namespace) -> pd.DataFrame:
    seeds = range(options.first_seed, options.first_seed + (options.problems or PROBLEMS[family]))
    job = partial(check, tol=options.tol, warm=options.warm, family=family)
    with ProcessPoolExecutor(options.workers, initializer=threadpool_limits, initargs=(1,)) as pool:
        rows = tqdm(pool.map(job, seeds, chunksize=10), family, len(seeds), mininterval=10)
        return pd.DataFrame(list(rows))


def summarise(family: str, table: pd.DataFrame) -> None:
    for column, bins in (GROUPS[family] | {"place": None, "units": None}).items():
        groups = table.groupby(pd.cut(table[column], bins) if bins else column, observed=True)
        print(
            groups.agg(n=("seed", "size"), converged=("converged", "mean"), worst=("error", "max"))
        )
    print(f"{family}, converged: {table['converged'].sum()} of {len(table)}")
    print(f"checked by: {table['check'].value_counts().to_dict()}")
    print(f"worst error: {table['error'].max():.1e}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--family", choices=list(PROBLEMS), help="by default, all")
    parser.add_argument("--problems", type=int, help=f"of each family; by default {PROBLEMS}")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--tol", type=float, default=1e-6)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--warm", action="store_true", help="start from a nearby problem's curve")
    parser.add_argument("--csv", help="where to write a row for each problem")
    options = parser.parse_args()
    tables = {}
    failed = {}
    for family in [options.family] if options.family else PROBLEMS:
        tables[family] = run(family, options)
        if options.csv:
            pd.concat(tables, names=["family", None]).droplevel(1).to_csv(options.csv)
        summarise(family, tables[family])
        if found := faults(tables[family], options.tol, family):
            failed[family] = found
    if failed:
        sys.exit(f"The sweep failed, at these seeds: {failed}")


if __name__ == "__main__":
    main()
