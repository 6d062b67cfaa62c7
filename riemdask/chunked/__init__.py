"""Any input as a labelled (sample, feature) array: map over its chunks, and reduce in order."""

from riemdask.chunked.blocks import add_parts, default_chunk_rows
from riemdask.chunked.joining import two_columns, with_column
from riemdask.chunked.layout import Layout
from riemdask.chunked.samples import Samples, as_samples

__all__ = [
    "Layout",
    "Samples",
    "add_parts",
    "as_samples",
    "default_chunk_rows",
    "two_columns",
    "with_column",
]
