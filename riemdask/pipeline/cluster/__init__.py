"""The Dask cluster that a command starts or joins, and watches."""
