"""The one way in which kernels are compiled: without the GIL, and cached between processes.

docs/kernels.md says which decorator is for what. Every private name of numba that riemdask relies
on is in this file, `linking`, `structs` or `views`.
"""

import getpass
import glob
import hashlib
import logging
import os
import sys
import tempfile
import uuid
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache, partial, wraps
from pathlib import Path
from typing import Any

import numba
import numpy as np
from filelock import FileLock
from numba import extending
from numba.core import serialize
from numba.core.caching import NullCache
from numba.core.compiler import Compiler, CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys

from riemdask.errors import RiemdaskError
from riemdask.kernels.linking import LanesCompiler, LeafCompiler

logger = logging.getLogger(__name__)

_config: Any = numba.config  # untyped, because numba adds the settings as it reads them
# NUMBA_DISABLE_JIT and NUMBA_BOUNDSCHECK, as they were when the process started.
INTERPRETED = bool(_config.DISABLE_JIT)
_CHECKS_BOUNDS = bool(_config.BOUNDSCHECK)

# Sums may be reordered and fused, but NaN and infinity keep their meaning: statuses rely on it.
_FAST_MATH = {"reassoc", "contract", "nsz", "arcp"}
# The geodesic solver's sums keep their written order. Reordered, they round one way when freshly
# compiled and another from the cache, and a hard solve can pass in one process but not the next.
_FAST_MATH_BY_FAMILY = {"geodesics": {"contract"}, "sparse": {"contract"}}
# The families whose kernels are built of leaves. A family is a folder.
_IN_LANES = ("geodesics", "coarse", "sparse")
_LEAF = {
    "no_cfunc_wrapper": True,
    "no_cpython_wrapper": True,
    "_nrt": False,  # numba's runtime, which allocates arrays and counts references to them
    "pipeline_class": LeafCompiler,
}
_LONGEST_WAIT = 120.0  # seconds
_DIGEST_LENGTH = 32
_COMPILING = (
    "Compiling riemdask's kernels as they are needed. "
    "This takes about 25 s in all, once for each version and kind of CPU."
)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile `function` on first use, and keep the machine code for later processes."""
    in_lanes = _family(function).name in _IN_LANES
    if INTERPRETED:
        # Compiled code overflows and divides by zero without a warning, and kernels rely on that.
        return _only_compiled(function) if in_lanes else np.errstate(all="ignore")(function)
    pipeline = LanesCompiler if in_lanes else Compiler
    dispatcher = _compile(function, no_cfunc_wrapper=True, pipeline_class=pipeline)
    dispatcher._cache = _KernelCache(function)
    dispatcher.compile = partial(_compile_in_turn, dispatcher.compile, dispatcher)
    return dispatcher


def prepare_to_load() -> None:
    """Start numba's runtime. Its other tables take half a second, and serve only the compiler."""
    rtsys.initialize(cpu_target.target_context)


def is_cached(dispatcher: Any) -> bool:
    """Whether some process has compiled a kernel before, if perhaps for another kind of CPU."""
    if INTERPRETED:
        return True  # there is nothing to wait for
    function = dispatcher.py_func
    folders = (root / _folder_name(_family(function), _CHECKS_BOUNDS) for root in _cache_roots())
    return any(glob.glob(f"{function.__name__}-*", root_dir=folder) for folder in folders)


