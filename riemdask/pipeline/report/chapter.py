"""What an analysis builds its part of the report from: answers, checks, pictures and tables."""

import base64
import io
import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import dask.array as da
import matplotlib.style
import numpy as np
import xarray as xr
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure

from riemdask.learning.classes import lacks_label
from riemdask.pipeline.learners import MetricKind, all_kinds
from riemdask.storage.lazy import at_hand, per_chunk
from riemdask.wording import counted

Level = Literal["failed", "caution", "passed", "note"]

# Fewer held-out rows than this deserve a caution.
FEW_ROWS = 30
RARE_TRAIT = "They may share a rare word or a gap. To see the rest better, leave that column out."
_NEARLY_ALL = 0.9
_MOST_NARROW_COLUMNS = 4
_MOST_NARROW_LETTERS = 48
_SVG_DPI = 72
_MARGIN_INCHES = 0.1
_STYLE = {
    # Text stays text, so that the browser's fonts draw the scripts that Matplotlib's lacks.
    "svg.fonttype": "none",
    "svg.hashsalt": "riemdask",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 11,
}


@dataclass(frozen=True, eq=False)
class Subject:
    """What a report is about: results, their summary, and the model's estimators by store."""

    results: xr.Dataset
    summary: dict[str, Any]
    estimators: dict[str, Any] = field(default_factory=dict)

    def part(self, name: str) -> dict[str, Any]:
        """A section of the summary; empty where that stage didn't run."""
        return self.summary.get(name) or {}

    @property
    def metric_kind(self) -> type[MetricKind]:
        """The base class stands in where the summary has no metric."""
        return all_kinds().get(self.part("metric").get("kind", ""), MetricKind)

    @property
    def is_curved(self) -> bool:
        return self.part("metric").get("kind") != "euclidean"

    @property
    def is_encoded(self) -> bool:
        """Whether an encoder prepared the rows. It tames long tails and wild cells."""
        return bool(self.part("input").get("is_encoded"))

    def n_independent(self, scores: dict[str, Any]) -> int:
        """How many independent rows the held-out ones behind these `scores` are worth."""
        source = self.part("input")
        return scores.get("n_units", source.get("n_test_units", source.get("n_test", 0)))

    def n_unlabelled(self, role: str) -> int:
        """How many rows lack a "label", or a "target"."""
        return self.part("input").get("n_unlabelled", {}).get(role, 0)

    def how_to_test(self, role: str) -> str:
        """What to do, or what is amiss, if no held-out row was judged by its `role`."""
        if self.part("settings").get("test") and self.n_unlabelled(role):
            return f"No held-out row has a {role}."
        return "Add a [test] section to hold rows out."

    @property
    def origin(self) -> str:
        """What the Logs start from: "mean" or "base point"."""
        return self.summary.get("logs_from", "mean")

    def drawn(
        self, columns: xr.Dataset, held_out: bool = False, unlabelled: bool = False
    ) -> xr.Dataset:
        """Of results along `sample`: the held-out rows, or all that weren't set aside.

        With `unlabelled`, also every row that has no label.
        """
        if held_out:
            chosen = at_hand(self.results["held_out"])
        elif "set_aside" in self.results:
            chosen = ~at_hand(self.results["set_aside"])
        else:
            return at_hand(columns)
        if unlabelled:
            labels = at_hand(self.results["label"])
            chosen = chosen | xr.apply_ufunc(
                lacks_label, labels, dask="parallelized", output_dtypes=[bool]
            )
        return _rows_where(at_hand(columns), chosen)


@dataclass(frozen=True)
class Answer:
    """One number in large type, what it is, and the sentence that puts it in context."""

    figure: str
    unit: str
    sentence: str


@dataclass(frozen=True)
class Check:
    level: Level
    text: str


@dataclass(frozen=True)
class Picture:
    source: str
    caption: str
    wide: bool


@dataclass(frozen=True)
class Table:
    """Rows of text, of which the first `n_words` columns are words and the rest numbers."""

    caption: str
    header: list[str]
    rows: list[list[str]]
    n_words: int = 1

    @property
    def is_wide(self) -> bool:
        """Whether it needs the page's whole width."""
        columns = zip(*self.rows, strict=False)
        letters = sum(max(map(len, column)) for column in columns)
        return len(self.header) > _MOST_NARROW_COLUMNS or letters > _MOST_NARROW_LETTERS


