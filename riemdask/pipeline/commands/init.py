"""`riemdask init`: look at a user's files, and write a commented configuration that fits them."""

import contextlib
import os
import re
import shlex
from typing import Any

import xarray as xr

from riemdask.errors import InputError
from riemdask.learning.classes import lacks_label
from riemdask.pipeline.columns import has_gaps, kinds_of
from riemdask.pipeline.config_file import parse_config
from riemdask.pipeline.learners import Proposal, all_kinds
from riemdask.pipeline.reading import why_no_table
from riemdask.pipeline.rows import ROLES, coded_table
from riemdask.pipeline.survey import (
    Survey,
    copies_in,
    holds_coordinates,
    is_code,
    some_rows,
    survey_of,
    words_for_no_label,
)
from riemdask.pipeline.toml_lines import Setting, comments, section
from riemdask.pipeline.unlabelled import with_marked_labels, without_empty_cells
from riemdask.storage.location import Location, Where
from riemdask.storage.options import InputOptions, RunOptions
from riemdask.storage.readers.arrays import identifiers_of
from riemdask.storage.readers.choice import canonical, looks_like_identifier
from riemdask.storage.readers.dataset import read_input
from riemdask.storage.readers.paths import Paths, find_files
from riemdask.wording import named, one_line, quoted

_MOST_CLASSES = 20
_SUBJECTS = ("subject", "patient", "participant")
_INPUT_HINTS = {
    "id": ("name", "the column that identifies each row, or its subject"),
    "label": ("name", "each row's class: adds a classifier and its map"),
    "target": ("name", "a number to predict: adds a regression"),
    "columns": (["first:last"], "use only these: names, numbers from 1, or ranges"),
    "drop": (["name"], "leave these out"),
    "missing": ("drop", 'leave out incomplete rows, and count them; "error" stops'),
}


def init(paths: Paths, where: Where, options: InputOptions, force: bool = False) -> str:
    """Write the configuration, and return what to tell the user, every guess included."""
    config = Location.of(where)
    files = find_files(paths)
    if config in files or (config.exists() and not force):
        raise InputError(f"{config} exists already. Give another name, or --force to replace it.")
    try:
        dataset, reading = _read(files, options)
    except InputError:
        _offer_label(files, options.model_copy(update={"missing": "drop"}))
        raise
    dataset, guesses = _with_guesses(files, dataset, reading)
    reading = reading.model_copy(update=guesses)
    if marks := _marks_to_add(files, dataset, reading):
        options = options.model_copy(update={"missing_values": [*options.missing_values, *marks]})
        dataset, reading = _read(files, options.model_copy(update=guesses))
    if keeps_units := holds_coordinates(dataset):
        reading = reading.model_copy(update={"coded": False})
        dataset = read_input(files, reading)
    settings = options.model_dump(exclude_defaults=True, exclude={"missing"}) | guesses
    if dataset.attrs["dropped_rows"]:
        settings["missing"] = "drop"
    elif "missing" in options.model_fields_set and options.missing != "keep":
        settings["missing"] = options.missing
    copies = copies_in(dataset) if reading.coded and "feature" in dataset.coords else {}
    if dropped := list(copies) if len(copies) < dataset.sizes["feature"] else []:
        settings["drop"] = [*options.drop, *dropped]
        dataset = read_input(files, reading.model_copy(update={"drop": settings["drop"]}))
    for role in ("label", "target"):
        if side_files := options.files(role):
            settings[role] = [_seen_from(config, file) for file in side_files]
    # A dataset's folder stays one, for its partitions and for the files that it gains.
    places = dict.fromkeys(map(_dataset_of, files))
    settings = {"path": [_seen_from(config, place) for place in places], **settings}
    if "missing" not in settings:
        dataset = with_marked_labels(dataset, options)
    survey = survey_of(dataset, guesses, reading.coded, keeps_units)
    if marks:
        survey.advice.append(
            f"The label {named(marks)} is taken to mark rows without a label. If it is a class, "
            "take it out of input.missing_values."
        )
    survey.advice.extend(_on_copies(copies, are_dropped=bool(dropped)))
    name = config.name.removesuffix(".toml")
    proposal = next(filter(None, (kind.propose(survey) for kind in all_kinds().values())))
    text = _configuration(settings, survey, proposal, name, drops_copies=bool(dropped))
    parse_config(text, config.parent)
    config.write(text.encode())
    shown = os.fspath(where) if not isinstance(where, Location) else config.url
    lines = [*survey.description, *survey.advice]
    lines.append(f"Wrote {shown}. Next: riemdask run {shlex.quote(shown)}")
    if proposal.is_map or (survey.supervised and (reading.coded or "feature" in dataset.coords)):
        results = shlex.quote(f"{shown.removesuffix('.toml')}-results")
        lines.append(f"Then, for new rows: riemdask predict {results} FILE")
    return "\n".join(lines)


