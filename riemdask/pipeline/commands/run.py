"""One run, from a configuration to published results."""

import contextlib
import glob
import logging
import time
from dataclasses import dataclass

import xarray as xr

from riemdask.errors import InputError, RiemdaskError, StoreError
from riemdask.pipeline.cluster.compute import Compute
from riemdask.pipeline.commands.exits import describe_failure
from riemdask.pipeline.config.sections import RunConfig
from riemdask.pipeline.report.page import render_report
from riemdask.pipeline.stages.dependence import Correlations, correlations_stage
from riemdask.pipeline.stages.mapping import held_out_parts
from riemdask.pipeline.stages.modelling import Modelled, obtain_model
from riemdask.pipeline.stages.neighbors import neighbors_stage
from riemdask.pipeline.stages.reading import read_rows, require_unchanged
from riemdask.pipeline.stages.regression import regression_stage
from riemdask.pipeline.stages.results import (
    error_results,
    export_results,
    model_results,
    row_results,
)
from riemdask.pipeline.stages.rows import Rows
from riemdask.pipeline.stages.runner import Stage, Stages
from riemdask.pipeline.stages.summary import describe_input, describe_model
from riemdask.pipeline.versions import code_version, versions
from riemdask.storage.fingerprints import digest
from riemdask.storage.location import Location
from riemdask.storage.output import runs
from riemdask.storage.output.checkpoints import StageStore
from riemdask.storage.output.folder import OutputFolder, Record
from riemdask.storage.output.lock import Attempt, now
from riemdask.storage.stores import open_store, verify_store, write_store

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Finished:
    """The summary of the run whose results stand, and whether this call published it."""

    summary: Record
    is_new: bool


@dataclass(frozen=True, eq=False)
class _Findings:
    rows: Rows
    modelled: Modelled
    regression: Stage | None
    neighbors: Stage | None
    correlations: Correlations | None


def run(config: RunConfig) -> Finished:
    """Bring the output folder up to date with the configuration and the input.

    Whatever goes wrong, the folder's earlier results stay as they are.
    """
    started = time.perf_counter()
    folder = OutputFolder(config.output.path)
    runs.require_usable(folder)
    _require_inputs(config)
    attempt = Attempt(folder)
    try:
        runs.prune_runs(folder)
        StageStore(folder).remove_unfinished()
        finished = _work(config, folder, attempt, started)
        runs.refresh_copies(folder)
        attempt.require_held()
        _prune(folder, config.output.keep)
    except BaseException as error:
        failure = _after_failure(error, folder, attempt)
        state, code, message = describe_failure(failure)
        attempt.finish(state, exit_code=code, error=message)
        if failure is error:
            raise
        raise failure from None
    attempt.finish("succeeded" if finished.is_new else "unchanged", exit_code=0)
    return finished


def _work(config: RunConfig, folder: OutputFolder, attempt: Attempt, started: float) -> Finished:
    previous = runs.latest_summary(folder)
    own = folder / runs.run_folder(attempt.number)
    performance = own / runs.PERFORMANCE if config.output.performance_report else None
    with Compute(config.cluster, performance) as compute:
        stages = Stages(folder, attempt, compute)
        found = _find(config, stages, previous)
        fingerprint = digest(
            code_version(), [stage["fingerprint"] for stage in stages.done], config.output.export
        )
        if previous and previous["fingerprint"] == fingerprint and _is_whole(previous, stages):
            return Finished(previous, is_new=False)
        summary = _write(config, found, stages, fingerprint, started)
        require_unchanged(config, found.rows, stages)
        compute.save_performance_report()
        attempt.require_held()
        files = {name for name in own.children() if not name.startswith(".")}
        summary["files"] = {
            name: f"{runs.run_folder(attempt.number)}/{name}" for name in sorted(files)
        }
        runs.publish(folder, attempt.number, summary)
    return Finished(summary, is_new=True)


