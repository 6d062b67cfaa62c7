"""The input stage: fingerprint the input, and give its rows in one form."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from riemdask.chunked import Layout, as_samples
from riemdask.chunked.blocks import take_columns
from riemdask.errors import InputError
from riemdask.learning.classes import lacks_label
from riemdask.pipeline.columns import kinds_of
from riemdask.pipeline.ingest import stage_input
from riemdask.pipeline.rows import ROLES, Part, Places, Rows, coded_table
from riemdask.pipeline.sections import InputSection, RunConfig
from riemdask.pipeline.stages import Stages
from riemdask.pipeline.unlabelled import with_marked_labels, without_empty_cells
from riemdask.storage.checksums import digest, json_checksum
from riemdask.storage.location import Location
from riemdask.storage.options import INCOMPLETE_ROWS, RunOptions
from riemdask.storage.readers.choice import canonical
from riemdask.storage.readers.parts import common_units
from riemdask.storage.readers.paths import find_files
from riemdask.storage.stores import is_store
from riemdask.wording import named

# The attributes of a source that no stage reads. Any other counts as a part of its content.
_PROVENANCE = {"origin", "sources", "notes", "text_columns", "dropped_rows", "id_name"}
_FILL_GAPS = "Gaps in a table's features are filled only with `encode = true` in [prepare]."


def read_rows(
    config: RunConfig,
    stages: Stages,
    kinds: dict[str, str] | None = None,
    date_examples: dict[str, list[str]] | None = None,
) -> Rows:
    """Fingerprint the input's content, and copy what workers can't read in place to the output.

    `kinds` are the columns of an earlier encoder, which are then not judged afresh, and
    `date_examples` show how its table spelled dates.
    """
    date_examples = date_examples or {}
    is_coded = config.prepare.encode or kinds is not None
    # A scheduler that is running costs nothing to join, and may be nearer to the data.
    with stages.step("input", on_cluster=config.cluster.kind == "scheduler"):
        staged = _stage_sources(config, stages, kinds, date_examples)
    sources = [source for source, _ in staged]
    fingerprints = [found for _, found in staged]
    stages.done[-1]["fingerprint"] = whole = digest(fingerprints)
    data = _uniform(sources[0], "The input", is_coded)
    grid = _grid_of(sources[0])
    if len(sources) > 1:
        test = _uniform(sources[1], name := "The held-out input", is_coded)
        stated = [source.attrs.get("stated_units", {}) for source in sources]
        common_units(zip(("the input", name), stated, strict=True))
        test = _like(on_grid(test, _grid_of(sources[1]), grid, "the input", name), data)
        stacked = {
            role: (values.dims, da.concatenate([values.data, test[role].data]))
            for role, values in data.items()
        }
        data = xr.Dataset(stacked, data.coords)
    places = Places.of(sources, is_named=config.input.id is not None)
    remarks = [
        f"{file.name} is the held-out input, and is left out of the input that takes it in."
        for file in _test_files_in_input(config)
    ]
    parts = [Part.of_all(data, whole, places, grid)]
    rows = Rows(
        sources,
        parts,
        fingerprints,
        remarks,
        is_coded=is_coded,
        kinds=kinds,
        date_examples=date_examples,
    )
    if "missing" in config.input.model_fields_set and config.input.missing == "error":
        _require_labels(rows)
    for note in rows.notes:
        stages.report_progress("input", note)
    return rows


def input_fingerprint(rows: Rows) -> str:
    """Of all that was read and said of it; but not of the bytes, which change with each saving."""
    attrs = [_hash_of_attrs(source, but={"origin"}) for source in rows.sources]
    return digest(rows.fingerprint, attrs, rows.notes)


def require_unchanged(config: RunConfig, rows: Rows, stages: Stages) -> None:
    """Another program's zarr store is read in place, and nothing stops a write to it meanwhile."""
    if all(
        file.is_file() or is_store(file)
        for path in config.source_paths
        for file in find_files(path)
    ):
        return
    staged = _stage_sources(config, stages, rows.kinds, rows.date_examples)
    if digest([found for _, found in staged]) != rows.fingerprint:
        stages.discard_built()
        raise InputError(
            "The input changed while the run was reading it, so nothing was published. "
            "Run the same command again once it is written."
        )


