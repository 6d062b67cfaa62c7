"""Published runs: each is a numbered folder that counts once its summary.json is there.

runs/000007/      results.zarr, model.zarr, report.html, ..., and last of all summary.json
latest            a link to the newest, on file systems that have links
summary.json ...  copies of the newest run's plain files
"""

import xarray as xr

from riemdask.errors import InputError, StoreError
from riemdask.storage.location import Where
from riemdask.storage.output.folder import OutputFolder, Record
from riemdask.storage.stores import open_store

SUMMARY = "summary.json"
RESULTS = "results.zarr"
MODEL = "model.zarr"
REGRESSOR = "regressor.zarr"
REPORT = "report.html"
PERFORMANCE = "performance.html"
CORRELATIONS = "correlations.csv"
_COPIED = (
    REPORT,
    PERFORMANCE,
    *(f"{table}.{form}" for table in ("scores", "predictions") for form in ("csv", "parquet")),
    CORRELATIONS,
    SUMMARY,
)


def open_results(path: Where, run: int | None = None) -> xr.Dataset:
    """Open the results of `riemdask run`, lazily. Every chunk is checked as it is read.

    Parameters
    ----------
    path : str or path
        The output folder, on a disk or at any fsspec URL; or one run's folder inside it.
    run : int, optional
        The number of an earlier run that is still kept. The default is the newest finished one.

    Returns
    -------
    xarray.Dataset
        `scores` (sample, component), `mean` (feature), and whatever else the run made.
        `attrs["summary"]` holds its summary.json.
    """
    folder = OutputFolder(path)
    if run is None and (folder / RESULTS).exists():
        prefix = ""
    else:
        finished = finished_runs(folder)
        if not finished:
            raise InputError(f"{folder.location} holds no finished run.")
        if run is not None and run not in finished:
            raise InputError(f"{folder.location} has no run {run}; it keeps {finished}.")
        prefix = run_folder(finished[-1] if run is None else run) + "/"
    summary = folder.read(prefix + SUMMARY)
    if summary is None:
        raise StoreError(f"{folder / prefix} is not a finished run: it has no {SUMMARY}.")
    return open_store(folder / (prefix + RESULTS), "result").assign_attrs(summary=summary)


def run_folder(number: int) -> str:
    return f"runs/{number:06d}"


def finished_runs(folder: OutputFolder) -> list[int]:
    return [n for n in folder.numbers("runs") if (folder / run_folder(n) / SUMMARY).exists()]


def read_summary(folder: OutputFolder, number: int) -> Record | None:
    return folder.read(f"{run_folder(number)}/{SUMMARY}")


def latest_summary(folder: OutputFolder) -> Record | None:
    finished = finished_runs(folder)
    return read_summary(folder, finished[-1]) if finished else None


def require_usable(folder: OutputFolder) -> None:
    """Refuse a folder in which a run would overwrite or prune somebody else's files."""
    taken = sorted(folder.entries() & {"runs", "stages", "latest", *_COPIED})
    if taken and not folder.numbers("attempts") and not finished_runs(folder):
        raise InputError(
            f"{folder / taken[0]} is in the way, and no run wrote it. Choose another output folder."
        )


def publish(folder: OutputFolder, number: int, summary: Record) -> None:
    """Make a run count. This single write is the moment at which its results appear."""
    if not folder.create(f"{run_folder(number)}/{SUMMARY}", summary):
        raise StoreError(f"Another process has published run {number} in {folder.location}.")


def refresh_copies(folder: OutputFolder) -> None:
    """Bring the link and the top-level files in line with the newest run."""
    *earlier, newest = map(run_folder, finished_runs(folder))
    folder.link(newest, "latest")
    files = set((folder / newest).children())
    present = set(folder.location.children())
    # The summary is copied last, so where it is current the others were made current before it.
    current = SUMMARY in present and (folder / SUMMARY).read() == (folder / newest / SUMMARY).read()
    for name in _COPIED:
        if name in files and not (current and name in present):
            folder.copy(f"{newest}/{name}", name)
        elif name not in files and any((folder / run / name).exists() for run in earlier):
            (folder / name).remove()
    for name in present:
        if name.endswith(".draft") and name.startswith(tuple(f".{own}." for own in _COPIED)):
            (folder / name).remove()


def prune_runs(folder: OutputFolder, keep: int | None = None) -> None:
    """Remove unfinished runs, and all but the newest `keep` finished ones."""
    finished = finished_runs(folder)
    kept = finished if keep is None else finished[-keep:]
    for number in set(folder.numbers("runs")) - set(kept):
        run = folder / run_folder(number)
        # In this order, so that nothing that has lost a part still reads as whole.
        (run / SUMMARY).remove()
        for name in run.children():
            if name.endswith(".zarr"):
                for marker in sorted((run / name).files(), key=len):
                    if marker.endswith("zarr.json"):
                        (run / name / marker).remove()
        run.remove()
