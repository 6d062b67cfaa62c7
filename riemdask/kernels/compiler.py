"""The one way in which kernels are compiled: without the GIL, and cached between processes."""

import atexit
import getpass
import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core import config

# Sums may be reordered and fused, but NaN and infinity keep their meaning: statuses rely on it.
_FAST_MATH = {"reassoc", "contract", "nsz", "arcp"}
# The geodesic solver's sums keep their written order. Reordered, they round one way when freshly
# compiled and another from the cache, and a hard solve can pass in one process but not the next.
_FAST_MATH_BY_FAMILY = {"geodesics": {"contract"}}


def kernel(function: Callable[..., Any]) -> Any:
    """Compile `function` on first use, and keep the machine code for later processes."""
    users_folder = config.CACHE_DIR  # type: ignore[attr-defined]
    folder = _cache_folder(_family(function), users_folder)
    config.CACHE_DIR = str(folder)  # type: ignore[attr-defined]
    try:
        return _compile(function, cache=True)
    finally:
        config.CACHE_DIR = users_folder  # type: ignore[attr-defined]


def helper(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call; it is cached as a part of them."""
    return _compile(function, no_cfunc_wrapper=True, _nrt=True)


def leaf(function: Callable[..., Any]) -> Any:
    """Compile a helper that allocates nothing, and so need not count references to its arrays.

    That counting is most of the code, and of the compile time, where arrays come in tuples.
    Python can't call a leaf.
    """
    return _compile(function, no_cfunc_wrapper=True, no_cpython_wrapper=True, _nrt=False)


def _compile(function: Callable[..., Any], **options: Any) -> Any:
    options["fastmath"] = _FAST_MATH_BY_FAMILY.get(_family(function).name, _FAST_MATH)
    return numba.jit(function, nopython=True, nogil=True, error_model="numpy", **options)


def _family(function: Callable[..., Any]) -> Path:
    return Path(function.__code__.co_filename).parent


@cache
def _cache_folder(family: Path, users_folder: str) -> Path:
    """A writable folder named for the content of every file in `family`.

    numba's own stamp covers one file, so it would miss a change to a callee in another.
    """
    sources = [Path(__file__), *sorted(family.glob("*.py"))]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
    return _cache_root(users_folder) / f"{family.name}-{digest[:16]}"


@cache
def _cache_root(users_folder: str) -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    for root in (Path(users_folder or home) / "riemdask", _private_temporary_folder()):
        try:
            root.mkdir(mode=0o700, parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=root).close()
        except OSError:
            continue
        # The cache holds code, so another user's folder is never trusted.
        if not hasattr(os, "getuid") or root.lstat().st_uid == os.getuid():
            return root
    root = Path(tempfile.mkdtemp(prefix="riemdask-"))
    atexit.register(shutil.rmtree, root, ignore_errors=True)
    return root


def _private_temporary_folder() -> Path:
    user = os.getuid() if hasattr(os, "getuid") else getpass.getuser()
    return Path(tempfile.gettempdir()) / f"riemdask-kernels-{user}"
