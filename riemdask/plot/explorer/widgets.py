"""An exhibit as Bokeh models. `behaviour.js` answers their events.

Users' text never enters a tooltip's template, a formatter or mathematics. It is also held with
`&` and `<` escaped, because a notebook that is exported puts the models inside a script element.
"""

from collections import UserList
from dataclasses import asdict
from html import escape
from importlib.resources import files
from typing import Any

import numpy as np
from bokeh import events, models
from bokeh.core.serialization import Serializable, Serializer
from bokeh.models.widgets import Button, Div, Select, TextInput
from bokeh.plotting import figure

from riemdask.plot._drawing import INK, MUTED
from riemdask.plot.explorer.exhibit import Exhibit
from riemdask.plot.explorer.shading import Shading, plain
from riemdask.plot.explorer.variables import Variable

_NO_COLOUR = "none"
_HINT = "Point at a row to see it. Click it, or drag around several, to list and download them."


def layout_of(exhibit: Exhibit) -> models.Column:
    sheet = models.InlineStyleSheet(css=resource("looks.css"))

    def text(name: str, html: str = "") -> Div:
        style: dict[str, Any] = {"stylesheets": [sheet], "css_classes": [name], "margin": 0}
        return Div(text=html, name=name, disable_math=True, **style)

    columns = [exhibit.identifiers, *exhibit.variables]
    shadings = [column.shading for column in columns]
    shadings.append(plain(len(exhibit.places)))
    chosen = len(columns) if exhibit.colour is None else exhibit.colour + 1
    first = shadings[chosen]
    # In a shuffled order, no class covers another. Rows that lack the first colour lie beneath.
    order = np.random.default_rng(0).permutation(len(exhibit.places)).astype(np.uint32)
    order = order[np.argsort(first.shades[order] < len(first.palette) - 1, kind="stable")]
    x, y = exhibit.places[order].T.copy()
    dots = models.ColumnDataSource(
        {"x": x, "y": y, "row": order, "shade": first.shades[order]}, name="dots"
    )
    rings = models.ColumnDataSource({"x": [], "y": []})
    mapper = models.LinearColorMapper(
        palette=first.palette, low=-0.5, high=len(first.palette) - 0.5
    )
    plot, hover = _plot(exhibit, dots, rings, mapper)
    plot.update(stylesheets=[sheet], css_classes=["map"])

    control: dict[str, Any] = {"stylesheets": [sheet], "css_classes": ["control"], "margin": 0}
    names = [*(_inert(column.name) for column in columns), _NO_COLOUR]
    options: list[Any] = [(str(at), name) for at, name in enumerate(names)]
    # Identifiers are worth a colour only where rows share them.
    if len(np.unique(exhibit.identifiers.values)) == len(order):
        del options[0]
    parts = {
        "colour": Select(
            title="Colour by", options=options, value=str(chosen), name="colour", **control
        ),
        "find": TextInput(title="Find a row", name="find", **control),
        "download": Button(label="Download CSV", disabled=True, name="download", margin=0),
        "found": text("found"),
        "legend": text("legend", first.legend),
        "status": text("status", _HINT),
        "listing": text("listing"),
    }
    script = models.CustomJS(
        code=resource("behaviour.js"),
        args={
            **parts,
            **_content(exhibit, columns, shadings),
            **{"plot": plot, "hover": hover, "dots": dots, "rings": rings, "mapper": mapper},
        },
    )
    hover.callback = script
    dots.selected.js_on_change("indices", script)
    # Bokeh tells a layout nothing when it is first shown, but its plot then gets a width.
    plot.js_on_change("inner_width", script)
    for event in (events.Tap, events.MouseLeave, events.RangesUpdate, events.SelectionGeometry):
        plot.js_on_event(event, script)
    parts["colour"].js_on_change("value", script)
    parts["find"].js_on_change("value", script)
    parts["find"].js_on_event(events.ValueSubmit, script)
    parts["download"].js_on_event(events.ButtonClick, script)

    def box(kind: type, name: str, *children: Any) -> Any:
        return kind(children=list(children), stylesheets=[sheet], css_classes=[name])

    side = box(models.Column, "side", *map(parts.get, ("find", "found", "colour", "legend")))
    whole = box(
        models.Column,
        "whole",
        *([text("notes", escape(" ".join(exhibit.notes)))] if exhibit.notes else []),
        box(models.Row, "top", plot, side),
        box(models.Row, "actions", parts["status"], parts["download"]),
        parts["listing"],
    )
    whole.sizing_mode = "stretch_width"
    return whole


