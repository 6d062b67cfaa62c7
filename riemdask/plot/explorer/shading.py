"""The colours of a column, with their legend or colour bar as HTML in which names are text."""

from dataclasses import dataclass
from html import escape

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex

from riemdask.plot._drawing import BLUE, INK, PALE_GREY, PALETTE, RED
from riemdask.wording import counted

_GAP = to_hex(PALE_GREY)
_NO = "#9dbfe0"
# Grey is for gaps.
_USUAL = [to_hex(colour) for colour in PALETTE if len(set(colour[:3])) > 1]
_ALL = [*_USUAL, *map(to_hex, colormaps["tab20b"](np.arange(20).reshape(5, 4).T.ravel()))]
_SCALE = [to_hex(colour) for colour in colormaps["viridis"](np.linspace(0, 0.96, 48))]
_TAIL = 0.05
_LONGEST_NAME = 80
_DAY = 86_400


@dataclass(frozen=True, eq=False)
class Shading:
    """Each row's position (m,) in the `palette`, whose last colour is that of a gap."""

    shades: np.ndarray
    palette: list[str]
    legend: str


def plain(n_rows: int) -> Shading:
    return Shading(np.zeros(n_rows, np.uint8), [BLUE, _GAP], "")


def of_flags(codes: np.ndarray) -> Shading:
    return _with_legend(codes, ["no", "yes"], [_NO, RED])


def of_words(codes: np.ndarray, words: list[str]) -> Shading:
    """`codes` are −1 for a gap. Among very many words, only the commonest get a colour."""
    if len(words) <= len(_ALL):
        return _with_legend(codes, words, _ALL[: len(words)])
    counts = np.bincount(codes[codes >= 0], minlength=len(words))
    kept = np.sort(np.argsort(-counts, kind="stable")[: len(_USUAL)])
    shades = np.append(np.full(len(words), len(kept)), -1)
    shades[kept] = np.arange(len(kept))
    names = [*(words[at] for at in kept), counted(len(words) - len(kept), "other")]
    return _with_legend(shades[codes], names, [*_USUAL, INK])


def of_numbers(values: np.ndarray, are_dates: bool = False) -> Shading:
    """Dates are seconds since 1970. Far values get the colours of the bar's ends."""
    known = values[np.isfinite(values)]
    if not len(known):
        return of_words(np.full(len(values), -1), [])
    low, high = bulk(known)
    share = (np.clip(values, low, high) - low) / ((high - low) or 1)
    shades = np.where(np.isnan(values), len(_SCALE), np.rint(share * (len(_SCALE) - 1)))
    ticks = np.array([low, (low + high) / 2, high])
    names = _dates(ticks) if are_dates else _figures(ticks)
    first = "≤ " if known.min() < low else ""
    last = "≥ " if known.max() > high else ""
    legend = (
        f'<div class="bar" style="background: linear-gradient(90deg, {", ".join(_SCALE)})"></div>'
        f'<div class="ticks"><span>{first}{names[0]}</span> <span>{names[1]}</span> '
        f"<span>{last}{names[2]}</span></div>"
    )
    if np.isnan(values).any():
        legend += f"<ul>{_entry('missing', _GAP)}</ul>"
    return Shading(shades.astype(np.uint8), [*_SCALE, _GAP], legend)


def bulk(values: np.ndarray, reach: float = 1) -> tuple[float, float]:
    """The range of the values that lie within `reach` times its width of the middle 90%."""
    # In a column that is nearly all zeros, it is the other values that need the colours.
    for each in (values, np.unique(values)):
        low = np.quantile(each, _TAIL, method="higher")
        high = np.quantile(each, 1 - _TAIL, method="lower")
        if high > low:
            margin = reach * (high - low)
            near = each[(each >= low - margin) & (each <= high + margin)]
            return near.min(), near.max()
    return values.min(), values.max()


def _figures(ticks: np.ndarray) -> list[str]:
    """With enough digits to tell them apart."""
    span = np.ptp(ticks) or 1
    if not 1e-4 < span < 1e9:
        return [f"{tick:.4g}" for tick in ticks]
    decimals = max(2 - int(np.floor(np.log10(span))), 0)
    commas = "," if np.abs(ticks).max() >= 10_000 else ""
    return [f"{tick:z{commas}.{decimals}f}" for tick in ticks]


def _dates(seconds: np.ndarray) -> list[str]:
    unit = "D" if np.ptp(seconds) > 3 * _DAY else "s"
    dates = seconds.astype("datetime64[s]").astype(f"datetime64[{unit}]")
    return [str(date).replace("T", " ") for date in dates]


def _with_legend(codes: np.ndarray, names: list[str], colours: list[str]) -> Shading:
    shades = np.where(codes < 0, len(names), codes).astype(np.uint8)
    names = [*names, "missing"]
    palette = [*colours, _GAP]
    entries = "".join(_entry(names[at], palette[at]) for at in np.unique(shades))
    return Shading(shades, palette, f"<ul>{entries}</ul>")


def _entry(name: str, colour: str) -> str:
    short = name if len(name) <= _LONGEST_NAME else f"{name[:_LONGEST_NAME]}…"
    return f'<li><i style="background: {colour}"></i>{escape(short)}</li>'
