"""How much memory a process has needed: the driver, or a worker."""

import sys
from pathlib import Path

import psutil


def peak_memory() -> int:
    """The most resident memory that this process has held, in bytes."""
    if sys.platform == "linux":
        # `getrusage` won't do here: a child starts with its parent's mark.
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # macOS counts bytes