def on_grid(
    data: xr.Dataset, own: Layout | None, wanted: Layout | None, owner: str, name: str
) -> xr.Dataset:
    """The rows with the cells of the `wanted` grid, in its order. Bare arrays go by position."""
    if wanted is None:
        return data
    if own is not None and own.named and wanted.named:
        cells = wanted.positions_in(own, owner, name)
    elif data.sizes["feature"] == math.prod(wanted.shape):
        cells = wanted.cells
    else:
        return data
    X = take_columns(data["X"].data, cells)
    labels = {"feature": wanted.labels} if len(wanted.dims) == 1 and wanted.coords else {}
    return data.drop_dims("feature").assign(X=(("sample", "feature"), X)).assign_coords(labels)


def select_features(X: xr.DataArray, names: np.ndarray | None, owner: str) -> xr.DataArray:
    """The columns called `names`, in that order and that spelling, whatever their letter case."""
    if names is None or "feature" not in X.coords:
        return X
    own = [str(name) for name in X["feature"].values]
    if own == list(names):
        return X
    folded = [canonical(name) for name in own]
    places = {name: at for at, name in enumerate(folded) if folded.count(name) == 1}
    exact = {name: at for at, name in enumerate(own)}
    found = [exact.get(name, places.get(canonical(name))) for name in names]
    if missing := [name for name, at in zip(names, found, strict=True) if at is None]:
        raise InputError(f"{owner} lacks the columns {named(missing, 5)}.")
    return X.isel(feature=found).assign_coords(feature=names).chunk(feature=-1)


def why_no_table(source: xr.Dataset) -> str | None:
    """What the source holds, if that is not for an encoder."""
    grid = _grid_of(source)
    if grid is not None and grid.is_field:
        return "a field"
    if source.attrs.get("image_shape") or (grid is not None and len(grid.dims) > 1):
        return "images"
    return "a sparse matrix" if source.attrs.get("sparse") else None


def source_sections(config: RunConfig) -> dict[str, InputSection]:
    """How the "input" is read, and any held-out "test" input."""
    sections = {"input": config.input}
    if taken := _test_files_in_input(config):
        others = [file for file in find_files(config.input.path) if file not in taken]
        if not others:
            raise InputError("test.path is the input itself, which leaves no rows to fit.")
        sections["input"] = config.input.model_copy(update={"path": others})
    if config.test is not None and config.test.path is not None:
        sections["test"] = _test_section(config)
    return sections


def _stage_sources(
    config: RunConfig,
    stages: Stages,
    kinds: dict[str, str] | None,
    date_examples: dict[str, list[str]],
) -> list[tuple[xr.Dataset, str]]:
    """Each source, lazy, with the fingerprint of its content as it is now."""
    columns = {} if config.test is None else config.test.model_dump(include={"by", "after"})
    is_coded = config.prepare.encode or kinds is not None
    staged = []
    for name, section in source_sections(config).items():
        given = section.model_dump(exclude={"path"}, exclude_unset=True) | columns
        stage = partial(stage_input, section.path, staging=stages.store.input_copy(name))
        if is_coded:
            coding = {"missing": given.get("missing", "keep"), "coded": True, "kinds": kinds}
            source, found = stage(RunOptions(**given | coding, date_examples=date_examples))
            date_examples = source.attrs.get("date_examples", {}) | date_examples
            _require_table(source)
            if "feature" in source.coords:
                kinds = kinds_of(coded_table(source["X"], source))
        else:
            source, found = _stage_numbers(stage, given)
        source = with_marked_labels(source, section)
        staged.append((source, digest(found, _hash_of_attrs(source, but=_PROVENANCE))))
    return staged


def _stage_numbers(
    stage: Callable[[RunOptions], tuple[xr.Dataset, str]], given: dict[str, Any]
) -> tuple[xr.Dataset, str]:
    """Unless `missing` is set, a gap in a feature is refused, and one in an outcome is not."""
    options = RunOptions(**given, keeps_unlabelled="missing" not in given)
    try:
        source, found = stage(options)
    except InputError as refusal:
        if options.keeps_unlabelled and INCOMPLETE_ROWS in str(refusal):
            raise InputError(f"{refusal} {_FILL_GAPS}") from None
        raise
    return without_empty_cells(source) if options.missing == "keep" else source, found


