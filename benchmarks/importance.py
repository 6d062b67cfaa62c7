"""On tables with known causes: do those lead, and do all columns of noise hold 0?

python -m benchmarks.importance               # a linear model stands in, for many seeds
python -m benchmarks.importance --runs 1      # whole runs with the default metric
"""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression, Ridge

import riemdask as rd
from riemdask.pipeline.analyses.importance_analysis import ImportanceSection
from riemdask.pipeline.config_file import parse_config
from riemdask.pipeline.run import run
from riemdask.pipeline.shuffles import Swaps, mean_rise, most_swaps, spend

N_CAUSES = 3
# The outcome, the held-out rows, the columns of noise, and the rows of a subject.
CASES = {
    "two classes": ("two", 300, 10, 1),
    "few rows": ("two", 60, 5, 1),
    "a class of 7%": ("rare", 400, 20, 1),
    "five classes": ("five", 300, 30, 1),
    "a number, heavy tails": ("number", 300, 30, 1),
    "40 subjects": ("two", 400, 10, 10),
    "15 subjects, a number": ("number", 300, 10, 20),
}


def table(case: str, n_rows: int, random: np.random.Generator) -> tuple[np.ndarray, ...]:
    """X, y and the subjects. Two numbers that interact and a word are the causes."""
    outcome, _, n_noise, repeats = CASES[case]
    subjects = np.arange(n_rows) // repeats
    X = random.normal(size=(n_rows, N_CAUSES + n_noise))
    X[:, 2] = random.random(n_rows) < 0.3
    X[:, 3] = random.random(n_rows) < 0.05
    X[:, 4] = np.exp(X[:, 4])
    X[:, ::2] = X[subjects, ::2]
    score = 1.5 * X[:, 0] + X[:, 1] + X[:, 0] * X[:, 1] + 2 * X[:, 2]
    if repeats > 1:
        score += random.normal(size=n_rows)[subjects]
    for column in (1, 5):
        X[random.random(n_rows) < 0.1, column] = np.nan
    if outcome == "number":
        return X, score + random.standard_t(3, n_rows), subjects
    borders = {"two": [0], "rare": [5], "five": [-1.5, 0, 1, 3]}[outcome]
    return X, np.digitize(score + random.logistic(size=n_rows), borders), subjects


def stand_in(X: np.ndarray, y: np.ndarray) -> Callable[..., np.ndarray]:
    """The losses under a linear model that knows of the interaction."""

    def features(X: np.ndarray) -> np.ndarray:
        return np.nan_to_num(np.column_stack([X, X[:, 0] * X[:, 1]]))

    is_number = y.dtype.kind == "f"
    model = (Ridge() if is_number else LogisticRegression(tol=1e-2)).fit(features(X), y)

    def losses(X: np.ndarray, y: np.ndarray) -> np.ndarray:
        scores = features(X) @ model.coef_.T + model.intercept_
        if is_number:
            return (scores - y) ** 2
        shares = softmax(np.hstack([0 * scores, scores]) if scores.shape[1] == 1 else scores, 1)
        return -np.log(np.maximum(shares[np.arange(len(y)), y], 0.01 / shares.shape[1]))

    return losses


def simulated(case: str, seed: int) -> np.ndarray:
    """(D, 3): each column's importance and its interval."""
    random = np.random.default_rng(seed)
    n_rows = CASES[case][1]
    losses = stand_in(*table(case, 4 * n_rows, random)[:2])
    X, y, subjects = table(case, n_rows, random)
    width = X.shape[1]
    strata = np.zeros(n_rows, int) if y.dtype.kind == "f" else y
    shares = np.bincount(strata) / n_rows
    budget = ImportanceSection().max_solves
    swaps = Swaps.draw(strata, most_swaps(budget, width), seed)
    plain = losses(X, y)

    def rise(column: int, own: Swaps) -> np.ndarray:
        rows = X[own.rows]
        rows[:, column] = X[own.donors, column]
        return losses(rows, y[own.rows]) - plain[own.rows]

    def rises(columns: np.ndarray, some: slice) -> np.ndarray:
        return np.array([rise(column, swaps[some]) for column in columns])[:, :, None]

    found = []
    for own in spend(budget, width, swaps, shares, rises):
        first = swaps[: len(own)]
        found.append(mean_rise(own[:, 0], first.weights(shares), first, subjects, width))
    return np.array(found)


def of_a_run(case: str, seed: int) -> np.ndarray:
    X, y, subjects = table(case, 5 * CASES[case][1], np.random.default_rng(seed))
    frame = pd.DataFrame(X).add_prefix("x").assign(y=y, subject=subjects)
    frame[["x2", "x3"]] = np.where(X[:, 2:4], "red", "blue")
    role = "target" if y.dtype.kind == "f" else "label"
    text = (
        f'input = {{path = "table.csv", id = "subject", {role} = "y"}}\n'
        'test.fraction = 0.2\nprepare.encode = true\nmetric.kind = "tangent"\n'
        'baselines.methods = []\ncluster.workers = 1\noutput.path = "out"\n'
    )
    with tempfile.TemporaryDirectory() as folder:
        frame.to_csv(Path(folder, "table.csv"), index=False)
        run(parse_config(text, folder))
        results = rd.open_results(Path(folder, "out"))
        return np.column_stack([results[f"importance{end}"] for end in ("", "_low", "_high")])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=300)
    parser.add_argument("--runs", type=int, help="so many whole runs of each table instead")
    parser.add_argument("--tables", nargs="+", choices=CASES, default=CASES)
    options = parser.parse_args()
    measure = of_a_run if options.runs else simulated
    print("| table | all noise holds 0 | the causes lead | causes above 0 |\n|---|---|---|---|")
    for case in options.tables:
        found = np.array([measure(case, seed) for seed in range(options.runs or options.seeds)])
        causes, noise = np.split(found, [N_CAUSES], axis=1)
        holds = ((noise[..., 1] <= 0) & (noise[..., 2] >= 0)).all(axis=1)
        lead = causes[..., 0].min(axis=1) > noise[..., 0].max(axis=1)
        shares = (holds, lead, causes[..., 1] > 0)
        print(f"| {case} |", *(f"{each.mean():.0%} |" for each in shares), flush=True)


if __name__ == "__main__":
    main()
