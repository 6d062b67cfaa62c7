"""What every figure shares: its axes, its colours, and text that stays text."""

from collections.abc import Sequence
from typing import Any

from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colorbar import Colorbar
from matplotlib.patheffects import withStroke

from riemdask.wording import one_line

INK = "#1f2933"
MUTED = "#7b8794"
BLUE = "#2a6fb0"
RED = "#c8412f"
# Ten strong colours, then their ten paler partners.
PALETTE = [colormaps["tab20"](k) for k in (*range(0, 20, 2), *range(1, 20, 2))]

_LONGEST_TEXT = 32


def axes(ax: Axes | None, size: tuple[float, float] = (6.0, 4.4), **kwargs: Any) -> Axes:
    """The caller's axes as they are, or those of a new figure."""
    if ax is not None:
        return ax
    # Imported late: it picks a backend, which callers who bring their axes don't need.
    import matplotlib.pyplot as plt

    _, ax = plt.subplots(figsize=size, layout="constrained", subplot_kw=kwargs)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def literal(text: Any, longest: int = _LONGEST_TEXT) -> str:
    """Users' text as one short line, which Matplotlib won't read as mathematics."""
    line = one_line(text)
    if len(line) > longest:
        # Long names mostly differ at one end or the other.
        line = f"{line[: longest // 2]}…{line[-(longest // 2 - 1) :]}"
    return line.replace("$", r"\$")


def legend(
    ax: Axes, handles: Sequence[Artist], names: Sequence[Any], *, beside: bool = False
) -> None:
    """A legend of users' names, inside the axes or beside them."""
    place: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1)} if beside else {}
    box = ax.legend(
        handles,
        ["x"] * len(names),  # Matplotlib drops an entry whose name starts with an underscore
        frameon=False,
        fontsize="small",
        borderaxespad=0.2,
        labelspacing=0.5 if len(names) <= 14 else 0.15,
        **place,
    )
    for text, name in zip(box.get_texts(), names, strict=True):
        text.set_text(literal(name))


def colour_bar(ax: Axes, colours: ScalarMappable, name: Any = "") -> Colorbar:
    bar = ax.figure.colorbar(colours, ax=ax, label=literal(name), fraction=0.05, pad=0.03)
    bar.outline.set_visible(False)  # type: ignore[operator]
    if bar.solids is not None:
        bar.solids.set_alpha(1)
    return bar


def remark(ax: Axes, text: str) -> None:
    """Small print above the top right corner, such as that the points are a sample."""
    ax.annotate(
        text,
        xy=(1, 1),
        xycoords="axes fraction",
        xytext=(0, 2),
        textcoords="offset points",
        ha="right",
        va="bottom",
        fontsize="x-small",
        color=MUTED,
    )


def halo(width: float) -> list[Any]:
    """A white edge that lifts a line or a word off the points beneath it."""
    return [withStroke(linewidth=width, foreground="white")]