def _require_table(source: xr.Dataset) -> None:
    if held := why_no_table(source):
        raise InputError(
            f"The input holds {held}, and an encoder is for tables, whose columns it scales and "
            "fills one by one. Fit the model without prepare.encode."
        )


def _require_labels(rows: Rows) -> None:
    """A store keeps the gaps that it was ingested with."""
    for role in (role for role in ROLES if role in rows.train.data):
        if not (labelled := rows.train.labelled(role)).all():
            place = rows.places.words(int(labelled.argmin()))
            raise InputError(f'{place} has no {role}, and input.missing = "error".')


def _hash_of_attrs(source: xr.Dataset, but: set[str]) -> str:
    return json_checksum({key: source.attrs[key] for key in sorted(source.attrs.keys() - but)})


def _test_files_in_input(config: RunConfig) -> list[Location]:
    """Those that a pattern or a folder in input.path takes in."""
    if config.test is None or config.test.path is None:
        return []
    held_out = {file.url for file in find_files(config.test.path)}
    return [file for file in find_files(config.input.path) if file.url in held_out]


def _test_section(config: RunConfig) -> InputSection:
    assert config.test is not None
    for role in ("label", "target"):
        if config.input.files(role) and not getattr(config.test, role):
            raise InputError(
                f"input.{role} is a file, so the held-out rows need their own: give test.{role}."
            )
    given = config.test.model_dump(include={"path", "label", "target"}, exclude_none=True)
    return config.input.model_copy(update=given)


def _grid_of(source: xr.Dataset) -> Layout | None:
    if "present" not in source.coords:
        return None
    return Layout.of_grid(source["present"].compute(scheduler="synchronous"))


def _uniform(source: xr.Dataset, name: str, is_coded: bool) -> xr.Dataset:
    """Checked here, before any split, so that a bad value is named by its row in the input."""
    samples = as_samples(source["X"], name=name, allow_nan=is_coded)
    coords = {"feature": samples.layout.labels} if "feature" in source.coords else {}
    # The readers have checked a sparse matrix, and its zeros are not worth widening to doubles.
    X = samples.unchecked[0] if source.attrs.get("sparse") else samples.data
    variables: dict[str, Any] = {"X": (("sample", "feature"), X)}
    if "label" in source:
        variables["label"] = (("sample",), samples.align(source["label"].data, "label"))
    if "target" in source:
        target = samples.align(source["target"].data, "target").reshape(samples.n_samples, -1)
        checked = as_samples(target, name="The target", allow_nan=True)
        variables["target"] = (("sample", "output"), checked.data)
        names = source.attrs.get("target_names") or []
        if len(names) != target.shape[1]:
            names = ["target"] if target.shape[1] == 1 else range(target.shape[1])
        coords["output"] = np.array([str(name) for name in names], object)
    return xr.Dataset(variables, coords)


def _like(test: xr.Dataset, train: xr.Dataset) -> xr.Dataset:
    """Held-out rows with the variables and the columns of the training rows."""
    layout = as_samples(train["X"]).layout
    X = select_features(test["X"], layout.names, "The held-out input")
    layout.require_same(as_samples(X).layout, "the input", "The held-out input")
    like = xr.Dataset({"X": (("sample", "feature"), X.data)}, train.coords)
    for role in map(str, train.data_vars.keys() - {"X"}):
        if role not in test:
            raise InputError(f"The input has a {role}, and the held-out input has none.")
        ours = train[role]
        theirs = test[role]
        if role == "label" and ours.dtype != theirs.dtype and lacks_label(theirs.values).all():
            # An empty column has no type of its own.
            gap, dtype = ("", object) if ours.dtype == object else (np.nan, float)
            theirs = theirs.copy(data=da.full_like(theirs.data, gap, dtype=dtype))
        if ours.shape[1:] != theirs.shape[1:] or (ours.dtype == object) != (theirs.dtype == object):
            raise InputError(
                f"The {role} of the held-out input ({_kind(theirs)}) is not like that of the "
                f"input ({_kind(ours)})."
            )
        like[role] = theirs.variable
    return like


def _kind(values: xr.DataArray) -> str:
    columns = f" in {values.shape[1]} column(s)" if values.ndim > 1 else ""
    return ("text" if values.dtype == object else "numbers") + columns