def resource(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


def _plot(exhibit: Exhibit, dots: Any, rings: Any, mapper: Any) -> tuple[Any, models.HoverTool]:
    count = len(exhibit.places)
    # Too many points to draw in a moment thin out while the map moves.
    plot = figure(tools=[], toolbar_location="above", lod_threshold=5_000, lod_factor=4, name="map")
    plot.x_range, plot.y_range = (models.Range1d(*ends) for ends in exhibit.view.T.tolist())
    colour: Any = {"field": "shade", "transform": mapper}
    alpha = float(np.clip(4.5 / count**0.2, 0.6, 0.85))
    marks = plot.scatter(
        "x",
        "y",
        source=dots,
        size=float(np.clip(32 / count**0.23, 3.2, 10)),
        fill_color=colour,
        fill_alpha=alpha,
        line_color=None,
        selection_fill_alpha=1,
        nonselection_fill_alpha=alpha / 4,
    )
    plot.scatter("x", "y", source=rings, size=15, fill_color=None, line_color=INK, line_width=1.5)
    # The script draws the card: one for the nearest row, where Bokeh would stack one for each hit.
    hover = models.HoverTool(tooltips=None, renderers=[marks], visible=False)
    box = models.BoxSelectTool(renderers=[marks])
    lasso = models.LassoSelectTool(renderers=[marks], continuous=False)
    zoom = models.BoxZoomTool()
    plot.add_tools(box, lasso, models.PanTool(), zoom, models.WheelZoomTool(), hover)
    plot.add_tools(models.ResetTool())
    plot.toolbar.update(logo=None, active_drag=box)
    plot.grid.grid_line_color = "#eef1f4"
    plot.outline_line_color = "#dde2e7"
    for axis, name in zip((plot.xaxis, plot.yaxis), exhibit.axes, strict=False):
        axis.axis_label = models.PlainText(text=name[:60].replace("<", "＜"))
    for each in plot.axis:
        each.update(axis_line_color=None, minor_tick_line_color=None, major_tick_line_color=None)
        each.update(major_label_text_color=MUTED, axis_label_text_color=MUTED)
        each.axis_label_text_font_style = "normal"
    plot.yaxis.visible = plot.ygrid.visible = len(exhibit.axes) > 1
    return plot, hover


def _content(exhibit: Exhibit, columns: list[Variable], shadings: list[Shading]) -> dict[str, Any]:
    """The script's data, in the order of the rows."""
    return {
        "columns": [*map(_column, columns)],
        "shadings": [vars(shading) for shading in shadings],
        "axes": [*map(_inert, exhibit.axes)],
        "thumbnails": exhibit.thumbnails and asdict(exhibit.thumbnails),
        "n_rows": exhibit.n_rows,
        "undrawn": exhibit.undrawn,
        "hint": _HINT,
    }


class _Texts(UserList[str], Serializable):
    """Of a plain list, Bokeh would inspect each of the many strings several times over."""

    def to_serializable(self, serializer: Serializer) -> list[str]:
        return self.data


def _column(variable: Variable) -> dict[str, Any]:
    return {
        "name": _inert(variable.name),
        "values": variable.values,
        "texts": variable.texts and _Texts(map(_inert, variable.texts)),
        "is_numeric": variable.is_numeric,
    }


def _inert(text: str) -> str:
    return text.replace("&", "&amp;").replace("<", "&lt;")
