"""What the system says about memory."""

import functools
from pathlib import Path

_CGROUP = Path("/sys/fs/cgroup")


def _cgroup_limit() -> int | None:
    try:
        return int((_CGROUP / "memory.max").read_text())
    except (OSError, ValueError):  # there is no cgroup, or its limit is "max"
        return None


def free_memory() -> int:
    """What this process could still take, within the limits of its container and its address space."""
    import psutil

    process = psutil.Process()
    room = [psutil.virtual_memory().available]
    if (limit := _cgroup_limit()) is not None:
        room.append(limit - process.memory_info().rss + getattr(process.memory_info(), "shared", 0))
    if hasattr(process, "rlimit") and (limit := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
        room.append(limit - process.memory_info().vms)
    return int(max(0, min(room)))


@functools.cache
def total_memory() -> int:
    """That of the machine, or of this process's container."""
    import psutil

    return int(min(psutil.virtual_memory().total, _cgroup_limit() or 2**63))


def format_size(size: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB", "TB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.0f} PB"