def _read(files: Paths, options: InputOptions) -> tuple[xr.Dataset, RunOptions]:
    """The data as a run will read them, and how: `coded` if they are for an encoder."""
    given = options.model_dump(exclude_unset=True)
    whole = RunOptions.model_validate({"missing": "keep", **given, "coded": True})
    dataset = read_input(files, whole)
    if _is_for_an_encoder(dataset):
        return dataset, whole
    plain = whole.model_copy(update={"coded": False})
    if whole.missing != "keep" or _lacks_only_labels(dataset := without_empty_cells(dataset)):
        return dataset, plain
    # Incomplete rows are counted here, and the configuration then says what happens to them.
    plain = plain.model_copy(update={"missing": "drop"})
    return read_input(files, plain), plain


def _lacks_only_labels(dataset: xr.Dataset) -> bool:
    """Whether some rows lack their label or target, and none a feature."""
    outcomes = (dataset[role].values for role in ROLES if role in dataset)
    return any(lacks_label(values).any() for values in outcomes) and not has_gaps(dataset["X"])


def _is_for_an_encoder(dataset: xr.Dataset) -> bool:
    """A table; or a bare array, if it has gaps to fill."""
    if why_no_table(dataset) or dataset.attrs.get("one_unit"):
        return False
    names = dataset.indexes.get("feature", [])
    return any(isinstance(name, str) for name in names) or has_gaps(dataset["X"])


def _with_guesses(
    files: Paths, dataset: xr.Dataset, options: RunOptions
) -> tuple[xr.Dataset, dict[str, Any]]:
    """The roles that are guessed, unless that would cost rows; and the data under them."""
    if guesses := _guess_roles(dataset, options):
        with contextlib.suppress(InputError):
            guessed = read_input(files, options.model_copy(update=guesses))
            if guessed.sizes["sample"] == dataset.sizes["sample"]:
                return guessed, guesses
    return dataset, {}


def _marks_to_add(files: Paths, dataset: xr.Dataset, reading: RunOptions) -> list[str]:
    """Labels such as NA, where `missing_values` makes gaps of them: an array's text stays."""
    if reading.missing == "error" or not (marks := words_for_no_label(dataset)):
        return []
    marking = reading.model_copy(update={"missing_values": [*reading.missing_values, *marks]})
    with contextlib.suppress(InputError):
        if not words_for_no_label(read_input(files, marking)):
            return marks
    return []


def _on_copies(copies: dict[str, str], are_dropped: bool) -> list[str]:
    advice = []
    for role in dict.fromkeys(copies.values()):
        names = named([name for name in copies if copies[name] == role], 8)
        if are_dropped:
            advice.append(
                f"Left out for giving the {role} away: {names}. To use such a column all the "
                "same, take it out of input.drop."
            )
        else:
            advice.append(f"These give the {role} away, and are all that there is: {names}.")
    return advice


def _offer_label(files: Paths, options: InputOptions) -> None:
    """Raise a better error if the target that couldn't be read is a column of words."""
    if len(options.target) != 1 or options.label:
        return
    try:
        dataset = read_input(
            files, options.model_copy(update={"label": options.target, "target": []})
        )
    except InputError:
        return
    values = some_rows(dataset)["label"].values
    words = [str(value) for value in values if not re.match(r"\W*\d", str(value))]
    if len(words) > len(values) / 2:
        raise InputError(
            f"The target {quoted(options.target[0])} holds words, such as {quoted(words[0])}, and "
            "a target is a number. To predict them as classes, give "
            f"--label {one_line(shlex.quote(options.target[0]))} in place of --target."
        ) from None


def _guess_roles(dataset: xr.Dataset, options: InputOptions) -> dict[str, Any]:
    """Only from names that say so: an identifier, and a column called label, class or target."""
    features = [name for name in dataset.indexes.get("feature", []) if isinstance(name, str)]
    kinds = kinds_of(coded_table(dataset["X"], dataset))
    numeric = [name for name in features if kinds[name] == "numbers"]
    names = list(dict.fromkeys([*numeric, *features, *dataset.attrs.get("text_columns", [])]))
    free = [name for name in names if canonical(name) not in map(canonical, options.columns)]
    guesses: dict[str, Any] = {}
    found = [*filter(looks_like_identifier, free), *(n for n in free if canonical(n) in _SUBJECTS)]
    if found and identifiers_of(dataset) is None:
        guesses["id"] = found[0]
    if "label" in dataset or "target" in dataset:
        return guesses
    for name in free:
        if canonical(name) in ("label", "class", "target"):
            measured = name in numeric and not is_code(
                some_rows(dataset)["X"].sel(feature=name).values, _MOST_CLASSES
            )
            return guesses | {"target" if measured else "label": [name]}
    return guesses