def _find(config: RunConfig, stages: Stages, previous: Record | None) -> _Findings:
    rows = read_rows(config, stages)
    modelled = obtain_model(config, rows, stages, previous)
    outcome = modelled.outcome
    return _Findings(
        rows,
        modelled,
        regression_stage(config, outcome, stages, modelled.fitted),
        neighbors_stage(config, outcome, stages),
        correlations_stage(config, rows, outcome, stages),
    )


def _write(
    config: RunConfig, found: _Findings, stages: Stages, fingerprint: str, started: float
) -> Record:
    """Fill the run's folder with all but its summary, which is returned."""
    own = stages.folder / runs.run_folder(stages.attempt.number)
    rows, modelled, correlations = found.rows, found.modelled, found.correlations
    outcome = modelled.outcome
    held_out = held_out_parts(config, outcome.mapped)
    with stages.step("scores"):
        parts = [
            row_results(outcome, rows, held_out),
            model_results(outcome, rows, stages, modelled.fitted),
            error_results(found.regression, found.neighbors),
            *([correlations.variables] if correlations else []),
        ]
        merged = xr.merge(parts, join="exact", compat="equals", combine_attrs="override")
        write_store(merged, own / runs.RESULTS, "result")
        outcome.model.save(own)
        results = open_store(own / runs.RESULTS, "result")
    if config.output.export or correlations:
        with stages.step("export"):
            export_results(results, own, config.output.export)
            if correlations:
                correlations.export(own)

    def summary() -> Record:
        return {
            "run": stages.attempt.number,
            "mode": modelled.mode,
            "started": stages.attempt.record["started"],
            "finished": now(),
            "seconds": time.perf_counter() - started,
            "input": describe_input(config, rows, outcome, held_out, modelled.notes),
            **describe_model(outcome),
            "solves": stages.solves,
            "regression": found.regression and found.regression.facts["targets"],
            "neighbors": found.neighbors and found.neighbors.facts["neighbors"],
            "correlation": correlations and correlations.summary,
            "warnings": stages.warnings,
            "stages": stages.done,
            "cluster": stages.compute.summary(),
            "versions": versions(),
            "settings": config.settings(),
            "model": modelled.origin,
            "fingerprint": fingerprint,
        }

    with stages.step("report"):
        (own / runs.REPORT).write(render_report(results, summary()).encode(errors="replace"))
    return summary()


def _require_inputs(config: RunConfig) -> None:
    """A mistyped path shouldn't leave an output folder behind."""
    for path in (*config.source_paths, config.model.path, config.metric.path):
        if path and not glob.has_magic(path) and not Location.of(path).exists():
            raise InputError(f"{path} does not exist.")


def _is_whole(previous: Record, stages: Stages) -> bool:
    """Whether every file of an earlier run is still there, and every store undamaged."""
    try:
        for name in previous["files"].values():
            if name.endswith(".zarr"):
                verify_store(stages.folder / name)
            elif not (stages.folder / name).exists():
                raise StoreError(f"{stages.folder / name} is missing.")
    except InputError as error:
        logger.warning("Run %d's results are written again: %s", previous["run"], error)
        return False
    return True


def _prune(folder: OutputFolder, keep: int) -> None:
    runs.prune_runs(folder, keep)
    summaries = [runs.read_summary(folder, number) for number in runs.finished_runs(folder)]
    used = [stage for summary in summaries if summary for stage in summary["stages"]]
    StageStore(folder).prune((stage["name"], stage["fingerprint"]) for stage in used)


def _after_failure(error: BaseException, folder: OutputFolder, attempt: Attempt) -> BaseException:
    """Tidy up as far as possible, and give the error to report."""
    store = StageStore(folder)
    with contextlib.suppress(OSError, RiemdaskError):
        attempt.require_held()
        if isinstance(error, InputError) and store.discard_named_in(str(error)):
            error = StoreError(
                f"{error} It held intermediate results, and has been removed: "
                "run the same command again to rebuild them."
            )
        # On a full disk, this makes room to record the failure.
        runs.prune_runs(folder)
        store.remove_unfinished()
    return error
