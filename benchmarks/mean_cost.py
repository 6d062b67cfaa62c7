"""The Karcher mean's time in cold passes: `metric.log` of all its rows, at the default `tol`.

    python benchmarks/mean_cost.py IDX_FOLDER [--rows 2000 8000 20000 60000]

The images, of MNIST or Fashion-MNIST, are prepared as in workflows/mnist.toml. Times are CPU
seconds of this process, with Dask's default scheduler, and the least of a few turns.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from sklearn.pipeline import make_pipeline
from threadpoolctl import threadpool_limits

import riemdask as rd

_ROWS_PER_SIZE = 60_000
_MOST_TURNS = 5


def seconds(work: Callable[[], Any]) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path, help="the folder of the IDX files")
    parser.add_argument("--rows", type=int, nargs="+", default=[2000, 8000, 20_000, 60_000])
    options = parser.parse_args()
    (images,), (labels,) = (options.folder.glob(f"train-{x}-*") for x in ("images", "labels"))
    data = rd.open_dataset(str(images), label=str(labels))
    prepare = make_pipeline(rd.Deskewer(), rd.Whitener(164, whiten=False))
    X = prepare.fit_transform(data["X"].data).compute()
    metric = rd.LocalLMNN().fit(X, data["label"].values).metric_
    rd.KarcherMean(metric).fit(X[:100])  # loads the kernels
    for count in options.rows:
        rows = X[:count]
        mean = rd.KarcherMean(metric)
        searches = []
        passes = []
        for _ in range(min(max(_ROWS_PER_SIZE // count, 1), _MOST_TURNS)):
            searches.append(seconds(partial(mean.fit, rows)))
            passes.append(seconds(partial(metric.log, rows, mean.mean_)))
        print(
            f"{len(rows):,} rows: {min(searches) / min(passes):.2f} cold passes of "
            f"{min(passes):.2f} s; {mean.n_iter_} passes, to a residual of "
            f"{mean.history_['residual'].iloc[-1]:.1e}",
            flush=True,
        )


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
