"""The steps of a run. Each is stored, and done again only if what it depends on has changed."""
