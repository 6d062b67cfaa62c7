"""Wide and sparse input beside scikit-learn, with two workers of 1 GB.

    python benchmarks/large_inputs.py [--cells 100000] [--genes 20000] [--logs] [FORM ...]

Each FORM is a way to bring the same counts: csr, csc, coo, dask, h5ad or run. By default, all.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import anndata
import dask
import dask.array as da
import numpy as np
import pandas as pd
import psutil
import scipy.sparse
from distributed import Client
from sklearn.decomposition import PCA

import riemdask as rd
from riemdask.pipeline.cluster.watch import peak_memory

GENES = 20_000
DENSITY = 0.05
TYPES = 12
COMPONENTS = 20
FORMS = ["csr", "csc", "coo", "dask", "h5ad", "run"]
CHUNK_ROWS = 2000
CONFIGURATION = """
[input]
path = "cells.h5ad"
label = "type"
[prepare]
n_components = {components}
tol = {tol}
[metric]
kind = "euclidean"
[output]
path = "riemdask-results"
[cluster]
workers = 2
memory = "1GB"
"""


def counts(n_cells: int, n_genes: int) -> tuple[scipy.sparse.csr_matrix, np.ndarray]:
    """Poisson counts, about 5% of them above zero, with rates that differ by gene and type."""
    random = np.random.default_rng(0)
    rates = np.exp(random.normal(size=n_genes) + 0.5 * random.normal(size=(TYPES, n_genes)))
    rates *= 1.07 * DENSITY / rates.mean()
    types = random.integers(TYPES, size=n_cells)
    blocks = [
        scipy.sparse.csr_matrix(random.poisson(rates[some]), dtype=np.float32)
        for some in np.array_split(types, max(1, n_cells // 1000))
    ]
    return scipy.sparse.vstack(blocks, format="csr"), types


def normalised_logs(X: scipy.sparse.csr_matrix) -> scipy.sparse.csr_matrix:
    """log(1 + counts in 10,000), as is usual for single cells."""
    totals = np.asarray(X.sum(axis=1)).ravel()
    return (scipy.sparse.diags(1e4 / totals) @ X).log1p().sorted_indices()


def timed(work: Callable[..., Any], *arguments: Any) -> tuple[Any, float, float]:
    """The result, the seconds, and the CPU seconds of this process and its children."""

    def cpu() -> float:
        own = psutil.Process()
        return sum(sum(each.cpu_times()[:4]) for each in [own, *own.children(True)])

    before = cpu()
    start = time.perf_counter()
    result = work(*arguments)
    return result, time.perf_counter() - start, cpu() - before


def brought_as(form: str, X: scipy.sparse.csr_matrix, folder: Path) -> Any:
    if form == "h5ad":
        return rd.open_dataset(folder / "cells.h5ad")["X"]
    if form != "dask":
        return X.asformat(form)
    chunks = []
    for at in range(0, X.shape[0], CHUNK_ROWS):
        rows = X[at : at + CHUNK_ROWS]
        scipy.sparse.save_npz(file := folder / f"{at}.npz", rows, compressed=False)
        load = dask.delayed(scipy.sparse.load_npz)(file)
        chunks.append(da.from_delayed(load, rows.shape, meta=rows[:0, :0]))
    return da.concatenate(chunks)


def scores_of(whitener: rd.Whitener, X: Any) -> np.ndarray:
    return np.asarray(whitener.transform(X))


def fit_forms(forms: list[str], X: Any, folder: Path, peer: PCA, peer_seconds: float) -> None:
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(n_workers=2, threads_per_worker=1, memory_limit="1GB", **local) as client:
        # Imports and the loading of kernels happen once in a process, so they are not timed.
        fit_here(X[:50])
        client.run(fit_here, X[:50])
        for form in forms:
            given = brought_as(form, X, folder)
            fitted, seconds, cpu = timed(rd.Whitener(COMPONENTS).fit, given)
            apart = np.abs(fitted.explained_variance_ / peer.explained_variance_ - 1).max()
            print(
                f"  {form}: {seconds:.1f} s, {seconds / peer_seconds:.2f} times ARPACK's; "
                f"{cpu:.1f} CPU s; transform {timed(scores_of, fitted, given)[1]:.1f} s; "
                f"variances within {apart:.0e}; "
                f"workers' peak {max(client.run(peak_memory).values()) / 1e6:.0f} MB"
            )


def fit_here(X: scipy.sparse.csr_matrix) -> None:
    with dask.config.set(scheduler="synchronous"):
        rd.Whitener(2).fit(X)


def run_on_cells(folder: Path, tol: float, peer_seconds: float) -> None:
    (folder / "run.toml").write_text(CONFIGURATION.format(components=COMPONENTS, tol=tol))
    command = [Path(sys.executable).with_name("riemdask"), "--quiet", "run", folder / "run.toml"]
    _, seconds, cpu = timed(partial(subprocess.run, stdout=subprocess.DEVNULL, check=True), command)
    summary = json.loads((folder / "riemdask-results/summary.json").read_text())
    stages = {stage["name"]: stage["seconds"] for stage in summary["stages"]}
    stored = sum(f.stat().st_size for f in (folder / "riemdask-results").rglob("*") if f.is_file())
    cluster = summary["cluster"]
    worker = max(each["peak_memory"] or 0 for each in cluster["workers"])
    print(
        f"  run: prepare {stages['prepare'] / peer_seconds:.2f} times ARPACK's; "
        f"in all {seconds:.1f} s, {seconds / peer_seconds:.2f} times; {cpu:.0f} CPU s"
    )
    print("    " + ", ".join(f"{name} {spent:.1f} s" for name, spent in stages.items()))
    print(
        f"    peak MB: worker {worker / 1e6:.0f}, driver {cluster['driver_peak_memory'] / 1e6:.0f};"
        f" disk {stored / 1e6:.0f}; workers lost: {cluster['workers_lost']}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("forms", nargs="*", default=FORMS)
    parser.add_argument("--cells", type=int, default=100_000)
    parser.add_argument("--genes", type=int, default=GENES)
    parser.add_argument("--logs", action="store_true", help="normalise the counts, and take logs")
    parser.add_argument("--tol", type=float, default=1e-8, help="of the run")
    arguments = parser.parse_args()
    wide = np.random.default_rng(0).normal(size=(60, GENES))
    ours = timed(rd.Whitener(30).fit, wide)[2]
    theirs = timed(PCA(30, svd_solver="full").fit, wide)[2]
    print(f"60 × {GENES:,}: {ours:.2f} CPU s; scikit-learn's full SVD {theirs:.2f} CPU s")

    X, types = counts(arguments.cells, arguments.genes)
    X = normalised_logs(X) if arguments.logs else X
    peer, seconds, cpu = timed(PCA(COMPONENTS, svd_solver="arpack", random_state=0).fit, X)
    size = f"{X.shape[0]:,} × {X.shape[1]:,} at {X.nnz / np.prod(X.shape):.1%}"
    print(f"{size}: scikit-learn's ARPACK, in memory, {seconds:.1f} s; {cpu:.1f} CPU s")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        obs = pd.DataFrame({"type": pd.Categorical(types)}, [f"cell{n}" for n in range(len(types))])
        anndata.settings.allow_write_nullable_strings = True
        anndata.AnnData(X, obs=obs).write_h5ad(folder / "cells.h5ad")
        if forms := [form for form in arguments.forms if form != "run"]:
            fit_forms(forms, X, folder, peer, seconds)
        if "run" in arguments.forms:
            run_on_cells(folder, arguments.tol, seconds)


if __name__ == "__main__":
    main()