def helper(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call; it is cached as a part of them."""
    return _compile(function, no_cfunc_wrapper=True, _nrt=True)


def leaf(function: Callable[..., Any]) -> Any:
    """Compile a helper of the families in lanes. It allocates nothing, and Python can't call it."""
    # Unless told, numba would inline a leaf whose first caller happened to be inlined.
    return _compile_leaf(function, forceinline=False)


def inlined(function: Callable[..., Any]) -> Any:
    """A leaf that is copied into its callers: the body of a hot loop."""
    return _compile_leaf(function, forceinline=True)


def intrinsic(definition: Callable[..., Any]) -> Any:
    """An operation that writes its own LLVM code. Kernels call it without its first argument."""
    return _only_compiled(definition) if INTERPRETED else extending.intrinsic(definition)


def _only_compiled(function: Callable[..., Any]) -> Any:
    """What NUMBA_DISABLE_JIT leaves of a function that plain Python can't run."""

    @wraps(function)
    def refuse(*_arguments: Any, **_keywords: Any) -> None:
        raise RiemdaskError(
            f"{function.__module__}.{function.__name__} can't run under NUMBA_DISABLE_JIT: it "
            "works on SIMD lanes and bare addresses, which exist only in compiled code. Unset "
            "NUMBA_DISABLE_JIT. To debug it, set NUMBA_BOUNDSCHECK=1, or call print() in it."
        )

    return refuse


def _compile_leaf(function: Callable[..., Any], forceinline: bool) -> Any:
    def refuse(*_arguments: Any, **_keywords: Any) -> None:
        raise TypeError(f"{function.__name__} is a leaf, which only a kernel can call.")

    dispatcher = _compile(function, forceinline=forceinline, **_LEAF)
    # Python's calls look in a table that `_insert` fills, and failing that they compile.
    dispatcher._insert = lambda *_: None
    dispatcher._compile_for_args = refuse
    return dispatcher


def _compile(function: Callable[..., Any], **options: Any) -> Any:
    options["fastmath"] = _FAST_MATH_BY_FAMILY.get(_family(function).name, _FAST_MATH)
    return numba.jit(function, nopython=True, nogil=True, error_model="numpy", **options)


def _compile_in_turn(compile_: Callable[[Any], Any], dispatcher: Any, signature: Any) -> Any:
    """Processes that share the cache wait for the first of them, and then load what it made."""
    if is_cached(dispatcher):
        return compile_(signature)
    with global_compiler_lock, ExitStack() as held:
        # Without a lock, or after too long, each compiles for itself.
        with suppress(OSError, NotImplementedError):
            root = _cache_roots()[0]
            root.mkdir(mode=0o700, parents=True, exist_ok=True)
            _require_ours(root)
            lock = root / f"{dispatcher.py_func.__name__}.lock"
            held.callback(_remove, lock)
            held.enter_context(FileLock(lock, _LONGEST_WAIT))
        return compile_(signature)


def _remove(lock: Path) -> None:
    with suppress(OSError):  # on Windows, the next process may hold it
        lock.unlink()


class _KernelCache(NullCache):
    """One checksummed file for each kernel, signature and CPU, and named for them.

    numba's own cache numbers its files in an index, so that two nodes which compile at once can
    swap their code. It also misses an edit to a callee in another file, and fails on a full disk.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._folder = _folder_name(_family(function), _CHECKS_BOUNDS)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        prepare_to_load()
        if _bounds_setting_changed():
            return None
        name = self._file_name(sig, target_context.codegen())
        for root in _cache_roots():
            with suppress(OSError):
                _require_ours(root)
                content = (root / name).read_bytes()
                checksum = content[:_DIGEST_LENGTH]
                code = content[_DIGEST_LENGTH:]
                # Damaged machine code would crash the process, or give wrong numbers.
                if checksum == _digest(code).encode():
                    return CompileResult._rebuild(target_context, *serialize.loads(code))
        _say_once(_COMPILING)
        return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        if cres.library.has_dynamic_globals:
            return  # it holds addresses that mean nothing to another process
        if _bounds_setting_changed():
            return  # some of its callees may have been compiled before the change
        code = serialize.dumps(cres._reduce())
        for root in _cache_roots():
            try:
                root.mkdir(mode=0o700, parents=True, exist_ok=True)
                _require_ours(root)
                _write(root / self._file_name(sig, cres.codegen), _digest(code).encode() + code)
            except OSError as error:
                cause = error.strerror
            else:
                return
        _say_once(f"The kernels can't be cached ({cause}), and last only as long as this process.")

    def _file_name(self, signature: Any, codegen: Any) -> Path:
        # The platform, and the CPU's name and features, as NUMBA_CPU_* may have set them.
        machine = (codegen.magic_tuple(), sys.implementation.cache_tag, numba.__version__)
        key = (self._function.__module__, self._function.__qualname__, str(signature), machine)
        return Path(self._folder, f"{self._function.__name__}-{_digest(repr(key).encode())}")


def _bounds_setting_changed() -> bool:
    """numba reads its environment variables again whenever it compiles."""
    return bool(_config.BOUNDSCHECK) != _CHECKS_BOUNDS


def _family(function: Callable[..., Any]) -> Path:
    return Path(function.__code__.co_filename).parent


@cache
def _folder_name(family: Path, checks_bounds: bool) -> str:
    """Named for the content of every file in `family` and beside this one: all the callees."""
    sources = [*sorted(Path(__file__).parent.glob("*.py")), *sorted(family.glob("*.py"))]
    name = f"{family.name}-{_digest(b''.join(path.read_bytes() for path in sources))}"
    return f"{name}-checked" if checks_bounds else name


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:_DIGEST_LENGTH]


def _cache_roots() -> list[Path]:
    """The user's cache, and a temporary folder for when that is read-only or full."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    roots = [Path(_config.CACHE_DIR or home, "riemdask")]
    user = os.getuid() if hasattr(os, "getuid") else getpass.getuser()
    with suppress(OSError):  # there is no temporary folder with room
        roots.append(Path(tempfile.gettempdir(), f"riemdask-kernels-{user}"))
    return roots


def _require_ours(root: Path) -> None:
    """The cache holds code, so another user's folder is never trusted."""
    if hasattr(os, "getuid") and root.lstat().st_uid != os.getuid():
        raise PermissionError(None, f"{root} belongs to another user")


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(exist_ok=True)
    draft = path.with_name(f"{uuid.uuid4().hex}.draft")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@cache
def _say_once(message: str) -> None:
    """As a warning, which Python shows unasked, unless a level was chosen for riemdask's log."""
    logger.log(logging.INFO if logging.getLogger("riemdask").level else logging.WARNING, message)