def _dataset_of(file: Location) -> Location:
    inner = f"/{file.partition}{file.name}"
    return Location(file.url.removesuffix(inner)) if file.partition else file


def _seen_from(config: Location, file: Location) -> str:
    """Relative if the file lies under the configuration's folder, so that both can move."""
    return file.url.removeprefix(config.parent.url.rstrip("/") + "/") if file.is_local else file.url


def _configuration(
    settings: dict[str, Any], survey: Survey, proposal: Proposal, name: str, drops_copies: bool
) -> str:
    """`settings` are the keys of [input]; the results go to a folder called after `name`."""
    width = _width(survey, proposal)
    sections = [
        [
            "# riemdask run: paths start from this file's folder. Lines with # show other choices.",
            "#",
            *comments([*survey.description, *survey.advice]),
        ],
        _input(settings, drops_copies),
        section(
            "test",
            Setting("fraction", 0.2, "rows held out, to measure errors fairly"),
            Setting("by", "site", "hold out whole sites or subjects", active=False),
            Setting("after", "date", "hold out the latest rows", active=False),
            active=survey.is_testable,
        ),
        _prepare(survey, width),
        section("metric", *proposal.metric),
    ]
    if proposal.solver:
        sections.append(section("solver", *proposal.solver))
    sections += _analyses(survey, width, proposal.is_map)
    sections += [
        section(
            "output",
            Setting("path", f"{name}-results", "report.html appears here"),
            Setting("export", ["csv"], 'each row\'s results as tables; or "parquet"'),
        ),
        section(
            "cluster",
            Setting("workers", 4, "by default, as many as this machine suits"),
            active=False,
        ),
    ]
    return "\n\n".join("\n".join(lines) for lines in sections) + "\n"


def _input(settings: dict[str, Any], drops_copies: bool) -> list[str]:
    lines = []
    for key, value in settings.items():
        single = key in ("path", "label", "target") and len(value) == 1
        _, comment = _INPUT_HINTS.get(key, (None, ""))
        if key == "drop" and drops_copies:
            comment += ", with any that give the answer away"
        lines.append(Setting(key, value[0] if single else value, comment))
    for key, (example, comment) in _INPUT_HINTS.items():
        if key not in settings:
            lines.append(Setting(key, example, comment, active=False))
    return section("input", *lines)


def _width(survey: Survey, proposal: Proposal) -> int:
    """The dimension in which the metric is learned."""
    if survey.n_features <= min(proposal.most_features, survey.n_rows):
        return survey.n_features
    spanned = max(1, survey.n_rows // 2)
    return min(proposal.reduced_features, proposal.most_features, spanned)


def _prepare(survey: Survey, width: int) -> list[str]:
    standardize = False if survey.field or survey.keeps_units else "auto"
    if survey.encode:
        first = Setting("encode", True, "words, dates and gaps become well-scaled numbers")
    else:
        first = Setting(
            "standardize", standardize, "unit variance for columns, but not for pixels or genes"
        )
    lines = [
        first,
        Setting("n_components", width, "reduce by PCA first", active=width < survey.n_features),
    ]
    if survey.field and (latitude := survey.field.geographic("latitude")):
        regular = latitude in survey.field.dims
        lines.append(Setting("weights", "coslat", "count each cell by its area", active=regular))
    if survey.images:
        lines.append(Setting("deskew", True, "straighten slanted handwriting", active=False))
    return section("prepare", *lines)


def _analyses(survey: Survey, width: int, is_map: bool) -> list[list[str]]:
    """The sections of those that suit the data, and of some more as comments."""
    count = Setting("n_clusters", "auto", "or a number; also lists the most isolated rows")
    sections = [
        section("map", Setting("n_components", 2, "the map's dimension, from 1 to 3"))
        if is_map
        else section("pga", Setting("n_components", min(20, width), "scores to keep")),
        section("clusters", count, active=not survey.supervised and survey.n_rows > 1),
    ]
    if survey.has_target:
        sections.append(section("regression", Setting("alpha", 0.0, "the ridge penalty")))
    if survey.has_label:
        size = Setting(
            "n_components", 2, "the map's dimension: 2 to look at, 10 for fewer mistakes"
        )
        compared = Setting("n_neighbors", 1, "classify the held-out rows by PGA scores, and by PCA")
        shuffles = Setting("n_permutations", 999, "test whether the classes' means differ")
        sections += [
            section("classification", size),
            section("neighbors", compared, active=False),
            section("groups", shuffles, active=False),
        ]
    if survey.is_testable:
        rivals = Setting(
            "methods", ["linear", "constant", "boosting"], "to compare with; [] for none"
        )
        sections.append(section("baselines", rivals, active=False))
    columns = Setting("on", "features", 'nonlinear correlations; or "scores"')
    return [*sections, section("correlate", columns, active=False)]
