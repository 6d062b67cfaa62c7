"""Learning a map, from the user's first word to the last: seconds, CPU seconds and errors.

    python benchmarks/maps.py [CASE ...] [--mnist FOLDER] [--beside CHECKOUT]

The cases are `demo`; `classifier` and `regressor`, fitted in Python to a table of 2,000 × 18 and
scored on 2,000 more rows; `table`, the same classes through `riemdask run`; and `mnist`. Another
checkout is run in turn with this one, in this environment. Counting the workers' CPU needs Linux.
"""

import argparse
import ctypes
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from sklearn.datasets import make_classification, make_friedman1

HERE = Path(__file__).resolve().parents[1]
COMMAND = Path(sys.executable).with_name("riemdask")
_ROWS = 2000
_ADOPT_ORPHANS = 36  # prctl's PR_SET_CHILD_SUBREAPER
_COMPILE = """
import numpy as np, riemdask as rd
X = np.random.default_rng(0).random((60, 16))
rd.Deskewer().fit_transform(X)
model = rd.TangentClassifier(rd.TangentLearner(max_iter=20)).fit(X, X[:, 0] > 0.5)
model.inverse_transform(model.transform(X))
"""
_FIT = """
import sys, time, pandas as pd, riemdask as rd
train, test = (pd.read_csv(f"{sys.argv[2]}-{side}.csv") for side in ("train", "test"))
model = getattr(rd, sys.argv[1])(rd.TangentLearner())
started = time.perf_counter(), time.process_time()
score = model.fit(train, train.pop("y")).score(test, test.pop("y"))
print(time.perf_counter() - started[0], time.process_time() - started[1], 1 - score)
"""
_TABLE = """
input = {path = "classes-train.csv", label = "y"}
test.path = "classes-test.csv"
metric.kind = "tangent"
solver.on_failure = "flag"
output.path = "out"
"""


class Figures(NamedTuple):
    """`error` is the share of wrong classes, or 1 − R²."""

    seconds: float
    cpu_seconds: float
    error: float
    stages: str = ""


def call(code: Path, folder: Path, *words: object) -> str:
    settings = os.environ | {"PYTHONPATH": str(code)}
    return subprocess.check_output(list(map(str, words)), cwd=folder, env=settings, text=True)


def command(code: Path, folder: Path, *arguments: object) -> Figures:
    """Of a run whose results go to the folder "out"."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    started = time.perf_counter()
    call(code, folder, COMMAND, "-q", *arguments)
    seconds = time.perf_counter() - started
    # The workers' parent outlives the command, and only its end reports their time.
    with suppress(ChildProcessError):
        while True:
            os.wait()
    cpu_seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    summary = json.loads((folder / "out/summary.json").read_text())
    slow = (stage for stage in summary["stages"] if stage["seconds"] >= 0.5)
    stages = ", ".join(f"{stage['name']} {stage['seconds']:.1f}" for stage in slow)
    return Figures(seconds, cpu_seconds, summary["classification"]["test"]["error"], stages)


def write_table(folder: Path, name: str) -> None:
    if name == "classes":
        shape = {"n_informative": 8, "n_classes": 4, "flip_y": 0.03}
        X, y = make_classification(2 * _ROWS, 18, **shape, random_state=0)
    else:
        X, y = make_friedman1(2 * _ROWS, 18, noise=1.0, random_state=0)
    rows = pd.DataFrame(X).add_prefix("x").assign(y=y)
    rows[:_ROWS].to_csv(folder / f"{name}-train.csv", index=False)
    rows[_ROWS:].to_csv(folder / f"{name}-test.csv", index=False)


def demo(code: Path, folder: Path) -> Figures:
    return command(code, folder, "demo", "--output", "out")


def in_python(estimator: str, name: str, code: Path, folder: Path) -> Figures:
    write_table(folder, name)
    printed = call(code, folder, sys.executable, "-c", _FIT, estimator, name)
    seconds, cpu_seconds, error = map(float, printed.split())
    return Figures(seconds, cpu_seconds, error)


def table(code: Path, folder: Path) -> Figures:
    write_table(folder, "classes")
    (folder / "run.toml").write_text(_TABLE)
    return command(code, folder, "run", "run.toml")


def mnist(files: Path, code: Path, folder: Path) -> Figures:
    for prefix, store in (("train", "mnist.zarr"), ("t10k", "mnist-test.zarr")):
        (images,), (labels,) = (files.glob(f"{prefix}-{x}-*") for x in ("images", "labels"))
        call(code, folder, COMMAND, "-q", "ingest", images, store, "--label", labels)
    config = folder / "workflows/mnist_map.toml"
    config.parent.mkdir()
    config.write_text((code / "workflows/mnist_map.toml").read_text())
    return command(code, folder, "run", config, "--output", "out")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("cases", nargs="*", help="by default all; mnist only with --mnist")
    parser.add_argument("--mnist", type=Path, help="the folder of MNIST's IDX files")
    parser.add_argument("--beside", type=Path, help="a checkout of other code to compare with")
    parser.add_argument("--runs", type=int, default=1)
    options = parser.parse_args()
    cases = {
        "demo": demo,
        "classifier": partial(in_python, "TangentClassifier", "classes"),
        "regressor": partial(in_python, "TangentRegressor", "numbers"),
        "table": table,
    }
    if options.mnist:
        cases["mnist"] = partial(mnist, options.mnist.resolve())
    if unknown := set(options.cases) - set(cases):
        parser.error(f"{unknown.pop()} is not among {', '.join(cases)}; mnist needs --mnist")
    ctypes.CDLL(None).prctl(_ADOPT_ORPHANS, 1, 0, 0, 0)
    checkouts = [HERE] if options.beside is None else [HERE, options.beside.resolve()]
    for code in checkouts:
        call(code, code, sys.executable, "-c", _COMPILE)
    for name in (options.cases or list(cases)) * options.runs:
        found = []
        for code in checkouts:
            with tempfile.TemporaryDirectory() as folder:
                found.append(each := cases[name](code, Path(folder)))
            times = f"{each.seconds:.1f} s, {each.cpu_seconds:.1f} CPU s"
            print(f"{name}, {code.name}: {times}, error {each.error:.2%}", each.stages, flush=True)
        if options.beside:
            ours, theirs = found
            cpu = ours.cpu_seconds / theirs.cpu_seconds
            print(f"{name}, ratios: time {ours.seconds / theirs.seconds:.2f}, CPU time {cpu:.2f}")


if __name__ == "__main__":
    main()
