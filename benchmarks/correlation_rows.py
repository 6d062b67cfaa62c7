"""Tables whose rows aren't independent draws in no order: series, sorted rows, repeated cases."""

import numpy as np
import pandas as pd
from scipy.signal import lfilter

SERIES = (
    "AR(0.3)",
    "AR(0.5)",
    "AR(0.9)",
    "AR(0.99)",
    "AR(-0.8)",
    "random walk",
    "drifting walk",
    "smooth",
    "trend and AR(0.5)",
    "season and noise",
    "seasonal AR",
    "AR(0.95) under noise",
    "walk under noise",
    "changing spread",
    "two states",
    "four states",
    "panel of 5 rows",
    "panel of 25 rows",
    "uneven panel",
    "gaps",
)
REPEATS = (
    "3 times",
    "3 times, adjacent",
    "unevenly",
    "resampled",
    "one case often",
    "rounded",
    "beside a row number",
    "flags beside a number",
    "five-valued",
)
SORTINGS = ("x", "y", "a third column", "class", "class, then x")


def autoregressive(memory: float, noise: np.ndarray) -> np.ndarray:
    """Stationary, with variance 1 if the `noise` (n, D) has."""
    shocks = noise * np.sqrt(1 - memory**2)
    shocks[0] = noise[0]
    return lfilter([1], [1, -memory], shocks, axis=0)


def series(kind: str, n: int, random: np.random.Generator, r: float = 0.0) -> pd.DataFrame:
    """Two series of one kind, whose shocks have the correlation `r`."""
    z, other = random.normal(size=(2, n, 2)) @ [[1, r], [0, np.sqrt(1 - r * r)]]
    time = np.arange(n)[:, None]
    match kind:
        case "random walk":
            X = z.cumsum(axis=0)
        case "drifting walk":
            X = (z + 0.3).cumsum(axis=0)
        case "smooth":
            X = autoregressive(0.9, autoregressive(0.9, z))
        case "trend and AR(0.5)":
            X = 4 * time / n + autoregressive(0.5, z)
        case "season and noise":
            X = 2 * np.sin(2 * np.pi * (time / 12 + random.random(2))) + z
        case "seasonal AR":
            X = lfilter([1], [1, *[0] * 6, -0.8], z, axis=0)
        case "AR(0.95) under noise":
            X = autoregressive(0.95, z) + other
        case "walk under noise":
            X = 0.2 * z.cumsum(axis=0) + other
        case "changing spread":
            X = z * np.exp(0.7 * autoregressive(0.95, other))
        case "two states" | "four states":
            names = np.array([*"abcd"][: 2 if kind == "two states" else 4])
            since = np.maximum.accumulate(np.where(random.random((n, 2)) < 0.1, time, 0))
            X = np.take_along_axis(random.choice(names, (n, 2)), since, axis=0)
        case "panel of 5 rows" | "panel of 25 rows":
            X = other[time[:, 0] // int(kind.split()[2])] + 0.5 * z
        case "uneven panel":
            X = other[np.cumsum(random.random(n) < 0.1)] + 0.5 * z
        case "gaps":
            X = np.where(random.random((n, 2)) < 0.3, np.nan, autoregressive(0.9, z))
        case _:
            X = autoregressive(float(kind[3:-1]), z)
    return pd.DataFrame(X, columns=["x", "y"])


def repeated(kind: str, n: int, random: np.random.Generator, r: float = 0.0) -> pd.DataFrame:
    """`n` cases with the correlation `r`, most of which are listed in several rows."""
    X = random.normal(size=(n, 2)) @ [[1, r], [0, np.sqrt(1 - r * r)]]
    counts = np.full(n, 3)
    match kind:
        case "unevenly":
            counts = random.geometric(0.3, n)
        case "resampled":
            counts = random.poisson(2, n)
        case "one case often":
            counts = np.where(np.arange(n) == 0, n // 4, 1)
        case "rounded":
            X = X.round(1)
        case "flags beside a number":
            X = np.column_stack([X > 0, random.normal(size=n)])
        case "five-valued":
            X = X.round().clip(-2, 2)
    table = pd.DataFrame(X.repeat(counts, axis=0))
    if not kind.endswith("adjacent"):
        table = table.sample(frac=1, random_state=random, ignore_index=True)
    return table.assign(row=table.index) if kind == "beside a row number" else table


def sorted_by(key: str, X: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """The third column goes with both of the pair (n, 2), and the classes are its thirds."""
    third = (X / X.std(axis=0)).sum(axis=1) + random.normal(size=len(X))
    classes = np.digitize(third, np.quantile(third, [1 / 3, 2 / 3]))
    keys = {
        "x": [X[:, 0]],
        "y": [X[:, 1]],
        "a third column": [third],
        "class": [classes],
        "class, then x": [X[:, 0], classes],
    }
    return X[np.lexsort(keys[key])]
