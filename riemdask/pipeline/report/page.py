"""One self-contained HTML page: the answer and its picture, what calls for care, then the rest."""

import json
from collections.abc import Iterator
from dataclasses import replace
from importlib.resources import files
from pathlib import PurePosixPath
from typing import Any

import jinja2

from riemdask._version import __version__
from riemdask.pipeline.report.chapter import Chapter, Picture, Subject, Table
from riemdask.pipeline.report.trust import accuracy, all_checks, calls_for_care, verdict
from riemdask.wording import counted, listed

_MOST_WORKERS = 8
_MOST_ITEMS = 30
# More would push the cautions off the first screen.
_LEADING_ANSWERS = 2


def render_page(subject: Subject, chapters: list[Chapter]) -> str:
    chapters = sorted(chapters, key=lambda chapter: chapter.rank)
    checks = all_checks(subject, chapters)
    answers = [answer for each in chapters if not each.is_aside for answer in each.answers]
    lead, chapters = _take_lead(chapters)
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    template = files(__package__).joinpath("page.html.j2").read_text(encoding="utf-8")
    return environment.from_string(template).render(
        title=title_of(subject),
        facts=_facts(subject),
        explore=subject.part("explore").get("file"),
        answers=answers[:_LEADING_ANSWERS],
        more_answers=answers[_LEADING_ANSWERS:],
        lead=lead,
        verdict=verdict(checks),
        cares=[check for check in checks if calls_for_care(check)],
        other_checks=[check for check in checks if not calls_for_care(check)],
        chapters=[each for each in chapters if each.pictures or each.tables],
        accuracy=accuracy(subject),
        settings=_settings(subject),
        timings=_timings(subject),
        versions=subject.summary.get("versions") or {"riemdask": __version__},
    )


def _take_lead(chapters: list[Chapter]) -> tuple[Picture | None, list[Chapter]]:
    """The first picture of a chapter that answers, and the chapters without it."""
    for at, chapter in enumerate(chapters):
        if chapter.answers and chapter.pictures and not chapter.is_aside:
            rest = replace(chapter, pictures=chapter.pictures[1:])
            return chapter.pictures[0], [*chapters[:at], rest, *chapters[at + 1 :]]
    return None, chapters


def title_of(subject: Subject) -> str:
    names = [PurePosixPath(str(path)).name for path in subject.part("input").get("paths", [])]
    if len(names) > 2:
        return f"{names[0]} and {len(names) - 1} more files"
    return " and ".join(names) or "Results"


def _facts(subject: Subject) -> list[str]:
    source = subject.part("input")
    summary = subject.summary
    facts = [
        counted(source[key], noun)
        for key, noun in (("n_samples", "row"), ("n_features", "feature"))
        if source.get(key)
    ]
    fates = {"n_test": "held out", "n_set_aside": "set aside", "dropped_rows": "dropped"}
    facts += [f"{counted(source[key], 'row')} {fates[key]}" for key in fates if source.get(key)]
    if summary.get("run") is not None:
        facts.append(f"run {summary['run']}")
    if summary.get("finished"):
        facts.append(f"{summary['finished'][:16].replace('T', ' ')} UTC")
    return facts


def _settings(subject: Subject) -> list[tuple[str, list[tuple[str, str]]]]:
    """Each section's name, with its keys and values as they would be typed."""
    given = subject.part("settings")
    sections = {"general": {k: v for k, v in given.items() if not isinstance(v, dict)}}
    sections |= {name: keys for name, keys in given.items() if isinstance(keys, dict)}
    fitted = subject.part("metric")
    sections["fitted metric"] = fitted
    if "metric" in sections and fitted:
        # "auto" has the keys of two kinds, and only those of one had an effect.
        used = subject.metric_kind.Settings.model_fields
        sections["metric"] = {k: v for k, v in sections["metric"].items() if k in used}
    typed = {name: list(_entries(keys)) for name, keys in sections.items()}
    return [(name, entries) for name, entries in typed.items() if entries]


def _timings(subject: Subject) -> list[Table]:
    tables = []
    if stages := subject.summary.get("stages"):
        rows = [
            [s["name"], "reused" if s.get("reused") else _duration(s["seconds"])] for s in stages
        ]
        if subject.summary.get("seconds") is not None:
            rows.append(["in all", _duration(subject.summary["seconds"])])
        solves = subject.summary.get("solves")
        caption = "" if solves is None else f"This run solved {counted(solves, 'geodesic')}."
        tables.append(Table(caption, ["stage", "time"], rows))
    cluster = subject.part("cluster")
    workers = sorted(cluster.get("workers") or [], key=lambda w: -(w["peak_memory"] or 0))
    rows = [
        [f"worker {w['name']}", _gigabytes(w["peak_memory"]), _gigabytes(w["memory_limit"])]
        for w in workers[:_MOST_WORKERS]
    ]
    if cluster.get("driver_peak_memory"):
        rows.append(["driver", _gigabytes(cluster["driver_peak_memory"]), "–"])
    if rows:
        caption = ""
        if len(workers) > _MOST_WORKERS:
            caption = f"The {_MOST_WORKERS} largest of {len(workers):,} workers."
        tables.append(Table(caption, ["process", "peak memory", "limit"], rows))
    return tables


def _entries(keys: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in keys.items():
        if isinstance(value, dict):
            yield from _entries(value, f"{prefix}{key}.")
        elif isinstance(value, list | tuple):
            if value:
                yield prefix + key, listed(map(_typed, value), _MOST_ITEMS)
        elif isinstance(value, float):
            yield prefix + key, f"{value:g}"
        elif value is not None:
            yield prefix + key, _typed(value)


def _typed(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def _gigabytes(size: int | None) -> str:
    return f"{size / 1e9:.2f} GB" if size else "–"


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
