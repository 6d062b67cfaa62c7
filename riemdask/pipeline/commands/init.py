"""`riemdask init`: look at a user's files, and write a commented configuration that fits them."""

import contextlib
import os
import shlex
from typing import Any

import numpy as np
import xarray as xr

from riemdask.errors import InputError
from riemdask.pipeline.commands.init_text import Survey, render
from riemdask.pipeline.commands.input_text import describe
from riemdask.pipeline.config.file import parse_config
from riemdask.storage.location import Location, Where
from riemdask.storage.options import InputOptions
from riemdask.storage.readers.columns import canonical, looks_like_identifier
from riemdask.storage.readers.dataset import read_input
from riemdask.storage.readers.files import Paths, find_files
from riemdask.wording import listed

_SURVEYED_CELLS = 2_000_000
_MOST_CLASSES = 20
_MOST_CODES = 10
_GIVES_AWAY = 0.95


def init(paths: Paths, where: Where, options: InputOptions, force: bool = False) -> str:
    """Write the configuration, and return what to tell the user, every guess included."""
    config = Location.of(where)
    files = find_files(paths)
    if config in files or (config.exists() and not force):
        raise InputError(f"{config} exists already. Give another name, or --force to replace it.")
    # Incomplete rows are counted here, and the configuration then says what happens to them.
    lenient = options.model_copy(update={"missing": "drop"})
    given = "missing" in options.model_fields_set and options.missing == "error"
    dataset = read_input(files, options if given else lenient)
    guesses = _guess_roles(dataset, options)
    if guesses:
        guessed = None
        with contextlib.suppress(InputError):
            guessed = read_input(files, lenient.model_copy(update=guesses))
        if guessed is not None and guessed.sizes["sample"] == dataset.sizes["sample"]:
            dataset = guessed
        else:
            guesses = {}
    settings = options.model_dump(exclude_defaults=True, exclude={"missing"}) | guesses
    if dataset.attrs["dropped_rows"] or options.missing == "drop":
        settings["missing"] = "drop"
    for role in ("label", "target"):
        if side_files := options.files(role):
            settings[role] = [_seen_from(config, file) for file in side_files]
    settings = {"path": [_seen_from(config, file) for file in files], **settings}
    survey = _survey(dataset, guesses)
    text = render(settings, survey, config.name.removesuffix(".toml"))
    parse_config(text, config.parent)
    config.write(text.encode())
    shown = os.fspath(where) if not isinstance(where, Location) else config.url
    return "\n".join(
        [
            describe(dataset),
            *survey.advice,
            f"Wrote {shown}. Next: riemdask run {shlex.quote(shown)}",
        ]
    )


def _guess_roles(dataset: xr.Dataset, options: InputOptions) -> dict[str, Any]:
    """Only from names that say so: an identifier, and a column called label, class or target."""
    numeric = [name for name in dataset.indexes.get("feature", []) if isinstance(name, str)]
    names = [*numeric, *dataset.attrs.get("text_columns", [])]
    free = [name for name in names if canonical(name) not in map(canonical, options.columns)]
    guesses: dict[str, Any] = {}
    if "sample" not in dataset.coords and (found := list(filter(looks_like_identifier, free))):
        guesses["id"] = found[0]
    if "label" in dataset or "target" in dataset:
        return guesses
    for name in free:
        if canonical(name) in ("label", "class", "target"):
            measured = name in numeric and not _is_code(
                _some_rows(dataset)["X"].sel(feature=name).values, _MOST_CLASSES
            )
            return guesses | {"target" if measured else "label": [name]}
    return guesses


def _survey(dataset: xr.Dataset, guesses: dict[str, Any]) -> Survey:
    rows = _some_rows(dataset)
    advice = [f"The {role} column was guessed from its name." for role in guesses]
    if "feature" in rows.coords:
        X, names = rows["X"].values.astype(float), rows["feature"].values
        codes = [name for name, x in zip(names, X.T, strict=True) if _is_code(x, _MOST_CODES)]
        if 0 < len(codes) < len(names) / 2 and len(X) > 5 * _MOST_CODES:
            advice.append(
                f"These hold only a few whole numbers: {_quoted(codes)}. If those are codes "
                "rather than measurements, drop them."
            )
        if "target" in rows and (twins := names[_follows(X, rows["target"].values)].tolist()):
            advice.append(
                f"These follow the target almost exactly: {_quoted(twins)}. If they are the same "
                "quantity, drop them, or the regression will look better than it is."
            )
    if "label" not in rows and "target" not in rows:
        advice.append("With no label or target, the metric is learned from the data's own spread.")
    return Survey(
        description=describe(dataset).splitlines(),
        n_rows=dataset.sizes["sample"],
        n_features=dataset.sizes["feature"],
        has_label="label" in rows,
        has_target="target" in rows,
        images=len(dataset.attrs.get("image_shape", [])) == 2,
        advice=advice,
    )


def _some_rows(dataset: xr.Dataset) -> xr.Dataset:
    """Rows spread evenly through the data, in memory."""
    step = -(-dataset["X"].size // _SURVEYED_CELLS)
    return dataset.isel(sample=slice(None, None, step)).compute(scheduler="threads")


def _is_code(values: np.ndarray, most: int) -> bool:
    return not (values % 1).any() and len(np.unique(values)) <= min(most, len(values) / 2)


def _follows(X: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Which columns of `X` have a correlation near ±1 with some target."""
    x, y = (values - values.mean(axis=0) for values in (X, targets.reshape(len(X), -1)))
    sizes = np.outer(np.linalg.norm(x, axis=0), np.linalg.norm(y, axis=0))
    return (np.abs(x.T @ y) > _GIVES_AWAY * sizes).any(axis=1)


def _quoted(names: list[Any]) -> str:
    return listed((repr(str(name)) for name in names), 8)


def _seen_from(config: Location, file: Location) -> str:
    """Relative if the file lies under the configuration's folder, so that both can move."""
    return file.url.removeprefix(config.parent.url.rstrip("/") + "/") if file.is_local else file.url
