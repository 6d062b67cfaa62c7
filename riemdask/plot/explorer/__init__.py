"""The interactive map. Bokeh is slow to import, so only `widgets` and `standalone` import it."""