@dataclass(frozen=True)
class Chapter:
    """`answers`, cautions and failures go to the top of the page; the rest under the `heading`.

    The lowest `rank` leads the page, with its first picture: what was asked for most pointedly
    comes first. A chapter that `is_aside` bears on no answer of the run, so its own answers stay
    under its heading, and its checks are only notes.
    """

    heading: str
    answers: Sequence[Answer] = ()
    checks: Sequence[Check] = ()
    pictures: Sequence[Picture] = ()
    tables: Sequence[Table] = ()
    rank: int = 50
    is_aside: bool = False


def picture(
    draw: Callable[..., Any],
    caption: str,
    size: tuple[float, float] = (5.4, 4.4),
    wide: bool = False,
) -> Picture:
    """What `draw(ax=...)` draws, as an image that the page carries inside it."""
    image = io.BytesIO()
    # A user's matplotlibrc, with LaTeX say, has no bearing on the page.
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        figure = Figure(figsize=size, dpi=_SVG_DPI, layout="constrained")
        FigureCanvasSVG(figure)
        draw(ax=figure.add_subplot())
        # Left to lay the figure out or to crop it, `savefig` would draw everything twice.
        figure.get_layout_engine().execute(figure)  # type: ignore[union-attr]
        figure.set_layout_engine(None)
        # Figures side by side must keep equal sizes.
        crop = figure.get_tightbbox().padded(_MARGIN_INCHES) if wide else None
        metadata = {"Date": None, "Creator": None}
        figure.savefig(image, format="svg", dpi=150, bbox_inches=crop, metadata=metadata)
    source = f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"
    return Picture(source, caption, wide)


def _rows_where(columns: xr.Dataset, chosen: xr.DataArray) -> xr.Dataset:
    """The chosen rows of variables of one or two dimensions, filtered inside their chunks."""
    columns = columns.transpose("sample", ...)
    if not columns.chunks:
        return columns.isel(sample=chosen.values.astype(bool))
    keep = chosen.chunk(sample=columns.chunksizes["sample"]).data.astype(bool)
    # Not `compute_chunk_sizes`, which builds and computes a graph for every chunk.
    sizes = tuple(per_chunk(keep, _count, "count-held-out").compute())
    kept = {}
    for name in columns:
        values = columns[name].chunk().data
        values = values.rechunk((*keep.chunks, -1)[: values.ndim])
        mask = keep[:, None] if values.ndim > 1 else keep
        chunks = (sizes, *values.chunks[1:])
        picked = da.map_blocks(_pick, values, mask, chunks=chunks, dtype=values.dtype)
        kept[name] = (columns[name].dims, picked)
    return xr.Dataset(kept)


def _count(index: tuple[int, ...], keep: np.ndarray) -> int:
    return int(keep.sum())


def _pick(values: np.ndarray, keep: np.ndarray) -> np.ndarray:
    return values[keep.ravel()]


def error_interval(subject: str, error: float, n_rows: int, count: int) -> Check:
    """How far the share of mistakes on all new rows may be from that on the held-out ones.

    Those are `n_rows`, and worth `count` independent ones.
    """
    count = min(count, n_rows)
    low, high = share_interval(error, count)
    return Check(
        "note" if count >= FEW_ROWS else "caution",
        f"On {counted(n_rows, 'held-out row')}{worth(n_rows, count)}, {subject} could lie "
        f"anywhere from {low:.1%} to {high:.1%} (a 95% interval).",
    )


def share_interval(share: Any, count: Any) -> tuple[Any, Any]:
    """Agresti and Coull's, at 95%, which stays honest for a share near 0 or 1."""
    rate = (share * count + 2) / (count + 4)
    margin = 2 * np.sqrt(rate * (1 - rate) / (count + 4))
    return np.maximum(rate - margin, 0), np.minimum(rate + margin, 1)


def worth(n_rows: int, count: int) -> str:
    """What to add to a number of rows, if they are far fewer independent ones."""
    return f" (worth {counted(count, 'independent one')})" if count < _NEARLY_ALL * n_rows else ""


def number(value: float | None, digits: int = 3) -> str:
    """Some significant digits, with an exponent only for the very small and the very large."""
    if value is None or not math.isfinite(value):
        return "–"
    if value == 0:
        return "0"
    magnitude = math.floor(math.log10(abs(value)))
    if not -4 < magnitude < 9:
        mantissa, exponent = f"{value:.1e}".split("e")
        return f"{mantissa.removesuffix('.0')}e{int(exponent)}"
    return f"{value:,.{max(digits - 1 - magnitude, 0)}f}"


def fixed(value: float | None, decimals: int = 2) -> str:
    return "–" if value is None or not math.isfinite(value) else f"{value:z.{decimals}f}"
