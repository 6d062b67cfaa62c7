"""`riemdask correlate`: from files to a table of pairs, and to a report."""

import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

import numpy as np
import xarray as xr

from riemdask.chunked import as_samples
from riemdask.correlation import pair_table
from riemdask.correlation.pairwise import Correlating
from riemdask.errors import InputError
from riemdask.pipeline.cluster.compute import Compute
from riemdask.pipeline.commands.correlate_text import describe_pairs
from riemdask.pipeline.commands.input_text import describe
from riemdask.pipeline.config.cluster import ClusterSettings
from riemdask.pipeline.ingest import ingest
from riemdask.pipeline.pairs import compile_kernels, correlation_summary, measure_pairs
from riemdask.pipeline.report.page import render_report
from riemdask.pipeline.versions import versions
from riemdask.storage.export import write_csv
from riemdask.storage.location import Location, Where
from riemdask.storage.options import InputOptions
from riemdask.storage.output.folder import OutputFolder
from riemdask.storage.output.lock import now
from riemdask.storage.output.runs import CORRELATIONS, MODEL, REPORT, RESULTS, SUMMARY
from riemdask.storage.readers.columns import canonical
from riemdask.storage.readers.dataset import read_input, scheduler_for
from riemdask.storage.readers.files import find_files
from riemdask.storage.stores import is_store, write_store
from riemdask.storage.transaction import remove_store

_STAGED = "staged-input.zarr"
# Fewer pairs are done before workers would have started.
_PAIRS_WORTH_A_CLUSTER = 600
# Larger files go to the workers through a store, not inside the graph.
_BYTES_HELD = 2**26


def correlate_file(
    paths: Any,
    options: InputOptions,
    *,
    output: Where | None = None,
    pairs: Sequence[Sequence[str]] | None = None,
    split: str = "random",
    seed: int = 0,
    top: int = 20,
    cluster: ClusterSettings | None = None,
) -> str:
    """Correlate the columns of files, write the results to `output`; return the text to show."""
    started, clock = now(), time.perf_counter()
    folder = None if output is None else _usable_folder(output)
    if "missing" not in options.model_fields_set:
        options = options.model_copy(update={"missing": "keep"})
    remote = cluster is not None and cluster.kind != "local"
    with (
        _opened(paths, options, folder, remote) as data,
        Compute(cluster or ClusterSettings(), None) as compute,
    ):
        samples = as_samples(data["X"], allow_nan=True)
        chosen = pairs and [[_column(name, samples.layout.labels) for name in p] for p in pairs]
        job = Correlating.of(samples, chosen, _target(data), split, seed)
        large = cluster is not None or len(job.selection.pairs) > _PAIRS_WORTH_A_CLUSTER
        if large:
            compile_kernels()
            compute.start_cluster()
        with compute.progress("correlate") if large else nullcontext():
            result, notes = measure_pairs(job)
        workers = compute.summary()
    parts = [describe(data), describe_pairs(result, top), *(f"Note: {note}" for note in notes)]
    if folder is not None:
        rows, features = data["X"].shape
        summary = {
            "started": started,
            "finished": now(),
            "seconds": time.perf_counter() - clock,
            "input": {
                "paths": [str(file) for file in find_files(paths)],
                "n_samples": rows,
                "n_features": features,
                "notes": data.attrs.get("notes", []),
            },
            "correlation": correlation_summary(result),
            "warnings": notes,
            "cluster": workers,
            "versions": versions(),
            "settings": {
                "input": options.model_dump(mode="json", exclude_defaults=True),
                "correlate": {"pairs": pairs, "split": split, "seed": seed},
            },
        }
        _write(folder, result, summary)
        parts.append(f"All pairs: {folder / CORRELATIONS}\nReport: {folder / REPORT}")
    return "\n\n".join(parts)


@contextmanager
def _opened(
    paths: Any, options: InputOptions, folder: Location | None, remote: bool
) -> Iterator[xr.Dataset]:
    """The input in a form that workers can read, who may not see the files themselves."""
    data = read_input(paths, options)
    if scheduler_for(find_files(paths)) is None:
        yield data
    elif data["X"].nbytes <= _BYTES_HELD:
        yield data.compute(scheduler="threads")
    elif folder is None and remote:
        raise InputError(
            "The workers need a copy of this much input: give an --output that they can reach, "
            "or run `riemdask ingest` first."
        )
    else:
        with ExitStack() as stack:
            parent = folder or Location.of(stack.enter_context(tempfile.TemporaryDirectory()))
            staged = ingest(paths, parent / _STAGED, options)
            stack.callback(remove_store, parent / _STAGED)
            yield staged


def _target(data: xr.Dataset) -> xr.DataArray | None:
    if "target" not in data:
        return None
    if data["target"].ndim > 1:
        raise InputError(f"--target must be one column here, not {data['target'].shape[1]}.")
    return data["target"].rename(data.attrs["target_names"][0])


def _column(name: str, labels: np.ndarray) -> Any:
    """The label that a typed name means: itself, or one that differs only in case or spaces."""
    if name in labels.tolist():
        return name
    alike = [x for x in labels.tolist() if canonical(str(x)) == canonical(name)]
    return alike[0] if len(alike) == 1 else name


def _usable_folder(output: Where) -> Location:
    """Refuse, before any work, a folder in which another program's files would be overwritten."""
    folder = Location.of(output)
    present = OutputFolder(folder).entries()
    taken = sorted(present & {"runs", "attempts", MODEL})
    if not is_store(folder / RESULTS):
        taken += sorted(present & {SUMMARY, REPORT, CORRELATIONS})
    if taken:
        raise InputError(
            f"{folder / taken[0]} is in the way, and `riemdask correlate` didn't write it. "
            "Choose another output folder."
        )
    return folder


def _write(folder: Location, result: xr.Dataset, summary: dict[str, Any]) -> None:
    """The summary goes first and comes back last: a folder without it is not finished."""
    report = render_report(result, summary)
    (folder / SUMMARY).remove()
    write_store(result, folder / RESULTS, "result")
    write_csv(pair_table(result), folder / CORRELATIONS)
    (folder / REPORT).write(report.encode(errors="replace"))
    OutputFolder(folder).write(SUMMARY, summary)
