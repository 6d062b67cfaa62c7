"""What a run leaves and says: its results, exports, summary, report and closing lines."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, partial
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from riemdask.errors import Status
from riemdask.pipeline.analyses import Analysis, all_analyses
from riemdask.pipeline.map_page import MapPage, draw_map_page
from riemdask.pipeline.noise import effective_count
from riemdask.pipeline.prepared import Mapped, Prepared
from riemdask.pipeline.report.chapter import Subject
from riemdask.pipeline.report.fields import are_times
from riemdask.pipeline.report.page import render_page
from riemdask.pipeline.report.trust import far_row_remarks
from riemdask.pipeline.reuse import ModelChoice
from riemdask.pipeline.rows import ROLES, Rows, Side
from riemdask.pipeline.sections import RunConfig
from riemdask.pipeline.stages import versions
from riemdask.storage.lazy import at_hand
from riemdask.storage.output import runs
from riemdask.storage.output.folder import Record
from riemdask.storage.output.lock import now
from riemdask.storage.stores import open_store, write_store
from riemdask.wording import counted


def write_run(
    config: RunConfig,
    data: Prepared,
    findings: dict[Analysis, Any],
    choice: ModelChoice,
    map_page: MapPage | None,
    started: float,
) -> Record:
    """Fill the run's folder with all but its summary, which is returned."""
    stages = data.stages
    forms = config.output.export
    place = stages.output.place
    with stages.step("scores"):
        write_store(_results(data, findings), place(runs.RESULTS), "result")
        data.model.save(place)
        results = open_store(place(runs.RESULTS), "result")
    if any(analysis.files(forms) for analysis in findings):
        with stages.step("export"):
            for analysis, found in findings.items():
                analysis.export(results, found, place, forms)
    n_unusual = int(at_hand(results["unusual"]).sum()) if "unusual" in results else None
    source = _describe_input(config, data, choice.notes) | {"n_unusual": n_unusual}
    warm = data.facts["mean"] and data.facts["mean"]["warm_start"]
    analysed: Record = dict.fromkeys(kind.summary_key() for kind in all_analyses())
    analysed |= {each.summary_key(): each.summary(found) for each, found in findings.items()}

    def summary() -> Record:
        return {
            "run": stages.attempt.number,
            "mode": "warm" if warm else choice.mode,
            "started": stages.attempt.record["started"],
            "finished": now(),
            "seconds": time.perf_counter() - started,
            "input": source,
            **data.facts,
            "logs_from": "mean" if data.model.has_mean else "base point",
            "geodesics": _describe_solves(data.mapped),
            "solves": stages.solves,
            **analysed,
            "warnings": stages.warnings,
            "stages": stages.done,
            "cluster": stages.compute.summary(),
            "versions": versions(),
            "settings": config.settings(),
            "model": choice.origin,
        }

    with stages.step("report"):
        subject = Subject(results, summary(), data.model.estimators)
        # The map mostly waits for the workers and for zlib, and the figures are drawn meanwhile.
        beside = ThreadPoolExecutor(1)
        drawing = map_page and beside.submit(draw_map_page, map_page, subject, data)
        beside.shutdown(wait=False)
        analysed["explore"] = None

        @cache
        def with_the_map() -> Record:
            if drawing and (drawn := drawing.result()):
                text, record = drawn
                place(record["file"]).write(text.encode(errors="replace"))
                analysed["explore"] = record
            return summary()

        page = render_report(results, subject.summary, subject.estimators, with_the_map)
        with_the_map()
        place(runs.REPORT).write(page.encode(errors="replace"))
    return summary()


def render_report(
    results: xr.Dataset,
    summary: Record,
    estimators: dict[str, Any] | None = None,
    renewed: Callable[[], Record] | None = None,
) -> str:
    """The page for a run, or for `riemdask correlate`.

    Parameters
    ----------
    results : Dataset
        As `open_results` gives it, or as `correlate` does. It may be lazy and of any length:
        rows are only sampled or counted, chunk by chunk.
    summary : dict
        The content of summary.json. A part that is missing from either leaves its section out.
    estimators : dict, optional
        The model's, by the names of their stores, for the figures that need one.
    renewed : callable, optional
        Gives the summary again once the figures are drawn, with what has ended meanwhile.
    """
    subject = Subject(results, summary, estimators or {})
    chapters = [*filter(None, (kind.report(subject) for kind in all_analyses()))]
    return render_page(replace(subject, summary=renewed()) if renewed else subject, chapters)


