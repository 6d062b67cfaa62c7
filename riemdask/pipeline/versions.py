"""Which code a result came from."""

import hashlib
import platform
from functools import cache
from importlib.metadata import version
from pathlib import Path

import riemdask
from riemdask._version import __version__
from riemdask.storage.fingerprints import digest

_PACKAGES = ("numpy", "scipy", "numba", "dask", "distributed", "xarray", "zarr", "scikit-learn")


def versions() -> dict[str, str]:
    ours = {"riemdask": __version__, "python": platform.python_version()}
    return ours | {package: version(package) for package in _PACKAGES}


@cache
def code_version() -> str:
    """A hash of the package's source, since installs from git can differ under one version."""
    sources = sorted(Path(riemdask.__file__).parent.rglob("*.py"))
    return digest(__version__, [hashlib.sha256(file.read_bytes()).hexdigest() for file in sources])
