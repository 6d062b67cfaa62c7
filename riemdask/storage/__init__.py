"""Users' files in, and checksummed zarr stores and tables out, on a disk or at any fsspec URL."""