def headlines(summary: dict[str, Any]) -> list[str]:
    """The few lines that a terminal shows of a finished run."""
    source = summary["input"]
    geodesics = summary["geodesics"]
    held_out = f", {source['n_test']:,} of them held out" if source["n_test"] else ""
    lines = [f"{source['n_samples']:,} rows of {source['n_features']:,} features{held_out}."]
    lines += source["notes"]
    lines += far_row_remarks(source)
    if flagged := geodesics["count"] - geodesics["converged"]:
        lines.append(
            f"{counted(flagged, 'row was', 'rows were')} flagged, and got no answer: see “status” "
            "in the results."
        )
    for kind in all_analyses():
        if found := summary.get(kind.summary_key()):
            lines += kind.headlines(found)
    return lines


def _results(data: Prepared, findings: dict[Analysis, Any]) -> xr.Dataset:
    """Everything that a run found, as one labelled Dataset whose rows are lazy."""
    rows = data.rows
    first = data.model.first
    train = data.mapped[0]
    names = {key: rows.attrs[key] for key in ("id_name", "label_name") if rows.attrs.get(key)}
    ours = xr.Dataset({"mean": ("feature", first.mean_)}, {"feature": first.layout_.labels}, names)
    ours["distance"] = data.per_row(lambda part: part.logs["distance"].data)
    ours["error"] = data.per_row(lambda part: part.logs["error"].data)
    ours["held_out"] = data.per_row(partial(_is_on, Side.TEST))
    if rows.count(Side.ASIDE):
        ours["set_aside"] = data.per_row(partial(_is_on, Side.ASIDE))
    if first.has_edges:
        ours["unusual"] = data.per_row(lambda part: part.space.unusual(part.features["X"]).data)
    if train.space.on_failure == "flag":
        ours["status"] = data.per_row(lambda part: part.logs["status"].data)
        ours["status"].attrs = {str(int(status)): status.advice for status in Status}
    if "label" in train.features:
        ours["label"] = data.per_row(lambda part: part.features["label"].data)
    if "target" in train.features:
        ours["target"] = data.per_row(lambda part: part.features["target"].data, "output")
    if not data.model.has_mean:
        ours["base_point"] = ours["mean"]
    elif data.fitted:
        ours["iteration"] = first.history_.index.to_numpy()
        for name in ("residual", "variance"):
            ours[name] = ("iteration", first.history_[name].to_numpy())
    theirs = [analysis.results(data, found) for analysis, found in findings.items()]
    results = xr.merge([ours, *theirs], join="exact", compat="equals", combine_attrs="override")
    # A model's own names for its targets come first.
    if "target" in results and "output" not in results.coords:
        results["output"] = np.array(train.features["output"].values, object)
    if not rows.places.are_counted:
        results.coords["sample"] = rows.places.labels().to_numpy()
    if (
        are_times(results.indexes.get("sample"))
        and names.get("id_name", "sample") not in results.variables
    ):
        results.coords[names["id_name"]] = results["sample"].variable.to_base_variable()
    return results


def _is_on(side: Side, mapped: Mapped) -> da.Array:
    return da.full_like(mapped.logs["distance"].data, mapped.part.side == side, dtype=bool)


def _describe_input(config: RunConfig, prepared: Prepared, notes: Sequence[str]) -> Record:
    rows = prepared.rows
    data = prepared.rows.train.data
    test = prepared.sides.get("test")
    return {
        "paths": config.input.path,
        "n_samples": sum(part.size for part in rows.parts),
        "n_train": rows.count(Side.TRAIN),
        "n_test": rows.count(Side.TEST),
        "n_set_aside": rows.count(Side.ASIDE),
        "n_test_units": 0 if test is None else effective_count(test.part.units),
        "test_is_unseen": rows.is_sure,
        "n_features": data.sizes["feature"],
        "is_encoded": prepared.model.encoder is not None,
        "n_prepared": prepared.model.first.n_features_in_,
        "sample_shape": list(rows.image_shape or [data.sizes["feature"]]),
        "label": "label" in data,
        "targets": data["output"].values.tolist() if "target" in data else [],
        "n_unlabelled": {role: _count_unlabelled(rows, role) for role in ROLES if role in data},
        "dropped_rows": sum(source.attrs.get("dropped_rows", 0) for source in rows.sources),
        "notes": [*rows.notes, *notes],
    }


def _count_unlabelled(rows: Rows, role: str) -> int:
    return sum(int(np.count_nonzero(~part.labelled(role))) for part in rows.parts)


def _describe_solves(parts: list[Mapped]) -> Record:
    count = sum(mapped.part.size for mapped in parts)
    flagged = sum(mapped.stage.facts["flagged"] for mapped in parts)
    return {
        "count": count,
        "converged": count - flagged,
        "flagged": flagged,
        "tol": parts[0].space.tol,
        "worst_error": max(mapped.stage.facts["worst_error"] for mapped in parts),
    }
