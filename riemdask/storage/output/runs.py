"""Published runs: each is a numbered folder that counts once its summary.json is there."""

from collections.abc import Sequence

import xarray as xr

from riemdask.errors import InputError, StoreError
from riemdask.storage.location import Where
from riemdask.storage.output.folder import OutputFolder, Record, is_sealed
from riemdask.storage.output.migration import Disputed, agreed_summary
from riemdask.storage.stores import is_store, open_store

SUMMARY = "summary.json"
SPARE_SUMMARY = ".summary-spare"
SUMMARIES = (SUMMARY, SPARE_SUMMARY)
RESULTS = "results.zarr"
REPORT = "report.html"
EXPLORE = "explore.html"
PERFORMANCE = "performance.html"
_KEYS = ("run", "finished", "files", "fingerprint", "stages")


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

    Examples
    --------
    The output of `riemdask correlate` opens in the same way, and is quicker to make.

    >>> import numpy as np
    >>> from click.testing import CliRunner
    >>> import riemdask as rd
    >>> from riemdask.cli import main
    >>> np.save("data.npy", np.random.default_rng(0).normal(size=(60, 2)))
    >>> _ = CliRunner().invoke(main, "correlate data.npy --output results")
    >>> rd.open_results("results")["pearson"].shape
    (2, 2)
    """
    folder = OutputFolder(path)
    finished = published(folder)
    if run is None and not finished and (folder / RESULTS).exists():
        summary = _believed(folder, SUMMARIES)
        if summary is None:
            raise StoreError(
                f"{folder.location} is not a finished run: it has no whole {SUMMARY}.",
                folder.location,
            )
        return open_store(folder / RESULTS, "result").assign_attrs(summary=summary)
    if run is None:
        require_newest_readable(folder)
    elif run in unreadable(folder):
        raise _damaged(folder, run)
    if not finished:
        raise InputError(f"{folder.location} holds no finished run.")
    if run is not None and run not in finished:
        raise InputError(f"{folder.location} has no run {run}; it keeps {list(finished)}.")
    number = max(finished) if run is None else run
    store = open_store(folder / run_folder(number) / RESULTS, "result")
    return store.assign_attrs(summary=finished[number])


def is_plain_file(name: str) -> bool:
    """Whether a run's output of this name is one file, which is copied to the top, or a store."""
    return not name.endswith(".zarr")


def run_folder(number: int) -> str:
    return f"runs/{number:06d}"


def published(folder: OutputFolder) -> dict[int, Record]:
    """The summaries of the finished runs, oldest first. Other programs' folders don't count."""
    found = {}
    dispute = None
    for number in folder.numbers("runs"):
        own = run_folder(number)
        names = [f"{own}/{name}" for name in SUMMARIES]
        if (folder / own / RESULTS).exists():
            names.append(SUMMARY)
        try:
            if summary := _believed(folder, names, *_KEYS, run=number):
                found[number] = summary
                dispute = None
        except Disputed as error:
            dispute = error
    # Only the newest run is worth a stop: the copies at the top and a kept model depend on it.
    if dispute is not None:
        raise dispute
    return found


def read_summary(folder: OutputFolder, prefix: str) -> Record | None:
    """A run's summary among the files whose names begin with `prefix`, or its spare."""
    return _believed(folder, [prefix + name for name in SUMMARIES], *_KEYS)


def unreadable(folder: OutputFolder) -> list[int]:
    """The runs that were published, and of whose summary no copy can be believed."""
    whole = published(folder)
    others = [number for number in folder.numbers("runs") if number not in whole]
    suspects = [number for number in others if _was_published(folder, number)]
    # One may have been published since the first look.
    return sorted(set(suspects) - published(folder).keys()) if suspects else []


def require_newest_readable(folder: OutputFolder, advice: str = "The next run mends it.") -> None:
    """An earlier run must not pass for the newest."""
    newest = max(unreadable(folder), default=0)
    if newest > max(published(folder), default=0):
        raise _damaged(folder, newest, advice)


def _was_published(folder: OutputFolder, number: int) -> bool:
    """A user's copy of a run under another number wasn't."""
    names = [f"{run_folder(number)}/{name}" for name in SUMMARIES]
    summaries = filter(None, (folder.read(name, *_KEYS) for name in names))
    if any(summary["run"] != number for summary in summaries):
        return False
    if not any((folder / name).exists() for name in names):
        return False
    try:
        return is_store(folder / run_folder(number) / RESULTS)
    except StoreError:
        return True


def _believed(
    folder: OutputFolder, names: Sequence[str], *keys: str, **values: int
) -> Record | None:
    """The first whole copy of a summary."""
    unsealed = {}
    for name in names:
        if summary := folder.read(name, *keys, **values):
            if is_sealed(summary):
                return summary
            unsealed[name] = summary
    return agreed_summary(folder, unsealed) if unsealed else None


def _damaged(folder: OutputFolder, number: int, advice: str = "") -> StoreError:
    own = folder / run_folder(number)
    return StoreError(f"{own / SUMMARY} is damaged, and no copy is whole. {advice}".strip(), own)
