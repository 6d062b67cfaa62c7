"""Clusters beside k-means and Ward's method, and false alarms on clouds that have none.

python workflows/study_clusters.py small clouds
python workflows/study_clusters.py large --data DATA --fashion FOLDER

DATA holds mixed/penguins-*.csv.gz, tables/*-train.csv, topics.npz and mnist/. The last, and FOLDER,
hold IDX files.
"""

import argparse
from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn import datasets
from sklearn.cluster import AgglomerativeClustering, KMeans
from sklearn.metrics import adjusted_rand_score

import riemdask as rd

Sets = Iterator[tuple[str, np.ndarray, np.ndarray]]
N_IMAGES = 6000
# From standard normal rows.
CLOUDS: dict[str, Callable[[np.ndarray, np.random.Generator], np.ndarray]] = {
    "Gaussian": lambda X, random: X,
    "elongated": lambda X, random: X + 5 * random.normal(size=(len(X), 1)),
    "uniform": lambda X, random: random.random(X.shape),
    "log-normal": lambda X, random: np.exp(0.8 * X),
    "Student's t, 3 degrees": lambda X, random: X / np.sqrt(random.chisquare(3, (len(X), 1)) / 3),
    "rounded": lambda X, random: np.round(1.5 * X),
    "each row five times": lambda X, random: np.repeat(X[: len(X) // 5], 5, axis=0),
}
# Rows, features and draws. Past three features each draw takes a layout.
SIZES = [*product((50, 200, 1000), (1, 2, 3), [6]), *product((50, 200), (10, 50), [2])]


def encoded(table: Any) -> np.ndarray:
    """As a run prepares a table."""
    return np.asarray(rd.TableEncoder().fit_transform(table))


def small(options: argparse.Namespace, seed: int) -> Sets:
    moons, moon = datasets.make_moons(600, noise=0.07, random_state=seed)
    yield "two moons", encoded(moons), moon
    rings, ring = datasets.make_circles(600, noise=0.07, factor=0.5, random_state=seed)
    yield "two circles", encoded(rings), ring
    centers = [[0, 0], [8, 0], [0, 8], [8, 8]]
    spreads = [1.5, 0.7, 0.7, 0.5]
    blobs = datasets.make_blobs(
        [1500, 100, 100, 30], centers=centers, cluster_std=spreads, random_state=seed
    )
    yield "unequal blobs", *blobs
    for name in ("iris", "wine", "breast_cancer"):
        X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
        yield name, encoded(X), y
    if options.data:
        table = pd.concat(map(pd.read_csv, sorted(options.data.glob("mixed/penguins-*"))))
        yield "penguins", encoded(table.filter(regex="_(mm|g)$")), table["species"].to_numpy()


def large(options: argparse.Namespace, seed: int) -> Sets:
    for name in ("pendigits", "satimage"):
        table = pd.read_csv(options.data / "tables" / f"{name}-train.csv")
        yield name, encoded(table.iloc[:, :-1]), table.iloc[:, -1].to_numpy()
    topics = np.load(options.data / "topics.npz")
    yield "topics", topics["X"], topics["topic"]
    for name, folder in (("MNIST", options.data / "mnist"), ("Fashion-MNIST", options.fashion)):
        images, labels = (next(folder.glob(f"train-{each}*")) for each in ("images", "labels"))
        read = rd.open_dataset(str(images), label=str(labels))
        read = read.isel(sample=slice(seed * N_IMAGES, (seed + 1) * N_IMAGES)).compute()
        components = rd.Whitener(30, whiten=False).fit_transform(read["X"].values)
        yield name, components, read["label"].values


def scores(X: np.ndarray, y: np.ndarray, seed: int) -> dict[str, float]:
    """Adjusted Rand indices. All but the first are given the number of classes."""
    count = len(np.unique(y))
    models = {
        "auto": rd.NeighborClusters(standardize=False, random_state=seed),
        "given": rd.NeighborClusters(count, standardize=False, random_state=seed),
        "k-means": KMeans(count, n_init=10, random_state=seed),
        "Ward": AgglomerativeClustering(count),
    }
    found = {name: adjusted_rand_score(y, each.fit_predict(X)) for name, each in models.items()}
    return {"classes": count, "found": models["auto"].n_clusters_, **found}


def false_alarms() -> None:
    for at, (name, shape) in enumerate(CLOUDS.items()):
        alarms = []
        for n_rows, width, draws in SIZES:
            for seed in range(draws):
                random = np.random.default_rng([at, n_rows, width, seed])
                X = shape(random.normal(size=(n_rows, width)), random)
                alarms.append(rd.NeighborClusters(random_state=seed).fit(X).n_clusters_ > 1)
        print(f"{name}: clusters in {sum(alarms)} of {len(alarms)} clouds", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=["small", "large", "clouds"])
    parser.add_argument("--data", type=Path)
    parser.add_argument("--fashion", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    for name in options.names:
        if name == "clouds":
            false_alarms()
            continue
        sets = small if name == "small" else large
        rows = []
        for seed in range(options.seeds):
            for data, X, y in sets(options, seed):
                rows.append({"data": data, **scores(X, y, seed)})
                print(
                    seed,
                    *(f"{v:.3g}" if k != "data" else v for k, v in rows[-1].items()),
                    flush=True,
                )
        print(pd.DataFrame(rows).groupby("data", sort=False).mean().round(2).to_string())


if __name__ == "__main__":
    main()
