"""Refusing, before any work is done, weights that would not fit in memory."""

import os
import re
from contextlib import suppress
from pathlib import Path

from rasp_anchor.errors import RaspAnchorError

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def available_bytes() -> float:
    """The tightest of the limits that this system reports."""
    limits = [float("inf")]
    with suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with suppress(OSError, IndexError):
        kilobytes = re.findall(r"MemAvailable:\s*(\d+)", Path("/proc/meminfo").read_text())[0]
        limits.append(1024 * int(kilobytes))
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return min(limits)


def require_room(what: str, parameters: int, remedy: str) -> None:
    """Raise if that many parameters do not fit. The message starts with `what` and ends with `remedy`."""
    needed = 6 * parameters  # float32, and half as much again to work in
    available = available_bytes()
    if needed > available:
        raise RaspAnchorError(
            f"{what} has about {parameters:,} parameters and needs {needed / 1e9:.1f} GB of memory, "
            f"but {available / 1e9:.1f} GB is available. {remedy}."
        )
