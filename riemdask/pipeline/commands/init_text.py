"""The text of the configuration that `riemdask init` writes."""

import json
import textwrap
from dataclasses import dataclass
from typing import Any

from riemdask.wording import one_line

_FEWEST_ROWS_TO_SPLIT = 50
_MOST_FEATURES_UNREDUCED = 200
_REDUCED_FEATURES = 50
_COMMENT_COLUMN = 34

_INPUT_HINTS = {
    "id": ("name", "the column that identifies each row"),
    "label": ("name", "each row's class: the metric learns to tell classes apart"),
    "target": ("name", "a number to predict: adds a regression"),
    "columns": (["first:last"], "use only these: names, numbers from 1, or ranges"),
    "drop": (["name"], "leave these out"),
    "missing": ("drop", 'leave out incomplete rows, and count them; "error" stops'),
}


@dataclass(frozen=True)
class Survey:
    """What was found in the data."""

    description: list[str]
    n_rows: int
    n_features: int
    has_label: bool
    has_target: bool
    images: bool
    advice: list[str]


def render(settings: dict[str, Any], survey: Survey, name: str) -> str:
    """`settings` are the keys of [input]; the results go to a folder called after `name`."""
    split = (survey.has_label or survey.has_target) and survey.n_rows >= _FEWEST_ROWS_TO_SPLIT
    sections = [
        [
            "# riemdask run: paths start from this file's folder. Lines with # show other choices.",
            "#",
            *_comments([*survey.description, *survey.advice]),
        ],
        _input(settings),
        _section("test", split, ("fraction", 0.2, "rows held out, to measure errors fairly")),
        _prepare(survey),
        _metric(survey),
        _section("pga", True, ("n_components", min(20, _width(survey)), "scores to keep")),
    ]
    if survey.has_target:
        sections.append(_section("regression", True, ("alpha", 0.0, "the ridge penalty")))
    if survey.has_label:
        compared = ("n_neighbors", 1, "classify the held-out rows by PGA scores, and by PCA")
        sections.append(_section("neighbors", split, compared))
    sections += [
        _section("correlate", False, ("on", "features", 'nonlinear correlations; or "scores"')),
        _section(
            "output",
            True,
            ("path", f"{name}-results", "report.html appears here"),
            ("export", ["csv"], 'scores and predictions as tables; or "parquet"'),
        ),
        _section("cluster", False, ("workers", 4, "by default, as many as this machine suits")),
    ]
    return "\n\n".join("\n".join(lines) for lines in sections) + "\n"


def _input(settings: dict[str, Any]) -> list[str]:
    lines = ["[input]"]
    for key, value in settings.items():
        single = key in ("path", "label", "target") and len(value) == 1
        lines.append(_line(key, value[0] if single else value, _INPUT_HINTS.get(key, ("", ""))[1]))
    unset = (key for key in _INPUT_HINTS if key not in settings)
    return lines + [_line(key, *_INPUT_HINTS[key], active=False) for key in unset]


def _width(survey: Survey) -> int:
    """The dimension in which the metric is learned."""
    spanned = max(1, survey.n_rows // 2)
    if survey.n_features > min(_MOST_FEATURES_UNREDUCED, survey.n_rows):
        return min(_REDUCED_FEATURES, spanned)
    return survey.n_features


def _prepare(survey: Survey) -> list[str]:
    width = _width(survey)
    lines = [
        "[prepare]",
        _line("standardize", "auto", "unit variance for a table's columns, but not for pixels"),
        _line("n_components", width, "reduce by PCA first", active=width < survey.n_features),
    ]
    if survey.images:
        lines.append(_line("deskew", True, "straighten slanted handwriting", active=False))
    return lines


def _metric(survey: Survey) -> list[str]:
    supervised = survey.has_label or survey.has_target
    lines = [
        "[metric]",
        _line("kind", "auto", 'lmnn with a label or target, else covariance; or "euclidean"'),
        _line("form", "diagonal", '"full" also learns directions, and takes longer'),
        _line("rho", "auto", "how sharply the local metrics give way to each other"),
    ]
    if not supervised:
        centers = max(1, min(10, survey.n_rows // 20))
        return [*lines, _line("n_centers", centers, "local metrics", active=centers < 10)]
    if survey.has_target:
        bins = max(2, min(5, survey.n_rows // 10))
        lines.append(_line("n_bins", bins, "learn from the target, cut into this many bins"))
    return lines


def _section(name: str, active: bool, *entries: tuple[str, Any, str]) -> list[str]:
    title = f"[{name}]" if active else f"# [{name}]"
    return [title, *(_line(*entry, active=active) for entry in entries)]


def _line(key: str, value: Any, comment: str, active: bool = True) -> str:
    line = f"{'' if active else '# '}{key} = {_toml(value)}"
    return f"{line:<{_COMMENT_COLUMN - 2}}  # {comment}" if comment else line


def _toml(value: Any) -> str:
    # JSON's values are TOML's too, except that TOML wants DEL escaped as well.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _comments(paragraphs: list[str]) -> list[str]:
    """Users' names come up here, and no character of theirs may end the comment."""
    return [f"# {line}" for text in paragraphs for line in textwrap.wrap(one_line(text), 96)]
