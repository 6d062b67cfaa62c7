"""An exhibit as one file, which may load nothing and has the same bytes for the same rows."""

from typing import Any

import jinja2
from bokeh.embed import json_item
from bokeh.models import WheelZoomTool
from bokeh.resources import Resources

from riemdask.plot.explorer.exhibit import Exhibit
from riemdask.plot.explorer.widgets import layout_of, resource


def page_of(exhibit: Exhibit, title: str, caption: str, report: str) -> str:
    """`report` is the address of the page to link back to."""
    layout = layout_of(exhibit)
    # Not in a notebook, where the wheel is for scrolling.
    plot: Any = layout.select_one({"name": "map"})
    plot.toolbar.active_scroll = plot.select_one({"type": WheelZoomTool})
    item = _renumbered(json_item(layout), {})
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    # A model must be defined before it is referred to, so the keys keep their order.
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    scripts = Resources(mode="inline", components=["bokeh", "bokeh-widgets"], log_level="warn")
    return environment.from_string(resource("standalone.html.j2")).render(
        title=title, caption=caption, report=report, scripts=scripts.js_raw, item=item
    )


def _renumbered(node: Any, numbers: dict[str, str]) -> Any:
    """Bokeh's identifiers depend on what else the process has drawn."""
    if isinstance(node, list | tuple):
        return [_renumbered(child, numbers) for child in node]
    if not isinstance(node, dict):
        return node
    return {
        key: numbers.setdefault(value, f"p{len(numbers)}")
        if key in ("id", "root_id")
        else _renumbered(value, numbers)
        for key, value in node.items()
    }
