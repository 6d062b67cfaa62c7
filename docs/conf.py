"""Sphinx's settings for `make docs`. The source folder is the repository's root."""

import sys
from pathlib import Path

import riemdask

sys.path.insert(0, str(Path(__file__).parent / "site"))

project = "riemdask"
author = "The riemdask developers"
release = riemdask.__version__

extensions = [
    "myst_nb",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.napoleon",
    "sphinx-mathjax-offline",  # copies MathJax into the site, so that formulas need no network
    # Ours, in docs/site.
    "manual_pages",
    "notebook_pages",
    "reference_pages",
]

root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/**", "notebooks/*"]
exclude_patterns = [".*", "build", "docs/site", "**/.ipynb_checkpoints"]
myst_heading_anchors = 6  # the anchors that GitHub makes
smartquotes_action = "D"  # dashes only: quoted values stay as they are typed

default_role = "literal"  # single backticks in docstrings
autodoc_typehints = "none"  # the Parameters sections say more than `Any` does
autosummary_generate = False
toc_object_entries_show_parents = "hide"
napoleon_google_docstring = False
napoleon_use_param = False  # keeps "a, b : type" as one entry
napoleon_use_rtype = False
napoleon_custom_sections = [("Attributes", "params_style")]

nb_execution_mode = "force"  # never cached: a notebook's results depend on all of riemdask
nb_execution_in_temp = True
nb_execution_timeout = 400
nb_execution_show_tb = True  # an exception is a warning with its traceback, and so fails the build
nb_output_stderr = "remove"  # site/notebook_pages.py still looks there for warnings
# Bokeh sends each output as HTML and JavaScript too, which the site shows.
suppress_warnings = ["mystnb.unknown_mime_type"]

html_theme = "furo"
html_title = f"riemdask {release}"
html_static_path = ["site/static"]
html_css_files = ["site.css"]
html_extra_path = ["site/index.html"]
html_copy_source = False
html_show_copyright = False
html_use_index = False
html_domain_indices = False
