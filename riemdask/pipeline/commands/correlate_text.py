"""Correlations as a table for the terminal."""

import pandas as pd
import xarray as xr

from riemdask.correlation import pair_table
from riemdask.correlation.pairwise import LEVEL
from riemdask.pipeline.pairs import UNDERSTATED
from riemdask.wording import counted, one_line

_HEADS = ("column", "other", "information", "p", "q", "Pearson", "Riemann-P.", "model", "rows")
_LEFT_ALIGNED = (0, 1, 7)
_MOST_BENT = 5
_LEAST_P_SHOWN = 1e-99
_LEGEND = (
    "information: 0 for unrelated columns, 1 for an exact line or curve, |r| if Gaussian.\n"
    "p: as if this were the only pair tested. q: allowing for all of them (Benjamini-Hochberg)."
)


def describe_pairs(result: xr.Dataset, top: int) -> str:
    """The verdict, the strongest `top` pairs (all for 0), and the curves that those leave out."""
    table = pair_table(result)
    if table.empty:
        return "No pair could be tested."
    count, significant = len(table), table["q_value"] < LEVEL
    curved = significant & (table["model"] != "linear")
    verdict = (
        f"{significant.sum():,} of {counted(count, 'pair')} tested "
        f"show{'s' * int(significant.sum() == 1)} dependence (q < {LEVEL})"
        f"{f', {curved.sum():,} of them along a curve' if curved.any() else ''}."
    )
    if count * LEVEL >= 1:
        verdict += f"\nGo by q: about {count * LEVEL:,.0f} would have p < {LEVEL} by chance alone."
    shown, rest = table.iloc[: top or count], table.iloc[top or count :]
    gap = (rest["information"] - rest["pearson"].abs())[curved.iloc[len(shown) :]]
    sections = {
        "": shown[shown["q_value"] < LEVEL],
        "No evidence of dependence:": shown[shown["q_value"] >= LEVEL],
        "Weaker, but along a curve that Pearson understates:": rest.loc[
            gap[gap > UNDERSTATED].nlargest(_MOST_BENT).index
        ],
    }
    lines = _aligned({title: _cells(rows) for title, rows in sections.items() if len(rows)})
    if left_out := count - sum(map(len, sections.values())):
        lines.append(f"... and {left_out:,} more; --top 0 shows all.")
    return "\n\n".join([verdict, "\n".join(lines), _LEGEND])


def _cells(table: pd.DataFrame) -> list[list[str]]:
    return [
        [
            one_line(row.feature),
            one_line(row.feature_other),
            f"{row.information:.3f}",
            _chance(row.p_value),
            _chance(row.q_value),
            f"{row.pearson:z.3f}",
            # It measures how well a model fits, and means nothing without evidence for the model.
            f"{row.riemann_pearson:.3f}" if row.q_value < LEVEL else "-",
            row.model if row.q_value < LEVEL else "-",
            f"{row.n_samples:,}",
        ]
        for row in table.itertuples()
    ]


def _aligned(sections: dict[str, list[list[str]]]) -> list[str]:
    every_row = [_HEADS, *(row for rows in sections.values() for row in rows)]
    widths = [max(map(len, column)) for column in zip(*every_row, strict=True)]
    layout = "  ".join(
        f"{{:{'<' if at in _LEFT_ALIGNED else '>'}{width}}}" for at, width in enumerate(widths)
    )
    lines = [layout.format(*_HEADS)]
    for title, rows in sections.items():
        lines += ["", title] if title else []
        lines += [layout.format(*row) for row in rows]
    return lines


def _chance(p: float) -> str:
    if p < _LEAST_P_SHOWN:
        return f"<{_LEAST_P_SHOWN:.0e}"
    return f"{p:.3f}" if p >= 0.001 else f"{p:.0e}"
