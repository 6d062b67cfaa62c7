"""What the tangent learner gains from cores, what features cost it, and what its Logs cost.

    python benchmarks/descent.py cores features [--tables FOLDER]
    python benchmarks/descent.py logs --tables FOLDER --mnist FOLDER [--beside CHECKOUT]

Each fit has a process of its own. Holding one to some cores needs Linux.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import make_classification

import riemdask as rd

HERE = Path(__file__).resolve().parents[1]
_LOGS = 1000
_PAIRS = 3
_WAYS = {
    "taught": {},
    "labels alone": {"teacher": None},
    "labels alone, low-rank": {"teacher": None, "form": "low-rank"},
    "labels alone, diagonal": {"teacher": None, "form": "diagonal"},
}
Table = dict[str, np.ndarray]


def fit_here(file: str, arguments: str) -> None:
    """Prints the seconds of a fit, the CPU seconds of a Log, and the error."""
    table = np.load(file)
    X, y, new = table["X"], table["y"], table["new"]
    # These load the kernels.
    rd.TangentClassifier(rd.TangentLearner(max_iter=9), on_failure="flag").fit(X[:99], y[:99])
    learner = rd.TangentLearner(**json.loads(arguments))
    started = time.perf_counter()
    learner.fit(X, y)
    seconds = time.perf_counter() - started
    learner.metric_.log(new[:9], learner.base_point_)
    started = time.process_time()
    logs = learner.metric_.log(new[:_LOGS], learner.base_point_)
    each = (time.process_time() - started) / len(logs)
    places = logs @ learner.projection_
    nearest = np.linalg.norm(places[:, None] - learner.prototypes_, axis=2).argmin(axis=1)
    print(seconds, each, np.mean(learner.classes_[nearest] != table["new_y"][:_LOGS]))


def fit(table: Table, arguments: dict[str, object], n_cores: int, code: Path = HERE) -> list[float]:
    cores = sorted(os.sched_getaffinity(0))[:n_cores]
    with tempfile.TemporaryDirectory() as folder:
        np.savez(file := Path(folder, "table.npz"), **table)
        printed = subprocess.check_output(
            [sys.executable, __file__, "--fit", file, json.dumps(arguments)],
            env=os.environ | {"PYTHONPATH": str(code), "OPENBLAS_NUM_THREADS": "1"},
            preexec_fn=lambda: os.sched_setaffinity(0, cores),
        )
    return list(map(float, printed.split()))


def made_table(n_features: int, n_rows: int = 2000) -> Table:
    shape = {"n_informative": 8, "n_classes": 4, "flip_y": 0.03}
    X, y = make_classification(n_rows + _LOGS, n_features, **shape, random_state=0)
    return {"X": X[:n_rows], "y": y[:n_rows], "new": X[n_rows:], "new_y": y[n_rows:]}


def pen_digits(folder: Path) -> Table:
    train, test = (
        pd.read_csv(next(folder.glob(f"pendigits-{side}*"))).to_numpy()
        for side in ("train", "test")
    )
    return {"X": train[:, :-1], "y": train[:, -1], "new": test[:, :-1], "new_y": test[:, -1]}


def mnist(folder: Path) -> Table:
    """Deskewed, in 40 principal components."""
    train, test = (
        rd.open_dataset(
            next(folder.glob(f"{side}-images-*")), label=str(next(folder.glob(f"{side}-labels-*")))
        )
        for side in ("train", "t10k")
    )
    X, new = (rd.Deskewer().fit_transform(each["X"].to_numpy() / 255) for each in (train, test))
    whitener = rd.Whitener(40, whiten=False).fit(X)
    labels = {"y": train["label"].to_numpy(), "new_y": test["label"].to_numpy()}
    return {"X": whitener.transform(X), "new": whitener.transform(new), **labels}


def cores(tables: Path | None) -> None:
    cases = {name: (made_table(18), _WAYS[name]) for name in ("taught", "labels alone")}
    if tables:
        cases["pendigits"] = pen_digits(tables), {}
    for name, case in cases.items():
        pairs = [[fit(*case, count)[0] for count in (1, 2)] for _ in range(_PAIRS)]
        one, two = np.median(pairs, axis=0)
        print(f"{name}: {one:.1f} s on one core, {two:.1f} s on two, {one / two:.2f} times as fast")


def features() -> None:
    for name, arguments in _WAYS.items():
        few, many = (fit(made_table(width), arguments, 2) for width in (20, 200))
        print(
            f"{name}: 20 features {few[0]:.1f} s, {few[2]:.1%} wrong; "
            f"200 features {many[0]:.1f} s, {many[2]:.1%} wrong; {many[0] / few[0]:.1f} times",
            flush=True,
        )


def logs(name: str, table: Table, checkouts: list[Path]) -> None:
    found = [fit(table, {}, 2, code) for code in checkouts]
    for code, (seconds, each, error) in zip(checkouts, found, strict=True):
        times = f"learned in {seconds:.1f} s, {1e6 * each:.0f} µs a Log"
        print(f"{name}, {code.name}: {times}, {error:.1%} wrong", flush=True)
    if len(found) > 1:
        print(f"{name}: a Log's ratio is {found[0][1] / found[1][1]:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("cases", nargs="*", help="cores, features or logs")
    parser.add_argument("--tables", type=Path, help="holds pendigits-train and pendigits-test")
    parser.add_argument("--mnist", type=Path, help="the folder of MNIST's IDX files")
    parser.add_argument("--beside", type=Path, help="a checkout of other code to compare with")
    parser.add_argument("--fit", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.fit:
        fit_here(*options.fit)
    if "cores" in options.cases:
        cores(options.tables)
    if "features" in options.cases:
        features()
    checkouts = [HERE] if options.beside is None else [HERE, options.beside.resolve()]
    if "logs" in options.cases and options.tables:
        logs("pendigits", pen_digits(options.tables), checkouts)
    if "logs" in options.cases and options.mnist:
        logs("MNIST", mnist(options.mnist), checkouts)


if __name__ == "__main__":
    main()
