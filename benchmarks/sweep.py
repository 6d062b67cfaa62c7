"""No silent error: solve seeded random problems, and check each Log with an independent solver.

python -m benchmarks.sweep [--problems 2050] [--workers 2]
"""

import argparse
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass
from functools import partial

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from benchmarks.shooting import Shooter
from riemdask import BlendedMetric, SolverError
from riemdask.geometry.curves import solve_curve
from riemdask.geometry.rows import SolveOptions, solve_rows
from riemdask.kernels.geodesics.rule import values_at

PLACES = ("among the centers", "far", "far base", "nearly coincident", "coincident")
UNITS = ("plain", "offset 1e6", "scaled 1e6", "scaled 1e-6")
# Checking sharp problems with more entries than this takes minutes each.
_MOST_FULL_ENTRIES = 40_000
_FEW_LEGS = 32


@dataclass(frozen=True)
class Kind:
    features: int
    centers: int
    full: bool
    weighting: str
    condition: float
    lead: float  # by how much a typical point's largest logit leads the second
    place: str
    units: str


def draw(seed: int) -> tuple[Kind, BlendedMetric, np.ndarray, np.ndarray]:
    """A metric and two points. Sizes, conditioning and sharpness are log-uniform."""
    rng = np.random.default_rng(seed)

    def between(low: float, high: float) -> float:
        return float(np.exp(rng.uniform(np.log(low), np.log(high))))

    size, count, full = int(between(1, 201)), round(between(1, 50.4)), bool(rng.integers(2))
    if full:
        count = min(count, max(2, _MOST_FULL_ENTRIES // size**2))
    kind = Kind(
        size,
        count,
        full,
        str(rng.choice(["local", "global"])),
        between(1, 1e4),
        between(0.01, 100),
        str(rng.choice(PLACES, p=[0.76, 0.1, 0.05, 0.07, 0.02])),
        str(rng.choice(UNITS, p=[0.55, 0.15, 0.15, 0.15])),
    )
    centers = rng.normal(size=(count, size))
    tensors = kind.condition ** rng.uniform(-0.5, 0.5, (count, size))
    tensors *= 3 ** rng.uniform(-1, 1, (count, 1))
    if kind.full:
        rotations = np.linalg.qr(rng.normal(size=(count, size, size)))[0]
        tensors = rotations * tensors[:, None] @ rotations.transpose(0, 2, 1)
    typical = centers[rng.integers(count, size=22)] + 0.7 * rng.normal(size=(22, size))
    sharpness = kind.lead / _median_lead(typical[2:], centers, tensors, kind.weighting)
    a, b = typical[:2]
    far = between(10, 300)
    a, b = {
        "among the centers": (a, b),
        "far": (a, far * b),
        "far base": (far * a, b),
        "nearly coincident": (a, a + between(1e-9, 1e-3) * b),
        "coincident": (a, a),
    }[kind.place]
    shift = 1e6 * (kind.units == "offset 1e6")
    scale = {"scaled 1e6": 1e6, "scaled 1e-6": 1e-6}.get(kind.units, 1.0)
    parameter = {"rho" if kind.weighting == "local" else "gamma": sharpness / scale**2}
    metric = BlendedMetric(scale * centers + shift, tensors, kind.weighting, **parameter)
    return kind, metric, scale * a + shift, scale * b + shift


def _median_lead(points: np.ndarray, centers: np.ndarray, tensors: np.ndarray, how: str) -> float:
    if len(centers) == 1:
        return 1.0
    lowered = offsets = points - centers[:, None]
    if how == "local":
        lowered = offsets @ tensors if tensors.ndim == 3 else offsets * tensors[:, None]
    halves = np.sort((offsets * lowered).sum(2) / 2, axis=0)
    return float(np.median(halves[1] - halves[0]))


def check(seed: int, tol: float = 1e-6) -> dict[str, object]:
    """Solve one problem; `error` is the true Log error, or NaN if nothing could check it."""
    kind, metric, a, b = draw(seed)
    solved = solve_rows(metric, b, a, SolveOptions(tol))
    row = {"seed": seed, **asdict(kind), "converged": solved.converged[0], "error": np.nan}
    if not solved.converged[0]:
        return row
    log, shooter = solved.log[0], Shooter(metric, a)
    if kind.place == "coincident" or np.array_equal(a, b):
        return row | {"error": np.inf if log.any() else 0.0, "check": "closed form"}
    # A tighter solve is only a better starting guess: the reference has to hit the point itself.
    guess = log
    for search in ("chord", "detours"):
        tight = solve_rows(metric, b, a, SolveOptions(1e-10, search)).log[0]
        if shooter.norm(tight - log) < 1e-3 * shooter.norm(log):
            guess = tight
        if guess is tight or np.isnan(tight).any():
            break
    reference, method = shooter.polish(guess, b - a, tol), "shooting"
    if reference is None:
        reference, method = _in_legs(shooter, metric, a, b, tol), "multiple shooting"
    if reference is None:
        return row | {"check": "none"}
    return row | {"error": shooter.norm(log - reference) / shooter.norm(reference), "check": method}


def _in_legs(
    shooter: Shooter, metric: BlendedMetric, a: np.ndarray, b: np.ndarray, tol: float
) -> np.ndarray | None:
    try:
        curve = solve_curve(metric, a, b, SolveOptions(tol))
    except SolverError:
        return None
    count, starts = len(curve.durations), np.cumsum(curve.durations) - curve.durations
    ends = curve.velocity / curve.durations[:, None, None] @ values_at(np.array([0.0, 1.0]))
    # The mesh is finest where the metric is sharpest, and so legs are shortest there.
    for legs in sorted({min(_FEW_LEGS, count), count}):
        elements = np.arange(legs) * count // legs
        path = np.vstack([curve.corners[elements], b]) - a
        velocity = np.vstack([ends[elements, :, 0], ends[-1, :, 1]])
        log = shooter.polish_in_legs(np.r_[starts[elements], 1], path, velocity, tol)
        if log is not None:
            return log
    return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", type=int, default=2050)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--tol", type=float, default=1e-6)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--csv", help="where to write a row for each problem")
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.problems)
    with ProcessPoolExecutor(options.workers, initializer=threadpool_limits, initargs=(1,)) as pool:
        rows = pool.map(partial(check, tol=options.tol), seeds)
        table = pd.DataFrame(list(tqdm(rows, total=len(seeds), mininterval=10)))
    if options.csv:
        table.to_csv(options.csv, index=False)
    table["lead"] = pd.cut(table["lead"], [0, 0.1, 1, 10, 100])
    table["condition"] = pd.cut(table["condition"], [1, 10, 100, 1000, 10_000])
    for column in ("lead", "condition", "place", "units", "full"):
        groups = table.groupby(column, observed=True)
        print(
            groups.agg(n=("seed", "size"), converged=("converged", "mean"), worst=("error", "max"))
        )
    wrong = table[table["error"] > 10 * options.tol]
    print(f"converged: {table['converged'].sum()} of {len(table)}")
    print(f"checked by: {table['check'].value_counts().to_dict()}")
    print(
        f"worst error: {table['error'].max():.1e}; over tol: {(table['error'] > options.tol).sum()}"
    )
    print(f"over 10 × tol: {len(wrong)} {wrong['seed'].tolist()}")
    sys.exit(bool(len(wrong)))


if __name__ == "__main__":
    main()
