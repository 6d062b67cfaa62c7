"""The report's chapter on clusters: how they were found, how clear they are, and what they are."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from riemdask import plot
from riemdask.pipeline.report.chapter import (
    RARE_TRAIT,
    Answer,
    Chapter,
    Check,
    Picture,
    Subject,
    Table,
    fixed,
    number,
    picture,
)
from riemdask.plot._drawing import shades_of
from riemdask.statistics.contrasts import FEWEST_VALUES
from riemdask.statistics.neighbor_clusters import FEWEST_TESTED
from riemdask.storage.lazy import at_hand
from riemdask.storage.output.folder import Record
from riemdask.wording import counted, named

_LISTED = 10
# Strays are so few, and below this share of the mean size of a cluster.
_FEW_STRAYS = 10
_STRAY_SHARE = 0.1
_IMAGES_ACROSS = 10
_MOST_IMAGES = 60
_DAY = 86_400
_METHODS = {
    "neighbors": "They follow the rows' nearest neighbours",
    "k-means": "They are those of k-means, which keeps neighbours together about as well as any",
    "geodesic": "They are those of k-means by geodesic distance",
}


def headline(found: Record) -> str:
    if _are_none(found):
        return f"No clusters: {_why_none(found)}."
    line = f"{counted(found['n_clusters'], 'cluster')}, {_sizes(found)}."
    if found.get("n_apart") == 1 and found["n_clusters"] > 1:
        line += f" The data show no clusters: {_why_none(found)}."
    return line


def cluster_chapter(subject: Subject) -> Chapter | None:
    if not (found := subject.part("clusters")):
        return None
    names = [name for name in ("cluster", "neighbor_distance") if name in subject.results]
    rows = at_hand(subject.results[names])
    tables = [_cluster_table(found)] if found["n_clusters"] > 1 else []
    far = np.empty(0, int)
    if found["n_neighbors"]:
        gaps = rows["neighbor_distance"].values
        far = np.argsort(-np.nan_to_num(gaps), kind="stable")[:_LISTED]
        tables.append(_far_table(rows.isel(sample=far).compute(), far, np.nanmedian(gaps), found))
    pictures = [*_scatter(subject, found, far), *_images(subject.results, found)]
    checks = [*_checks(found), *_stray_checks(found, rows, subject.is_encoded)]
    heading = "Isolated rows" if _are_none(found) and not pictures else "Clusters"
    return Chapter(heading, [_answer(found)], checks, pictures, tables, rank=25)


def _are_none(found: Record) -> bool:
    return found["n_clusters"] == 1 and found["chosen"]


def _why_none(found: Record) -> str:
    if found["n_tested"] < FEWEST_TESTED:
        return "too few rows differ to tell"
    return "the rows form one cloud, with no clear gap in it"


def _checks(found: Record) -> Iterator[Check]:
    if not found["converged"]:
        yield Check("caution", "The clusters had not settled.")
    elif found["flagged"]:
        unsolved = counted(found["flagged"], "unsolved row")
        yield Check("caution", f"The clusters leave out {unsolved}.")
    if found.get("n_apart") == 1 and found["n_clusters"] > 1:
        yield Check(
            "caution",
            f"The data show no clusters: {_why_none(found)}. The {found['n_clusters']} that were "
            "asked for may be useful parts of it, but their borders are arbitrary.",
        )


def _stray_checks(found: Record, rows: xr.Dataset, is_encoded: bool) -> list[Check]:
    """A cluster that a few far rows have to themselves is one fewer for all others."""
    sizes = np.array(found["sizes"])
    few = (sizes > 0) & (sizes <= _FEW_STRAYS) & (sizes < _STRAY_SHARE * sizes.mean())
    # Clusters that were found apart take no other's place.
    is_tested = found["chosen"] and found.get("method", "geodesic") != "geodesic"
    if is_tested or not few.any():
        return []
    strays = rows["sample"].values[np.isin(rows["cluster"].values, np.flatnonzero(few))]
    advice = RARE_TRAIT if is_encoded else "Mend or drop them, or ask for other clusters."
    return [
        Check(
            "caution" if is_encoded else "failed",
            f"A few rows have {counted(few.sum(), 'cluster')} to themselves: "
            f"{named(strays.tolist(), _LISTED)}. {advice}",
        )
    ]


def _sizes(found: Record) -> str:
    least = min(found["sizes"])
    most = max(found["sizes"])
    largest = counted(most, "row")
    return f"of {least:,} to {largest}" if least < most else f"of {largest}"


def _answer(found: Record) -> Answer:
    count = found["n_clusters"]
    if _are_none(found):
        return Answer(
            "No",
            "clusters",
            f"{_why_none(found).capitalize()}. A map may show islands even so. Groups that overlap "
            "much, or have few rows, go unseen: to cut the rows up anyway, set "
            "clusters.n_clusters.",
        )
    if count == 1:
        return Answer("1", f"cluster, {_sizes(found)}", "One was asked for.")
    sentence = f"{_METHODS[found.get('method', 'geodesic')]}. {_clarity(found)}{_beside(found)}"
    return Answer(str(count), f"clusters, {_sizes(found)}", sentence)


def _clarity(found: Record) -> str:
    apart = found.get("n_apart") or 0
    said = ""
    if apart > 1:
        asked = "" if found["chosen"] else f"; {found['n_clusters']} were asked for"
        said = f"Clear gaps part the rows into {apart} groups{asked}. "
    if kept := found.get("neighbors_kept"):
        said += f"{kept['clusters']:.0%} of a row's neighbours share its cluster"
        is_other = found["method"] == "neighbors"
        said += f", against {kept['k-means']:.0%} with k-means. " if is_other else ". "
    return said


def _beside(found: Record) -> str:
    if agreement := found["agreement_with_label"]:
        beside = (
            f"They agree with the label at {fixed(agreement['geodesic'])}, and those of plain "
            f"k-means at {fixed(agreement['plain'])}"
        )
    elif found.get("method") == "k-means":
        return ""
    else:
        beside = (
            f"They agree with those of plain k-means at {fixed(found['agreement_with_kmeans'])}"
        )
    return f"{beside} (adjusted Rand index: 1 is the same, 0 is chance)."


def _cluster_table(found: Record) -> Table:
    total = sum(found["sizes"])
    sizes = list(enumerate(found["sizes"]))
    if not found.get("traits"):
        rows = [[str(k), f"{size:,}", f"{size / total:.1%}"] for k, size in sizes]
        return Table("The training rows in each cluster.", ["cluster", "rows", "share"], rows)
    rows = []
    for (cluster, size), traits in zip(sizes, found["traits"], strict=True):
        nothing = "too few rows to describe" if size < FEWEST_VALUES else "no one column"
        lines = [_trait_cells(trait) for trait in traits] or [[nothing, "", ""]]
        rows.append([str(cluster), f"{size:,} ({size / total:.0%})", *lines[0]])
        rows += [["", "", *line] for line in lines[1:]]
    caption = (
        "The columns that set each cluster apart, the clearest first: the mean ± the standard "
        "deviation, or the share of the training rows."
    )
    header = ["cluster", "rows", "what sets it apart", "its rows", "the other rows"]
    return Table(caption, header, rows, n_words=3)


def _trait_cells(trait: Record) -> list[str]:
    column = trait["column"]
    sides = [(trait["mean"], trait["std"]), (trait["others_mean"], trait["others_std"])]
    gap = trait["mean"] - trait["others_mean"]
    if trait["kind"] in ("words", "gaps"):
        what = "missing" if trait["kind"] == "gaps" else f"“{trait['word']}”"
        how = "more" if gap > 0 else "less"
        return [f"{column} is {how} often {what}", *(f"{share:.0%}" for share, _ in sides)]
    if trait["kind"] == "dates":
        how = "later" if gap > 0 else "earlier"
        return [f"{column} is {how}", *(_date(*side, abs(gap)) for side in sides)]
    how = "higher" if gap > 0 else "lower"
    return [f"{column} is {how}", *(_amount(*side, abs(gap)) for side in sides)]


def _amount(mean: float, deviation: float, gap: float) -> str:
    """With two digits of the `gap` between the two means, however large those are."""
    decimals = max(1 - math.floor(math.log10(gap)), 0)
    if decimals > 6 or abs(mean) >= 1e12:
        digits = max(math.ceil(math.log10(max(abs(mean), gap) / gap)), 0) + 2
        return f"{mean:.{digits}g} ± {deviation:.2g}"
    return f"{mean:z,.{decimals}f} ± {deviation:,.{decimals}f}"


def _date(seconds: float, deviation: float, gap: float) -> str:
    moment = np.datetime64(round(seconds), "s")
    if gap >= 2 * _DAY:
        return f"{np.datetime_as_string(moment, 'D')} ± {counted(round(deviation / _DAY), 'day')}"
    return f"{str(moment).replace('T', ' ')} ± {number(deviation / 3600, 2)} hours"


def _far_table(rows: xr.Dataset, positions: np.ndarray, usual: float, found: Record) -> Table:
    names = rows["sample"].values if "sample" in rows.coords else positions
    each = zip(names, rows["cluster"].values, rows["neighbor_distance"].values, strict=True)
    kind = "geodesic" if found.get("method", "geodesic") == "geodesic" else "Euclidean"
    among = found.get("n_references", math.inf)
    sample = f" in a sample of {among:,}" if among < sum(found["sizes"]) else ""
    return Table(
        "The rows that lie farthest from their "
        f"{counted(found['n_neighbors'], 'nearest training row')}{sample}, "
        f"by mean {kind} distance. The median row's is {number(usual)}.",
        [
            rows.attrs.get("id_name") or ("row, from 0" if names.dtype.kind == "i" else "row"),
            "cluster",
            "distance",
        ],
        [[str(name), str(cluster), number(gap)] for name, cluster, gap in each if cluster >= 0],
    )


def _scatter(subject: Subject, found: Record, far: np.ndarray) -> Iterator[Picture]:
    """A map shows the clusters better, and has a chapter of its own."""
    results = subject.results
    if "place" in results or results["cluster_view"].shape[1] != 2:
        return
    reduced = subject.part("input")["n_prepared"] > 2
    where = " on their first two principal components" if reduced else ""
    colours = ", coloured by cluster" if found["n_clusters"] > 1 else ""
    ringed = " The most isolated rows are ringed." if len(far) else ""
    view = at_hand(results["cluster_view"])
    axis = "component" if reduced else "feature"
    draw = partial(_draw, view, at_hand(results["cluster"]), far, axis)
    yield picture(draw, f"The prepared rows{where}{colours}.{ringed}", (7.0, 5.0), wide=True)


def _draw(view: xr.DataArray, clusters: xr.DataArray, far: np.ndarray, axis: str, ax: Axes) -> Axes:
    plot.scores(view, clusters.astype(str), ax=ax)
    x, y = view[far].values.T
    ax.scatter(x, y, s=90, facecolors="none", edgecolors="black", linewidths=0.8)
    ax.set(xlabel=f"{axis} 0", ylabel=f"{axis} 1")
    return ax


def _images(results: xr.Dataset, found: Record) -> Iterator[Picture]:
    if "cluster_images" not in results or found["n_clusters"] == 1:
        return
    images = results["cluster_images"].values
    sizes = np.array(found["sizes"])
    shown = np.flatnonzero(sizes >= FEWEST_VALUES)[:_MOST_IMAGES]
    if not len(shown):
        return
    titles = [f"{cluster}: {sizes[cluster]:,}" for cluster in shown]
    which = "each cluster" if len(shown) == len(sizes) else f"{len(shown)} of the clusters"
    across = min(len(shown), _IMAGES_ACROSS)
    draw = partial(_draw_images, images[shown], titles, across)
    size = (1.05 * across, 1.3 * math.ceil(len(shown) / across))
    yield picture(draw, f"The mean image of {which}, with its number of rows.", size, wide=True)


def _draw_images(images: np.ndarray, titles: list[str], across: int, ax: Axes) -> None:
    figure = ax.figure
    ax.remove()
    down = math.ceil(len(images) / across)
    for at, (image, title) in enumerate(zip(shades_of(images, 3), titles, strict=True)):
        panel = figure.add_subplot(down, across, at + 1)
        panel.imshow(image, cmap="gray_r", vmin=0, vmax=1)
        panel.set_title(title, fontsize=10)
        panel.set_axis_off()
