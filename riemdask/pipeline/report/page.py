"""One self-contained HTML page: the answer, whether to trust it, and then the evidence."""

from importlib.resources import files
from pathlib import PurePosixPath
from typing import Any

import jinja2
import xarray as xr

from riemdask._version import __version__
from riemdask.pipeline.report import figures, tables
from riemdask.pipeline.report.answers import answers
from riemdask.pipeline.report.checks import checks, verdict
from riemdask.pipeline.report.subject import Subject
from riemdask.wording import counted


def render_report(results: xr.Dataset, summary: dict[str, Any]) -> str:
    """The page for a run, or for `riemdask correlate`.

    Parameters
    ----------
    results : Dataset
        As `open_results` gives it, or as `correlate` does. It may be lazy and of any length:
        rows are only sampled or counted, chunk by chunk.
    summary : dict
        The content of summary.json. A part that is missing from either leaves its section out.
    """
    subject = Subject(results, summary)
    found = checks(subject)
    sections = [
        ("Regression", figures.regression(subject), tables.regression(subject)),
        ("Nearest neighbours", figures.neighbors(subject), tables.neighbors(subject)),
        ("Principal geodesics", figures.components(subject), tables.movers(subject)),
        ("Dependence", figures.dependence(subject), tables.strongest_pairs(subject)),
        ("Accuracy of the solves", figures.accuracy(subject), []),
    ]
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    template = files(__package__).joinpath("page.html.j2").read_text(encoding="utf-8")
    return environment.from_string(template).render(
        title=_title(subject),
        facts=_facts(subject),
        answers=answers(subject),
        verdict=verdict(found),
        checks=found,
        sections=[section for section in sections if section[1] or section[2]],
        settings=tables.settings(subject),
        timings=tables.timings(subject),
        versions=summary.get("versions") or {"riemdask": __version__},
    )


def _title(subject: Subject) -> str:
    names = [PurePosixPath(str(path)).name for path in subject.part("input").get("paths", [])]
    if len(names) > 2:
        return f"{names[0]} and {len(names) - 1} more files"
    return " and ".join(names) or "Results"


def _facts(subject: Subject) -> list[str]:
    source, summary = subject.part("input"), subject.summary
    facts = [
        counted(source[key], noun)
        for key, noun in (("n_samples", "row"), ("n_features", "feature"))
        if source.get(key)
    ]
    if source.get("n_test"):
        facts.append(f"{counted(source['n_test'], 'row')} held out")
    if summary.get("run") is not None:
        facts.append(f"run {summary['run']}")
    if summary.get("finished"):
        facts.append(f"{summary['finished'][:16].replace('T', ' ')} UTC")
    return facts
