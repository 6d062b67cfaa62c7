"""Maps of rows without labels, judged on new rows, beside UMAP and PCA.

python workflows/study_maps.py [--images FOLDER ...] [--tables FOLDER/NAME ...] [--figure FILE]

An images' FOLDER holds the four IDX files of MNIST or its like. A table is NAME-train.csv and
NAME-test.csv, whose last column is the class. The classes only judge. Needs umap-learn.
"""

import argparse
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.spatial.distance import pdist
from scipy.stats import spearmanr
from sklearn.decomposition import PCA
from sklearn.manifold import trustworthiness
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler
from study_tools import Split, save_figure
from threadpoolctl import threadpool_limits
from umap import UMAP

import riemdask as rd
from riemdask.learning.axes import has_unlike_units

TRAINING_ROWS = 6000
COMPONENTS = 30
ROWS_FOR_PAIRS = 2000
ROWS_TO_INVERT = 300


def images_in(folder: Path) -> tuple[Split, Split]:
    parts = [
        rd.open_dataset(
            next(folder.glob(f"{part}-images*")), label=next(folder.glob(f"{part}-lab*"))
        )
        for part in ("train", "t10k")
    ]
    train, test = (part["X"].values.reshape(part.sizes["sample"], -1) for part in parts)
    pca = PCA(COMPONENTS, random_state=0).fit(train[:TRAINING_ROWS])
    labels = Split(parts[0]["label"].values[:TRAINING_ROWS], parts[1]["label"].values)
    return Split(train[:TRAINING_ROWS], test).map(pca.transform), labels


def table_at(stem: Path) -> tuple[Split, Split]:
    train = pd.read_csv(f"{stem}-train.csv")[:TRAINING_ROWS]
    tables = Split(train.to_numpy(), pd.read_csv(f"{stem}-test.csv").to_numpy())
    X = tables.map(lambda table: table[:, :-1].astype(float))
    # As TangentMap would by itself; the others need it done for them.
    if has_unlike_units(X.train):
        X = X.map(StandardScaler().fit(X.train).transform)
    return X, tables.map(lambda table: table[:, -1].astype(str))


def judged(model: Any, X: Split, labels: Split) -> tuple[dict[str, float], np.ndarray]:
    """The scores, and the places of the new rows."""
    started = time.process_time()
    model.fit(X.train)
    seconds = time.process_time() - started
    places = X.map(model.transform)
    voters = KNeighborsClassifier(10).fit(places.train, labels.train)
    rows = X.test[:ROWS_FOR_PAIRS]
    new = places.test[:ROWS_FOR_PAIRS]
    misses = model.inverse_transform(new[:ROWS_TO_INVERT]) - rows[:ROWS_TO_INVERT]
    scores = {
        "found, %": 100 * voters.score(places.test, labels.test),
        "trustworthiness": trustworthiness(rows, new, n_neighbors=10),
        "distances": spearmanr(pdist(rows), pdist(new)).statistic,
        "inverse": np.sqrt(np.mean(misses**2) / X.train.var(axis=0).mean()),
        "fit, s": seconds,
    }
    return scores, places.test


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=Path, nargs="*", default=[])
    parser.add_argument("--tables", type=Path, nargs="*", default=[])
    parser.add_argument("--figure", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    data = {folder.name: images_in(folder) for folder in options.images}
    data |= {stem.name: table_at(stem) for stem in options.tables}
    models = {
        "TangentMap": rd.TangentMap(random_state=options.seed),
        "UMAP": UMAP(random_state=options.seed, n_jobs=1),
        "PCA": PCA(2),
    }
    figure = Figure(figsize=(3 * len(data), 3 * len(models)), layout="constrained")
    panels = figure.subplots(len(models), len(data), squeeze=False).T
    for column, (name, (X, labels)) in zip(panels, data.items(), strict=True):
        scores = {}
        colours = pd.factorize(labels.test, sort=True)[0][:ROWS_FOR_PAIRS]
        for ax, (method, model) in zip(column, models.items(), strict=True):
            scores[method], places = judged(model, X, labels)
            ax.scatter(*places[:ROWS_FOR_PAIRS].T, c=colours, s=3, cmap="tab10", linewidths=0)
            ax.set(title=f"{name}: {method}", xticks=[], yticks=[])
        print(name, pd.DataFrame(scores).T.round(3).to_string(), sep="\n", flush=True)
    if options.figure:
        save_figure(figure, options.figure)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
