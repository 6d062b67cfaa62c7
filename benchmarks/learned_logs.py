"""What a Log costs under the metric that `TangentLearner` learns, on one thread.

    python benchmarks/learned_logs.py DATA [--beside CHECKOUT] [--max-iter N]

DATA is a CSV file whose last column is the class, or a folder with MNIST's IDX files, of which
12,000 digits are taken in 40 components. With `--beside`, both checkouts learn a metric, and each
solves under both.
"""

import argparse
import gzip
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from threadpoolctl import threadpool_limits

import riemdask as rd

HELD_OUT = 300
DIGITS = 12_000
COMPONENTS = 40
REPEATS = 5


def read(path: Path) -> tuple[np.ndarray, np.ndarray]:
    if path.is_file():
        table = pd.read_csv(path).sample(frac=1, random_state=0)
        return table.iloc[:, :-1].to_numpy(float), table.iloc[:, -1].to_numpy()
    images = gzip.decompress((path / "train-images-idx3-ubyte.gz").read_bytes())
    labels = gzip.decompress((path / "train-labels-idx1-ubyte.gz").read_bytes())
    pixels = np.frombuffer(images, np.uint8, DIGITS * 784, offset=16).reshape(DIGITS, -1) / 255
    rows = PCA(COMPONENTS, random_state=0).fit_transform(pixels)
    return rows, np.frombuffer(labels, np.uint8, DIGITS, offset=8)


def learn(options: argparse.Namespace) -> None:
    X, y = read(options.data)
    settings = {"max_iter": options.max_iter} if options.max_iter else {}
    learner = rd.TangentLearner(**settings).fit(X[HELD_OUT:], y[HELD_OUT:])
    metric = learner.metric_
    parts = {name: getattr(metric, name) for name in ("centers", "tensors", "gamma")}
    np.savez(options.learn, base=learner.base_point_, rows=X[:HELD_OUT], **parts)


def solve(path: Path) -> None:
    saved = dict(np.load(path))
    base = saved.pop("base")
    rows = saved.pop("rows")
    metric = rd.BlendedMetric(weighting="global", **saved)
    times = []
    for _ in range(REPEATS):
        start = time.process_time()
        solved = metric.solve(rows, base)
        times.append(time.process_time() - start)
    print(
        f"{1e6 * min(times) / len(rows):6.0f} µs a Log, {float(solved['n_iter'].mean()):.0f} "
        f"evaluations, {float(solved['converged'].mean()):.1%} converged, {metric}"
    )


def run_in(checkout: Path, *arguments: object) -> None:
    command = [sys.executable, __file__, *sys.argv[1:], *map(str, arguments)]
    subprocess.run(command, check=True, env=os.environ | {"PYTHONPATH": str(checkout)})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--beside", type=Path, help="another checkout of riemdask")
    parser.add_argument("--max-iter", type=int, help="by default, the learner's own")
    parser.add_argument("--learn", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--solve", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    threadpool_limits(1)
    if options.learn:
        return learn(options)
    if options.solve:
        return solve(options.solve)
    checkouts = {"this": Path(__file__).resolve().parents[1]}
    if options.beside:
        checkouts["other"] = options.beside.resolve()
    with tempfile.TemporaryDirectory() as folder:
        saved = Path(folder, "metric.npz")
        for learner, learning in checkouts.items():
            run_in(learning, "--learn", saved)
            for solver, solving in checkouts.items():
                print(f"learned by {learner:5}, solved by {solver:5}:", end="", flush=True)
                run_in(solving, "--solve", saved)


if __name__ == "__main__":
    main()
