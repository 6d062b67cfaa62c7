"""How placing rows on a fitted map scales, with workers capped at 1 GB.

    python -m benchmarks.placing MNIST_FOLDER

A run learns the map from 6,000 of MNIST's digits in 30 principal components. It then places the
training digits, and ten copies of them, each a little dimmer: in Python from a store to a store,
by `riemdask predict`, and by a run with `model.path`. Each case has fresh processes.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import dask.array as da
import numpy as np
import psutil
import xarray as xr

import riemdask as rd
from benchmarks.scaling import COPIES, in_fresh_process, peak_memory
from riemdask.chunked import default_chunk_rows
from riemdask.pipeline.cluster.client import open_cluster
from riemdask.pipeline.cluster.settings import ClusterSettings
from riemdask.storage.stores import write_store

TRAINING_ROWS = 6_000
DIMMING = 0.003
CLUSTER = '[cluster]\nworkers = {workers}\nmemory = "1GB"\n'
FIT = """
[input]
path = "train.zarr"
[prepare]
standardize = false
n_components = 30
[metric]
kind = "map"
{metric}
[solver]
on_failure = "flag"
"""
APPLY = """
[input]
path = "{store}.zarr"
[model]
path = "fit-results"
[solver]
on_failure = "flag"
[output]
export = ["parquet"]
"""


@dataclass(frozen=True)
class Cost:
    """Seconds by the clock and of all processes' CPU; peak bytes of the driver and of a worker."""

    seconds: float
    cpu: float
    driver: int
    worker: int


def write_stores(mnist: Path, rows: int, folder: Path) -> None:
    (file,) = mnist.glob("train-images-*")
    digits = rd.open_dataset(file)["X"][:rows].values
    small = da.from_array(digits, name=False)
    copies = [(small * np.float32(1 - DIMMING * k)).astype(np.uint8) for k in range(COPIES)]
    stores = {"train": small[:TRAINING_ROWS], "small": small, "large": da.concatenate(copies)}
    for name, array in stores.items():
        chunked = array.rechunk((default_chunk_rows(*array.shape), -1))
        write_store(xr.Dataset({"X": (("sample", "feature"), chunked)}), folder / f"{name}.zarr")


def command(folder: Path, *arguments: str) -> Cost:
    """`riemdask`, from start to finish, with its memory sampled five times a second."""
    started = time.perf_counter()
    line = [Path(sys.executable).with_name("riemdask"), "--quiet", *arguments]
    process = psutil.Popen(line, cwd=folder, stdout=subprocess.DEVNULL)
    peaks: dict[int, int] = {}
    cpu: dict[int, float] = {}
    while process.poll() is None:
        try:
            for each in (process, *process.children(recursive=True)):
                peaks[each.pid] = max(peaks.get(each.pid, 0), each.memory_info().rss)
                cpu[each.pid] = sum(each.cpu_times()[:2])
        except psutil.NoSuchProcess:
            continue
        time.sleep(0.2)
    if process.returncode:
        raise SystemExit(f"riemdask {' '.join(arguments)} failed.")
    driver = peaks.pop(process.pid)
    worker = max(peaks.values(), default=0)
    return Cost(time.perf_counter() - started, sum(cpu.values()), driver, worker)


def in_python(folder: Path, store: str, workers: int) -> Cost:
    """After the workers have started, and have each loaded the solver."""
    model = rd.load(folder / "fit-results/latest/map.zarr")
    X = rd.open_dataset(folder / f"{store}.zarr")["X"]
    with open_cluster(ClusterSettings(workers=workers, memory="1GB")) as cluster:
        model.transform(X[:256].chunk(sample=16)).compute()

        def cpu_seconds() -> float:
            return time.process_time() + sum(cluster.client.run(time.process_time).values())

        with peak_memory() as driver:
            started = time.perf_counter()
            before = cpu_seconds()
            write_store(model.transform(X).to_dataset(name="place"), folder / f"{store}-at.zarr")
            seconds = time.perf_counter() - started
            cpu = cpu_seconds() - before
        summary = cluster.summary()
    if summary["workers_lost"]:
        raise SystemExit(f"{summary['workers_lost']} workers were lost.")
    worker = max(each["peak_memory"] or 0 for each in summary["workers"])
    return Cost(seconds, cpu, driver[0], worker)


def by_python(folder: Path, store: str, workers: int) -> Cost:
    return in_fresh_process(in_python, folder, store, workers)


def by_predict(folder: Path, store: str, workers: int) -> Cost:
    """It starts no workers, and uses a thread for each core."""
    output = f"{store}.parquet"
    return command(folder, "predict", "fit-results", f"{store}.zarr", "--output", output)


def by_run(folder: Path, store: str, workers: int) -> Cost:
    text = APPLY.format(store=store) + CLUSTER.format(workers=workers)
    (folder / f"{store}.toml").write_text(text)
    return command(folder, "run", f"{store}.toml")


WAYS = {"python": by_python, "predict": by_predict, "run": by_run}


def show(way: str, rows: int, cost: Cost) -> None:
    print(
        f"{way:<8}{rows:>9,}{cost.seconds:>9.1f}{cost.cpu:>8.1f}"
        f"{cost.driver / 1e6:>11.0f}{cost.worker / 1e6:>11.0f}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("mnist", type=Path, help="the folder of MNIST's IDX files")
    parser.add_argument("--rows", type=int, default=60_000, help="of the small set")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--ways", nargs="+", choices=list(WAYS), default=list(WAYS))
    parser.add_argument("--metric", nargs="*", default=[], help="lines for [metric]: max_iter=20")
    arguments = parser.parse_args()
    rows = arguments.rows
    workers = arguments.workers
    if not 256 <= rows <= 60_000:
        parser.error("--rows must be between 256 and 60000")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        in_fresh_process(write_stores, arguments.mnist, rows, folder)
        text = FIT.format(metric="\n".join(arguments.metric)) + CLUSTER.format(workers=workers)
        (folder / "fit.toml").write_text(text)
        print("             rows  seconds   CPU s  driver MB  worker MB")
        show("fit", min(rows, TRAINING_ROWS), command(folder, "run", "fit.toml"))
        for way in arguments.ways:
            show(way, rows, small := WAYS[way](folder, "small", workers))
            show(way, COPIES * rows, large := WAYS[way](folder, "large", workers))
            print(
                f"{way}: {COPIES} times the rows take {large.seconds / small.seconds:.1f} times "
                f"as long, and {large.cpu / small.cpu:.1f} times the CPU",
                flush=True,
            )


if __name__ == "__main__":
    main()
